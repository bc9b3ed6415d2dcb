"""The API server's oidc-* flags, as `kubernetes.authentication.jwt`."""

from keelwright.importers.kubeadm.flags import Flags
from keelwright.importers.outline import Outline
from keelwright.model.spec.login import issuer_url
from keelwright.model.spec.syntax import values as field_syntax
from keelwright.model.spec.syntax.scalars import FieldError, one_line

_KNOWN = (
    *("issuer-url", "client-id", "ca-file", "required-claim"),
    *("username-claim", "username-prefix", "groups-claim", "groups-prefix"),
)


def put(outline: Outline, flags: Flags) -> None:
    """Takes them out of `flags`."""
    ours = {name.removeprefix("oidc-"): flags.pop(name) for name in list(flags) if name.startswith("oidc-")}

    def last(name: str) -> str | None:
        return ours[name][-1].read(one_line) if name in ours else None

    url = ours["issuer-url"][-1].read(issuer_url) if "issuer-url" in ours else None
    audience = last("client-id")
    for name, values in ours.items():
        if not (url and audience):
            values[0].leave_out("a login needs both oidc-issuer-url and oidc-client-id")
        elif name == "signing-algs":
            values[0].leave_out("every asymmetric algorithm is accepted")
        elif name not in _KNOWN:
            values[0].leave_out("the API server has no such flag")
    if not (url and audience):
        return

    issuer: dict[str, object] = {"url": url, "audiences": [audience]}
    if "ca-file" in ours and (path := ours["ca-file"][-1].read(field_syntax.local_path)):
        issuer["certificateAuthority"] = outline.local_file(path)
    claim, prefix = last("username-claim") or "sub", last("username-prefix")
    # As the flags have it, so that the users keep their names and their role bindings.
    prefix = "" if prefix == "-" else prefix or ("" if claim == "email" else f"{url}#")
    mappings = {"username": {"claim": claim, "prefix": prefix}}
    if groups := last("groups-claim"):
        mappings["groups"] = {"claim": groups, "prefix": last("groups-prefix") or ""}
    jwt: dict[str, object] = {"issuer": issuer, "claimMappings": mappings}
    required = dict(filter(None, (value.read(_required_claim) for value in ours.get("required-claim", ()))))
    if required:
        jwt["claimValidationRules"] = [{"claim": name, "requiredValue": value} for name, value in required.items()]
    outline.put("kubernetes.authentication.jwt", [jwt])


def _required_claim(value: object) -> tuple[str, str]:
    """A comma is part of the value."""
    name, equals, wanted = one_line(value).partition("=")
    if not (equals and name.strip()):
        raise FieldError("This does not name a claim and its value.", "Write CLAIM=VALUE.")
    return name.strip(), wanted.strip()
