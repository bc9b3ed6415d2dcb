"""The one line of a log that is shown when a component does not start."""

import pytest

from keelwright.execute.host.units import error_text

INFO = "I0102 03:04:05.000000 1 server.go:1] Shutting down"
ERRORS = [
    "E0102 03:04:05.000000 1 reflector.go:1] connection refused",
    '{"level":"error","msg":"lost the leader"}',
    'time="03:04:05" level=error msg="failed to load cni"',
]
CAUSES = [
    "Error: unknown flag: --nonsense",
    "error: /var/lib/keelwright/etcd holds no data: is the state disk mounted?",
    "flag provided but not defined: -nonsense",
    'invalid value "x" for flag -snapshot-count: parse error',
    'E0102 03:04:05.000000 1 run.go:72] "command failed" err="address already in use"',
    '{"level":"fatal","msg":"discovery failed"}',
    "F0102 03:04:05.000000 1 hooks.go:1] PostStartHook failed",
    "[ALERT]    (1) : Binding for frontend api: cannot bind socket",
]


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_of_an_exit_beats_later_errors_and_usage_text(cause):
    assert error_text([INFO, cause, "Usage:", "  --v  Error: is part of this help", *ERRORS, INFO]) == cause


@pytest.mark.parametrize("error", ERRORS)
def test_an_error_beats_later_chatter(error):
    assert error_text([INFO, error, INFO]) == error


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        pytest.param(["Error: last week's", "Error: today's"], "Error: today's", id="the latest of a kind"),
        pytest.param(["first", "  last  ", "", " \t"], "last", id="else the last words"),
        pytest.param(["x" * 9000], "x" * 500, id="the start of a long line"),
        pytest.param([], "nothing", id="nothing for an empty log"),
        pytest.param(["", " "], "nothing", id="nothing for a blank log"),
    ],
)
def test_the_line_that_is_shown_is(log, expected):
    assert error_text(log) == expected
