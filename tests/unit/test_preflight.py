"""What is held against hosts before a change. tests/lab/test_machines.py has the script that finds it."""

from ipaddress import IPv4Network, ip_address

import pytest

from keelwright.errors import RefusedError
from keelwright.model.state.inspection import Inspection, Listener, Override, Route
from keelwright.model.state.snapshot import Facts, HostState, Snapshot, Unit
from keelwright.observe.inspection import parse
from keelwright.plan.checks.preflight import require_fit_hosts
from keelwright.plan.checks.requirements import network_paths, new_roles
from tests.unit import samples

HOSTS = [
    {"name": "cp1", "address": "192.0.2.11", "roles": ["control-plane", "etcd"]},
    {"name": "w1", "address": "192.0.2.140", "roles": ["worker"]},
]
SPEC = samples.record(hosts=HOSTS, endpoint={"address": "192.0.2.10", "port": 8443}).spec


def judged(facts=None, **seen):
    hosts = {"cp1": HostState(Facts(**facts or {})), "w1": HostState()}
    return require_fit_hosts(SPEC, Snapshot(samples.NOW, hosts, inspections={"cp1": Inspection(**seen)}))


def listening(address, port):
    return {"listeners": (Listener(ip_address(address), port),)}


def route(destination, *, has_gateway):
    return {"routes": (Route(IPv4Network(destination), "eth1", has_gateway),)}


@pytest.mark.parametrize(
    ("facts", "seen", "cause"),
    [
        ({}, listening("::", 8443), "listens on port 8443"),
        ({}, listening("127.0.0.1", 10248), "the kubelet's health port"),
        ({}, {"is_selinux_enforcing": True}, "SELinux"),
        ({"selinux_enforces_at_boot": True}, {}, "after a reboot"),
        ({}, {"missing_modules": ("overlay",)}, "lacks overlay"),
        ({}, {"missing_controllers": ("memory",)}, "controller memory"),
        ({}, {"stuck_settings": ("kernel.panic=10",)}, "kernel.panic=10"),
        ({}, {"active_units": frozenset({"containerd"})}, "containerd of its own"),
        ({}, {"overrides": (Override("kubelet", "/a/10-kubeadm.conf"),)}, "/a/10-kubeadm.conf would replace"),
        ({}, {"cni_configs": ("05-cilium.conflist",)}, "05-cilium.conflist"),
        ({}, {"read_only": ("/opt/keelwright",)}, "read-only"),
        ({}, {"failure": "it hangs"}, "it hangs"),
        ({"missing_binaries": frozenset({"nft"})}, {"read_only": ("/usr",)}, "/usr is read-only"),
        ({"missing_binaries": frozenset({"nft"}), "package_manager": None}, {}, "neither apt nor dnf"),
        ({"free_state_bytes": 1 << 20}, {}, "only 1 MiB"),
        ({"clock_offset": -3600}, {}, "3600 s behind"),
        ({"architecture": "riscv64"}, {}, "riscv64"),
        ({"libc": None}, {}, "no glibc"),
        ({"prefix_length": 25}, {}, "all nodes on one subnet"),
        ({"prefix_length": 32}, {}, "outside its subnet"),
    ],
)
def test_a_shortcoming_is_refused_by_its_cause(facts, seen, cause):
    with pytest.raises(RefusedError, match=cause):
        judged(facts, **seen)


@pytest.mark.parametrize(
    ("facts", "seen", "cause"),
    [
        ({}, {"sync_seconds": 0.03}, "30 ms"),
        ({}, {"has_swap": True}, "swap"),
        ({}, {"is_slow_to_resolve_itself": True}, "/etc/hosts"),
        ({}, {"memory_bytes": 1 << 30}, "1024 MiB"),
        ({}, route("10.0.0.0/9", has_gateway=True), "will hide"),
        ({"clock_offset": 9}, {}, "9 s ahead of w1"),
    ],
)
def test_a_weakness_is_only_a_warning(facts, seen, cause):
    (warning,) = judged(facts, **seen)
    assert cause in warning


@pytest.mark.parametrize(
    "seen",
    [
        listening("192.0.2.99", 6443),
        route("0.0.0.0/1", has_gateway=False),
        {"read_only": ("/usr",)},
        {"no_exec": ("/var/lib/keelwright",)},
        {"cni_configs": ("87-podman.conflist",)},
    ],
)
def test_what_is_in_nobodys_way_passes(seen):
    assert judged(**seen) == ()


def test_only_the_ways_to_and_from_a_joining_node_are_tried():
    more = samples.record(hosts=[*HOSTS, {"name": "w2", "address": "192.0.2.22", "roles": ["worker"]}]).spec
    assert set(network_paths(more, more.hosts, {"w2"})) == {("w2", "cp1", 6443), ("cp1", "w2", 10250)}


def test_a_control_plane_node_must_reach_the_auxiliary_members_too():
    hosts = [HOSTS[0] | {"roles": ["control-plane"]}, {"name": "e1", "address": "192.0.2.31", "roles": ["etcd"]}]
    spec = samples.record(hosts=hosts, etcd={"auxiliary": True}).spec
    assert set(network_paths(spec, spec.hosts, {"e1"})) == {("cp1", "e1", port) for port in (2379, 2479, 2579)}


def test_a_listener_is_read_from_the_kernels_table():
    seen = parse(
        "memory MemTotal: 2048 kB\nlistening 0100007F:094B\nlistening 00000000000000000000000000000000:192B\n"
        'socket LISTEN 0 4096 127.0.0.1:2379 0.0.0.0:* users:(("etcd",pid=7,fd=3))\nsync 400000000 40\n'
    )
    assert seen.listeners == (Listener(ip_address("127.0.0.1"), 2379, "etcd"), Listener(ip_address("::"), 6443))
    assert seen.sync_seconds == 0.01


@pytest.mark.parametrize("lost", ["etcd", "kube-apiserver", "kubelet"])
def test_a_host_that_has_lost_the_files_of_a_component_takes_no_new_role(lost):
    names = {"etcd", "kube-apiserver", "kube-scheduler", "kubelet", "api-balancer"}
    units = {name: Unit(running=True, manifest=frozenset({"/a"} if name != lost else ())) for name in names}
    assert new_roles(SPEC.hosts[0], HostState(units=units, etcd_data=frozenset({"etcd"}))) == set()


def test_components_that_run_with_our_files_are_ours_even_if_all_those_are_gone():
    ours, foreign = Unit(running=True, loaded={"/a": "600:0"}), Unit(running=True)
    assert new_roles(SPEC.hosts[1], HostState(units={"kubelet": ours})) == set()
    assert new_roles(SPEC.hosts[1], HostState(units={"kubelet": foreign})) == {"worker"}
