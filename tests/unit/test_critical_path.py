"""Which steps a run's time depended on, and what they waited for."""

import pytest

from keelwright.engine.timeline import Timeline
from keelwright.model import steps
from keelwright.model.reports.critical_path import OWN_PROCESS, Limit, Load, Span, limits_of, table


def start(host, *after):
    return steps.Start(host=host, component="etcd", reason="", after=frozenset(each.key for each in after))


def test_the_path_follows_the_last_to_end_of_what_each_step_waited_for():
    now = [0]
    timeline = Timeline(lambda: now[0])

    def run(timing, until):
        with timing:
            now[0] = until

    quick, slow, aside = start("quick"), start("slow"), start("aside")
    run(timeline.between_rounds("observe"), 1)
    for timing, until in zip([timeline.of_step(each) for each in (quick, slow, aside)], (2, 5, 6), strict=True):
        run(timing, until)
    run(timeline.of_step(start("last", quick, slow)), 8)
    run(timeline.between_rounds("observe again"), 9)
    run(timeline.of_step(start("next", slow)), 10)
    assert [(span.title.partition(":")[0], span.ended) for span in timeline.critical_path] == [
        *(("observe", 1), ("slow", 5), ("last", 8)),
        *(("observe again", 9), ("next", 10)),
    ]


LOADS = {
    "cp1": [Load(0, 1, 0.95), Load(1, 3, 0.2, 9e6), Load(3, 7, 0.2)],
    "cp2": [Load(0, 10, 1)],
    OWN_PROCESS: [Load(0, 6, 0.1), Load(6, 7, 1), Load(7, 10, 0)],
}


def test_a_step_is_judged_by_its_own_host_and_this_process():
    found = limits_of(Span("start", "cp1", 0, 10), LOADS)
    assert found == pytest.approx({Limit.PROCESSOR: 2, Limit.NETWORK: 2, Limit.TIMER: 3, Limit.UNSAMPLED: 3})
    assert limits_of(Span("verify", None, 0, 10), LOADS)[Limit.PROCESSOR] == pytest.approx(10)


def test_the_table_leaves_out_what_took_no_time_and_adds_up():
    *_, heading, first, total = table([Span("start", "cp1", 0, 7), Span("note", "cp1", 7, 7.01)], LOADS)
    assert heading.split() == ["at", "took", "processor", "network", "timer", "unsampled"]
    assert first.split() == ["0.0", "7.0", "2.0", "2.0", "3.0", "0.0", "start"]
    assert total.split() == ["0.0", "7.0", "2.0", "2.0", "3.0", "0.0", "in", "all"]
