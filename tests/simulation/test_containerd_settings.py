"""Handlers and the data root through the engine, the checks before them, and clusters that are older than both."""

from dataclasses import replace

import pytest

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.runtimes import DataRoot, RuntimeFacts
from keelwright.model.steps.data_root import ChangeDataRoot
from keelwright.plan import plan, recording
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.render.objects.runtime_classes import PATH, label_of
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import cluster
from tests.simulation.containerd_operations import HANDLER, MOVED
from tests.simulation.events import stopped
from tests.simulation.observer import gather_facts
from tests.simulation.operations import CONTROL_PLANES, THREE, USUAL
from tests.simulation.run import Run
from tests.simulation.scenarios import built, labelled, refusal, succeed
from tests.simulation.world import World

NODES = [*CONTROL_PLANES, "w1"]
CRUN = {"runtimes": {"crun": {"binary": "crun"}}}
NO_CRUN = RuntimeFacts(missing_binaries=frozenset({"crun"}))


def labelled_nodes(world, handler):
    return sorted(name for name, node in world.nodes.items() if label_of(handler) in node["metadata"]["labels"])


def planned(world, spec, **runtimes):
    return plan(ApplyRequest(spec, "run"), replace(gather_facts(world, spec), runtimes=runtimes))


def test_a_handler_comes_and_goes_with_its_class_and_labels_and_restarts_only_containerd():
    for name, nodes in (("add a runtime handler", NODES), ("roll back a runtime handler", [])):
        world, outcome = undisturbed(name)
        assert labelled_nodes(world, "second") == nodes
        assert (f"{PATH}/second" in world.store.contents.objects) == bool(nodes)
        assert {step.component for step in outcome.steps if isinstance(step, steps.Restart)} == {named.CONTAINERD}
        assert not outcome.hosts_of(steps.Drain)


def test_no_node_is_labelled_before_its_containerd_has_the_handler():
    trace = BY_NAME["add a runtime handler"].told(0)
    for world in trace.moments:
        for name in labelled_nodes(world, "second"):
            assert world[name].unit(named.CONTAINERD).loaded == trace.end[name].unit(named.CONTAINERD).loaded


def test_a_class_of_somebody_else_is_neither_taken_over_nor_deleted():
    world, path = built(THREE), f"{PATH}/second"
    theirs = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "second"}, "handler": "a"}
    world.store.contents = world.store.contents._replace(objects={**world.store.contents.objects, path: theirs})
    assert any("runtimeclass/second" in each for each in planned(world, HANDLER).warnings)
    for spec in (HANDLER, THREE):
        succeed(world, spec)
        assert world.store.contents.objects[path] == theirs
        assert not planned(world, spec).steps


def test_a_rejected_setting_reaches_only_the_first_node():
    moments = BY_NAME["give containerd a setting that it rejects"].moments(0)
    assert len({name for world in moments for name in NODES if named.CONTAINERD not in world[name].processes}) == 1


@pytest.mark.parametrize("name", ["change the data root", "roll back the data root", "change the data root, as pods"])
def test_each_node_is_drained_for_its_data_root_and_has_its_images_again(name):
    world, outcome = undisturbed(name)
    assert outcome.hosts_of(steps.Drain) == outcome.hosts_of(ChangeDataRoot) == NODES
    assert all(world[each].images for each in NODES)


@pytest.mark.parametrize(
    "name", ["change the only node's data root, as pods", "change the data root to one that containerd rejects"]
)
def test_a_change_of_the_data_root_is_finished_after_a_kill(name):
    operation = BY_NAME[name]
    for index, moment in list(enumerate(operation.moments(0)))[::3]:
        with labelled(f"killed at moment {index}"):
            operation.resume(moment, index)


def test_the_only_control_plane_of_pods_needs_consent_to_the_outage():
    operation = BY_NAME["change the only node's data root, as pods"]
    assert refusal(operation.begin(), operation.spec).code == "outage"


def test_the_pods_of_a_handler_are_named_before_it_is_removed():
    world, seen = built(HANDLER), RuntimeFacts(stranded_pods=("default/app",))
    assert [each for each in planned(world, THREE, w1=seen).warnings if "default/app" in each]
    assert not [each for each in planned(world, HANDLER, w1=seen).warnings if "default/app" in each]


def test_a_missing_binary_is_a_warning_and_keeps_the_label_off_that_node():
    spec = cluster(USUAL, containerd=CRUN)
    assert any(each.startswith("w1: the handler crun") for each in planned(built(THREE), spec, w1=NO_CRUN).warnings)
    (step,) = (each for each in planned(built(spec), spec, w1=NO_CRUN).steps if isinstance(each, steps.ConfigureNode))
    assert (step.host, label_of("crun") in dict(step.desired.labels)) == ("w1", False)


def test_a_missing_binary_of_the_default_refuses_the_change_but_no_repair():
    spec = cluster(USUAL, containerd=CRUN | {"defaultRuntime": "crun"})
    with pytest.raises(RefusedError, match="w1: no pod could start"):
        planned(built(THREE), spec, w1=NO_CRUN)
    world = built(spec)
    world["w1"].reinstall()
    assert planned(world, spec, w1=NO_CRUN).steps


@pytest.mark.parametrize(
    ("root", "more", "cause"),
    [
        ({"file_system": "nfs4"}, {}, "cannot hold overlays"),
        ({"is_read_only": True}, {}, "read-only"),
        ({"free_bytes": 1}, {}, "are free"),
        ({"unmounted": "/data"}, {}, "not mounted"),
        ({"foreign": "/data/containerd/photos"}, {}, "a folder of its own"),
        ({}, {"busy_namespaces": ("moby",)}, "namespace moby"),
        ({}, {"failure": "it timed out"}, "could not be checked"),
    ],
)
def test_an_unfit_data_root_is_refused_before_anything_changes(root, more, cause):
    with pytest.raises(RefusedError, match=cause):
        planned(built(THREE), MOVED, w1=RuntimeFacts(data_root=DataRoot("/data/containerd", **root), **more))


def test_an_older_cluster_keeps_its_containerd_through_a_repair_until_its_file_asks(monkeypatch):
    world, todays = World(), recording.todays_defaults
    with monkeypatch.context() as patch:
        patch.setattr(
            recording, "todays_defaults", lambda spec: {k: v for k, v in todays(spec).items() if k != "containerd.cdi"}
        )
        assert Run(world, 0).run(THREE, "apply").steps
    assert not planned(world, THREE).steps
    stopped(named.KUBELET, "w1")(world)
    assert not succeed(world, THREE).hosts_of(steps.Restart)
    outcome = succeed(world, cluster(USUAL, containerd={"cdi": True}))
    assert sorted(outcome.hosts_of(steps.Restart, named.CONTAINERD)) == NODES


def test_a_member_keeps_running_if_another_dies_while_its_hosts_api_server_stops():
    def cut(now):
        if not now.runs_on("cp1", named.API_SERVER):
            now.cut_power("cp3")

    operation = BY_NAME["change the data root, as pods"]
    world = operation.begin()
    assert operation.run(world, 0, cut).code != "done"
    assert world.store.has_quorum and world.api_servers == {"cp1", "cp2"}
