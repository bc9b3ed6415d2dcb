"""What a host's own programs do to a node, and what must hold afterwards."""

import json
import socket
import subprocess
import sys

from keelwright.model.catalog.artifacts import PROBE_IMAGE
from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.harness import eventually

HOST_PORT = 8099
SERVE = "echo here >/tmp/index.html; trap exit TERM; httpd -f -p 8080 -h /tmp & wait"
# Every container's process that is in a `devices` group other than its own. cgroup v2 has no such hierarchy.
STRAYS = "grep -ls cri-containerd- /proc/[0-9]*/cgroup | xargs grep -hs :devices: | grep -v cri-containerd-; true"


def run_pods(lab, host, count, *, timeout=120):
    """Of all three classes of service. The first has a host port."""
    amounts = {"cpu": "10m", "memory": "16Mi"}
    classes = ({}, {"requests": amounts}, {"limits": amounts | {"cpu": "200m", "memory": "64Mi"}})
    pods = []
    for number in range(count):
        container = {"name": "a", "image": PROBE_IMAGE, "command": ["sh", "-c", SERVE]}
        container |= {"resources": classes[number % 3]}
        if number == 0:
            container["ports"] = [{"containerPort": 8080, "hostPort": HOST_PORT}]
        metadata = {"name": f"busy-{host}-{number}", "labels": {"busy": host}}
        spec = {"nodeName": host, "containers": [container]}
        pods.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    lab.kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))

    def are_running():
        return {pod["status"]["phase"] for pod in lab.get("pods", "-l", f"busy={host}")["items"]} == {"Running"}

    eventually(are_running, f"the pods run on {host}", timeout)


def delete_pods(lab, host):
    lab.kubectl("delete", "pods", "-l", f"busy={host}", "--wait=false")
    eventually(lambda: not lab.get("pods", "-l", f"busy={host}")["items"], f"the pods have left {host}", 300)


def container_processes(lab, host):
    """The first process of each container and sandbox, with the time at which it began."""
    script = 'for file in /run/containerd/*.task/k8s.io/*/init.pid; do cut -d " " -f 1,22 /proc/$(cat $file)/stat; done'
    return sorted(lab.ssh(host, script).splitlines())


def check_containerd_restarts(lab, host, pods):
    before = container_processes(lab, host)
    assert len(before) >= 2 * pods
    for _ in range(20):
        lab.ssh(host, "systemctl restart containerd")
    assert lab.ssh(host, "journalctl -u containerd | grep 'leaked shim'; true") == ""
    assert container_processes(lab, host) == before
    statuses = [pod["status"]["containerStatuses"][0] for pod in lab.get("pods", "-l", f"busy={host}")["items"]]
    assert [status["restartCount"] for status in statuses] == [0] * pods
    sys.stdout.write(f"\n20 restarts of containerd on {host} left all {len(before)} containers running\n")


def network_state(lab, host):
    script = """
        cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables
        ip route show proto 75
        nft list table inet keelwright | grep -c masquerade
        iptables -t nat -S PREROUTING | grep -c KUBE-SERVICES
        iptables -S FORWARD | grep -c KUBE-FORWARD
        ls /opt/cni/bin
    """
    return lab.ssh(host, script, code=None)


def check_network_is_put_back(lab, host, damage, *, asked_from="cp1"):
    """The host must have the pods of `run_pods`."""
    ask = f"curl -sm 2 {lab.address(host)}:{HOST_PORT}; true"
    eventually(lambda: lab.ssh(asked_from, ask) == "here", "the host port answers")
    before = network_state(lab, host)
    lab.ssh(host, damage)
    eventually(lambda: network_state(lab, host) == before, f"{host} has recovered from `{damage}`")
    eventually(lambda: lab.ssh(asked_from, ask) == "here", f"the host port answers after `{damage}`")


def check_vip_is_put_back(lab):
    (holder,) = lab.status()["endpoint"]["holders"]
    vip, states = lab.address(10), "journalctl -u keepalived | grep -c 'Entering .* STATE'"
    changes = lab.ssh(holder, states)
    with socket.create_connection((vip, 6443), timeout=30) as connection:
        lab.ssh(holder, f"ip address delete {vip}/32 dev eth0")
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert connection.recv(5) == b"HTTP/"
    assert lab.ssh(holder, f"ip -o address show to {vip}")
    assert lab.ssh(holder, states) == changes


def check_standby_takes_over_on_a_new_link(lab):
    (holder,) = lab.status()["endpoint"]["holders"]
    standby, *_ = others = [host for host in lab.hosts("control-plane") if host != holder]
    machine, before = Machines(lab.name).machine(standby), lab.process_ids(standby)["keepalived"]
    inside = ("nsenter", f"--target={machine.init_process()}", "--net")
    plug_in = "import pathlib, sys; from keelwright.providers.lab import boot; "
    plug_in += "boot.plug_in(boot.Machine(pathlib.Path(sys.argv[1])))"
    subprocess.run([*inside, "ip", "link", "delete", "eth0"], check=True)
    subprocess.run([*inside, sys.executable, "-c", plug_in, machine.folder], check=True)
    output = lab.ssh(standby, "sh /etc/keelwright/keepalived/probe ready", code=1)
    assert "its link was deleted" in output
    eventually(lambda: lab.process_ids(standby).get("keepalived", before) != before, "its keepalived is restarted")
    rivals = [holder, *others[1:]]
    for host in reversed(rivals):
        lab.ssh(host, "systemctl stop keepalived")
    eventually(lambda: lab.status()["endpoint"]["holders"] == [standby], "it holds the VIP")
    for host in rivals:
        lab.ssh(host, "systemctl start keepalived")
    lab.await_health()
