"""Flags and environment variables, in the forms of v1beta3 and v1beta4."""

import re

from keelwright.importers.source import Value
from keelwright.model.spec.syntax import values as field_syntax
from keelwright.model.spec.syntax.scalars import nearest, one_line, text
from keelwright.model.yaml_loader import Node

Flags = dict[str, list[Value]]

_SECRET_NAME = re.compile(r"token|passw|pass$|pwd|secret|credential|key$|key[-_]id|auth$|headers?$|dsn", re.IGNORECASE)
_HARMLESS = re.compile(r"true|false|([0-9]{1,6}[hms])+|/(etc|var|run|opt|srv|usr)(/[-\w.]+)+")
# A login in a URL, a secret in its query, a bootstrap token, a certificate key, a private key, a JWT.
_SECRET_VALUE = re.compile(
    r":[^\s:@]*@|//[^\s/@]+@|(token|password|secret|key)=|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|[0-9a-f]{64}|PRIVATE KEY|\beyJ"
)


def named_values(field: Value) -> Flags:
    """From a mapping, or from a list of `name` and `value` in which a name may repeat."""
    if not isinstance(field.node.value, list):
        field.ignore()
        return {name: [value] for name, value in field.entries().items()}
    found: Flags = {}
    for item in field.items():
        name, value = item["name"].read(text), item["value"]
        if name is None:
            item.refuse("This entry has no `name`.", "Write `- name: NAME`, and `value: VALUE` below it.")
            continue
        # Named by its flag, which says more than its place in the list.
        node = Node(item.node.line, value.node.value)
        named = Value(node, item.file, item.findings, (*field.at, name), is_optional=item.is_optional)
        if item["valueFrom"].given:
            item.leave_out("its value comes from elsewhere")
            continue
        for key in sorted(item.entries().keys() - {"name", "value", "valueFrom"}):
            meant = nearest(key, ("name", "value"), 0.7)
            item.refuse("This entry has an unknown field.", f"Did you mean `{meant}`?" if meant else "Remove it.")
        found.setdefault(name, []).append(named)
    return found


def flags_in(field: Value) -> Flags:
    found: Flags = {}
    for name, values in named_values(field).items():
        if re.fullmatch(field_syntax.FLAG_NAME, name):
            found.setdefault(name.lstrip("-"), []).extend(values)
        else:
            values[0].refuse("This is not the name of a flag.", "Write the name and the value apart.")
    return found


def joined(value: Value) -> Value | None:
    """A list as the value of one flag. None if it is empty, or if a part of it cannot be read."""
    if not isinstance(value.node.value, list):
        return value if value.given else None
    items = [item.read(one_line) for item in value.items()]
    return value.standing_for(",".join(filter(None, items))) if items and all(items) else None


def copied(name: str, value: Value) -> str | None:
    """The value, unless it is encrypted, is a template or may be a secret."""
    written = value.read(field_syntax.flag_value) if value.given else ""
    if written and may_be_secret(name, written):
        value.leave_out("it may be a secret")
        return None
    return written


def may_be_secret(name: str, written: str) -> bool:
    # The API server's `requestheader-*-headers` name headers, and hold none.
    is_suspect = _SECRET_NAME.search(name) and not name.startswith("requestheader-")
    return bool(_SECRET_VALUE.search(written) or (is_suspect and not _HARMLESS.fullmatch(written)))
