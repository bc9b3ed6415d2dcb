"""The real planner on a modelled cloud: what is needed around the machines is there in time, and goes in the end."""

from dataclasses import replace

import pytest
import stamina

from keelwright.model import ports, steps
from keelwright.model import services as named
from keelwright.model.machines import wanted_build
from keelwright.model.state.cloud_inventory import (
    Backend,
    Balancer,
    CloudInventory,
    Group,
    InstanceOption,
    LoginKeys,
    Membership,
    Opening,
    PodRoute,
    digest_of_keys,
    groups_of,
)
from keelwright.model.state.snapshot import Unobserved
from keelwright.model.steps.cloud import ClearCloud, ReconcileCloud
from keelwright.plan import plan
from keelwright.render import route_marks
from tests.clouds.backing import host_key_of
from tests.simulation import executor, observer, run
from tests.simulation.balancer import executor_behind_balancer, healthy_backends
from tests.simulation.cluster_files import cluster, flag, kubernetes
from tests.simulation.failures import BrokenInvariantError
from tests.simulation.handlers import carry_out
from tests.simulation.observer import observe
from tests.simulation.scenarios import refusal, succeed
from tests.simulation.world import World

THREE = "cp1 cp2 cp3 w1"
ETCD_RULES = {
    Opening(Group.ETCD, Group.ETCD, ports.ETCD_PEER),
    Opening(Group.ETCD, Group.CONTROL_PLANES, ports.ETCD_CLIENT),
}


def on_cloud(hosts=THREE, sections=None, **settings):
    provider = {"type": "gce", "image": "old", "machineType": "small", "allowFrom": ["10.8.0.0/16"]}
    provider |= {"sshKeys": [host_key_of("ann")], **settings}
    endpoint = {"mode": "external", "address": "192.0.2.200"}
    return cluster(hosts, **{"provider": provider, "endpoint": endpoint, **(sections or {})})


FLAGGED = on_cloud(sections={"kubernetes": kubernetes(apiServer=flag("v"))})


class ModelledCloud:
    def __init__(self):
        self.world, self.resources, self.builds, self.operator = World(), set(), {}, "10.8.0.0/16"

    def of(self, kind):
        return {each for each in self.resources if isinstance(each, kind)}

    def observe(self, world, hosts, _):
        snapshot = observe(world, hosts, "lab")
        if Opening(Group.HOSTS, self.operator, 22) not in self.resources:
            shut_out = dict.fromkeys(snapshot.hosts, Unobserved("no SSH answer"))
            snapshot = replace(
                snapshot, hosts={}, unobserved={**snapshot.unobserved, **shut_out}, record=None, kube=None
            )
        inventory = CloudInventory(frozenset(self.builds), frozenset(world.machines), frozenset(self.resources))
        return replace(
            snapshot, inventory=inventory, images={n: b for n, b in self.builds.items() if n in snapshot.hosts}
        )

    def carry_out(self, context, step):
        if isinstance(step, ReconcileCloud):
            assert {getattr(each, "host", None) for each in step.add} <= {None, *self.builds}
            assert step.part != "backend" or self.of(Balancer)
            self.resources = self.resources.difference(step.remove).union(step.add)
        elif isinstance(step, ClearCloud):
            self.resources, self.builds = set(), {}
            for name in list(self.world.machines):
                gone = steps.DeleteMachine(host=name, reason="", machine=None, keep_disk=step.keep_disks)
                yield from carry_out(context, gone)
        else:
            yield from carry_out(context, step)
            self._follow(context, step)
        self._require_open_ways(step)

    def _follow(self, context, step):
        if isinstance(step, steps.CreateMachine):
            self.builds[step.host] = wanted_build(step.settings, step.machine)
            self.resources |= {Membership(step.host, group) for group in groups_of(step.machine)}
            self.resources.add(LoginKeys(step.host, digest_of_keys(step.settings.ssh_keys)))
        elif isinstance(step, steps.DeleteMachine):
            del self.builds[step.host]
            kept = self.of(PodRoute) if step.host in context.record.hosts else set()
            self.resources = {each for each in self.resources if getattr(each, "host", None) != step.host} | kept
        elif isinstance(step, steps.Upload):
            assert Opening(Group.HOSTS, Group.HOSTS, ports.RELAY) in self.resources
        elif isinstance(step, steps.Verify):
            spec = context.record.spec
            assert self.of(Backend) >= {Backend(each.name) for each in spec.control_planes if spec.endpoint}
            assert {each.host for each in self.of(PodRoute)} >= {each.name for each in spec.nodes}

    def _require_open_ways(self, step):
        for name in self.world.machines:
            if self.world.runs_on(name, named.ETCD):
                assert {Membership(name, Group.ETCD), *ETCD_RULES} <= self.resources, (name, step.title)
            if self.world.runs_on(name, named.API_SERVER):
                assert Membership(name, Group.CONTROL_PLANES) in self.resources, (name, step.title)

    def run(self, spec, command="apply", **options):
        outcome = succeed(self.world, spec, command, **options)
        if command not in ("destroy", "rollback"):
            assert not succeed(self.world, spec).steps
        return outcome


@pytest.fixture
def empty_cloud(monkeypatch):
    cloud = ModelledCloud()
    monkeypatch.setattr(observer, "observe", cloud.observe)
    monkeypatch.setattr(executor, "carry_out", cloud.carry_out)
    monkeypatch.setattr(run, "WorldExecutor", executor_behind_balancer(cloud))
    # Waits are counted in attempts, and take no time.
    with stamina.set_testing(True, attempts=200):
        yield cloud


@pytest.fixture
def cloud(empty_cloud):
    empty_cloud.run(on_cloud())
    return empty_cloud


def test_a_control_plane_node_is_swapped_and_the_cloud_routes_the_pods(cloud):
    cloud.run(on_cloud("cp2 cp3 cp4 w1"))
    assert cloud.of(Backend) == {Backend("cp2"), Backend("cp3"), Backend("cp4")}
    assert {each.host for each in cloud.of(PodRoute)} == {"cp2", "cp3", "cp4", "w1"}
    assert cloud.world["w1"].files[route_marks.TABLE] == cloud.world["cp4"].files[route_marks.TABLE]


def test_a_control_plane_node_that_a_killed_run_left_out_of_the_balancer_is_put_back(cloud):
    moments = []

    def note(world):
        if len(cloud.of(Backend)) < 3:
            moments.append((world.copy(), set(cloud.resources)))

    assert run.Run(cloud.world, on_progress=note).run(FLAGGED).code == "done"
    for cloud.world, cloud.resources in (moments[0], moments[len(moments) // 2], moments[-1]):
        assert succeed(cloud.world, FLAGGED).hosts_of(ReconcileCloud, "backend")
        assert len(healthy_backends(cloud)) == 3


def edited(change):
    """A planner whose every round goes through `change`."""

    def planner(request, snapshot):
        planned = plan(request, snapshot)
        return replace(planned, rounds=steps.Plan.of(*map(change, planned.rounds)).rounds)

    return planner


def test_the_balancer_keeps_a_backend_even_if_all_restarts_begin_at_once(cloud):
    def at_once(planned):
        restarts = {step.key for step in planned if isinstance(step, steps.Restart)}
        return [replace(step, after=step.after - restarts) if step.key in restarts else step for step in planned]

    for seed in range(3):
        spec = on_cloud(sections={"kubernetes": kubernetes(apiServer=flag("v", str(seed + 1)))})
        outcome = run.Run(cloud.world, seed, planner=edited(at_once)).run(spec)
        assert outcome.code == "done" and len(outcome.hosts_of(steps.Restart)) == 3


def test_the_last_backend_gets_a_peer_before_it_restarts(cloud):
    def delete_by_hand(planned):
        if any(isinstance(step, steps.Restart) for step in planned):
            cloud.resources -= {Backend("cp2"), Backend("cp3")}
        return planned

    assert run.Run(cloud.world, planner=edited(delete_by_hand)).run(FLAGGED).code == "done"


def test_the_simulation_notices_an_empty_balancer(cloud):
    removal = ReconcileCloud(reason="", part="backend", remove=tuple(cloud.of(Backend)))
    with pytest.raises(BrokenInvariantError, match="without a healthy backend"):
        run.Run(cloud.world, planner=lambda *_: steps.Plan.of([removal])).run(on_cloud())


def test_the_only_host_is_replaced_in_one_run_and_then_swapped_with_no_outage(empty_cloud):
    cloud = empty_cloud
    cloud.run(on_cloud("cp1"))
    replaced = cloud.run(on_cloud("cp1"), "replace", hosts=("cp1",), allow_outage=True)
    rebuilt = cloud.run(on_cloud("cp1", image="new"), allow_outage=True)
    assert replaced.hosts_of(steps.CreateMachine) == rebuilt.hosts_of(steps.CreateMachine) == ["cp1"]
    cloud.run(on_cloud("cp2", image="new"))
    assert healthy_backends(cloud) == cloud.of(Backend) == {Backend("cp2")}


def test_a_new_machine_type_replaces_the_hosts_and_a_rollback_brings_the_old_back(cloud):
    outcome = cloud.run(on_cloud(machineType="large"))
    assert sorted(outcome.hosts_of(steps.CreateMachine)) == THREE.split()
    assert set(cloud.builds.values()) == {"old on large"}
    cloud.run(on_cloud(machineType="large"), "rollback")
    assert set(cloud.builds.values()) == {"old on small"}


def test_etcd_moves_to_new_machines_and_its_rules_go_with_their_last_user(cloud):
    cloud.run(on_cloud("cp1:c cp2:c cp3:c etcd1 etcd2 etcd3 w1"))
    assert {each.host for each in cloud.of(Membership) if each.group == Group.ETCD} == {"etcd1", "etcd2", "etcd3"}
    outside = {"etcd": {"external": {"endpoints": ["http://198.51.100.1:2379"]}}}
    cloud.run(on_cloud("cp1:c cp2:c cp3:c w1", outside), "migrate")
    assert not [each for each in cloud.of(Opening) if each.target == Group.ETCD]


def test_an_operator_at_a_new_address_and_a_colleagues_key_get_in_with_no_machine_replaced(cloud):
    cloud.operator, keys = "10.9.0.0/16", [host_key_of("ann"), host_key_of("bob")]
    outcome = cloud.run(on_cloud(allowFrom=["10.9.0.0/16"], sshKeys=keys))
    assert not outcome.hosts_of(steps.CreateMachine)
    assert [each.source for each in cloud.of(Opening) if each.port == 22] == ["10.9.0.0/16"]
    assert {each.digest for each in cloud.of(LoginKeys)} == {digest_of_keys(keys)}


def test_instance_profiles_come_and_go_with_no_machine_replaced(empty_cloud):
    cloud, hosts = empty_cloud, "cp1:c etcd1 w1"
    cloud.run(on_cloud(hosts, type="aws"))
    profiles = {"controlPlane": "masters", "worker": "nodes"}
    outcome = cloud.run(on_cloud(hosts, type="aws", instanceProfile=profiles, metadataHopLimit=2))
    assert not outcome.hosts_of(steps.CreateMachine) and not outcome.hosts_of(steps.Restart)
    given = {(each.host, each.value) for each in cloud.of(InstanceOption)}
    assert given == {("cp1", "masters"), ("cp1", "2"), ("w1", "nodes"), ("w1", "2")}
    cloud.run(on_cloud(hosts, type="aws"))
    assert not cloud.of(InstanceOption)


def test_the_balancer_does_not_move(cloud):
    moved = on_cloud(sections={"endpoint": {"mode": "external", "address": "192.0.2.201"}})
    assert refusal(cloud.world, moved).code == "immutable"


def test_destroy_keeps_the_disks_unless_told(cloud):
    cloud.run(on_cloud(), "destroy")
    assert (cloud.resources, cloud.builds, sorted(cloud.world.machines)) == (set(), {}, THREE.split())
    assert not cloud.run(on_cloud(), "destroy").steps
    cloud.run(on_cloud(), "destroy", discard_data=True)
    assert not cloud.world.machines
