"""A host that SSH cannot reach is not taken for dead while it shows life."""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import count, repeat
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from keelwright.engine.observer import plan_for
from keelwright.errors import RefusedError
from keelwright.model import ports
from keelwright.model.steps import DeleteNode, Plan
from keelwright.observe import liveness
from keelwright.observe.status.report import status_of
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.operations.replace import ReplaceRequest
from tests.simulation.cluster_files import VIP, cluster
from tests.simulation.observer import gather_facts
from tests.simulation.operations import THREE
from tests.simulation.scenarios import built

WITHOUT_W1, WITHOUT_CP1 = cluster("cp1 cp2 cp3"), cluster("cp2 cp3 w1")


def without_ssh_to(name):
    world = built(THREE)
    world.cut_power(name)
    return gather_facts(world, THREE)


def fleet_with_lease(renewals):
    client = SimpleNamespace(find=AsyncMock(side_effect=({"spec": {"renewTime": each}} for each in renewals)))
    return SimpleNamespace(any_api_server=AsyncMock(return_value=client), last_heartbeats={})


@pytest.fixture
def ready_w1(monkeypatch):
    monkeypatch.setattr(liveness, "_POLL_SECONDS", 0)
    monkeypatch.setattr(liveness, "time", SimpleNamespace(monotonic=count().__next__))
    snapshot = without_ssh_to("w1")
    node = snapshot.kube.nodes["w1"] | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    return replace(snapshot, kube=replace(snapshot.kube, nodes={**snapshot.kube.nodes, "w1": node}))


@pytest.mark.parametrize(
    "asked",
    [ApplyRequest(WITHOUT_W1, "run"), ReplaceRequest(THREE, "run", hosts=("w1",))],
    ids=["remove", "replace"],
)
def test_a_node_whose_kubelet_renews_its_lease_is_not_given_up(ready_w1, asked):
    with pytest.raises(RefusedError, match="w1: it does not answer, but its Node is Ready"):
        asyncio.run(plan_for(fleet_with_lease(count()), ready_w1, partial(plan, asked)))


def test_a_node_that_is_only_not_yet_marked_as_dead_can_be_removed(ready_w1):
    removal = asyncio.run(
        plan_for(fleet_with_lease(repeat(0)), ready_w1, partial(plan, ApplyRequest(WITHOUT_W1, "run")))
    )
    assert DeleteNode in map(type, removal.steps)


@pytest.mark.parametrize(
    ("listening", "sign"),
    [(("192.0.2.11", ports.ETCD_PEER), "its etcd member"), ((VIP, 6443), "the VIP"), (None, None)],
)
def test_a_control_plane_node_whose_member_or_vip_answers_is_not_removed(listening, sign):
    async def dial(address, port, _):
        return "accepted" if (address, port) == listening else "silent"

    snapshot = without_ssh_to("cp1")
    hosts = {
        name: replace(state, facts=replace(state.facts, addresses=state.facts.addresses - {VIP}))
        for name, state in snapshot.hosts.items()
    }
    fleet = SimpleNamespace(shells=hosts, shell=lambda _: SimpleNamespace(dial=dial))
    snapshot = asyncio.run(liveness.with_signs_of_life(fleet, replace(snapshot, hosts=hosts)))
    assert snapshot.unobserved["cp1"].alive is bool(sign)
    record = snapshot.record.record
    findings = status_of(record.spec, snapshot, Plan()).findings
    hints = [each.code for each in findings if "it holds the VIP though nothing answers at 192.0.2.11" in each.message]
    assert hints == ["address"] * (sign == "the VIP")
    if sign:
        for file in (WITHOUT_CP1, cluster("cp1:e cp2 cp3 w1")):
            with pytest.raises(RefusedError, match=f"but {sign} answers"):
                plan(ApplyRequest(file, "run"), snapshot)
