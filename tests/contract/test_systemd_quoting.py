"""Our quoting, read back by the rules of systemd.syntax(7), systemd.service(5) and systemd.exec(5).

The readers put a mark wherever systemd would substitute something.
"""

import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keelwright.render.component import Component, ShellProbe
from keelwright.render.systemd import environment_line, quote, unit_files
from tests.contract.awkward import awkward_text, seeded

MARK = "\0"
ESCAPES = dict(zip("abfnrtvs\\\"'", "\a\b\f\n\r\t\v \\\"'", strict=True))
WORD = re.compile(r"""(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|((?:\\.|[^ \t"'\\])+))(?:[ \t]+|\Z)""")
ASSIGNMENT = re.compile(r"""(\w+)="((?:\\.|[^"\\])*)"\n""", re.DOTALL)


def setting(unit, name):
    """Comment lines go, and then a backslash at the end of a line joins it to the next with a space."""
    lines = [line for line in re.split("[\r\n]", unit) if not line.lstrip(" \t").startswith(("#", ";"))]
    joined = re.sub(r"\\(.)", lambda m: " " if m[1] == "\n" else m[0], "\n".join(lines), flags=re.DOTALL)
    (value,) = re.findall(f"^{name}=(.*)$", joined, re.MULTILINE)
    return value.strip(" \t")


def words_of(line):
    words = []
    while line:
        match = WORD.match(line)
        assert match, f"bad quoting at {line!r}"
        line, word = line[match.end() :], match[match.lastindex]
        if match[3] == ";":
            word = MARK
        word = re.sub(r"\\(?:x(..)|(.))", lambda m: chr(int(m[1], 16)) if m[1] else ESCAPES[m[2]], word)
        word = re.sub("%.?", lambda m: "%" if m[0] == "%%" else MARK, word, flags=re.DOTALL)
        words.append(re.sub(r"\$\$?", lambda m: "$" if m[0] == "$$" else MARK, word))
    return words


def environment_of(text):
    """In double quotes a backslash protects one of "\\`$, removes a line break, and otherwise stays."""

    def unescaped(match):
        return match[1] if match[1] in '"\\`$' else "" if match[1] == "\n" else match[0]

    assert ASSIGNMENT.sub("", text) == "", f"bad quoting in {text!r}"
    return {name: re.sub(r"\\(.)", unescaped, value, flags=re.DOTALL) for name, value in ASSIGNMENT.findall(text)}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"""a  "b c" 'd"e' \x41\s""", ["a", "b c", 'd"e', "A "]),
        ('%i %% $HOME $$ ; ";"', [MARK, "%", f"{MARK}HOME", "$", MARK, ";"]),
        ("a \\\n# comment\n b", ["a", "b"]),
    ],
)
def test_the_reader_interprets_what_systemd_would(line, words):
    assert words_of(setting(f"ExecStart={line}\n", "ExecStart")) == words


@seeded(300)
@given(st.lists(awkward_text, max_size=4))
@example(["", ";", "#", "\\", "x\\", "a\nExecStart=/bin/other", " "])
def test_any_words_reach_the_program_unchanged(words):
    command, probe = ("/bin/program", *words), ShellProbe("true")
    component = Component(name="etcd", description="etcd", command=command, liveness=probe, readiness=probe)
    (unit,) = (file for file in unit_files(component) if file.path.endswith("/etcd.service"))
    assert words_of(setting(unit.content, "ExecStart")) == list(command)


@pytest.mark.parametrize("word", ["/opt/etcd", "--urls=https://192.0.2.1:2379,https://127.0.0.1:2379"])
def test_an_ordinary_word_stays_readable(word):
    assert quote(word) == word


@seeded(300)
@given(st.dictionaries(st.sampled_from(["A", "http_proxy", "_9"]), awkward_text))
@example({"A": "\\", "_9": 'x"\nB="y'})
def test_any_values_reach_the_environment_unchanged(environment):
    assert environment_of("".join(environment_line(*each) for each in environment.items())) == environment
