"""Where a lab host's control groups go, on made-up trees."""

import pytest

from keelwright.errors import KeelwrightError
from keelwright.providers.lab.cgroups import choose, hierarchies

ALL = "cpuset cpu io memory pids"
V1_MEMBERSHIP = "5:rdma:/\n4:memory:/job/7\n3:cpu,cpuacct:/job\n2:pids:/\n1:name=systemd:/a:b.scope\n0::/job\n"


def v1_tree(root, *folders):
    for folder in folders:
        (root / folder).mkdir()
        (root / folder / "cgroup.procs").touch()


def v2_tree(root, handed_down):
    for group, controllers in handed_down.items():
        (root / group).mkdir(parents=True, exist_ok=True)
        (root / group / "cgroup.procs").touch()
        (root / group / "cgroup.controllers").write_text(f"{ALL}\n")
        (root / group / "cgroup.subtree_control").write_text(f"{controllers}\n")


def test_on_v1_the_hierarchies_are_those_that_are_mounted(tmp_path):
    v1_tree(tmp_path, "memory", "cpu,cpuacct", "systemd")
    (tmp_path / "pids").mkdir()
    assert hierarchies(V1_MEMBERSHIP, tmp_path) == {
        "memory": (tmp_path / "memory", "job/7"),
        "cpu,cpuacct": (tmp_path / "cpu,cpuacct", "job"),
        "name=systemd": (tmp_path / "systemd", "a:b.scope"),
    }


def test_on_v1_a_host_goes_below_our_own_group_in_every_hierarchy(tmp_path):
    v1_tree(tmp_path, "memory", "pids", "unified")
    expected = ["memory/job/7/cp1", "pids/cp1", "unified/job/cp1"]
    assert choose("cp1", V1_MEMBERSHIP, tmp_path) == [tmp_path / each for each in expected]


def test_on_v2_leftover_v1_hierarchies_do_not_count(tmp_path):
    v2_tree(tmp_path, {"": ALL})
    assert hierarchies("1:name=systemd:/old\n0::/user/shell\n", tmp_path) == {"": (tmp_path, "user/shell")}


@pytest.mark.parametrize(
    ("ours", "handed_down", "expected"),
    [
        pytest.param("/", {"": ALL}, "cp1", id="we are in the root"),
        pytest.param("/a/b", {"": ALL, "a": "pids memory cpuset cpu", "a/b": ""}, "a/cp1", id="the parent has all"),
        pytest.param("/a/b", {"": ALL, "a": "memory pids", "a/b": ""}, "cp1", id="the parent lacks cpu"),
        pytest.param("/a/b", {"": ALL, "a": "cpuset memory pids", "a/b": ""}, "cp1", id="cpuset is not cpu"),
        pytest.param("/a/b", {"": ALL, "a": "cpu memory pids", "a/b": ""}, "cp1", id="cpu is not cpuset"),
    ],
)
def test_on_v2_a_host_goes_below_the_nearest_group_that_hands_controllers_down(tmp_path, ours, handed_down, expected):
    v2_tree(tmp_path, handed_down)
    assert choose("cp1", f"0::{ours}\n", tmp_path) == [tmp_path / expected]


def test_on_v2_missing_controllers_are_asked_for_and_neither_enabled_nor_sought_above_the_root(tmp_path):
    v2_tree(tmp_path, {"": ALL, "root": "memory", "root/a": ""})
    control = tmp_path / "root/cgroup.subtree_control"
    with pytest.raises(KeelwrightError, match="cpu, cpuset, memory and pids") as raised:
        choose("cp1", "0::/a\n", tmp_path / "root")
    assert str(control) in raised.value.remedy
    assert control.read_text() == "memory\n"
