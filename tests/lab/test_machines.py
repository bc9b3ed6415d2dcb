"""The lab's hosts themselves, with no cluster on them."""

import socket
import subprocess
from pathlib import Path

import pytest

from keelwright.providers.lab.lab import labs_folder
from tests.lab.harness import Lab, eventually, links, running_lab, traces_of

SMALL = ("--hosts-only", "--control-planes", "1", "--workers", "1")
STATE = "/var/lib/keelwright"


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-machines", *SMALL) as lab:
        yield lab


def answers(address):
    with socket.socket() as connection:
        connection.settimeout(1)
        return connection.connect_ex((address, 22)) == 0


def test_a_host_is_debian_13_with_its_own_systemd_and_a_disk_for_its_state(lab):
    assert lab.ssh("cp1", ". /etc/os-release; echo $VERSION_ID $(cat /proc/1/comm) $(hostname)") == "13 systemd cp1"
    assert lab.ssh("cp1", "systemctl is-system-running --wait") == "running"
    assert lab.ssh("w1", f"findmnt -no FSTYPE {STATE}") == "ext4"
    assert lab.ssh("cp1", "cat /etc/machine-id") != lab.ssh("w1", "cat /etc/machine-id")


def test_a_new_host_has_no_part_of_kubernetes(lab):
    assert lab.ssh("cp1", "find / -xdev -type f '(' -name 'kube*' -o -name etcd -o -name containerd ')'") == ""


def test_the_default_route_ends_in_a_switch_that_forwards_nothing(lab):
    assert lab.ssh("w1", "ip route show default").split()[2] == lab.address(1)
    inside = ["nsenter", f"--net={labs_folder() / lab.name / 'switch'}", "sh", "-c"]
    output = subprocess.check_output([*inside, "cat /proc/sys/net/ipv4/ip_forward; ip route show default"], text=True)
    assert output == "0\n"


def test_a_host_cannot_write_the_workstations_kernel_settings(lab):
    before = Path("/proc/sys/kernel/panic").read_text()
    assert lab.ssh("cp1", "test -w /proc/sys/vm/swappiness || findmnt -no FSTYPE /proc/sys/kernel/panic") == "tmpfs"
    assert Path("/proc/sys/kernel/panic").read_text() == before


def test_ssh_passes_on_words_and_the_exit_code(lab):
    done = lab.run("lab", "ssh", "w1", "--", "sh", "-c", 'echo "$0"; exit 7', "two words", code=7)
    assert done.stdout == "two words\n"
    assert "cp1, w1" in lab.run("lab", "ssh", "w9", "--", "true", code=2).stderr


def test_a_power_cut_keeps_what_was_synced_and_loses_the_rest(lab):
    lab.ssh("w1", f"echo kept >{STATE}/a; sync {STATE}/a {STATE}; echo lost >{STATE}/b")
    lab.run("lab", "kill", "w1")
    assert not answers(lab.address("w1"))
    assert "powered off" in lab.run("lab", "ssh", "w1", "--", "true", code=1).stderr
    lab.run("lab", "start", "w1")
    assert lab.ssh("w1", f"cat {STATE}/a {STATE}/b 2>/dev/null; true") == "kept"


def test_a_host_can_reboot_itself(lab):
    lab.ssh("w1", "touch /run/before; systemctl reboot", code=None)
    check = "test -e /run/before || echo rebooted"
    eventually(lambda: lab.ssh("w1", check, code=None) == "rebooted", "the host is back")


def test_wipe_blanks_both_disks_and_changes_the_host_key(lab):
    key = lab.ssh("w1", f"touch /root/mark {STATE}/mark; sync {STATE}; sha256sum /etc/ssh/ssh_host_ed25519_key")
    lab.run("lab", "wipe", "w1")
    assert lab.ssh("w1", f"find /root {STATE} -name mark") == ""
    assert lab.ssh("w1", "sha256sum /etc/ssh/ssh_host_ed25519_key") != key


def test_an_isolated_host_reaches_nobody_until_the_lab_is_healed(lab):
    reach = f"timeout 1 bash -c '</dev/tcp/{lab.address('cp1')}/22' && echo reached; true"
    lab.run("lab", "isolate", "w1")
    assert (lab.ssh("w1", reach), answers(lab.address("w1"))) == ("", False)
    lab.run("lab", "heal")
    eventually(lambda: lab.ssh("w1", reach) == "reached" and answers(lab.address("w1")), "the partition ends")


def test_no_cluster_is_founded_while_a_host_is_silent(lab):
    lab.run("lab", "kill", "w1")
    error = lab.apply(code=3)["error"]
    lab.run("lab", "start", "w1")
    assert (error["code"], "w1" in error["message"]) == ("unreachable", True)
    assert lab.ssh("cp1", f"ls {STATE} /opt | grep -c -e record -e keelwright$; true") == "0"


def test_preflight_tells_all_that_is_wrong_with_all_hosts_and_changes_nothing(lab):
    machine_id = lab.ssh("cp1", "cat /etc/machine-id")
    lab.ssh("cp1", "systemd-run -q systemd-socket-activate -l 2379 true; mount -t tmpfs -o noexec none /opt")
    lab.ssh("cp1", "iptables -A INPUT -p tcp --dport 6443 -j REJECT --reject-with tcp-reset")
    lab.ssh("w1", f"echo {machine_id} >/run/id; mount --bind /run/id /etc/machine-id; iptables -P FORWARD DROP")
    lab.ssh("w1", "ip link add docker0 up type bridge; ip address add 10.244.7.1/24 dev docker0")
    lab.ssh("w1", "mkdir -p /var/lib/etcd/member")
    try:
        error = lab.apply(code=3)["error"]
        left = [
            lab.ssh(host, f"ls -A /opt {STATE} | grep -e record -e keelw.*[^:]$; ss -Hltn sport 10250")
            for host in ("cp1", "w1")
        ]
    finally:
        for host in ("cp1", "w1"):
            lab.run("lab", "wipe", host)
    for finding in (
        "cp1: systemd-socket- listens on port 2379",
        "cp1: /opt/keelwright would be on a file system with noexec",
        f"cp1: w1 cannot reach it at {lab.address('cp1')}:6443",
        "cp1, w1: they have one machine id",
        "w1: network.pods (10.244.0.0/16) overlaps 10.244.7.0/24 on its docker0",
        "w1: another tool's cluster left /var/lib/etcd/member",
        "w1: it has a firewall (a default of drop for forward)",
    ):
        assert finding in error["message"]
    assert (error["code"], left) == ("preflight", ["", ""])


def test_without_a_terminal_apply_shows_its_plan_and_needs_yes(lab):
    output = lab.run("apply", code=2).stderr
    assert "create a cluster of 2 hosts" in output
    assert "kube-apiserver" in output
    assert "--yes" in output
    assert lab.run("plan", "--exit-code", "--verbose", code=4).stdout.count("write-record") == 3
    assert lab.run("plan", "-o", "markdown").stdout.startswith("### Plan for ")
    assert lab.ssh("cp1", "ls /opt") == ""


def test_lab_up_keeps_a_file_that_is_not_its_own(lab, tmp_path):
    other = Lab("test-other", tmp_path)
    other.run("init")
    written = other.file.read_text()
    assert "not a lab" in other.run("lab", "up", code=2).stderr
    assert other.file.read_text() == written


@pytest.mark.parametrize("sign", ["lab.json", "switch", "machines/cp1/state.ext4", "machines/cp1/power"])
def test_lab_down_leaves_nothing_after_a_killed_lab_up(tmp_path, sign):
    lab, before = Lab("test-killed", tmp_path), links()
    lab.down()
    with lab.start("lab", "up", "--name", lab.name) as process:
        while not (labs_folder() / lab.name / sign).exists():
            assert process.poll() is None, process.stderr.read()
        process.kill()
    assert traces_of(lab.name)
    lab.run("lab", "down")
    assert (traces_of(lab.name), links()) == ([], before)


def test_lab_up_gives_many_workers_the_cpu_weight_of_three_hosts():
    with running_lab("test-weights", "--hosts-only", "--control-planes", "1", "--workers", "4") as lab:
        script = "cd /sys/fs/cgroup; cat cpu.weight 2>/dev/null || cat cpu/cpu.shares"
        assert 3 * int(lab.ssh("cp1", script)) == 4 * int(lab.ssh("w4", script))
