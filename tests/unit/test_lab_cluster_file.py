"""The cluster file of a lab, read back as the user's next command would."""

from ipaddress import IPv4Address, IPv4Network
from itertools import product
from pathlib import Path

import pytest

from keelwright import config
from keelwright.errors import InputError
from keelwright.providers.lab.cluster_file import CONTROL_PLANES, ETCD_HOSTS, WORKERS, Shape, cluster_file
from keelwright.providers.lab.guest import accelerator
from keelwright.providers.lab.provider import processor_share

SUBNET = IPv4Network("10.77.3.0/24")
LARGEST = Shape(control_planes=len(CONTROL_PLANES), workers=len(WORKERS), etcd=len(ETCD_HOSTS))


@pytest.fixture
def load(tmp_path):
    def written_and_loaded(shape, key=Path("/key")):
        (tmp_path / "cluster.yaml").write_text(cluster_file(shape, SUBNET, key))
        return config.load(tmp_path / "cluster.yaml")

    return written_and_loaded


@pytest.mark.parametrize("control_planes", range(1, LARGEST.control_planes + 1))
def test_every_shape_loads_and_is_recognised_again(load, control_planes):
    for etcd, workers in product(range(LARGEST.etcd + 1), (0, 2)):
        shape = Shape(control_planes=control_planes, workers=workers, etcd=etcd)
        shape.check()
        assert Shape.of(load(shape)) == shape


def test_the_largest_lab_leaves_100_to_199_free(load):
    LARGEST.check()
    spec = load(LARGEST)
    addresses = {IPv4Address(spec.vip), *(host.address for host in spec.hosts)}
    assert Shape.of(spec) == LARGEST
    assert len(addresses) == len(spec.hosts) + 1
    assert addresses <= {SUBNET[last] for last in (*range(2, 100), *range(200, 255))}


@pytest.mark.parametrize(
    ("shape", "roles"),
    [
        (Shape(), {f"cp{number}": "control-plane etcd" for number in (1, 2, 3)} | {"w1": "worker"}),
        (Shape(control_planes=1, workers=0), {"cp1": "control-plane etcd worker"}),
        (Shape(control_planes=1, etcd=1), {"cp1": "control-plane", "etcd1": "etcd", "w1": "worker"}),
    ],
)
def test_control_plane_nodes_take_the_roles_that_no_other_host_has(load, shape, roles):
    spec = load(shape)
    assert {host.name: " ".join(host.roles) for host in spec.hosts} == roles
    assert spec.provider.type == "lab"


@pytest.mark.parametrize("name", ["null", "true", "no", "007", "1e3", "0x10", "2025-01-01", "a-b"])
def test_a_name_that_yaml_could_misread_stays_text(load, name):
    assert load(Shape(name=name)).name == name


@pytest.mark.parametrize("key", ["/my keys/#1: 'a\"", "/home/zoë/key"])
def test_the_path_of_the_key_stays_text(load, key):
    assert load(Shape(), Path(key)).ssh.identity_file == key


@pytest.mark.parametrize(
    ("flag", "shape"),
    [
        ("--control-planes", Shape(control_planes=0)),
        ("--control-planes", Shape(control_planes=LARGEST.control_planes + 1)),
        ("--workers", Shape(workers=-1)),
        ("--workers", Shape(workers=LARGEST.workers + 1)),
        ("--etcd", Shape(etcd=-1)),
        ("--etcd", Shape(etcd=LARGEST.etcd + 1)),
    ],
)
def test_an_impossible_count_is_refused_by_the_name_of_its_flag(flag, shape):
    with pytest.raises(InputError, match=f"^{flag}: "):
        shape.check()


@pytest.mark.parametrize(("workers", "share"), [(1, 1), (3, 1), (30, 0.1)])
def test_many_workers_leave_control_plane_nodes_and_etcd_hosts_their_share_of_the_processors(load, workers, share):
    spec = load(Shape(control_planes=3, workers=workers, etcd=3))
    shares = {host.name: processor_share(spec, host) for host in spec.hosts}
    assert shares == {name: share if name.startswith("w") else 1 for name in shares}


def test_guests_follow_the_other_workers_and_spare_the_control_plane_nodes_their_role(load):
    spec = load(shape := Shape(control_planes=1, workers=1, vm_workers=2))
    assert Shape.of(spec) == shape
    assert [(host.name, host.address.packed[3], host.machine_type) for host in spec.hosts[1:]] == [
        ("w1", 31, None),
        ("vm1", 32, "vm"),
        ("vm2", 33, "vm"),
    ]
    assert "worker" not in load(Shape(control_planes=1, workers=0, vm_workers=1)).hosts[0].roles
    with pytest.raises(InputError, match="--vm-workers"):
        Shape(workers=len(WORKERS), vm_workers=1).check()


@pytest.mark.parametrize(
    ("flags", "has_device", "expected"),
    [("fpu vmx sse", True, "kvm"), ("svm", True, "kvm"), ("vmx", False, "tcg"), ("fpu svm_lock", True, "tcg")],
)
def test_a_guest_is_emulated_unless_the_processor_advertises_virtualisation(tmp_path, flags, has_device, expected):
    device = tmp_path if has_device else tmp_path / "none"
    assert accelerator(f"model name\t: vmx\nflags\t\t: {flags}\n", device)[1].startswith(expected)
