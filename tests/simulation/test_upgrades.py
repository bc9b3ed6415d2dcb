"""The way that upgrades and rotations take, and what they refuse."""

from itertools import groupby

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.steps import etcd
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import cluster, kubernetes
from tests.simulation.end_state import check_matches
from tests.simulation.events import BACKUP, dead, failing
from tests.simulation.operations import CONTROL_PLANES, OUTAGE, THREE, USUAL
from tests.simulation.scenarios import built, refusal, succeed
from tests.simulation.upgrades import (
    BEFORE_COMMIT,
    BEHIND,
    NEW,
    NEW_ETCD,
    OLD,
    OLD_ETCD,
    WITH_NEW_ETCD,
    WITH_OLD_ETCD,
    rotating,
    running,
)


def processes(world, component):
    return {name: each.processes[component] for name, each in world.machines.items() if component in each.processes}


def releases(world, component):
    """By host: the version, and the minor that it behaves as."""
    return {name: (each.binary.version, each.effective_minor) for name, each in processes(world, component).items()}


def test_a_minor_upgrade_takes_a_backup_and_stages_every_program_before_any_restart():
    _, outcome = undisturbed("upgrade by a minor")
    kinds = [type(step) for step in outcome.steps]
    assert etcd.TakeBackup in kinds[: kinds.index(steps.Restart)]
    assert steps.Upload not in kinds[kinds.index(steps.Restart) :]


def test_nodes_are_drained_for_a_minor_and_not_for_a_patch():
    assert undisturbed("upgrade by a minor")[1].hosts_of(steps.Drain) == [*CONTROL_PLANES, "w1"]
    assert not undisturbed("upgrade by a patch")[1].hosts_of(steps.Drain)


@pytest.mark.parametrize("component", [named.KUBELET, named.PROXY, named.CONTAINERD, named.API_BALANCER])
def test_a_worker_that_was_not_ready_before_holds_up_no_stage_and_is_upgraded_later(component):
    old, new = (cluster(f"{USUAL} w2", kubernetes=kubernetes(version=each)) for each in ("1.33.4", "1.34.3"))
    world = built(old)
    world.unready = frozenset({("w1", component)})
    outcome = succeed(world, new, ends="incomplete")
    assert f"w1: its {component} is not ready, as before the upgrade" in outcome.message
    assert outcome.hosts_of(steps.Drain) == [*CONTROL_PLANES, "w2"]
    world.unready = frozenset()
    assert succeed(world, new).hosts_of(steps.Drain) == ["w1"]
    check_matches(world, new)


def test_a_worker_that_was_down_at_the_baseline_and_is_back_in_time_is_upgraded():
    world = built(BEHIND)
    dead("w1")(world)
    succeed(world, THREE, ends="incomplete", **BEFORE_COMMIT)
    world["w1"].power_on()
    assert "w1" in succeed(world, THREE).hosts_of(steps.Drain)


def test_a_worker_that_the_canary_breaks_fails_the_gate():
    def break_it(world):
        is_new = any(version == "1.34.3" for version, _ in releases(world, named.API_SERVER).values())
        world.unready = frozenset({("w1", named.PROXY)} if is_new else ())

    operation = BY_NAME["upgrade by a minor"]
    outcome = operation.run(operation.begin(), 0, break_it)
    assert (outcome.code, outcome.message) == ("undone", "w1: kube-proxy does not work. ")
    assert set(outcome.hosts_of(steps.Restart)) == {"cp1"}


def test_several_minors_are_crossed_by_way_of_each():
    moments = BY_NAME["upgrade the only control-plane node by three minors"].moments(0)
    seen = (releases(world, named.API_SERVER).get("cp1") for world in moments)
    assert [release for release, _ in groupby(filter(None, seen))] == [
        *(("1.31.4", 31), ("1.32.3", 31), ("1.32.3", 32)),
        *((OLD, 32), (OLD, 33), (NEW, 33), (NEW, 34)),
    ]


def test_workers_go_in_batches_between_the_users_commands():
    name = "upgrade workers in batches, with hooks"
    world, _ = undisturbed(name)
    assert max(sum(map(each.is_cordoned, each.nodes)) for each in BY_NAME[name].moments(0)) == 2
    for host in ("cp1", "w1", "w2", "w3"):
        assert [moment for moment, each in world.hooks if each == host] == ["beforeDrain", "afterReady"]


def test_no_kube_proxy_restarts_during_a_drain_of_its_batch():
    _, outcome = undisturbed("upgrade workers in batches, with hooks")
    waits = {step.key: step.after for step in outcome.steps}

    def awaited(key):
        direct = waits.get(key, frozenset())
        return direct.union(*(waits.get(each, ()) for each in direct))

    proxies = {step.key for step in outcome.steps if step.subject == named.PROXY and step.host in ("w1", "w2")}
    drains = [step.key for step in outcome.steps if isinstance(step, steps.Drain) and step.host in ("w1", "w2")]
    assert (len(proxies), len(drains)) == (2, 2)
    assert all(proxies <= awaited(key) for key in drains)


def test_the_replace_strategy_gives_each_host_one_new_machine():
    _, outcome = undisturbed("upgrade by replacing the control-plane nodes")
    assert outcome.hosts_of(steps.CreateMachine) == [*CONTROL_PLANES, "w1"]


def test_an_unreachable_worker_is_reported_and_the_rest_is_upgraded():
    world, outcome = undisturbed("upgrade without a worker")
    assert "w1" in outcome.message
    assert releases(world, named.KUBELET) == dict.fromkeys(CONTROL_PLANES, (NEW, 34))


@pytest.mark.parametrize(
    ("name", "component"),
    [
        ("upgrade to an API server that crashes", named.API_SERVER),
        ("upgrade to a scheduler that is idle", named.SCHEDULER),
        ("upgrade to an etcd that crashes", named.ETCD),
    ],
)
def test_a_bad_release_reaches_only_the_canary_and_clients_are_served_throughout(name, component):
    moments = BY_NAME[name].moments(0)
    (bad,) = moments[0].crashing | moments[0].idle
    assert {host for world in moments for host in CONTROL_PLANES if bad in world[host].binaries[component]} == {"cp1"}
    assert all(world.api_endpoints for world in moments)


def test_a_pause_after_the_canary_leaves_one_server_that_behaves_as_the_old_release():
    world, _ = undisturbed("pause an upgrade after its canary")
    assert releases(world, named.API_SERVER) == {"cp1": (NEW, 33), "cp2": (OLD, 33), "cp3": (OLD, 33)}


@pytest.mark.parametrize(
    ("name", "file"), [("upgrade by a minor", THREE), ("upgrade etcd by a minor", WITH_NEW_ETCD)], ids=["k8s", "etcd"]
)
def test_a_finished_minor_upgrade_is_not_rolled_back_and_the_backup_is_named(name, file):
    world, _ = undisturbed(name)
    outcome = refusal(world, file, "rollback")
    assert outcome.code == "past-return"
    assert any(location in outcome.remedy for location in world.backups if location != BACKUP)


@pytest.mark.parametrize(("start", "file"), [(BEHIND, THREE), (WITH_OLD_ETCD, WITH_NEW_ETCD)], ids=["k8s", "etcd"])
def test_an_upgrade_does_not_begin_without_a_control_plane_node(start, file):
    world = built(start)
    dead("cp2")(world)
    assert refusal(world, file).code == "unreachable"


def test_an_upgrade_that_would_leave_an_unreachable_worker_too_far_behind_is_refused():
    world = built(running("1.31.4"))
    dead("w1")(world)
    outcome = refusal(world, running("1.35.0"))
    assert outcome.code == "preflight"
    assert "w1" in outcome.message


def test_an_upgrade_is_refused_while_clients_use_an_api_that_it_removes():
    world = built(BEHIND)
    world.uses_removed_apis = True
    assert refusal(world, THREE).code == "removed-apis"


def test_a_recovery_that_fails_does_not_undo_a_paused_upgrade():
    world = BY_NAME["recover amid an upgrade"].begin()
    failing("logs")(world)
    succeed(world, THREE, "recover", ends="verify")
    assert releases(world, named.API_SERVER) == dict.fromkeys(CONTROL_PLANES, (NEW, 33))


def all_credentials(world):
    return [process.credentials for machine in world.machines.values() for process in machine.processes.values()]


def test_rotating_certs_replaces_every_certificate_and_keeps_every_authority():
    before, (after, _) = BY_NAME["rotate certs"].begin(), undisturbed("rotate certs")
    for old, new in zip(*(sorted(all_credentials(each), key=_paths) for each in (before, after)), strict=True):
        assert new.trusted == old.trusted
        assert set(new.certificates).isdisjoint(old.certificates)


def _paths(credentials):
    return [each.path for each in credentials.certificates], sorted(credentials.trusted)


def test_expired_certificates_are_renewed_although_they_have_taken_the_api_down():
    name = "rotate certs that have expired"
    before = BY_NAME[name].begin()
    assert not (before.api_servers or before.store.has_quorum)
    assert undisturbed(name)[0].api_servers == set(CONTROL_PLANES)


def test_a_client_that_knows_only_the_old_authority_is_served_until_the_rotation_is_finished():
    old = frozenset().union(*(each.trusted for each in all_credentials(built(THREE))))
    for world in BY_NAME["rotate ca"].moments(0):
        for server in processes(world, named.API_SERVER).values():
            assert all(each.authorities & old for each in server.credentials.certificates if each.serves)
    world, _ = undisturbed("finish rotating ca")
    assert all(each.trusted.isdisjoint(old) for each in all_credentials(world))


def test_old_tokens_are_accepted_until_the_rotation_is_finished():
    old = built(THREE)["cp1"].processes[named.API_SERVER].credentials.signs_tokens_with
    for name, is_accepted in (("rotate service-account-key", True), ("finish rotating service-account-key", False)):
        servers = [each.credentials for each in processes(undisturbed(name)[0], named.API_SERVER).values()]
        assert [(each.signs_tokens_with == old, old in each.token_keys) for each in servers] == [
            (False, is_accepted)
        ] * 3


def test_after_a_rotation_of_the_encryption_key_no_secret_and_no_server_has_the_old_one():
    old, (world, _) = built(THREE).store.contents.secret_keys, undisturbed("rotate encryption-key")
    held = {key for each in all_credentials(world) for key in each.encryption_keys}
    assert held == world.store.contents.secret_keys
    assert held.isdisjoint(old)


def test_a_rotation_does_not_switch_while_a_control_plane_node_is_unreachable():
    world = built(THREE)
    dead("cp3")(world)
    before = world["cp1"].processes[named.API_SERVER].credentials.encryption_keys[0]
    succeed(world, THREE, "rotate", ends="unreachable", **rotating("encryption-key"))
    assert world.store.contents.secret_keys == {before}


def test_a_rotation_is_not_rolled_back_and_no_other_begins_beside_it():
    world, _ = undisturbed("rotate ca")
    assert refusal(world, THREE, "rollback").code == "past-return"
    assert refusal(world, THREE, "rotate", **rotating("encryption-key")).code == "unfinished"


@pytest.mark.parametrize("hosts", [USUAL, "cp1 w1"], ids=["with a canary", "with one member"])
def test_a_pause_before_the_commit_keeps_the_way_back_from_a_minor_of_etcd(hosts):
    world, file = built(running(OLD, hosts, etcd=OLD_ETCD)), running(NEW, hosts, etcd=NEW_ETCD)
    paused = succeed(world, file, ends="paused", **BEFORE_COMMIT, **OUTAGE)
    assert "etcd 3.4.23 to 3.5.16 is its point of no return" in paused.message
    succeed(world, file, "rollback", **OUTAGE)
    assert {version for version, _ in releases(world, named.ETCD).values()} == {OLD_ETCD["version"]}


def test_a_pause_before_the_commit_lets_a_patch_of_etcd_through():
    succeed(built(WITH_NEW_ETCD), cluster(USUAL, etcd={"version": "3.5.33"}), **BEFORE_COMMIT)
