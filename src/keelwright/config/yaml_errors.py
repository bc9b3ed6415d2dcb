"""YAML's syntax errors in our own words. The parser's words quote the file, which may hold secrets."""

import re

from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from keelwright.config.mistake import UnreadableError

ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000\ufeff]")
ODD_SPACE_CAUSE = ("This line holds a no-break or invisible space.", "Retype its spaces as plain ones.")

# Words of the parser, the cause, the remedy, and whether the fault is where the construct began.
_CAUSES = (
    ("unknown escape|escape sequence", "A backslash starts no known escape.", "Use single quotes.", False),
    ("quoted scalar", "A quote opens here and is never closed.", "Close it.", True),
    (
        "flow sequence",
        "A [list] that opens here is not closed, or lacks a comma.",
        "Check its brackets and commas.",
        True,
    ),
    (
        "flow mapping",
        "A {mapping} that opens here is not closed, or lacks a comma.",
        "Check its braces and commas.",
        True,
    ),
    ("simple key", "This line is not of the form `key: value`.", "Add the colon and a space after it.", True),
    (
        "mapping values are not allowed",
        "A colon stands where no key can end.",
        "Check the indentation and the colon of this line and the one above. Quote values that hold ': '.",
        False,
    ),
    (
        "cannot start any token|an alias|an anchor|a tag|tag handle|a directive",
        "A value begins with a character that YAML reserves.",
        "Put the value in quotes.",
        False,
    ),
    (
        "block mapping|block collection|document start",
        "This line does not fit in with those above it.",
        "Indent it like its siblings, and put nothing after a closing quote or bracket.",
        False,
    ),
)


def explain(error: Exception, text: str, last_line: int) -> UnreadableError:
    """`last_line` is how far the parser is known to have come, for errors that carry no place."""
    if isinstance(error, ReaderError):
        line = text.count("\n", 0, error.position) + 1
        return UnreadableError(line, "This line holds a NUL or another control character.", "Remove it.")
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return _not_yaml(last_line)

    lines = text.removesuffix("\n").split("\n")
    found = min(error.problem_mark.line, len(lines) - 1)
    began = min(error.context_mark.line, found) if error.context_mark else found
    if "\t" in lines[found][: error.problem_mark.column + 1]:
        return UnreadableError(found + 1, "YAML does not allow a tab here.", "Replace tabs with spaces.")
    if lines[found].startswith("```"):
        return UnreadableError(found + 1, "This line is a Markdown code fence.", "Remove both fences.")
    for suspect in (found, max(found - 1, 0)):
        if ODD_SPACE.search(lines[suspect].partition("#")[0]):
            return UnreadableError(suspect + 1, *ODD_SPACE_CAUSE)
    for words, message, remedy, at_beginning in _CAUSES:
        if re.search(words, f"{error.context} {error.problem}"):
            return UnreadableError((began if at_beginning else found) + 1, message, remedy)
    return _not_yaml(found + 1)


def _not_yaml(line: int) -> UnreadableError:
    return UnreadableError(line, "This is not valid YAML.", "Check the indentation, quotes and escapes here.")
