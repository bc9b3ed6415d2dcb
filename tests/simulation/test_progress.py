"""The phases that a run reports, although it plans again after each round."""

from itertools import groupby

import pytest

from keelwright.model.reports.events import Ended, Note, Phase, Started
from tests.simulation.catalogue import BY_NAME
from tests.simulation.run import Run
from tests.simulation.test_golden import OPERATIONS


def phases(outcome):
    return [event for event in outcome.events if isinstance(event, Phase)]


def texts(outcome):
    return [event.text for event in phases(outcome)]


def undisturbed(name):
    return BY_NAME[name].told(0).outcome


@pytest.mark.parametrize("name", OPERATIONS)
def test_counts_never_go_back_and_every_phase_ends_complete(name):
    events = sorted(phases(undisturbed(name)), key=lambda event: event.title)
    assert events
    for _, group in groupby(events, lambda event: event.title):
        own = list(group)
        assert [event.done for event in own] == sorted(event.done for event in own)
        assert [event.total for event in own] == sorted(event.total for event in own)
        assert (own[0].state, own[-1].state, own[-1].done) == ("running", "done", own[-1].total)


def test_a_host_is_rebooting_from_its_cordon_until_it_takes_pods_again():
    outcome = undisturbed("reboot all hosts")
    assert texts(outcome) == [
        *("Checking the cluster before the change", "Checking the cluster before the change: done"),
        *(f"Rebooting hosts {count}/4" for count in range(4)),
        *("Rebooting hosts 4/4: done", "Verifying the cluster", "Verifying the cluster: done"),
    ]
    first = next(index for index, event in enumerate(outcome.events) if getattr(event, "done", 0) == 1)
    assert outcome.events[first - 1] == Ended("cp2/configure-node/", "cp2: configure-node", "done")


def test_a_replacement_includes_the_start_of_the_new_machine():
    titles = {event.title for event in phases(undisturbed("replace a control-plane node"))}
    assert "Replacing hosts" in titles and not any(title.startswith("Starting") for title in titles)


def test_an_upgrade_knows_its_totals_from_the_start():
    outcome = undisturbed("upgrade by a minor")
    totals = {(event.title, event.total) for event in phases(outcome) if event.title.startswith(("Restart", "Updat"))}
    assert len(outcome.plans) > 5
    assert totals == {("Restarting the control plane", 10), ("Updating nodes", 4)}


def test_a_stop_ends_the_phase_at_its_count_and_the_next_run_counts_what_is_left():
    operation = BY_NAME["reboot all hosts"]
    world = operation.begin()
    boot = world["cp2"].boots
    run = Run(world, on_progress=lambda now: now["cp2"].boots != boot and run.stop.set())
    assert texts(run.run(operation.spec, operation.command, **operation.options))[-1] == "Rebooting hosts 1/4: stopped"
    assert "Rebooting hosts 3/3: done" in texts(operation.run(world, 0))


def test_a_program_that_knows_only_the_first_three_kinds_of_event_handles_them_all():
    running, notes = set(), []
    for event in undisturbed("add a worker").events:
        match event:
            case Started(key, _):
                running.add(key)
            case Ended(key, _, "done"):
                running.remove(key)
            case Note(text):
                notes.append(text)
            case _:
                pytest.fail(f"{event} is of no known kind")
    assert (running, "Creating machines 1/1: done" in notes) == (set(), True)
