"""The engine and the real handlers of cordons and drains, over an API server that is a dict."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from keelwright.clients import waits
from keelwright.clients.kube import ApiError
from keelwright.engine.executor import FleetExecutor
from keelwright.engine.loop import Engine
from keelwright.errors import KeelwrightError, PausedError, RefusedError, UnreachableError
from keelwright.execute import HANDLERS, Context
from keelwright.execute.kubernetes import drain
from keelwright.model.reports.events import Note
from keelwright.model.spec.operations import Upgrade
from keelwright.model.state.kube import KubeState
from keelwright.model.state.record import Stage, seal
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import ConfigureNode, Cordon, DesiredNode, Drain, EndPods, Plan, Reboot, Restart
from keelwright.model.steps.upgrade import AwaitNode
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.evictions import SAFE_TO_EVICT
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.sequence import one_at_a_time
from tests.unit import samples

SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}


def pod(name, node="w1", owner="Operator", spec=None, phase="Running", **metadata):
    owners = [{"apiVersion": "example.org/v1", "kind": owner, "name": name, "uid": name, "controller": True}]
    return {
        "metadata": {
            "name": name,
            "namespace": "shop",
            "uid": name,
            "ownerReferences": owners * bool(owner),
            **metadata,
        },
        "spec": {"nodeName": node, **(spec or {})},
        "status": {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]},
    }


class Api:
    def __init__(self, *pods):
        self.pods = {each["metadata"]["name"]: each for each in pods}
        self.nodes = {name: {"metadata": {"name": name}, "spec": {}} for name in ("w1", "w2")}
        self.writes, self.rejection, self.on_eviction = 0, None, self.pods.pop

    @property
    def cordoned(self):
        return [name for name, node in self.nodes.items() if node["spec"].get("unschedulable")]

    async def items(self, _, **selectors):
        return [each for each in self.pods.values() if selectors["fieldSelector"].endswith(each["spec"]["nodeName"])]

    async def find(self, path):
        return self.nodes[path.rpartition("/")[2]]

    async def replace(self, _, node):
        self.nodes[node["metadata"]["name"]] = node
        self.writes += 1

    async def create(self, _, body, dry_run=False):
        if not dry_run:
            self.on_eviction(body["metadata"]["name"])
        elif self.rejection:
            raise ApiError("cp1", 403, self.rejection)

    def linger(self, name):
        self.pods[name]["metadata"] |= {"deletionTimestamp": "tomorrow", "deletionGracePeriodSeconds": 86400}


class Run:
    def __init__(self, api, consent=None, timeout=60):
        record = samples.record().model_copy(update={"stage": Stage.SETTLED})
        fleet, lock = AsyncMock(), Mock()
        fleet.any_api_server.return_value = api
        self.events = []
        self.context = Context(
            fleet, lock, None, seal(record, None, 1), emit=self.events.append, drain_patience=timeout
        )
        snapshot = Snapshot(samples.NOW, {}, record=self.context.sealed, kube=KubeState())
        self._observer = AsyncMock(hosts={})
        self._observer.observe.return_value = self._observer.inspect.return_value = snapshot
        self._observer.review.return_value = [], None
        self._consent, self._timeout = consent or Consent(), timeout

    def __call__(self, *steps):
        steps = steps or [kind(host=node, reason="") for node in ("w1", "w2") for kind in (Cordon, Drain)]
        planner = AsyncMock(return_value=Plan.of(one_at_a_time(steps)))
        executor = FleetExecutor(self.context, SimpleNamespace(checks=()), self._consent)
        engine = Engine(self._observer, planner, executor, self.context.stop, self.events.append, self._timeout)
        return asyncio.run(engine.run(ApplyRequest(self.context.record.spec, "run"), self._consent))


@pytest.fixture(autouse=True)
def _no_waiting_and_no_downloads(monkeypatch):
    monkeypatch.setattr("keelwright.engine.executor.fetch_artifacts", AsyncMock())
    monkeypatch.setattr(drain, "POLL_SECONDS", 0)


def test_all_pods_that_would_be_lost_are_listed_before_the_first_cordon():
    api = Api(
        pod("fine"),
        pod("lone", "w2", owner=None, spec=SCRATCH),
        pod("pinned", "w2", annotations={SAFE_TO_EVICT: "false"}),
    )
    with pytest.raises(RefusedError) as refusal:
        Run(api)()
    assert refusal.value.message.splitlines()[1:] == [
        "  w2: pod shop/lone would lose the emptyDir data in scratch",
        "  w2: pod shop/lone has no controller, and would be gone for good",
        "  w2: pod shop/pinned is marked as not safe to evict",
    ]
    assert (api.writes, len(api.pods)) == (0, 3)


@pytest.mark.parametrize(
    ("evictable", "consent"),
    [
        (pod("a", owner=None), Consent(force_drain=True)),
        (pod("a", spec=SCRATCH), Consent(delete_emptydir_data=True)),
        (
            pod("a", owner=None, spec=SCRATCH),
            Consent().with_standing(Upgrade(forceDrain=True, deleteEmptyDirData=True)),
        ),
        (pod("a", owner=None, spec=SCRATCH, annotations={SAFE_TO_EVICT: "true"}), None),
        (pod("a", spec=SCRATCH, annotations={f"{SAFE_TO_EVICT}-local-volumes": "cache, scratch"}), None),
        (pod("a", owner=None, labels={"keelwright.local/verify": "run"}), None),
        (pod("a", owner=None, labels={"keelwright/witness": "run"}), None),
    ],
)
def test_a_pod_is_evicted_with_the_consent_of_the_operator_or_of_its_author(evictable, consent):
    api = Api(evictable, pod("agent", owner="DaemonSet", spec=SCRATCH), pod("done", owner=None, phase="Succeeded"))
    Run(api, consent)()
    assert set(api.pods) == {"agent", "done"}


def test_no_option_drains_a_node_whose_pods_could_not_be_made_again():
    api = Api(pod("web", "w2"))
    api.rejection = "every container needs limits"
    with pytest.raises(RefusedError, match="shop/web could not be recreated: every container needs limits"):
        Run(api, Consent(force_drain=True, delete_emptydir_data=True))()
    assert api.writes == 0
    api.rejection = "exceeded quota: pods"
    Run(api)()
    assert api.pods == {}


def test_a_pod_that_arrives_after_the_check_is_spared_and_the_nodes_are_uncordoned():
    api = Api(pod("web"))
    api.on_eviction = lambda name: (api.pods.pop(name), api.pods.update(late=pod("late", "w2", owner=None)))
    with pytest.raises(KeelwrightError, match="shop/late has no controller") as error:
        Run(api)()
    assert (error.value.exit_code, list(api.pods), api.cordoned) == (1, ["late"], [])


def test_a_stop_ends_a_drain_at_once_and_lifts_only_our_cordon():
    api = Api(pod("slow", "w2"))
    api.nodes["w1"]["spec"]["unschedulable"] = True
    run = Run(api)
    api.on_eviction = lambda name: (api.linger(name), run.context.stop.set())
    with pytest.raises(PausedError):
        run()
    assert api.cordoned == ["w1"]


def test_a_long_grace_period_is_reported_and_does_not_outlast_the_timeout(monkeypatch):
    monkeypatch.setattr(waits, "SECONDS_UNTOLD", 0)
    api = Api(pod("slow"))
    run = Run(api)
    api.on_eviction = api.linger
    monkeypatch.setattr(drain, "time", SimpleNamespace(monotonic=iter(range(0, 3000, 10)).__next__))
    with pytest.raises(KeelwrightError, match=r"stalled.*grace period of 86400 s"):
        run()
    assert any(isinstance(event, Note) and "shop/slow" in event.text for event in run.events)


@pytest.mark.parametrize(
    ("name", "awaits_dns", "ends"), [("dns", False, True), ("dns", True, False), ("web", False, False)]
)
def test_only_an_evicted_coredns_may_be_left_to_end_by_itself(name, awaits_dns, ends):
    api = Api(pod(name, namespace="kube-system", labels={"k8s-app": f"kube-{name}"}))
    api.on_eviction = api.linger
    with nullcontext() if ends else pytest.raises(KeelwrightError, match="stalled"):
        Run(api, timeout=0.01)(Drain(host="w1", reason="", awaits_dns=awaits_dns))
    assert "deletionTimestamp" in api.pods[name]["metadata"]


def test_a_node_is_not_cleared_before_its_evicted_coredns_has_ended():
    ending, client = pod("dns", deletionTimestamp="soon"), AsyncMock()
    client.items.side_effect = [[ending], [ending], []]
    context = Run(client).context
    context.fleet.shell = Mock(return_value=(shell := AsyncMock()))
    shell.run.side_effect = lambda *_, **__: asked.append(client.items.await_count)
    context.lock.with_token_check, asked = str, []
    asyncio.run(HANDLERS[EndPods](context, EndPods(host="w1", reason="")))
    assert asked == [3]


def test_a_stop_lets_a_half_upgraded_node_finish_and_begins_no_other(monkeypatch):
    api = Api()
    run, ready = Run(api), AsyncMock()
    monkeypatch.setitem(HANDLERS, Restart, AsyncMock(side_effect=lambda *_: run.context.stop.set()))
    monkeypatch.setitem(HANDLERS, AwaitNode, ready)
    with pytest.raises(PausedError):
        run(
            Cordon(host="w1", reason=""),
            Restart(host="w1", component="kubelet", reason="", rewrite=None),
            AwaitNode(host="w1", reason="", version="1.34.3"),
            ConfigureNode(host="w1", reason="", desired=DesiredNode("w1", (), (), (), ())),
            Cordon(host="w2", reason=""),
        )
    assert (ready.await_count, api.writes, api.cordoned) == (1, 2, [])


def test_an_error_keeps_its_class_when_the_run_has_changed_something(monkeypatch):
    monkeypatch.setitem(HANDLERS, Reboot, AsyncMock(side_effect=UnreachableError("w1: it is gone.")))
    with pytest.raises(UnreachableError) as error:
        Run(Api())(Cordon(host="w1", reason=""), Reboot(host="w1", reason="", boot_id=""))
    assert "Nothing was undone" in error.value.remedy
