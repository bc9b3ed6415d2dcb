"""The cloud providers against their stand-ins, with no machines behind the instances."""

import asyncio
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from keelwright.errors import InputError, KeelwrightError, RefusedError
from keelwright.execute.endpoint.cloud import out_of_balancer
from keelwright.model import steps
from keelwright.model.machines import NoAccess
from keelwright.model.reports.events import ignore
from keelwright.model.services import API_BALANCER, API_SERVER
from keelwright.model.state.cloud_inventory import (
    HALF_A_BALANCER,
    Backend,
    Balancer,
    ClusterTag,
    Group,
    LoginKeys,
    Membership,
    Opening,
    PodRoute,
)
from keelwright.providers import load_provider
from tests.clouds import discovery, guard
from tests.clouds.backing import host_key_of
from tests.clouds.contract import ProviderContract, Subject
from tests.clouds.stage import SERVERS, staged

run = asyncio.run


@pytest.fixture(params=SERVERS)
def stage(request, tmp_path):
    with staged(request.param, tmp_path) as made:
        yield made


def only(kind):
    return pytest.mark.parametrize("stage", [kind], indirect=True)


def failure(work, kind=KeelwrightError):
    with pytest.raises(kind) as caught:
        run(work)
    return caught.value


class TestCloud(ProviderContract):
    @pytest.fixture
    def subject(self, stage):
        server = stage.server
        return Subject(
            stage.spec, lambda spec: load_provider(spec, stage.folder, ignore), server.images[1], server.stop
        )


def test_three_control_plane_nodes_are_spread_balanced_and_taken_out_in_turn(stage):
    stage.use("cp1", "cp2", "cp3", externalAddresses=True)
    run(stage.build())
    assert len({stage.server.zone_of(name) for name in stage.hosts}) == 3
    assert stage.locate().address != "10.0.0.11" and stage.locate().user == "keelwright"
    inventory = run(stage.provider.inventory())
    assert inventory.resources >= {each for resources in stage.resources() for each in resources}
    assert inventory.of_kind(Membership) == {
        Membership(n, g) for n in stage.hosts for g in set(Group) - {Group.BALANCER}
    }

    def behind():
        return [address for address, _ in stage.backing.listeners["10.0.0.10", 6443]]

    down = set()

    async def is_ready(name, component):
        return name not in down

    async def during(kind, **more):
        guarded = {"guard": steps.PeersReady(API_SERVER, ("cp2", "cp3"), 1), "component": API_SERVER, **more}
        lock = SimpleNamespace(require_kept=lambda: None)
        context = SimpleNamespace(fleet=SimpleNamespace(provider=stage.provider, is_ready=is_ready), lock=lock)
        async with out_of_balancer(context, kind(host="cp1", reason="", **guarded)):
            return behind()

    # Every host reloads haproxy in the same round. If each left the balancer for that, none would be left in it.
    assert len(run(during(steps.Reload, component=API_BALANCER, rewrite=None))) == 3
    assert run(during(steps.Restart, rewrite=None)) == ["10.0.0.139", "10.0.0.75"]
    assert len(behind()) == 3
    stage.backing.unhealthy = {"10.0.0.75", "10.0.0.139"}
    assert "does not find cp2 or cp3 healthy" in failure(during(steps.Stop, for_good=False)).message
    assert len(behind()) == 3
    stage.backing.unhealthy = set()
    # The peers fail while it drains, and the balancer's checks have not noticed yet.
    down |= {"cp2", "cp3"}
    assert "went down on cp2, cp3" in failure(during(steps.Stop, for_good=False)).message
    assert len(behind()) == 3
    down.clear()
    assert run(during(steps.Stop, for_good=False)) == behind() == ["10.0.0.139", "10.0.0.75"]

    changes = [
        Membership("cp1", Group.ETCD),
        Opening(Group.ETCD, Group.CONTROL_PLANES, 2379),
        PodRoute("cp1", "10.244.0.0/24"),
    ]
    changes += inventory.of_kind(LoginKeys)
    run(stage.provider.arrange([PodRoute("cp2", "10.244.0.0/24")], changes))
    assert inventory.resources - run(stage.provider.inventory()).resources == {*changes, Backend("cp1")}
    assert stage.backing.routes["10.244.0.0/24"] == "10.0.0.75"

    run(stage.provider.clear(keep_disks=True))
    assert Counter(kind for kind, _ in stage.server.inventory()) == {"disks": 3}
    require_documented(stage)


def require_documented(stage):
    page = (Path(__file__).parents[2] / "docs/how-to/clouds.md").read_text()
    if stage.spec.provider.type == "aws":
        # test_aws.py holds the list to every call.
        return
    verbs = {"insert": "create", "aggregatedList": "list", "patch": "update", "listNetworkEndpoints": "get"}
    for collection, verb in (call.split(".") for call in set(stage.weather.calls)):
        assert re.search(rf"`{collection}`.*`{verbs.get(verb, verb)}`", page), (collection, verb)


def test_of_three_control_plane_nodes_that_leave_the_balancer_at_once_one_stays(stage):
    stage.use("cp1", "cp2", "cp3")
    run(stage.create())
    run(stage.provider.arrange([Balancer("10.0.0.10", 6443, 6443)]))
    run(stage.provider.arrange(stage.resources()[1]))

    async def leave():
        return await asyncio.gather(*map(stage.provider.withdraw, stage.hosts))

    assert sorted(run(leave())) == [False, True, True]
    assert len(stage.backing.listeners["10.0.0.10", 6443]) == 1


def test_another_cluster_is_not_touched_and_its_address_and_route_are_not_taken(stage):
    stage.use("cp2", name="shop-2")
    run(stage.create())
    run(stage.provider.arrange([PodRoute("cp2", "10.244.0.0/24"), Opening(Group.HOSTS, "10.8.0.0/16", 22)]))
    theirs = stage.server.inventory()
    stage.use("cp2")
    assert stage.locate("cp2") is NoAccess.ABSENT
    assert "10.0.0.75" in failure(stage.create()).message
    stage.use("cp1")
    run(stage.create())
    assert failure(stage.provider.arrange([PodRoute("cp1", "10.244.0.0/24")])).code == "route-taken"
    run(stage.provider.clear(keep_disks=False))
    assert stage.server.inventory() == theirs


def test_the_host_key_outlives_the_console_and_an_instance_deleted_by_hand_is_made_again(stage):
    run(stage.create())
    before = stage.server.of_host("cp1")
    stage.backing.consoles.clear()
    stage.use()
    run(stage.create())
    assert stage.locate().host_key == host_key_of(before["instance"])
    stage.server.terminate("cp1")
    assert stage.locate() is NoAccess.DETACHED
    run(stage.create())
    after = stage.server.of_host("cp1")
    assert [kind for kind in before if before[kind] != after[kind]] == ["instance"]
    assert " may_format=no" in stage.backing.scripts[after["instance"]]


def test_a_machine_that_refuses_its_disk_or_says_nothing_is_deleted_and_the_disk_kept(stage):
    for words, kind, told in (
        ("refused: it belongs to cp9 of other", RefusedError, "is refused: it belongs to cp9 of other."),
        ("failed: could not mount it", KeelwrightError, "its new machine could not mount it."),
        ("waiting for the disk", KeelwrightError, "waiting for the disk"),
    ):
        stage.backing.last_words = words
        assert told in failure(stage.create(), kind).message
        assert stage.server.of_host("cp1").keys() == {"internal", "disk"} and stage.locate() is NoAccess.ABSENT
    stage.backing.last_words = None
    run(stage.create())
    assert len(stage.backing.scripts) == 4 and stage.locate().host_key


def test_a_missing_permission_or_quota_or_a_wrong_setting_is_named(stage):
    launch = "RunInstances" if stage.spec.provider.type == "aws" else "instances.insert"
    stage.weather.refusals = {launch: "denied"}
    denied = failure(stage.create())
    assert denied.code == "permission" and launch in denied.message and "xyz" not in denied.message
    stage.weather.refusals = {launch: "quota"}
    lacking = failure(stage.create())
    assert lacking.code == "quota" and "CPU" in lacking.message
    stage.weather.refusals = {}
    absent = stage.server.images[0][:-1] + "9"
    for settings, told in (({"machineType": "huge"}, "huge"), ({"image": absent}, absent)):
        stage.use(**settings)
        assert told in failure(stage.create()).message
    assert stage.weather.calls.count(launch) <= 4
    stage.use(prefix="10.7.0")
    assert "10.7.0.11 is in no subnet" in failure(stage.create(), InputError).message


def test_a_half_made_balancer_at_another_address_gives_way(stage):
    last = "CreateListener" if stage.spec.provider.type == "aws" else "forwardingRules.insert"
    stage.weather.refusals = {last: "denied"}
    failure(stage.provider.arrange([Balancer("10.0.0.9", 6443, 6443)]))
    assert run(stage.provider.inventory()).of_kind(Balancer) == {HALF_A_BALANCER}
    stage.weather.refusals = {}
    run(stage.provider.arrange([Balancer("10.0.0.10", 443, 6443)]))
    assert run(stage.provider.inventory()).of_kind(Balancer) == {Balancer("10.0.0.10", 443, 6443)}


@only("aws")
def test_an_instance_that_aws_ends_at_once_is_reported_and_its_token_is_not_used_again(stage):
    stage.server.ends_instances = True
    assert "Internal error on launch" in failure(stage.create()).message
    stage.server.ends_instances = False
    run(stage.create())
    assert stage.weather.calls.count("RunInstances") == 2


@only("aws")
def test_only_the_nodes_group_gets_the_cloud_controllers_tag(stage):
    def tagged():
        groups = (each for vpc in stage.server.ec2.groups.values() for each in vpc.values())
        keys = {each.name: [tag["key"] for tag in each.get_tags()] for each in groups}
        return [name.rpartition("-")[2] for name in keys if "kubernetes.io/cluster/shop" in keys[name]]

    run(stage.create())
    run(stage.provider.arrange([ClusterTag()]))
    inventory = run(stage.provider.inventory())
    assert tagged() == ["nodes"] and ClusterTag() in inventory.resources
    assert inventory.instances["cp1"].zone == stage.server.zone_of("cp1")
    run(stage.provider.arrange(remove=[ClusterTag()]))
    assert tagged() == []


@only("gce")
def test_an_edited_rule_is_put_right(stage):
    wanted = Opening(Group.HOSTS, "10.8.0.0/16", 22)
    run(stage.provider.arrange([wanted]))
    (rule,) = (each for path, each in stage.server.things.items() if "/firewalls/" in path)
    rule["sourceRanges"] = ["10.0.0.0/8"]
    (edited,) = run(stage.provider.inventory()).resources
    run(stage.provider.arrange([wanted], [edited]))
    assert edited != wanted and rule["sourceRanges"] == ["10.8.0.0/16"]
    assert run(stage.provider.inventory()).resources == {wanted}


@only("gce")
def test_long_names_with_dots_stay_apart(stage):
    def rename(document):
        for host in document["hosts"]:
            host["name"] = f"{'a' * 45}.example.{host['name']}"

    stage.use("cp1", "cp2", name="a" * 32, edit=rename)
    run(stage.build())
    assert run(stage.provider.inventory()).machines == stage.hosts.keys()


def test_the_discovery_document_finds_faults():
    method, named = discovery.method_for("POST", "projects/shop-test/global/firewalls")
    body = {"name": "No", "direction": "UP", "priority": "1", "colour": "red"}
    assert len(list(discovery.request_faults(method, named | {"speed": "1"}, body))) >= 5


def test_the_guard_stops_a_clouds_library_before_it_dials():
    dialled, attempts = [], []
    dial = guard.guarded(dialled.append, lambda host: host, attempts)
    as_library = eval("lambda host: dial(host)", {"__name__": "botocore.endpoint", "dial": dial})
    as_library("127.0.0.1")
    with pytest.raises(OSError, match="elsewhere"):
        as_library("elsewhere")
    assert (dialled, attempts) == (["127.0.0.1"], ["elsewhere"])
