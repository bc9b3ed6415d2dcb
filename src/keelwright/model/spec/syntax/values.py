"""The syntax of each kind of value in the cluster file.

Each function takes whatever was written and returns its normal form, which it accepts again, or raises
`FieldError`. A message repeats a value only once that is known to be a version or an address.
"""

import base64
import re
from collections.abc import Collection, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Network
from typing import Any

from keelwright.model.catalog.versions import (
    ETCD_SERIES,
    KUBERNETES_SERIES,
    NEWEST_UPSTREAM_KUBERNETES,
    Series,
    SeriesTable,
    Version,
    series_name,
)
from keelwright.model.ports import ETCD_CLIENT
from keelwright.model.spec.syntax.scalars import FieldError, Matching, Unquoted, WholeNumber, matching, one_line, text

# These patterns also go into the JSON Schema, so they keep to what ECMAScript understands.
DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
DNS_SUBDOMAIN = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
VERSION = r"[vV]?(0|[1-9][0-9]{0,3})(\.(0|[1-9][0-9]{0,3})){2}"
FLAG_NAME = "-{0,2}[A-Za-z0-9][-A-Za-z0-9._]*"
ENV_NAME = "[A-Za-z_][A-Za-z0-9_]*"
HOST_PATH = "(/[-A-Za-z0-9._+@]{1,255})+"
FILE_MODE = "(0o|0)?[0-7]{3,4}"
LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9._]{0,61}[A-Za-z0-9])?"
LABEL_KEY = f"({DNS_SUBDOMAIN}/)?{LABEL_NAME}"
INTERFACE = "[A-Za-z0-9_][-A-Za-z0-9._]*"
SSH_HOST = "[A-Za-z0-9_][-A-Za-z0-9._]*"
SERVER_URL = "(https?)://([-A-Za-z0-9.]+)(:[0-9]+)?/?"
DURATION = "([0-9]{1,9}[smhd]){1,4}"

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LABEL_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or a digit at both ends"

# The number of fields in each type of SSH public key, including the type's name.
_KEY_FIELDS = {"ssh-ed25519": 2, "ssh-rsa": 3} | {f"ecdsa-sha2-nistp{bits}": 3 for bits in (256, 384, 521)}

cluster_name = Matching(DNS_LABEL, "DNS label", "Use lower-case letters, digits and inner hyphens, as in prod-eu1.", 32)
host_name = Matching(DNS_SUBDOMAIN, "host name", "Use lower-case letters, digits, inner hyphens and dots.", 63)
interface = Matching(INTERFACE, "interface name", "Give the name that `ip link` shows, such as eth0.", 15)
env_name = Matching(ENV_NAME, "environment variable", "Write `NAME: value`, with letters, digits and _ in NAME.")
ssh_user = Matching("[A-Za-z0-9_][-A-Za-z0-9._@]*", "user name", "Use letters, digits and _, and after those - . or @.")
image = Matching("[A-Za-z0-9][-A-Za-z0-9_./:]{0,199}", "image name", "Use letters, digits and - _ . / : only.")
port = WholeNumber(1, 65535)
node_prefix = WholeNumber(8, 30)


def kubernetes_version(value: object) -> str:
    """A minor newer than the table passes, so that every record opens. A cluster file needs `allowNewerMinor`."""
    remedy = f"Name a release of {_span(KUBERNETES_SERIES)} in full, such as {NEWEST_UPSTREAM_KUBERNETES}."
    return _supported("Kubernetes", _release(value, remedy), KUBERNETES_SERIES, remedy)


def etcd_version(value: object) -> str:
    example = ETCD_SERIES[max(ETCD_SERIES)].recommended
    remedy = f"Name a release of {_span(ETCD_SERIES)} in full, such as {example}, or remove the field."
    return _supported("etcd", _release(value, remedy), ETCD_SERIES, remedy)


def _supported(title: str, version: str, table: SeriesTable[Any], remedy: str) -> str:
    series = Version.parse(version).series
    if series not in table and not table.is_newer(series):
        raise FieldError(f"{title} {version} is not supported.", remedy)
    return version


def _span(known: Collection[Series]) -> str:
    return f"{series_name(min(known))} to {series_name(max(known))}"


def _release(value: object, remedy: str) -> str:
    written = text(value)
    if re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", written) and isinstance(value, Unquoted | float):
        raise FieldError(
            f"An unquoted {written} is a number to YAML (1.30 equals 1.3) and names no patch release.",
            remedy,
        )
    return matching(written, VERSION, "This is not a version of the form x.y.z.", remedy).lstrip("vV")


def address(value: object) -> IPv4Address:
    written = _without_ipv6(value)
    try:
        parsed = IPv4Address(written)
    except ValueError:
        raise FieldError(
            "This is not an IPv4 address.",
            "Write four numbers without leading zeros, a prefix length or a port, such as 192.0.2.11.",
        ) from None
    if parsed.is_unspecified or parsed.is_multicast or parsed == IPv4Address("255.255.255.255"):
        raise FieldError(f"{parsed} cannot be the address of one machine.", "Give a unicast address.")
    return parsed


def address_range(value: object) -> IPv4Network:
    remedy = "Write an address and a prefix length, such as 10.244.0.0/16."
    written = matching(_without_ipv6(value), "[0-9.]+/[0-9]+", "This is not an IPv4 range.", remedy)
    try:
        parsed = IPv4Network(written, strict=False)
    except ValueError:
        raise FieldError("This is not an IPv4 range.", remedy) from None
    if str(parsed.network_address) != written.partition("/")[0]:
        raise FieldError(f"{written} does not begin at its range's first address.", f"Did you mean {parsed}?")
    return parsed


def dns_name(value: object) -> str:
    name = text(value).lower().removesuffix(".")
    # A last label of digits is a mistyped address, which must not pass for a name.
    pattern = rf"(?!(.*\.)?[0-9]+$){DNS_SUBDOMAIN}"
    remedy = "Use letters, digits, inner hyphens and dots, with no scheme or port, such as k8s.example.com."
    return matching(name, pattern, "This is not a DNS name.", remedy)


def address_or_name(value: object) -> str:
    written = _without_ipv6(value)
    return str(address(written)) if re.fullmatch("[0-9./:]+", written) else dns_name(written)


def _without_ipv6(value: object) -> str:
    if isinstance(value, IPv4Address | IPv4Network):
        return str(value)
    written = text(value)
    try:
        IPv6Network(written.removeprefix("[").partition("]")[0], strict=False)
    except ValueError:
        return written
    raise FieldError("IPv6 is not supported here.", "Use IPv4.")


def server_url(value: object, example: str, default_port: int | None = None) -> str:
    written = text(value)
    if "://[" in written:
        raise FieldError("IPv6 is not supported.", "Use IPv4 or a DNS name.")
    if not (parts := re.fullmatch(SERVER_URL, written.lower())):
        raise FieldError(
            "This is not the URL of one server.",
            f"Write https:// or http://, a host and perhaps a port, with no user or path, such as {example}.",
        )
    number = port(parts[3][1:]) if parts[3] else default_port
    return f"{parts[1]}://{address_or_name(parts[2])}" + (f":{number}" if number else "")


def etcd_url(value: object) -> str:
    return server_url(value, f"https://192.0.2.31:{ETCD_CLIENT}", ETCD_CLIENT)


def etcd_urls(urls: tuple[str, ...]) -> tuple[str, ...]:
    if not urls:
        raise FieldError("The list is empty.", "Give the client URL of each member.")
    seen = set()
    for index, url in enumerate(urls):
        if url in seen:
            raise FieldError("This endpoint is already in the list.", "List each member once.", (index,))
        if url.startswith("https:") != urls[0].startswith("https:"):
            raise FieldError("The endpoints mix https and http.", "Use one scheme for all of them.", (index,))
        seen.add(url)
    return urls


def flag_name(value: object) -> str:
    remedy = "Write the name and the value apart, as in `audit-log-maxage: 30`."
    return matching(value, FLAG_NAME, "This is not the name of a flag.", remedy).lstrip("-")


def flag_value(value: object) -> str:
    line = one_line(value)
    return line.lower() if isinstance(value, Unquoted) and line.lower() in ("true", "false") else line


def flag_values(value: object) -> object:
    """Makes a list of a single value, and leaves the items to `flag_value`."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        if not value:
            raise FieldError("The list is empty.", "Give a value, or write null to drop the flag.")
        return value
    return (flag_value(value),)


def env_value(value: object) -> str:
    if value is None:
        raise FieldError("A variable has no value.", 'Write "" for an empty one. Quote text with a comma.')
    return one_line(value)


def host_path(value: object) -> str:
    message = "This is not a plain absolute path."
    remedy = "Begin with '/', use only letters, digits and - _ . + @, and leave out '//' and a final '/'."
    path = matching(value, HOST_PATH, message, remedy, longest=1024)
    if {".", ".."} & set(path.split("/")):
        raise FieldError(message, "Write it without '.' and '..'.")
    return path


def local_path(value: object) -> str:
    path = one_line(value)
    if not path:
        raise FieldError("The path is empty.", "Name a file, or remove the field.")
    return path


def file_mode(value: object) -> str:
    digits = matching(value, FILE_MODE, "This is not an octal file mode.", 'Write one such as "0644".')
    return f"{int(digits, 8):04o}"


def one_source(*, has_content: bool, has_source: bool) -> None:
    if has_content == has_source:
        which = "both content and source" if has_content else "neither content nor source"
        raise FieldError(f"The file has {which}.", "Give exactly one of them.")


def label_key(value: object) -> str:
    remedy = f"Use an optional lower-case DNS prefix and '/', then {_LABEL_RULE}."
    pattern = f"(?![^/]{{254}}){LABEL_KEY}"
    return matching(value, pattern, "Kubernetes does not accept this key.", remedy, longest=253 + 1 + 63)


def label_value(value: object) -> str:
    return "" if value is None or value == "" else zone(value)


def zone(value: object) -> str:
    return matching(value, LABEL_NAME, "Kubernetes does not accept this value.", f"Use {_LABEL_RULE}.", 63)


def taint_fields(value: object) -> object:
    """Parses kubectl's `key=value:Effect` form, and leaves any other form as it is."""
    if isinstance(value, Mapping) and len(value) == 1 and "=" in str(next(iter(value))):
        raise FieldError("A space after the colon made this taint a mapping.", "Write key=value:Effect.")
    if not isinstance(value, str):
        return value
    pair, colon, effect = value.rpartition(":")
    if not colon:
        raise FieldError("The taint has no effect.", "Write key=value:NoSchedule or key:NoSchedule.")
    key, equals, taint_value = pair.partition("=")
    return {"key": key, "effect": effect} | ({"value": taint_value} if equals else {})


def ssh_host(value: object) -> str:
    remedy = "Give an address, a name or an alias from ~/.ssh/config. Put the user and port in their own fields."
    return matching(_without_ipv6(value), SSH_HOST, "This is not a host for SSH.", remedy)


def shell_command(value: object) -> str:
    if not (command := text(value)).strip():
        raise FieldError("The command is empty.", "Write one, or remove the entry.")
    return command


def seconds_in(duration: str) -> int:
    return sum(int(count) * _SECONDS_IN[unit] for count, unit in re.findall("([0-9]+)([smhd])", duration))


def leaf_lifetime(value: object) -> str:
    remedy = "Write 1m to 3650d with the units s, m (minutes), h and d, such as 90d or 1h30m."
    duration = matching(value, DURATION, "This is not a length of time.", remedy)
    if not seconds_in("1m") <= seconds_in(duration) <= seconds_in("3650d"):
        raise FieldError("A certificate cannot be given this lifetime.", remedy)
    return duration


def host_key(value: object) -> str:
    line = text(value).strip()
    words = line.split()
    if len(words) < 2 or not line.isprintable() or not ssh_key_fields(*words[:2]):
        raise FieldError(
            "This is not a whole OpenSSH public key of type Ed25519, ECDSA or RSA.",
            "Paste the line in the host's /etc/ssh/ssh_host_ed25519_key.pub, which begins with ssh-ed25519.",
        )
    return line


def ssh_key_fields(key_type: str, encoded: str) -> list[bytes]:
    """Empty if the key is damaged. In RFC 4253's format, each field follows its length."""
    try:
        blob = base64.b64decode(encoded, validate=True)
    except ValueError:
        return []
    fields, end = [], 0
    for _ in range(_KEY_FIELDS.get(key_type, 0)):
        start, end = end + 4, end + 4 + int.from_bytes(blob[end : end + 4])
        fields.append(blob[start:end])
    return fields if end == len(blob) and fields[:1] == [key_type.encode()] else []
