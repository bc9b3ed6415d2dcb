"""Parses other tools' notations for versions, addresses and ranges."""

import re
from ipaddress import IPv4Address

from keelwright.importers.source import Value
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, text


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


def ipv4_half(field: Value) -> str | None:
    """Dual-stack values are two with a comma between."""
    if (written := field.read(text)) is None:
        return None
    halves = [half.strip() for half in written.split(",")]
    if len(halves) == 2 and (":" in halves[0]) != (":" in halves[1]):
        field.findings.left_out.append(f"{field}: its IPv6 half. For dual-stack, make it and each address a pair.")
        return next(half for half in halves if ":" not in half)
    return written


def ipv4_range(field: Value) -> str | None:
    half = ipv4_half(field)
    return half and field.read(lambda _: str(values.address_range(half)))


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
