"""Recognises undeclared secrets by their format or by the name of their setting."""

import re
from collections.abc import Iterator

REDACTED = "[redacted]"

_SECRET_WORD = "passw(?:or)?d|passphrase|secret|token|credential"
_SECRET_END = "(?<=[-_.a-z])key|auth|authorization|[-_.]pass|pwd|cookie"
_SECRET_NAME = re.compile(f"{_SECRET_WORD}|(?:{_SECRET_END})$", re.IGNORECASE)
_HARMLESS_NAME = re.compile("(?:file|path|dir|ttl|expiration|timeout|name|ref|mode|topologykey)$", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(r"|true|false|null|/(?:etc|var|run|opt|usr)/[-\w./]+|\[redacted\]")

# The name is cut short at the word that marks it as secret, so that no long run of letters is scanned twice.
_SETTING = re.compile(
    rf"""(?P<name>(?:{_SECRET_WORD})[-\w.]{{0,40}}|{_SECRET_END})\\?["']?(?:[ \t]*[=:]|(?<=_pass) )[ \t]*\[?"""
    r"""(?:(?:bearer|basic)[ ])?"""
    r"""(?:\\"(?P<a>[^\n]{0,4096}?)\\"|"(?P<b>(?:\\.|[^"\\\n])*)"|'(?P<c>[^'\n]*)'|(?P<d>["']?[^\s"']+))""",
    re.IGNORECASE,
)
_QUOTED_FLAG = re.compile(r'"--(?P<name>[-\w.]+)=(?P<a>(?:\\.|[^"\\\n])*)"')
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/:@]{0,256}:(?P<a>[^\s/]{1,1024})(?=@)")
_URL_TOKEN = re.compile(r"(?:(?<=https://)(?=[^\s/:@]{1,1024}@)|[?&][-\w]{0,20}[Ss]ig(?:nature)?=)(?P<a>[^\s&@\"']+)")
_BY_FORMAT = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY-----(?:(?s:.{0,20000}?)-----END [A-Z0-9 ]{1,40}-----|.*)"
    r"|eyJ[-\w]{8,1000}+(?:\.[-\w]*){2,4}"
    r"|(?:[Bb]earer|Basic) (?!token\b|auth)[-\w.~+/=]{8,}"
    r"|AGE-SECRET-KEY-1\w+|(?:AKIA|ASIA)[A-Z0-9]{16}"
)
_BOOTSTRAP_TOKEN = re.compile(r"(?<![-\w.])[a-z0-9]{6}\.(?=[a-z]*[0-9])[a-z0-9]{16}(?![-\w])")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")


def is_secret_setting(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not (_HARMLESS_NAME.search(name) or _HARMLESS_VALUE.fullmatch(value))


def credentials_in(text: str) -> Iterator[str]:
    """Yield the values that follow a name such as `password`, or stand in a URL."""
    for pattern in (_SETTING, _URL_PASSWORD, _URL_TOKEN):
        yield from (found[group] for found in pattern.finditer(text) if (group := _secret_group(found)))


def without_patterns(text: str) -> str:
    text = _BOOTSTRAP_TOKEN.sub(REDACTED, _BY_FORMAT.sub(REDACTED, text))
    for pattern in (_URL_PASSWORD, _URL_TOKEN, _QUOTED_FLAG, _SETTING):
        text = pattern.sub(_without_value, text)
    # Digests are in one case, paths have few capitals, and Go's long names no digits.
    return _BASE64.sub(lambda run: REDACTED if _is_mixed(run[0]) else run[0], text)


def _secret_group(found: re.Match[str]) -> str | None:
    group, name = found.lastgroup, found.groupdict().get("name")
    assert group
    # What was cut from the name is needed to tell `api-key` from `key`.
    is_secret = name is None or is_secret_setting(f"x{name}", found[group])
    return group if is_secret and not found[group].startswith(REDACTED[1:]) else None


def _without_value(found: re.Match[str]) -> str:
    if (group := _secret_group(found)) is None:
        return found[0]
    return found.string[found.start() : found.start(group)] + REDACTED + found.string[found.end(group) : found.end()]


def _is_mixed(run: str) -> bool:
    return not run.isalpha() and min(sum(map(str.isupper, run)), sum(map(str.islower, run))) >= 6
