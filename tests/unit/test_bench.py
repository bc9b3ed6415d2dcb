"""What the benchmark against kubeadm makes of its measurements, and how it goes on after an interruption."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks.versus.chart import chart
from benchmarks.versus.load import times_taken
from benchmarks.versus.results import KEELWRIGHT, KUBEADM, OPERATIONS, SIDES, Measurement, Results
from benchmarks.versus.summary import markdown, rows
from keelwright.errors import InputError

WITNESSED = "seconds failed idleCloseRaces deferred lost longestGapSeconds slowestSeconds longestStallSeconds troubles"
QUIET = {"vipMoves": [0], "elections": [0], "restartedUnits": [0], "busyShare": [0.99]}


@pytest.fixture
def results(tmp_path):
    return Results.read(tmp_path / "results.json")


def take(results, side, operation, **series):
    """Each figure has a value for each round."""
    for number, values in enumerate(zip(*series.values(), strict=True), start=1):
        figures = dict.fromkeys(WITNESSED.split(), 0) | dict(zip(series, values, strict=True))
        results.add(Measurement(side=side, operation=operation, round=number, figures=figures))


def row(results, title):
    (found,) = [each for each in rows(results) if title in each.title]
    return found


def test_the_sides_take_turns_and_the_load_is_borne_once(results):
    assert results.turns(2, SIDES, ["load", "swap", "help"]) == [
        (1, KEELWRIGHT, ["help", "swap", "load"]),
        (1, KUBEADM, ["swap"]),
        (2, KEELWRIGHT, ["help", "swap"]),
        (2, KUBEADM, ["swap"]),
    ]
    assert results.turns(1, [KUBEADM], ["help"]) == results.turns(0, SIDES, OPERATIONS) == []


def test_a_later_run_takes_only_what_is_missing(results):
    take(results, KEELWRIGHT, "create", seconds=[30, 31])
    take(results, KEELWRIGHT, "swap", seconds=[40])
    take(results, KUBEADM, "create", seconds=[80])
    assert Results.read(results.file).turns(2, SIDES, ["create", "swap"]) == [
        (1, KUBEADM, ["swap"]),
        (2, KEELWRIGHT, ["swap"]),
        (2, KUBEADM, ["create", "swap"]),
    ]


def test_what_is_taken_again_stays_in_the_file_and_counts_no_more(results):
    for side in SIDES:
        take(results, side, "create", seconds=[30])
        take(results, side, "swap", seconds=[40])
    results.supersede([KEELWRIGHT], ["swap"])
    later = Results.read(results.file)
    assert later.turns(1, SIDES, ["create", "swap"]) == [(1, KEELWRIGHT, ["swap"])]
    assert [each.figures["seconds"] for each in later.superseded] == [40]
    assert row(later, "Swap").is_met is None


@pytest.mark.parametrize(
    ("text", "place"), [(json.dumps({"format": 2, "measurements": [], "superseded": []}), "format"), ("{", "the file")]
)
def test_a_file_of_another_kind_is_refused(results, text, place):
    results.file.write_text(text)
    with pytest.raises(InputError, match=f"no results of format 1: {place}:"):
        Results.read(results.file)


@pytest.mark.parametrize(("middle", "end"), [(35, "0.35 | 0.35 | met |"), (36, "0.36 | 0.35 | **missed** |")])
def test_times_are_judged_by_the_ratio_of_their_medians(results, middle, end):
    take(results, KEELWRIGHT, "create", seconds=[400, 10.25, middle])
    take(results, KUBEADM, "create", seconds=[100, 100, 100])
    assert f"| Create, with delivery | {middle} s (10.2 to 400; 3) | 100 s (3) | {end}" in markdown(results)


def test_the_floors_add_up_the_starts_that_follow_each_other(results):
    starts = {"etcd": 1, "kube-apiserver": 3, "kube-controller-manager": 0.5, "kubelet": 0.75, "pod": 2}
    results.add(Measurement(side=KEELWRIGHT, operation="floor", round=1, figures=starts))
    lines = {
        "| Create, with delivery | 6.75 s (1) |",
        "| Swap a control-plane node | 8 s (1) |",
        "| Minor upgrade | 28 s (1) |",
    }
    assert lines <= set(markdown(results).splitlines())


def test_without_measurements_nothing_is_met_and_nothing_is_drawn(results):
    assert {each.is_met for each in rows(results)} == {None}
    assert chart(results) is None


def test_one_bad_run_misses_a_limit(results):
    take(results, KEELWRIGHT, "swap", failed=[0, 1, 0])
    take(results, KEELWRIGHT, "upgrade", failed=[0, 0, 0])
    take(results, KEELWRIGHT, "power-loss", longestGapSeconds=[1, 1.6, 1])
    assert [row(results, title).is_met for title in ("in the swap", "in the upgrade", "gap")] == [False, True, False]


@pytest.mark.parametrize(("ours", "theirs", "is_met"), [(15, 45, True), (16, 45, False), (0, 0, True), (1, 0, False)])
def test_a_power_loss_may_fail_a_third_as_many_requests(results, ours, theirs, is_met):
    take(results, KEELWRIGHT, "power-loss", failed=[ours])
    take(results, KUBEADM, "power-loss", failed=[theirs])
    assert row(results, "Power loss: failed").is_met is is_met


@pytest.mark.parametrize(
    ("seen", "is_met"),
    [
        ({}, True),
        ({"vipMoves": [1]}, False),
        ({"elections": [1]}, False),
        ({"restartedUnits": [1]}, False),
        ({"busyShare": [0.6]}, None),
    ],
)
def test_any_failover_counts_and_a_light_load_proves_nothing(results, seen, is_met):
    take(results, KEELWRIGHT, "load", **QUIET | seen)
    assert row(results, "failovers").is_met is is_met


@pytest.mark.parametrize(("ssh", "plan", "status"), [(0.1, 1, 1.1), (0.5, 1.75, 1.8)])
def test_idle_commands_get_the_larger_of_two_allowances(results, ssh, plan, status):
    take(results, KEELWRIGHT, "plan-status", plan=[plan], status=[status], ssh=[ssh], python=[0.25])
    assert (row(results, "`plan`").is_met, row(results, "`status`").is_met) == (True, False)


@pytest.mark.parametrize(("seconds", "is_met"), [(0.19, True), (0.21, False)])
def test_help_is_held_against_the_start_of_python(results, seconds, is_met):
    take(results, KEELWRIGHT, "help", help=[seconds], python=[0.02])
    assert row(results, "--help").is_met is is_met


def test_the_chart_draws_to_scale_what_both_sides_have(results):
    take(results, KEELWRIGHT, "create", seconds=[20, 25, 90])
    take(results, KUBEADM, "create", seconds=[100])
    take(results, KEELWRIGHT, "upgrade", seconds=[50])
    drawing = ElementTree.fromstring(chart(results))
    ours, theirs, *_ = (float(bar.get("width")) for bar in drawing.findall("{*}rect"))
    texts = [text.text for text in drawing.findall("{*}text")]
    assert ours / theirs == 0.25
    assert {"25 s", "100 s"} <= set(texts) and "Minor upgrade" not in texts


def test_only_taking_the_vip_is_a_move():
    line = "2: eth0    inet 192.0.2.10/32 scope global eth0\\       valid_lft forever preferred_lft forever\n"
    assert times_taken("192.0.2.10", f"{line}Deleted {line}{line.replace('.10/', '.104/')}{line}") == 2
