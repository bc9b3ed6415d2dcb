"""Parses other tools' notations for versions, addresses and ranges."""

import re
from ipaddress import IPv4Address, IPv6Address, IPv6Network

from keelwright.importers.source import Value
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, matching, text


def release(value: object) -> str:
    """An unsupported version passes, so that the rest of an old cluster's file can still be imported."""
    written = text(value)
    if match := re.fullmatch(rf"({values.VERSION})(\+\w+|-[0-9.]+)?", written):
        return match[1].lstrip("vV")
    try:
        return values.kubernetes_version(value)
    except FieldError as error:
        raise FieldError(error.message, f"{error.remedy} Or pass --kubernetes.") from None


def host_and_port(value: object) -> tuple[str, int | None]:
    written = text(value).removeprefix("https://").removesuffix("/")
    if written.startswith("[") or (written.count(":") > 1 and "//" not in written):
        raise FieldError("IPv6 is not supported.", "Use IPv4 or a DNS name.")
    host, colon, port = written.partition(":")
    return values.address_or_name(host), values.port(port) if colon else None


def is_address(written: str) -> bool:
    try:
        IPv4Address(written)
    except ValueError:
        return False
    return True


def address(value: object) -> str:
    return str(values.address(value))


def plain_version(value: object) -> str:
    return matching(value, values.VERSION, "This is not a version.", "Write x.y.z.").lstrip("vV")


def halves(field: Value) -> tuple[str | None, str | None]:
    """The IPv4 and the IPv6 one. Dual-stack values are two with a comma between."""
    if (written := field.read(text)) is None:
        return None, None
    parts = sorted((half.strip() for half in written.split(",")), key=lambda half: ":" in half)
    return (parts[0], parts[1]) if [":" in half for half in parts] == [False, True] else (written, None)


def ipv6_range(value: object) -> str:
    try:
        return str(IPv6Network(text(value), strict=False))
    except ValueError:
        raise FieldError("This is not an IPv6 range.", "Write one such as fd00:244::/56.") from None


def ipv6_address(value: object) -> str:
    try:
        return str(IPv6Address(text(value)))
    except ValueError:
        raise FieldError("This is not an IPv6 address.", "Write one such as 2001:db8::11.") from None


def certificate_names(field: Value) -> list[str]:
    names = []
    for item in field.items():
        written = item.read(text) or ""
        if written.startswith("*.") or written.count(":") > 1 or written == "0.0.0.0":
            item.leave_out("wildcards and IPv6 addresses are not supported")
        elif name := item.read(values.address_or_name):
            names.append(name)
    return names


def is_cluster_name(written: str) -> bool:
    return bool(re.fullmatch(values.DNS_LABEL, written)) and len(written) <= 32
