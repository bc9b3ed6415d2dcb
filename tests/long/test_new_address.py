"""Hosts get new addresses and names, and etcd keeps its members and every write."""

import re
import shlex
import shutil

import pytest

from tests.lab import moving
from tests.lab.harness import running_lab
from tests.long.test_dual_stack import make_dual


@pytest.fixture(scope="class", params=["units", "pods-dual-stack"])
def cluster(request):
    with running_lab("test-address", "--hosts-only") as lab:
        if request.param != "units":
            make_dual(lab, -1)
            with lab.editing() as spec:
                spec["kubernetes"]["runtime"] = "pods"
        lab.up()
        moving.run_agents(lab)
        yield lab


@pytest.fixture
def lab(cluster):
    members = cluster.members(), cluster.etcd_cluster_id()
    yield cluster
    assert (cluster.members(), cluster.etcd_cluster_id()) == members


class TestThreeControlPlaneNodes:
    def test_the_vip_holder_and_leader_takes_a_second_address_and_no_request_fails(self, lab):
        with moving.explained(lab):
            name = lab.make_holder_lead_etcd()
            old = moving.move(lab, name, 101, "--keep-old")
            lab.witnessed("a planned new address", "apply", killed_at=["update-peer-urls"])
            moving.check_followed(lab, old, is_still_held=True)
            assert [each["host"] for each in lab.status()["findings"] if each["code"] == "old-address"] == [name]

    def test_a_reboot_takes_the_old_address_away_and_no_request_fails(self, lab):
        with moving.explained(lab):
            (finding,) = (each for each in lab.status()["findings"] if each["code"] == "old-address")
            lab.witnessed("a reboot without the old address", "reboot", finding["host"])
            assert "old-address" not in [each["code"] for each in lab.status()["findings"]]
            moving.check_followed(lab, *re.findall(r"\d+(?:\.\d+){3}", finding["message"]))

    def test_the_vip_holder_and_leader_loses_its_address_and_no_write_is_lost(self, lab):
        with moving.explained(lab):
            name, applied = lab.make_holder_lead_etcd(), lab.file.read_text()
            old, new = lab.address(name), lab.address(102)
            moving.write_address(lab, name, new)
            shutil.copy(lab.file, lab.folder / "moved.yaml")
            lab.file.write_text(applied)
            readdress, status = shlex.join((*lab.binary, "lab", "readdress", name, new)), shlex.join(lab.binary)
            script = f'{readdress} && {{ {status} status >status.txt; cp moved.yaml cluster.yaml && exec "$@"; }}'
            # The witness's own command follows as the script's arguments.
            lab.witnessed("an address changed by DHCP", "apply", options=("--", "sh", "-c", script), may_fail=True)
            report = (lab.folder / "status.txt").read_text()
            hint = f"though nothing answers at {old}, so it may have moved"
            assert any(f"{name}: {sign} {hint}" in report for sign in ("its Node is Ready", "it holds the VIP")), report
            assert "correct its address in the file" in report, report
            moving.check_followed(lab, old)

    def test_a_worker_is_renamed(self, lab):
        with moving.explained(lab):
            moving.check_rename(lab, "w1", "gpu1")

    def test_all_hosts_move_at_once_and_two_of_them_swap(self, lab):
        with moving.explained(lab):
            lab.mark("before")
            first, second, worker = lab.address("cp1"), lab.address("cp2"), lab.hosts("worker")[0]
            moving.move(lab, "cp1", 110)
            moving.move(lab, "cp2", int(first.rpartition(".")[2]))
            moving.move(lab, "cp1", int(second.rpartition(".")[2]))
            old = moving.move(lab, "cp3", 113), moving.move(lab, worker, 131)
            lab.kill_at("update-peer-urls", "apply", "--yes")
            lab.apply()
            assert "before" in lab.marks()
            moving.check_followed(lab, *old)
