"""The provider's fields that only GCE has, and the names that its cloud controller needs."""

import re
from collections.abc import Iterator

from keelwright.config.draft import Draft, Mistake
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import text
from keelwright.model.state.cloud_inventory import short_name


def check(file: Draft, kind: str) -> Iterator[Mistake]:
    provider = file["provider"]
    if kind != "gce":
        for field in (provider[name] for name in ("serviceAccount", "projectSshKeys", "osLogin")):
            if field.given:
                yield field.mistake("Only the gce provider uses this field.", "Remove it.", provider["type"])
        return
    for name, default in (("scopes", "cloud-platform"), ("roles", "control-plane")):
        if (field := provider["serviceAccount"][name]).written == []:
            yield field.mistake("With an empty list the account is of no use.", f"Remove it, which means {default}.")
    if provider["cloudController"].read(text) == "external":
        yield from _instance_names(file)


def _instance_names(file: Draft) -> Iterator[Mistake]:
    cause, first = file["provider"]["cloudController"], dict[str, str]()
    why = "For the cloud controller, an instance is named as its host up to the first dot."
    for field in (host["name"] for host in file["hosts"].items()):
        if (name := field.read(values.host_name)) is None:
            continue
        if not re.match("[a-z]", name):
            yield field.mistake(f"{why} That name must begin with a letter.", "Choose another name.", cause)
        elif (other := first.setdefault(short_name(name), name)) != name:
            yield field.mistake(f"{why} {other} gives the same name.", "Choose another name.", cause)
