"""What other programs printed, made fit for one line of a terminal."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LONGEST = 200


def last_line(output: str) -> str:
    lines = (" ".join(_ESCAPE_SEQUENCE.sub("", line).split()) for line in reversed(output.split("\n")))
    line = next(filter(None, ("".join(filter(str.isprintable, line)) for line in lines)), "")
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."
