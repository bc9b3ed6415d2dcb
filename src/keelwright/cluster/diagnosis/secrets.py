"""The secrets in the cluster file and the record. They are found by how their fields are declared, not by a list."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, BeforeValidator

from keelwright.model.secret_patterns import REDACTED, is_secret_setting
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.spec.fields import Local
from keelwright.model.spec.syntax.values import shell_command


@dataclass
class Secrets:
    # Secret however short they are.
    credentials: set[str] = field(default_factory=set)
    # Text that is kept from view because it may hold some: `env`, `files`, shell commands, a chart's values.
    hidden: set[str] = field(default_factory=set)
    # What the archive is about, and no secret even if hidden text repeats it.
    names: set[str] = field(default_factory=lambda: {"kube-system"})


def secrets_in(*models: BaseModel) -> Secrets:
    found = Secrets()
    for model in models:
        _gather(model, found, None)
    return found


def without_secrets(model: BaseModel) -> object:
    """As JSON. The keys of a hidden mapping stay."""
    return _blanked(model, model.model_dump(mode="json"))


def _gather(value: object, found: Secrets, into: set[str] | None, setting: str = "") -> None:
    if isinstance(value, BaseModel):
        if isinstance(value, Host | ClusterSpec):
            found.names.update((value.name, str(value.address)) if isinstance(value, Host) else value.main_endpoint[:1])
        for name, _, is_credential, is_hidden in _fields(type(value)):
            target = found.credentials if is_credential else found.hidden if is_hidden else into
            _gather(getattr(value, name), found, target)
    elif isinstance(value, Mapping):
        for key, each in value.items():
            # All below `Authorization` is as secret as its name.
            _gather(each, found, into, setting if is_secret_setting(setting, "?") else str(key))
    elif isinstance(value, list | tuple):
        for each in value:
            _gather(each, found, into, setting)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        if into is not None:
            into.add(str(value))
        elif is_secret_setting(setting, str(value)):
            found.hidden.add(str(value))


def _blanked(value: object, dumped: Any) -> Any:
    if isinstance(value, BaseModel) and isinstance(dumped, dict):
        return {
            key: _hidden(dumped[key]) if is_credential or is_hidden else _blanked(getattr(value, name), dumped[key])
            for name, key, is_credential, is_hidden in _fields(type(value))
            if key in dumped
        }
    if isinstance(value, Mapping) and isinstance(dumped, dict):
        return {key: _blanked(each, dumped[key]) for each, key in zip(value.values(), dumped, strict=True)}
    if isinstance(value, list | tuple) and isinstance(dumped, list):
        return [_blanked(*pair) for pair in zip(value, dumped, strict=True)]
    return dumped


def _hidden(dumped: object) -> object:
    return dict.fromkeys(dumped, REDACTED) if isinstance(dumped, dict) else dumped and REDACTED


@cache
def _fields(model: type[BaseModel]) -> tuple[tuple[str, str, bool, bool], ...]:
    """Each one's name, its key in JSON, and whether it is a credential or hidden."""
    found = []
    for name, info in model.model_fields.items():
        parts = list(_parts(info.rebuild_annotation()))
        is_hidden = not info.repr or BeforeValidator(shell_command) in parts
        found.append((name, info.serialization_alias or name, Local.SECRET in parts, is_hidden))
    return tuple(found)


def _parts(annotation: object) -> Iterator[object]:
    for argument in get_args(annotation):
        yield from (argument, *_parts(argument))
