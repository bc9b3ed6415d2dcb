"""The real planner on a modelled cloud: a zone's outage, Nodes' provider IDs, and the project's logins."""

from dataclasses import replace

import pytest
import stamina

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.machines import NoAccess, login_blocks
from keelwright.model.state.cloud_inventory import Backend, Instance, Metadata, PodRoute
from keelwright.model.state.record import Stage
from keelwright.model.state.snapshot import Unobserved
from keelwright.model.steps.cloud import ReconcileCloud
from keelwright.plan.repair.dead_hosts import Action, State, Verdict, next_escalation
from keelwright.render.objects.cloud_node import REGION, ZONE
from keelwright.render.objects.node import INSTANCE_TYPE, RECREATED
from tests.simulation import executor, observer
from tests.simulation.scenarios import refusal, succeed
from tests.simulation.test_clouds import ModelledCloud, on_cloud

GCE = {"project": "shop", "region": "r"}
AWS = {"type": "aws", "region": "r"}


class CloudWithZones(ModelledCloud):
    """Each host has a zone of its own."""

    def __init__(self):
        super().__init__()
        self.instances, self.unknown, self.made = {}, frozenset(), 0

    def observe(self, world, hosts, provider):
        snapshot = super().observe(world, hosts, provider)
        inventory = replace(
            snapshot.inventory,
            resources=frozenset(
                each
                for each in snapshot.inventory.resources
                if isinstance(each, PodRoute) or getattr(each, "host", None) not in self.unknown
            ),
            instances={name: self.instances[name] for name in self.builds.keys() - self.unknown},
            unknown=self.unknown,
            unreachable_zones=frozenset(f"r-{name}" for name in self.unknown),
        )
        unknown = dict.fromkeys(self.unknown & snapshot.unobserved.keys(), Unobserved(NoAccess.UNKNOWN))
        return replace(snapshot, inventory=inventory, unobserved={**snapshot.unobserved, **unknown})

    def carry_out(self, context, step):
        changed = (*step.add, *step.remove) if isinstance(step, ReconcileCloud) else ()
        hosts = {getattr(each, "host", None) for each in changed if not isinstance(each, PodRoute)}
        hosts |= {step.host} if isinstance(step, steps.CreateMachine | steps.DeleteMachine) else set()
        assert not hosts & self.unknown, f"{step.title} needs a zone that is down"
        yield from super().carry_out(context, step)
        if isinstance(step, steps.CreateMachine):
            self.made += 1
            name = f"i-{self.made}" if step.settings.type == "aws" else f"vm-{step.host}"
            self.instances[step.host] = Instance(name, f"r-{step.host}", step.settings.machine_type)
            blocks = login_blocks(on_cloud(), step.settings, step.machine)
            self.resources |= {Metadata(step.host, key, value) for key, value in blocks.items() if value}

    def as_released(self):
        self.resources -= self.of(Metadata)
        for name, node in self.world.nodes.items():
            labels = {k: v for k, v in node["metadata"]["labels"].items() if k not in (INSTANCE_TYPE, REGION, ZONE)}
            spec = {key: value for key, value in node["spec"].items() if key != "providerID"}
            self.world.store.put_node(name, node | {"metadata": node["metadata"] | {"labels": labels}, "spec": spec})

    def ids(self):
        return {name: node["spec"].get("providerID") for name, node in self.world.nodes.items()}


@pytest.fixture
def cloud(monkeypatch):
    cloud = CloudWithZones()
    monkeypatch.setattr(observer, "observe", cloud.observe)
    monkeypatch.setattr(executor, "carry_out", cloud.carry_out)
    with stamina.set_testing(True, attempts=200):
        yield cloud


def test_a_host_in_an_unreachable_zone_is_swapped_out_and_its_machine_deleted_when_the_zone_is_back(cloud):
    cloud.run(on_cloud(**GCE))
    cloud.world.cut_power("cp1")
    cloud.unknown = frozenset({"cp1"})
    cloud.world["w1"].stop(named.PROXY)
    assert succeed(cloud.world, on_cloud(**GCE), ends="incomplete").hosts_of(steps.Start) == ["w1"]
    assert "--allow-remove cp1" in refusal(cloud.world, on_cloud(**GCE), "replace", hosts=("cp1",)).remedy
    snapshot, dead = cloud.observe(cloud.world, on_cloud().hosts, "gce"), Verdict("cp1", State.DEAD, "")
    assert next_escalation(dead, snapshot, down_seconds=3600, tried={}, can_fence=False).action == Action.NONE

    swapped = on_cloud("cp2 cp3 cp4 w1", **GCE)
    outcome = cloud.run(swapped)
    assert any("cp1 cannot be deleted until its zone is back" in each for each in outcome.plans[0].warnings)
    assert "cp1" in cloud.builds and cloud.world["cp4"].record.record.stage == Stage.SETTLED

    cloud.unknown = frozenset()
    assert not succeed(cloud.world, swapped, "reboot", hosts=("w1",)).hosts_of(steps.DeleteMachine)
    assert cloud.run(swapped).hosts_of(steps.DeleteMachine) == ["cp1"]
    assert cloud.of(Backend) == {Backend("cp2"), Backend("cp3"), Backend("cp4")}


def test_a_released_cluster_gets_the_new_defaults_from_an_apply_and_not_from_a_repair(cloud):
    spec = on_cloud(**GCE)
    cloud.run(spec)
    ids, blocks = cloud.ids(), cloud.of(Metadata)
    assert ids["w1"] == "gce://shop/r-w1/vm-w1" and len(blocks) == 8
    cloud.as_released()

    cloud.world["w1"].stop(named.PROXY)
    succeed(cloud.world, spec)
    succeed(cloud.world, spec, "reboot", hosts=("w1",))
    assert not cloud.of(Metadata) and not any(cloud.ids().values())

    outcome = cloud.run(spec)
    shown = [(step.action, step.reason) for step in outcome.plans[0].steps if step.host == "w1"]
    assert [action for action, _ in shown] == ["reconcile-cloud", "configure-node"]
    assert "stop logins through the project's SSH keys" in shown[0][1] and "provider ID" in shown[1][1]
    assert not [step for step in outcome.steps if isinstance(step, steps.Restart | steps.DeleteMachine)]
    assert (cloud.ids(), cloud.of(Metadata)) == (ids, blocks)
    labels = cloud.world.nodes["w1"]["metadata"]["labels"]
    assert [labels[key] for key in (INSTANCE_TYPE, REGION, ZONE)] == ["small", "r", "r-w1"]

    cloud.run(on_cloud(**GCE, osLogin=True))
    assert {each.key for each in cloud.of(Metadata)} == {"block-project-ssh-keys"}


def test_a_replaced_machine_gets_a_node_with_its_own_id_and_the_labels_of_the_old_one(cloud):
    hosts = "cp1 w1"
    cloud.run(on_cloud(hosts, **AWS))
    before, node = cloud.ids(), cloud.world.nodes["w1"]
    labelled = node["metadata"] | {"labels": node["metadata"]["labels"] | {"team": "shop"}}
    cloud.world.store.put_node("w1", node | {"metadata": labelled})
    cloud.run(on_cloud(hosts, **AWS), "replace", hosts=("w1",))
    assert cloud.ids() == before | {"w1": "aws:///r-w1/i-3"} != before
    after = cloud.world.nodes["w1"]
    assert after["metadata"]["labels"] == labelled["labels"] and after["spec"]["podCIDR"] == node["spec"]["podCIDR"]
    assert RECREATED not in after["metadata"]["annotations"] and not cloud.world.is_cordoned("w1")
