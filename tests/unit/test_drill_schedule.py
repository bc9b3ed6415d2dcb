from collections import Counter
from ipaddress import IPv4Network
from pathlib import Path

import pytest

from keelwright import config
from keelwright.drill.faults.schedule import AGAINST_KEELWRIGHT, DAMAGE, FaultKind, schedule
from keelwright.drill.layout import Layout, file_for
from keelwright.drill.operations import ETCD, KINDS
from keelwright.errors import InputError, RefusedError
from keelwright.providers.lab.cluster_file import Shape, cluster_file

SHAPES = [Shape(kubernetes="1.32.2"), Shape(workers=0), Shape(etcd=3, workers=2)]


def text_of(shape):
    return cluster_file(shape, IPv4Network("10.213.7.0/24"), Path("/key"))


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "cluster.yaml").write_text(text)
        return config.load(tmp_path / "cluster.yaml")

    return load


@pytest.fixture
def first(load):
    return Layout.of(load(text_of(SHAPES[0])))


def test_a_seed_gives_its_own_rounds_and_a_shorter_drill_is_the_start_of_a_longer(first):
    rounds = schedule(first, 7, 60)
    assert rounds == schedule(first, 7, 60) != schedule(first, 8, 60)
    for count in range(1, 60):
        shorter = schedule(first, 7, count)
        assert shorter == rounds[: len(shorter)]
        assert len(shorter) == count + bool(rounds[count - 1].operation.follow_up)


@pytest.mark.parametrize("seed", range(10))
def test_a_hundred_rounds_hold_every_operation_and_every_fault(first, seed):
    rounds = schedule(first, seed, 100)
    assert {each.kind for each in rounds} == set(KINDS)
    faults = Counter(each.fault.kind for each in rounds)
    assert min(faults[fault_kind] for fault_kind in FaultKind) >= 11


@pytest.mark.parametrize("shape", SHAPES)
def test_no_round_costs_the_quorum_or_the_witness_its_node(load, shape):
    before = Layout.of(load(text_of(shape)))
    for each in schedule(before, 1, 2000):
        operation, fault = each.operation, each.fault
        members = {host.name for layout in (before, operation.layout) for host in layout.having(ETCD)}
        harmed = None if fault.kind in AGAINST_KEELWRIGHT else fault.host
        assert len(members & {operation.empties, harmed}) <= 1
        if KINDS[each.kind].rolls_etcd and harmed in members:
            assert fault.step_host == harmed
        if fault.kind in DAMAGE:
            assert harmed in members
        assert len(operation.layout.having(ETCD)) == 3
        assert each.vantage not in (operation.empties, harmed)
        for layout in (before, operation.layout):
            assert each.vantage in {host.name for host in layout.hosts if host.is_node}
            assert len({host.address for host in layout.hosts}) == len(layout.hosts) <= 9
        before = operation.layout


def test_only_a_fault_of_what_serves_clients_excuses_a_failed_request(first):
    faults = [each.fault for each in schedule(first, 3, 400)]
    excusing = {(each.kind, each.host[0], each.program) for each in faults if each.excuses_failures}
    assert {kind for kind, _, _ in excusing} == set(FaultKind) - set(AGAINST_KEELWRIGHT)
    assert {initial for _, initial, _ in excusing} == {"c", "e"}
    assert {program for _, _, program in excusing} == {None, "etcd", "kube-apiserver", "haproxy", "keepalived"}


def test_each_rounds_file_is_valid_keeps_the_users_words_and_says_what_the_round_wants(load):
    text = text_of(SHAPES[0]).replace("etcd]}", "etcd], zone: north}")
    first = before = Layout.of(load(text))
    for each in schedule(first, 2, 65):
        wanted = each.operation.layout
        if wanted != before:
            written = file_for(wanted, first, text.encode()).decode()
            spec = load(written)
            found = Layout.of(spec)
            assert written.startswith("# A lab cluster.")
            assert {control_plane.zone for control_plane in spec.control_planes} == {"north"}
            assert found.version == wanted.version
            assert {(h.name, h.address, h.roles) for h in found.hosts} == {
                (h.name, h.address, h.roles) for h in wanted.hosts
            }
            assert found.flags == {name: value and (value,) for name, value in wanted.flags.items()}
        before = wanted


def test_a_flag_changes_one_section_also_through_an_alias_and_a_rollback_gives_the_first_file_back(load):
    shared = "kubernetes:\n  scheduler: &quiet {extraArgs: {v: 1}}\n  controllerManager: *quiet\n"
    text = text_of(Shape()).replace("kubernetes:\n", shared)
    first = Layout.of(load(text))
    rounds = schedule(first, 1, 9, ["scheduler-flag", "rollback"])
    parts = load(file_for(rounds[0].operation.layout, first, text.encode()).decode()).kubernetes
    assert (parts.scheduler.extra_args, parts.controller_manager.extra_args) == ({"v": ("0",)}, {"v": ("1",)})
    files = [text, *(file_for(each.operation.layout, first, text.encode()).decode() for each in rounds)]
    undone = [each.number for each in rounds if each.kind == "rollback"]
    assert undone and all(files[number] == files[number - 2] != files[number - 1] for number in undone)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_was_saved_on_windows_can_be_edited(load, encoding):
    text = text_of(Shape())
    first = Layout.of(load(text))
    (planned,) = schedule(first, 1, 1, ["add-worker"])
    plain, windows = text.encode(), text.replace("\n", "\r\n").encode(encoding)
    expected, found = (load(file_for(planned.operation.layout, first, each).decode()) for each in (plain, windows))
    assert found == expected != load(text)


def test_upgrades_go_through_each_release_once(first):
    assert [each.operation.layout.version for each in schedule(first, 1, 3, ["upgrade"])] == [
        "1.32.3",
        "1.33.4",
        "1.34.3",
    ]
    with pytest.raises(InputError, match="in round 4"):
        schedule(first, 1, 4, ["upgrade"])


def test_the_choice_can_be_narrowed(first):
    rounds = schedule(first, 1, 30, ["backup", "defrag"], [FaultKind.SIGKILL])
    assert {(each.kind, each.fault.kind) for each in rounds} == {("backup", "sigkill"), ("defrag", "sigkill")}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (text_of(Shape()).replace("type: lab", "type: ssh"), "not-a-lab"),
        (text_of(Shape(control_planes=1)), "too-small"),
    ],
    ids=["ssh", "small"],
)
def test_only_a_lab_that_can_lose_a_host_is_drilled(load, text, code):
    with pytest.raises(RefusedError) as refusal:
        Layout.of(load(text))
    assert refusal.value.code == code
