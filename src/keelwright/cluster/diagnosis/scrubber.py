"""Taking secrets out of text and JSON: the known ones in each form that a log may give them, then those by pattern."""

import base64
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

from keelwright.cluster.diagnosis.secrets import Secrets
from keelwright.model.secret_patterns import REDACTED, credentials_in, is_secret_setting, without_patterns
from keelwright.render import systemd

# Shorter text turns up by chance: `GOMAXPROCS=2` must not take every 2 out of the archive.
SHORTEST = 6
_RANDOM_WORD = re.compile(r"[-\w+/]{8,}")
_GO_ESCAPES = {ord(letter): f"\\u{ord(letter):04x}" for letter in "<>&"}


class Scrubber:
    def __init__(self, secrets: Secrets) -> None:
        credentials, texts = secrets.credentials, secrets.credentials | secrets.hidden
        texts |= {each for text in texts for found in credentials_in(text) for each in (found, unquote(found))}
        parts = {part for text in texts for part in _parts(text)} - secrets.names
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


def _parts(text: str) -> Iterator[str]:
    """An error about a file often quotes a line of it, or one value."""
    lines = (line.strip() for line in text.splitlines() if not line.startswith("-----"))
    words = (word for word in _RANDOM_WORD.findall(text) if re.search("[0-9]", word) and re.search("[A-Za-z]", word))
    return (part for part in (text, *lines, *words) if len(part) >= SHORTEST)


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
