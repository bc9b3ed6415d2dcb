"""Plans as a reviewer reads them, held to the copies in tests/golden/reviews.

After a change that is meant, run this file with `--update-golden` and read the diff.
"""

import re
from dataclasses import replace

import pytest

from keelwright.cli.output.plan_markdown import plan_markdown
from keelwright.cli.output.plan_text import WIDTH, plan_text
from keelwright.config import load
from keelwright.engine.review import with_live_facts
from keelwright.model import services as named
from keelwright.model.reports.effects import StepEffect, Verb
from keelwright.model.reports.json_form import as_json
from keelwright.model.state.addons import Entry
from keelwright.observe.diffs.removals import sorted_out
from keelwright.observe.evictions import eviction_of
from keelwright.plan.checks.consent import Consent
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.review.report import report_of
from scripts.reference import DOCS
from tests.simulation import large_clusters
from tests.simulation.addon_operations import BASE, chart, with_addons
from tests.simulation.catalogue import BY_NAME
from tests.simulation.cluster_files import flag, kubernetes
from tests.simulation.disruptions import disruptions, require_all_were_named, unnamed
from tests.simulation.events import killed, stopped
from tests.simulation.operations import FLAGGED, THREE
from tests.simulation.reviews import first_report
from tests.simulation.scenarios import Operation
from tests.simulation.test_golden import GOLDEN, require_golden  # noqa: F401
from tests.simulation.test_network_policy import file, older

SHOWN = {
    "flag": BY_NAME["change a flag"],
    "swap": BY_NAME["swap the control-plane node that leads and holds the VIP"],
    "upgrade": BY_NAME["upgrade by a minor"],
    "reboot": BY_NAME["reboot all hosts"],
    "addon-removal": Operation("remove an add-on", with_addons([*BASE, chart("cache")]), with_addons(BASE)),
}
# The model has no pods and no charts. tests/contract reads both from a real API server.
PODS = {
    "cp1": ["kube-system/coredns-7d9f8b6c5-2xkqp"],
    "w1": ["kube-system/coredns-7d9f8b6c5-m4zrt", "shop/db-0", "shop/web-5d8c7f9b4-8hj2n", "shop/web-5d8c7f9b4-qw6vx"],
}
CHART = [
    *({"kind": kind, "metadata": {"name": "cache"}} for kind in ("ServiceAccount", "Secret", "ConfigMap", "Service")),
    {
        "kind": "StatefulSet",
        "metadata": {"name": "cache"},
        "spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]},
    },
]


def pod(node, title):
    namespace, name = title.split("/")
    owner = {"kind": "ReplicaSet", "name": name.rpartition("-")[0], "controller": True}
    return {"metadata": {"namespace": namespace, "name": name, "ownerReferences": [owner]}, "spec": {"nodeName": node}}


def lived_in(operation):
    report = first_report(operation)
    evicted = tuple(eviction_of(pod(node, title)) for node in report.drained for title in PODS.get(node, ()))
    is_removal = StepEffect(Verb.DELETE, "add-on cache") in report.effects
    removals = (sorted_out(Entry(name="cache", namespace="shop", is_chart=True), CHART),) * is_removal
    return with_live_facts(report, evicted, removals)


def require_short(text):
    lines = text.splitlines()
    assert len(lines) <= 40, text
    assert max(map(len, lines)) <= WIDTH, text


@pytest.mark.parametrize("name", SHOWN)
def test_a_plan_fits_a_screen_and_names_all_that_its_run_disrupts(name, require_golden):  # noqa: F811
    operation = SHOWN[name]
    report = lived_in(operation)
    text = plan_text(report)
    require_golden(f"reviews/{name}.txt", text + "\n")
    require_short(text)
    happened = disruptions(operation.moments(0))
    assert happened
    # Against the lines that are printed, and not only the list of effects.
    printed = {
        replace(action, host=host)
        for turn in report.order
        for action in turn.actions
        for host in [each for batch in turn.batches for each in batch] or [None]
    }
    assert unnamed(happened, printed) == []


def test_a_plan_that_leaves_out_a_restart_is_found_out():
    operation, restart = SHOWN["swap"], StepEffect(Verb.RESTART, named.API_SERVER, "cp2")
    shown = set(first_report(operation).effects) - {restart}
    assert unnamed(disruptions(operation.moments(0)), shown) == ["cp2: stop kube-apiserver"]


def test_the_markdown_of_a_swap_is_the_golden_one(require_golden):  # noqa: F811
    require_golden("reviews/swap.md", plan_markdown(lived_in(SHOWN["swap"])) + "\n")


def test_the_manual_shows_the_golden_swap():
    assert (GOLDEN / "reviews/swap.txt").read_text() in (DOCS / "how-to/review-a-change.md").read_text()


def test_bookkeeping_is_shown_only_on_request():
    report = first_report(SHOWN["flag"])
    assert "write-record" not in plan_text(report)
    assert plan_text(report, verbose=True).startswith(plan_text(report))
    assert "write-record begun" in plan_text(report, verbose=True)


def test_the_json_has_the_changes_the_effects_and_their_order():
    found = as_json(first_report(SHOWN["flag"]))
    assert [(each["path"], each["new"]) for each in found["changes"]] == [("kubernetes.apiServer.extraArgs.v", "7")]
    assert {"verb": "restart", "subject": "kube-apiserver", "host": "cp2", "detail": ""} in found["effects"]
    assert found["order"][0]["batches"] == [["cp2"], ["cp3"], ["cp1"]]
    assert (found["cause"], found["outage"], found["pointOfNoReturn"]) == ("edit", False, None)


@pytest.mark.parametrize(
    ("name", "option", "consent"),
    [
        ("remove a worker", "--allow-remove w2", Consent(frozenset({"w2"}))),
        ("change a flag of the only control-plane node", "--allow-outage", Consent(outage=True)),
    ],
)
def test_a_plan_names_the_consent_that_is_missing(name, option, consent):
    assert f"`apply` needs {option}." in first_report(BY_NAME[name]).warnings[-1]
    assert option not in plan_text(first_report(BY_NAME[name], consent))


@pytest.mark.parametrize(
    "name", ["migrate to the control-plane nodes", "rename a worker", "leave the built-in network"]
)
def test_a_plan_that_cannot_forecast_every_round_still_names_what_follows(name):
    """tests/long/test_plan_effects.py does this for every operation."""
    require_all_were_named(BY_NAME[name])


def machine_deleted(world):
    world.cut_power("w1")
    world["w1"].exists = False


@pytest.mark.parametrize(
    ("fault", "has_outage"),
    [(machine_deleted, True), (stopped(named.ETCD, "cp1"), True), (stopped(named.API_SERVER, "cp1"), False)],
)
def test_a_plan_that_must_repair_before_it_can_see_the_rest_promises_nothing(fault, has_outage):
    file = with_addons(BASE[:1], kubernetes=kubernetes(apiServer=flag("v")))
    report = first_report(Operation("repair and change", with_addons(BASE), file, first=fault))
    text = " ".join(plan_text(report).split())
    assert (report.partial, report.outage, "API OUTAGE afterwards" in text) == (True, has_outage, has_outage)
    assert "Deletes: add-on disk" in text and "This plan is not complete" in text
    assert not re.search("No API outage|No pod is evicted|Nothing is deleted|It has no point", text)


def test_a_cluster_whose_record_is_out_of_reach_is_not_told_as_a_new_one():
    def machines_deleted(world):
        machine_deleted(world)
        world.cut_power("cp1")
        world["cp1"].exists = False

    report = first_report(Operation("bring the machines back", with_addons(BASE), first=machines_deleted))
    assert (report.cause, report.partial, "create a cluster" in report.summary) == ("drift", True, False)


def test_drift_is_told_as_drift():
    report = first_report(BY_NAME["repair stopped units"])
    assert (report.cause, report.changes) == ("drift", ())
    assert "the file is unchanged" in report.summary
    assert "  cp2: etcd is not running\n" in plan_text(report)


@pytest.mark.parametrize(("network", "cause"), [({}, "defaults"), ({"policy": "ignore"}, "edit")])
def test_a_newer_default_is_not_told_as_an_edit(network, cause):
    operation = Operation("get a default", None, file(**network), first=lambda world: vars(world).update(vars(older())))
    report = first_report(operation)
    assert (report.cause, [each.path for each in report.changes]) == (cause, ["network.policy"])


def test_a_host_in_maintenance_is_not_told_as_broken():
    assert first_report(BY_NAME["end a maintenance after a power cycle"]).repairs == ()


def test_a_repair_that_comes_with_an_edit_is_told_apart_from_it():
    def break_things(world):
        stopped(named.KUBELET, "w1")(world)
        world["cp3"].files["/etc/systemd/system/kube-scheduler.service"] = "644:edited"

    report = first_report(Operation("edit and repair", THREE, FLAGGED, first=break_things))
    assert report.cause == "edit"
    assert {(each.hosts, each.problem) for each in report.repairs} == {
        (("w1",), "kubelet is not running"),
        (("cp3",), "/etc/systemd/system/kube-scheduler.service was edited"),
    }


def test_an_unfinished_change_is_shown_again():
    def has_begun(world):
        return world["cp1"].record.record.spec.kubernetes.api_server.extra_args

    report = first_report(Operation("resume", THREE, FLAGGED, first=killed(FLAGGED, "apply", has_begun)))
    assert (report.cause, report.changes) == ("unfinished", first_report(SHOWN["flag"]).changes)
    assert "finish the `apply`" in report.summary


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("change a flag of the only control-plane node", "cp1: restart etcd (API OUTAGE)"),
        ("destroy", "API OUTAGE: the API goes down for good"),
        ("replace a control-plane node and its data", "POINT OF NO RETURN"),
        ("drop a dead control-plane node", "cp1: host, etcd member, Node, machine, state disk"),
    ],
)
def test_a_plan_tells_of_an_outage_and_of_a_loss(name, words):
    assert words in plan_text(first_report(BY_NAME[name]))


def test_the_plans_of_many_hosts_stay_short(tmp_path):
    def spec_of(version, more=""):
        (tmp_path / "cluster.yaml").write_text(large_clusters.cluster_file(30, version) + more)
        return load(tmp_path / "cluster.yaml")

    def text_of(spec, snapshot, plan):
        return plan_text(report_of(ApplyRequest(spec, "run"), snapshot, plan))

    old, new = spec_of("1.33.4"), spec_of("1.34.3", "upgrade: {batchSize: 5}\n")
    blank = large_clusters.blank(old)
    creation = large_clusters.planned(old, blank, "first")
    require_short(text_of(old, blank, creation))
    running = large_clusters.founded(blank, creation)
    upgrade = text_of(new, running, large_clusters.planned(new, running, "second"))
    require_short(upgrade)
    assert "and 15 more, 5 at a time: drain; restart containerd" in " ".join(upgrade.split())
