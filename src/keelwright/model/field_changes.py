"""The difference between two cluster files, field by field, with their secrets hidden.

Fields that the record does not keep, such as an operator's login, are no part of it.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Literal, NamedTuple

from pydantic import BaseModel, JsonValue

from keelwright.model.dual_stack import Pair
from keelwright.model.reports.terminal import printable
from keelwright.model.secret_patterns import is_secret_setting, without_patterns
from keelwright.model.spec.addons import Addon, AddonGroup
from keelwright.model.spec.cluster import ClusterSpec, as_written
from keelwright.model.spec.components import ExtraFile, Volume
from keelwright.model.spec.fields import declared_fields
from keelwright.model.spec.login import Jwt
from keelwright.model.spec.pools import Taint
from keelwright.model.spec.ssh import Ssh

HIDDEN = "(hidden)"
Kind = Literal["add", "remove", "change"]

# In free settings, a password below one of these may have any name and any form.
_FREE_TEXT = re.compile(r"env|args|command|\w*headers?", re.IGNORECASE)
_PUBLIC_KEY = re.compile(r"-----BEGIN CERTIFICATE-----|(ssh|ecdsa|sk)-[-\w@.]+ AAAA")


@dataclass(frozen=True)
class FieldChange:
    # Such as `kubernetes.apiServer.extraArgs.event-ttl` or `hosts[cp4]`.
    path: str
    # None on the side that lacks the field. A secret is `HIDDEN`, also inside a whole item.
    old: JsonValue
    new: JsonValue
    # Whether the values are hidden altogether.
    secret: bool = False
    # It tells a field that is absent from one that is null.
    kind: Kind = "change"

    def text(self, longest: int = 60) -> str:
        """One line that is safe for a terminal, with each value cut to `longest` characters."""
        old, new = value_text(self.old, longest), value_text(self.new, longest)
        if self.kind == "change":
            return f"~ {self.path}: {HIDDEN}" if self.secret else f"~ {self.path}: {old} -> {new}"
        return f"+ {self.path}: {new}" if self.kind == "add" else f"- {self.path}: {old}"


class Difference(NamedTuple):
    change: FieldChange
    # The true values, secrets included, as canonical text. Empty on the side that lacks the field.
    old: str
    new: str


def changed_fields(old: ClusterSpec, new: ClusterSpec) -> tuple[FieldChange, ...]:
    """In the order of the file's reference. Give it two specs from records, which have their defaults filled in."""
    return tuple(each.change for each in differences(old, new))


def differences(old: ClusterSpec, new: ClusterSpec) -> Iterator[Difference]:
    return _compare("", old, new, hidden=False)


def holds_secrets(spec: ClusterSpec) -> bool:
    """Whether it has a value that a list of changes would not show as it is."""
    return _plain(spec, hide=True) != _plain(spec)


def hidden_settings(value: object, *, hidden: bool = False) -> Iterator[str]:
    """The values of a spec that are hidden for their name or their form, and not for how their field is declared.

    Keelwright renders these into files that a plan shows.
    """
    if isinstance(value, BaseModel):
        for name, _, is_declared in _fields(type(value)):
            yield from () if is_declared else hidden_settings(as_written(value, name))
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from hidden_settings(each, hidden=hidden or _is_secret_entry(key, _entry(value, key)))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from hidden_settings(each, hidden=hidden)
    elif isinstance(value, str) and (hidden or _shown_text(value) == HIDDEN):
        yield value


def value_text(value: JsonValue, longest: int = 60) -> str:
    """In YAML's flow style, on one line."""
    text = _one_line(_flow(value))
    return text if len(text) <= longest else text[: longest - 3] + "..."


def _flow(value: JsonValue) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return value if isinstance(value, str) and value.strip() else json.dumps(value)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


class _Absent(Enum):
    ABSENT = 0


_ABSENT = _Absent.ABSENT


def _compare(path: str, old: object, new: object, *, hidden: bool) -> Iterator[Difference]:
    if old is new or (isinstance(old, BaseModel) and old == new):
        return
    if isinstance(old, BaseModel) and isinstance(new, BaseModel):
        yield from _compare_sections(path, old, new, hidden=hidden)
    elif _are_mappings(old, new):
        before, after = (each if isinstance(each, Mapping) else {} for each in (old, new))
        for key in sorted({*before, *after}):
            was, now = _entry(before, key), _entry(after, key)
            is_hidden = hidden or _is_secret_entry(key, was) or _is_secret_entry(key, now)
            yield from _compare(f"{path}.{_shown_key(key)}", was, now, hidden=is_hidden)
    elif (items := _by_name(old)) is not None and (later := _by_name(new)) is not None:
        for name in sorted({*items, *later}):
            was, now = items.get(name, _ABSENT), later.get(name, _ABSENT)
            yield from _compare(f"{path}[{_shown_key(name)}]", was, now, hidden=hidden)
    else:
        yield from _compare_values(path, old, new, hidden=hidden)


def _compare_sections(path: str, old: BaseModel, new: BaseModel, *, hidden: bool) -> Iterator[Difference]:
    for name, key, is_hidden in _fields(type(new)):
        was, now = (_ABSENT if (value := as_written(each, name)) is None else value for each in (old, new))
        if isinstance(old, ClusterSpec) and isinstance(new, ClusterSpec) and name == "addons":
            yield from _compare_addons(old.addons, new.addons)
        elif was != now or isinstance(was, Mapping):
            yield from _compare(f"{path}.{key}" if path else key, was, now, hidden=hidden or is_hidden)
    if isinstance(old, Addon) and isinstance(new, Addon):
        # Of an add-on's values, manifests and chart, the record has only one digest.
        if old.digest and new.digest:
            yield from _compare_values(f"{path}.contents", old.digest, new.digest, hidden=True)
        elif not (old.digest or new.digest):
            yield from _compare_values(f"{path}.values", old.values, new.values, hidden=True)


def _compare_addons(old: Sequence[AddonGroup], new: Sequence[AddonGroup]) -> Iterator[Difference]:
    """An add-on's name is unique in the file, and it stays the same add-on in another group."""
    sequenced = {group.name: group.sequenced for group in old}
    for group in new:
        was = sequenced.get(group.name, group.sequenced)
        yield from _compare_values(f"addons[{group.name}].sequenced", was, group.sequenced, hidden=False)
    before, after = ({each.name: (group.name, each) for group in side for each in group.items} for side in (old, new))
    for name in sorted({*before, *after}):
        (old_group, old_addon), (new_group, new_addon) = (side.get(name, ("", _ABSENT)) for side in (before, after))
        path = f"addons[{new_group or old_group}].items[{name}]"
        if old_group and new_group:
            yield from _compare_values(f"{path}.group", old_group, new_group, hidden=False)
        yield from _compare(path, old_addon, new_addon, hidden=False)


def _compare_values(path: str, old: object, new: object, *, hidden: bool) -> Iterator[Difference]:
    was, now = ("" if each is _ABSENT else json.dumps(_plain(each), sort_keys=True) for each in (old, new))
    if was == now:
        return
    shown = [None if each is _ABSENT else HIDDEN if hidden else _plain(each, hide=True) for each in (old, new)]
    if is_secret := HIDDEN in shown:
        shown = [None if each is _ABSENT else HIDDEN for each in (old, new)]
    kind: Kind = "add" if old is _ABSENT else "remove" if new is _ABSENT else "change"
    yield Difference(FieldChange(path, shown[0], shown[1], is_secret, kind), was, now)


def _plain(value: object, *, hide: bool = False) -> JsonValue:
    """As the file has it. A section lacks the fields that have their defaults."""
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        found = {
            key: HIDDEN if hide and is_hidden else _plain(as_written(value, name), hide=hide)
            for name, key, is_hidden in _fields(type(value))
            if getattr(value, name) != declared[name].default
        }
        return {key: each for key, each in found.items() if each != {}}
    if isinstance(value, Mapping):
        entries = {str(key): _entry(value, key) for key in value}
        if not hide:
            return {key: _plain(each) for key, each in entries.items()}
        return {
            _shown_key(key): HIDDEN if _is_secret_entry(key, each) else _plain(each, hide=True)
            for key, each in entries.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(each, hide=hide) for each in value]
    if isinstance(value, Pair):
        return _plain(value.as_written())
    if value is None or isinstance(value, bool | int | float):
        return value
    return _shown_text(str(value)) if hide else str(value)


def _shown_text(text: str) -> str:
    if _PUBLIC_KEY.match(text) and "PRIVATE KEY" not in text:
        kind = "certificate" if text.startswith("-") else "public key"
        return f"({kind} {hashlib.sha256(text.encode()).hexdigest()[:8]})"
    # As in a Corefile, where only a space stands between `credentials` and its value.
    names_a_secret = any(is_secret_setting(word, "?") for word in text.split()[:-1])
    return HIDDEN if names_a_secret or without_patterns(text) != text else text


def _shown_key(key: str) -> str:
    return _one_line(without_patterns(key) if "://" in key else key)


def _entry(mapping: Mapping[str, object], key: str) -> object:
    """The spec keeps every flag as a tuple, and the file has a list only for one that is repeated."""
    value = mapping.get(key, _ABSENT)
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def _is_secret_entry(key: str, value: object) -> bool:
    if value is _ABSENT or value is None or isinstance(value, bool | BaseModel):
        return False
    if isinstance(value, Mapping | list | tuple):
        return bool(_FREE_TEXT.fullmatch(key)) or is_secret_setting(key, "?")
    return is_secret_setting(key, str(value))


def is_hidden_entry(key: str, value: object) -> bool:
    """Whether a flag or a free setting is hidden for its name or its form. With no name, only the form counts."""
    return _is_secret_entry(key, value) or (isinstance(value, str) and _shown_text(value) == HIDDEN)


def _are_mappings(old: object, new: object) -> bool:
    sides = [each for each in (old, new) if each is not _ABSENT]
    return all(isinstance(each, Mapping) for each in sides) and any(sides)


def _by_name(value: object) -> dict[str, object] | None:
    """None unless it is a list of sections that each have a name of their own."""
    if not isinstance(value, tuple):
        return None
    named = {name: each for each in value if (name := _name_of(each))}
    return named if len(named) == len(value) else None


def _name_of(item: object) -> str | None:
    match item:
        case ExtraFile():
            return item.path
        case Volume():
            return item.host_path
        case Taint():
            return f"{item.key}:{item.effect}"
        case Jwt():
            return item.issuer.url
    return getattr(item, "name", None) if isinstance(item, BaseModel) else None


@cache
def _fields(model: type[BaseModel]) -> tuple[tuple[str, str, bool], ...]:
    """Of each that counts: its name, its key in the file, and whether it is declared as secret."""
    ignored = {Ssh: ("user", "identity_file"), Addon: ("digest",)}.get(model, ())
    return tuple(
        (name, key, is_credential or is_hidden)
        for name, key, is_credential, is_hidden in declared_fields(model)
        if not model.model_fields[name].exclude and name not in ignored
    )
