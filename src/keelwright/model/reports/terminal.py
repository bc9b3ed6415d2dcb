"""Makes other programs' output safe for a terminal."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Control characters, bidirectional overrides, and the surrogates that stand for undecodable bytes in file names.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST = 200


def last_line(output: str) -> str:
    lines = (" ".join(_ESCAPE_SEQUENCE.sub("", line).split()) for line in reversed(output.split("\n")))
    line = next(filter(None, ("".join(filter(str.isprintable, line)) for line in lines)), "")
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."


def printable(text: str) -> str:
    """Escape every control character except line ends and tabs."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
