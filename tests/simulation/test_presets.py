"""Presets through the planner: when the default comes, and that the user's own copy is left alone."""

from dataclasses import replace

import pytest

from keelwright.config.addon_files import read_addons
from keelwright.errors import Code, RefusedError
from keelwright.model import services as named
from keelwright.model.spec.addons import addons_in
from keelwright.model.state.addons import Failure, PresetObject
from keelwright.model.steps import Upload
from keelwright.model.steps.addons import AddonStep, ApplyAddon, RemoveAddon
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from tests.simulation.addon_operations import METALLB, chart
from tests.simulation.cluster_files import cluster, flag, kubernetes
from tests.simulation.end_state import check_matches
from tests.simulation.observer import gather_facts
from tests.simulation.scenarios import built, succeed

OFF = {"preset": "metrics-server", "enabled": False}
IMAGE = "registry.k8s.io/metrics-server/metrics-server:v0.9.0"
API = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"
THEIRS = PresetObject("metrics-server", "APIService", API, {"name": "v1beta1.metrics.k8s.io"})


def file(*items, hosts="cp1 w1", artifacts=None, **sections):
    addons = [{"name": "base", "items": list(items)}] if items else []
    return cluster(hosts, artifacts={"source": "upstream", **(artifacts or {})}, addons=addons, **sections)


def releases(world):
    return dict(world.store.contents.releases)


def older():
    """As if it had been created before the default."""
    return built(file(OFF))


def planned(world, spec, retry=False, **addons):
    snapshot = gather_facts(world, spec)
    snapshot = replace(snapshot, kube=replace(snapshot.kube, addons=replace(snapshot.kube.addons, **addons)))
    return plan(ApplyRequest(spec, "run", retry=retry, addon_contents=read_addons(spec)), snapshot)


def touched(result, kind=AddonStep):
    return [step.subject for step in result.steps if isinstance(step, kind)]


def test_a_new_cluster_gets_metrics_server_last_and_can_do_without():
    world = built(file(chart("mine")))
    assert releases(world) == {"mine": "1.0.0", "metrics-server": "0.9.0"}
    recorded = gather_facts(world, file()).record.record.spec
    assert [addon.name for addon in addons_in(recorded.addons)] == ["mine", "metrics-server"]
    assert touched(succeed(world, file(chart("mine"), OFF)), RemoveAddon) == ["metrics-server"]
    check_matches(world, file(chart("mine"), OFF))


@pytest.mark.parametrize(
    "spec",
    [
        cluster("cp1 w1"),
        file(network={"cni": "none"}),
        file(kubernetes=kubernetes(proxy={"enabled": False, "replacedBy": "mine"})),
    ],
    ids=["packages", "no network", "no services"],
)
def test_it_is_no_default_where_it_cannot_be_had_or_run(spec):
    assert releases(built(spec)) == {}


def test_an_older_cluster_gets_it_from_a_plan_that_shows_it_and_from_no_other_command():
    world = older()
    succeed(world, file(), "reboot", hosts=("w1",))
    assert releases(world) == {}
    shown = planned(world, file())
    assert touched(shown) == ["metrics-server"] and "enabled: false" in "".join(shown.warnings)
    succeed(world, file())
    assert releases(world) == {"metrics-server": "0.9.0"}
    check_matches(world, file())


def test_a_repair_neither_waits_for_it_nor_brings_it():
    world = older()
    world["w1"].stop(named.KUBELET)
    repair = succeed(world, file())
    assert repair.steps and not any(isinstance(step, AddonStep | Upload) for step in repair.steps)
    assert touched(planned(world, file())) == ["metrics-server"]


@pytest.mark.parametrize("artifacts", [{"bundle": "/old.tar"}, {"mirror": "https://files.example.org"}])
def test_an_air_gap_is_only_told_until_the_file_asks_for_it(artifacts):
    world = older()
    told = planned(world, file(artifacts=artifacts))
    assert not told.steps and IMAGE in "".join(told.warnings)
    assert touched(planned(world, file({"preset": "metrics-server"}, artifacts=artifacts))) == ["metrics-server"]
    assert not any("metrics" in each for each in planned(world, file(OFF, artifacts=artifacts)).warnings)


def test_once_rolled_back_it_stays_away_and_the_file_is_not_refused():
    world = older()
    succeed(world, file())
    succeed(world, file(), "rollback")
    assert releases(world) == {} and not planned(world, file()).steps
    assert touched(planned(world, file(), retry=True)) == ["metrics-server"]


def test_a_default_that_failed_fails_no_later_run():
    world = built(file())
    entry = world.store.contents.entries["metrics-server"]
    failed = entry.model_copy(update={"digest": None, "failure": Failure(digest=entry.digest, cause="denied")})
    state = {"entries": {"metrics-server": failed}, "flaws": {}}
    later = planned(world, file(kubernetes=kubernetes(scheduler=flag("v"))), **state)
    assert later.steps and not touched(later) and "--retry" in "".join(later.warnings)
    assert touched(planned(world, file(), retry=True, **state)) == ["metrics-server"]


def test_a_live_copy_keeps_the_default_away_and_refuses_a_new_preset():
    world = older()
    assert not planned(world, file(), copies=(THEIRS,)).steps
    assert not planned(world, file(), copies=None).steps
    with pytest.raises(RefusedError, match=r"APIService v1beta1\.metrics") as refusal:
        planned(world, file({"preset": "metrics-server"}), copies=(THEIRS,))
    assert refusal.value.code == Code.PRESET


def test_a_copy_installed_over_ours_is_neither_repaired_nor_deleted():
    world = built(file())
    entries = {"metrics-server": world.store.contents.entries["metrics-server"].model_copy(update={"paths": (API,)})}
    left = planned(world, file(), copies=(THEIRS,), entries=entries, flaws={"metrics-server": "it is missing"})
    assert not left.steps and "another copy" in "".join(left.warnings)
    (removal,) = (
        step
        for step in planned(world, file(OFF), copies=(THEIRS,), entries=entries).steps
        if isinstance(step, AddonStep)
    )
    assert removal.entry.bootstrap_only


@pytest.mark.parametrize("name", ["metrics-server", "meters"])
def test_the_default_makes_way_before_the_files_own_chart_is_installed(name):
    world, own = built(file()), file(chart("metrics-server", "3.13.0") | {"name": name})
    steps = [step for step in succeed(world, own).steps if isinstance(step, AddonStep)]
    assert [(type(step), step.subject) for step in steps] == [(RemoveAddon, "metrics-server"), (ApplyAddon, name)]
    assert releases(world) == {name: "3.13.0"}


def test_only_metrics_server_follows_a_new_minor_of_kubernetes():
    def at(release, **cilium):
        sections = {"kubernetes": {"version": release}, "network": {"cni": "none"}}
        return file({"preset": "cilium", **cilium}, hosts="cp1 cp2 cp3", **sections)

    world = built(at("1.33.4"))
    assert releases(world) == {"cilium": "1.18.12", "metrics-server": "0.8.1"}
    succeed(world, at("1.34.3"))
    assert releases(world) == {"cilium": "1.18.12", "metrics-server": "0.9.0"}
    with pytest.raises(RefusedError, match="one minor at a time"):
        planned(world, at("1.34.3", version="1.20.0"))
    succeed(world, at("1.34.3", version="1.19.6"))
    assert releases(world)["cilium"] == "1.19.6" and not planned(world, at("1.34.3")).steps


def test_kube_proxy_goes_only_once_cilium_has_replaced_it():
    def with_proxy(enabled, **values):
        sections = {"kubernetes": kubernetes(proxy={"enabled": enabled}), "network": {"cni": "none"}}
        return file({"preset": "cilium", "values": values}, **sections)

    world = built(with_proxy(True))
    with pytest.raises(RefusedError, match="before Cilium has replaced it"):
        planned(world, with_proxy(False))
    succeed(world, with_proxy(True, kubeProxyReplacement=True))
    assert touched(succeed(world, with_proxy(False, kubeProxyReplacement=True))) == []


def test_metallbs_pools_come_after_its_chart_and_go_before_it():
    world = older()
    assert touched(succeed(world, file(OFF, METALLB))) == ["metallb", "metallb-pools"]
    wider = METALLB | {"addressPools": [{"addresses": ["192.0.2.48/28"]}]}
    assert touched(succeed(world, file(OFF, wider))) == ["metallb-pools"]
    assert touched(succeed(world, file(OFF)), RemoveAddon) == ["metallb-pools", "metallb"]
