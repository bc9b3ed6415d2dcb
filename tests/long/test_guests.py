"""A worker with a kernel of its own: cgroup v2, modules, AppArmor, and a system that manages its network."""

import pytest

from keelwright.model.catalog.artifacts import PROBE_IMAGE
from tests.lab import interference, out_of_service
from tests.lab.harness import eventually, running_lab

GUEST, PODS = "vm1", 6
# Under emulation, everything on the guest takes many times as long.
pytestmark = pytest.mark.timeout(2400)


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-guests", "--control-planes", "1", "--workers", "0", "--vm-workers", "1") as lab:
        yield lab


@pytest.fixture(scope="module")
def busy(lab):
    interference.run_pods(lab, GUEST, PODS, timeout=600)
    yield
    interference.delete_pods(lab, GUEST)


def dns_replicas(lab):
    pods = lab.get("pods", "-n", "kube-system", "-l", "k8s-app=kube-dns")["items"]
    return {pod["spec"]["nodeName"]: pod["status"].get("containerStatuses", [{}])[0].get("ready") for pod in pods}


def deleted_during(lab, script):
    """The routes and addresses that the kernel reports as deleted."""
    watch = f"""
        ip -o monitor route address >/run/changes & sleep 2
        {script}
        sleep 10; kill $!; grep ^Deleted /run/changes; true
    """
    return lab.ssh(GUEST, watch)


def test_it_joins_with_its_modules_limits_and_a_dns_replica_that_has_no_upstream(lab):
    assert lab.ssh(GUEST, "stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    assert lab.ssh(GUEST, "uname -r") != lab.ssh("cp1", "uname -r")
    assert {"br_netfilter", "nf_conntrack", "overlay"} <= set(lab.ssh(GUEST, "cut -d ' ' -f 1 /proc/modules").split())
    limits = lab.ssh(GUEST, "cd /proc/sys/fs/inotify; cat max_user_instances max_user_watches")
    assert limits.split() == ["8192", "524288"]
    assert lab.ssh(GUEST, "grep -c ^nameserver /run/systemd/resolve/resolv.conf; true") == "0"
    assert dns_replicas(lab) == {"cp1": True, GUEST: True}


def test_its_containers_are_confined_by_apparmor(lab):
    lab.kubectl("run", "confined", f"--image={PROBE_IMAGE}", "--restart=Never", "--", "cat", "/proc/1/attr/current")
    eventually(lambda: lab.get("pod", "confined")["status"]["phase"] == "Succeeded", "the pod has run", 300)
    assert lab.kubectl("logs", "confined").stdout.strip() == "cri-containerd.apparmor.d (enforce)"


def test_it_is_rebooted(lab):
    boot = lab.ssh(GUEST, "cat /proc/sys/kernel/random/boot_id")
    lab.run("reboot", GUEST, "--yes")
    assert lab.ssh(GUEST, "cat /proc/sys/kernel/random/boot_id") != boot
    assert lab.json("plan")["steps"] == []


def test_a_patch_upgrades_a_package_from_the_labs_network_and_needs_no_reboot(lab):
    out_of_service.check_a_killed_patch_upgrades_a_package(lab, GUEST)


def test_a_patch_reboots_it_for_a_newer_kernel_without_any_marker(lab):
    new = "/boot/vmlinuz-99.0.0-cloud-amd64"
    (patched,) = lab.json("patch", GUEST, "--run", f"cp /boot/vmlinuz-$(uname -r) {new}", "--yes")["hosts"]
    lab.ssh(GUEST, f"rm {new}")
    assert (patched["rebooted"], "99.0.0-cloud-amd64 is installed" in patched["rebootReason"]) == (True, True)


def test_its_routes_are_never_deleted_by_a_restart_of_networkd(lab, busy):
    routes = lab.ssh(GUEST, "ip route show proto 75")
    assert f"via {lab.address('cp1')}" in routes
    deleted = deleted_during(lab, "systemctl restart systemd-networkd; networkctl reload; networkctl reconfigure eth0")
    assert "proto 75" not in deleted
    assert lab.ssh(GUEST, "ip route show proto 75") == routes
    assert set(dns_replicas(lab).values()) == {True}
    assert lab.json("status")["healthy"]


@pytest.mark.parametrize(
    "damage",
    [
        "ip link set eth0 down; ip link set eth0 up",
        "systemctl start nftables",
        "echo net.ipv4.ip_forward=0 >/etc/sysctl.d/99-hardening.conf; systemctl restart systemd-sysctl",
    ],
)
def test_what_its_system_takes_from_the_pod_network_is_put_back(lab, busy, damage):
    interference.check_network_is_put_back(lab, GUEST, damage)


def test_twenty_restarts_of_containerd_restart_no_pod(lab, busy):
    interference.check_containerd_restarts(lab, GUEST, PODS)


def test_needrestart_leaves_our_units_alone_and_restarts_the_others(lab):
    units = "systemctl show --value -p MainPID api-balancer systemd-resolved"
    balancer, resolver = lab.ssh(GUEST, units).split()
    upgrade = "for path in /usr/sbin/haproxy /usr/lib/systemd/systemd-resolved; do "
    upgrade += "cp -p $path $path.new; mv $path.new $path; done"
    output = lab.ssh(GUEST, f"{upgrade}; needrestart -r a -l 2>&1")
    now = lab.ssh(GUEST, units).split()
    assert (now[0] == balancer, now[1] == resolver) == (True, False)
    assert "api-balancer.service" in output.partition("deferred")[2]


def test_networkmanager_takes_the_uplink_and_leaves_the_pod_network_alone(lab, busy):
    # The switch must outlast the power cut of the next test, or the guest boots without a network.
    switch = f"""
        systemctl disable --now systemd-networkd.socket systemd-networkd
        systemctl enable --now NetworkManager
        nmcli connection add type ethernet con-name lab ifname eth0 ipv6.method ignore \\
          ipv4.method manual ipv4.addresses {lab.address(GUEST)}/24 ipv4.gateway {lab.address(1)}
        nmcli connection up lab
        sync
    """
    for damage in (switch, "systemctl restart NetworkManager", "nmcli device reapply eth0", "nmcli connection up lab"):
        interference.check_network_is_put_back(lab, GUEST, damage)
    states = dict(line.split(":") for line in lab.ssh(GUEST, "nmcli -t -f DEVICE,STATE device").splitlines())
    assert (states["eth0"], states["cni0"]) == ("connected", "unmanaged")
    assert lab.json("verify")["passed"]


def test_it_is_reached_while_isolated_and_loses_unsynced_writes_with_its_power(lab):
    lab.run("lab", "isolate", GUEST)
    assert lab.ssh("cp1", f"timeout 2 bash -c '</dev/tcp/{lab.address(GUEST)}/22' && echo reached; true") == ""
    state = "/var/lib/keelwright"
    lab.ssh(GUEST, f"echo kept >{state}/a; sync {state}/a {state}; echo lost >{state}/b")
    for words in (("kill", GUEST), ("heal",), ("start", GUEST)):
        lab.run("lab", *words)
    assert lab.ssh(GUEST, f"cat {state}/a {state}/b 2>/dev/null; true") == "kept"
