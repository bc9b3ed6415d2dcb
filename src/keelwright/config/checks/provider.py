"""The fields that each provider requires or does not support."""

import re
from collections.abc import Iterator

from keelwright.config.checks import aws, gce
from keelwright.config.checks.hosts import ipv4_at, title
from keelwright.config.draft import Draft, Mistake
from keelwright.model import dual_stack
from keelwright.model.catalog.versions import LAB_IMAGE
from keelwright.model.spec.provider import CLOUDS, LAB_VM, Provider, cloud_name
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import text

_FIELDS = {str(field.alias): field for field in Provider.model_fields.values()}
_DEFAULTS = Provider().model_dump(mode="json")
_REQUIRED = ("image", "region", "network", "machineType", "sshKeys", "allowFrom")
_FORMS = {
    "aws": {
        "image": ("ami-[0-9a-f]+", "Write an AMI's id, such as ami-0123456789abcdef0."),
        "network": ("vpc-[0-9a-f]+", "Write a VPC's id, such as vpc-0123456789abcdef0."),
        "region": ("[a-z]+(-[a-z]+)+-[0-9]+", "Write one such as eu-central-1."),
    },
    "gce": {
        "image": ("(projects/[^/]+/)?global/images/(family/)?[-a-z0-9]+", "Write projects/PROJECT/global/images/NAME."),
        "network": ("[-a-z0-9]+", "Write the network's name."),
        "region": ("[a-z]+-[a-z]+[0-9]+", "Write one such as europe-west1."),
    },
}


def check(file: Draft) -> Iterator[Mistake]:
    provider = file["provider"]
    kind = provider["type"].read(text, "ssh")
    if kind in CLOUDS:
        yield from _settings(provider, kind)
        yield from aws.check(file, kind)
        yield from _zones(file, kind)
        yield from _endpoint(file)
        yield from _hosts(file)
        yield from gce.check(file, kind)
    elif kind in ("ssh", "lab"):
        yield from _image(provider["image"], kind)
        # A field that is set to its default counts as not set.
        changed = (name for name in _FIELDS if str(provider[name].written).lower() != str(_DEFAULTS.get(name)).lower())
        cloud_fields = [provider[name] for name in changed if name not in ("type", "image")]
        types = [host["machineType"] for host in file["hosts"].items()]
        for field in types if kind == "lab" else ():
            if field.read(cloud_name) not in (None, LAB_VM):
                yield field.mistake("The lab has no such machine type.", f"Write {LAB_VM} for a guest, or remove it.")
        for field in (*cloud_fields, *(types if kind == "ssh" else ())):
            if field.given:
                yield field.mistake(
                    f"The {kind} provider does not use this field.",
                    "Remove it, or set provider.type.",
                    provider["type"],
                )


def _image(field: Draft, kind: str) -> Iterator[Mistake]:
    if (name := field.read(values.image)) is None:
        return
    if kind == "ssh":
        yield field.mistake("The ssh provider creates no machines.", "Remove the image.")
    elif name.partition("-")[0] not in ("debian12", LAB_IMAGE):
        remedy = f"Use debian12 or {LAB_IMAGE}, perhaps followed by -bare or by a -LABEL of your own."
        yield field.mistake("The lab has no such image.", remedy)


def _settings(provider: Draft, kind: str) -> Iterator[Mistake]:
    for name in (*_REQUIRED, *["project"] * (kind == "gce")):
        if provider[name].absent or provider[name].written == []:
            yield provider[name].mistake(f"The {kind} provider needs this.", f"Add it. {_FIELDS[name].description}")
    for name, (pattern, remedy) in _FORMS[kind].items():
        written = provider[name].read(values.image if name == "image" else cloud_name)
        if written and not re.fullmatch(pattern, written):
            yield provider[name].mistake(f"{kind.upper()} has no {name} of this form.", remedy, provider["type"])
    if kind == "aws" and provider["project"].given:
        yield provider["project"].mistake("AWS has no projects: the credentials choose the account.", "Remove it.")


def _zones(file: Draft, kind: str) -> Iterator[Mistake]:
    zones, hosts = file["provider"]["zones"], file["hosts"].items()
    if kind == "aws" and zones.given:
        remedy = "Remove it, and put the control-plane nodes in the subnets of different zones."
        yield zones.mistake("On AWS a host's address decides its subnet, and so its zone.", remedy)
        return
    if kind == "gce" and not zones.items() and (unplaced := [host for host in hosts if host["zone"].absent]):
        yield zones.mistake(f"There is no zone for {title(unplaced[0])}.", "List zones here, or give each host one.")
    region = file["provider"]["region"].read(cloud_name)
    if not (region and re.fullmatch(_FORMS[kind]["region"][0], region)):
        return
    for field in (*zones.items(), *(host["zone"] for host in hosts)):
        if (zone := field.read(values.zone)) and not re.fullmatch(f"{region}[-a-z][-a-z0-9]*", zone):
            example = f"{region}{'-b' if kind == 'gce' else 'a'}"
            yield field.mistake(
                f"This is not a zone of {region}.", f"Write one such as {example}.", file["provider"]["region"]
            )


def _endpoint(file: Draft) -> Iterator[Mistake]:
    endpoint = file["endpoint"]
    if not isinstance(endpoint.written, dict):
        return
    if endpoint["mode"].read(text, "vip") in ("vip", "local"):
        yield endpoint["mode"].mistake(
            "A cloud's network does not let the control-plane nodes move a VIP between them.",
            "Write `mode: external`. The cloud's load balancer is then created at this address.",
            file["provider"]["type"],
        )
    elif endpoint["address"].read(dual_stack.endpoint_addresses):
        address = ipv4_at(endpoint["address"])
        if address is None:
            remedy = "Give a free IPv4 address in the network, and list names under `names`."
            yield endpoint["address"].mistake("The cloud's load balancer needs an address, not a name.", remedy)
        for host in file["hosts"].items():
            if address and ipv4_at(host["address"]) == address:
                message = f"{address} is also the address of {title(host)}."
                yield endpoint["address"].mistake(message, "Give the balancer an unused address.", host["address"])


def _hosts(file: Draft) -> Iterator[Mistake]:
    for field in (file["endpoint"]["address"], *(host["address"] for host in file["hosts"].items())):
        if (pair := field.read(dual_stack.addresses)) and pair.v6:
            yield field.mistake("The cloud providers reserve only IPv4 addresses.", "Remove the IPv6 one.")
