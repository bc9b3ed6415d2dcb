"""Finds the secrets of the cluster file and the record by how their fields are declared, and removes them."""

import base64
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel

from keelwright.model.field_changes import hidden_settings
from keelwright.model.secret_patterns import REDACTED, credentials_in, is_secret_setting, without_patterns
from keelwright.model.spec.cluster import ClusterSpec, Host, as_written
from keelwright.model.spec.fields import declared_fields
from keelwright.model.spec.operations import title_of_command
from keelwright.render import systemd

# Shorter text turns up by chance: `GOMAXPROCS=2` must not take every 2 out of the archive.
SHORTEST = 6
_RANDOM_WORD = re.compile(r"[-\w+/]{8,}")
_GO_ESCAPES = {ord(letter): f"\\u{ord(letter):04x}" for letter in "<>&"}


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
        if isinstance(value, ClusterSpec):
            found.hidden.update(hidden_settings(value))
        for name, _, is_credential, is_hidden in declared_fields(type(value)):
            target = found.credentials if is_credential else found.hidden if is_hidden else into
            _gather(as_written(value, name), found, target)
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
            key: _hidden(dumped[key]) if is_credential or is_hidden else _blanked(as_written(value, name), dumped[key])
            for name, key, is_credential, is_hidden in declared_fields(type(value))
            if key in dumped
        }
    if isinstance(value, Mapping) and isinstance(dumped, dict):
        return {key: _blanked(each, dumped[key]) for each, key in zip(value.values(), dumped, strict=True)}
    if isinstance(value, list | tuple) and isinstance(dumped, list):
        return [_blanked(*pair) for pair in zip(value, dumped, strict=True)]
    return dumped


def _hidden(dumped: object) -> object:
    return dict.fromkeys(dumped, REDACTED) if isinstance(dumped, dict) else dumped and REDACTED


class Scrubber:
    """Removes the known secrets in each form that a log may give them, and then others by pattern."""

    def __init__(self, secrets: Secrets) -> None:
        credentials, texts = secrets.credentials, secrets.credentials | secrets.hidden
        texts |= {each for text in texts for found in credentials_in(text) for each in (found, unquote(found))}
        parts = {part for text in texts for part in _quotable_parts(text)} - secrets.names
        forms = {form for value in credentials | parts for form in _forms(value) if len(form) >= SHORTEST}
        self._forms = sorted(forms, key=lambda form: (-len(form), form))
        short = "|".join(re.escape(value) for value in sorted(credentials) if 0 < len(value) < SHORTEST)
        self._short_words = re.compile(rf"(?<![^\W_])(?:{short})(?![^\W_])") if short else None

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, REDACTED)
        text = without_patterns(text)
        return self._short_words.sub(REDACTED, text) if self._short_words else text

    def scrub(self, value: object, setting: str = "") -> object:
        """JSON keeps its shape."""
        if isinstance(value, Mapping):
            is_secret = setting.lower() in ("authorization", "credentials")
            return {key: self.scrub(each, setting if is_secret else key) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub(each, setting) for each in value]
        if isinstance(value, str | int) and not isinstance(value, bool) and is_secret_setting(setting, str(value)):
            return REDACTED
        return self.text(value) if isinstance(value, str) else value


def _quotable_parts(text: str) -> Iterator[str]:
    """An error about a file often quotes a line of it, or one value."""
    lines = (line.strip() for line in text.splitlines() if not line.startswith("-----"))
    title = () if text.startswith("-----") else (title_of_command(text),)
    words = (word for word in _RANDOM_WORD.findall(text) if re.search("[0-9]", word) and re.search("[A-Za-z]", word))
    return (part for part in (text, *lines, *words, *title) if len(part) >= SHORTEST)


def _forms(value: str) -> Iterator[str]:
    yield value
    for escaped in (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]):
        yield from (escaped, escaped.translate(_GO_ESCAPES), json.dumps(escaped)[1:-1])
    raw = value.encode(errors="replace")
    yield from (quote(raw, safe=""), quote(raw), quote_plus(raw))
    yield from (quoted[1:-1] for quoted in (systemd.quote(value), shlex.quote(value)) if quoted != value)
    yield base64.b64encode(raw).decode()
    for offset in range(3):
        # Inside longer text, as in `user:password`: the letters that its neighbours have no part in.
        core = base64.b64encode(bytes(offset) + raw).decode()[(0, 2, 3)[offset] : (offset + len(raw)) * 4 // 3]
        yield from (core, core.replace("+", "-").replace("/", "_"))
