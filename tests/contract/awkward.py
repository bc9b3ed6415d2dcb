"""Text that shells, printf and systemd would like to interpret."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_PIECES = [
    *"'\"\\$`%;#&|<>(){}[]*?!~=- \t\r\n\x01\x7f\x81é🚢",
    *("$(echo run)", "`echo run`", "${HOME}", "$HOME", "$$", "%s", "%%", "%i", "\\n", "\\c", "\\x41", "\\\n"),
    *("'\\''", "\n}\n", "\nexit\n", "\nEOF\n", "\n#", "\n--keelwright-begins--\n"),
]

# A cluster file cannot hold a NUL.
awkward_text = st.lists(
    st.sampled_from(_PIECES) | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=4), max_size=10
).map("".join)


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
