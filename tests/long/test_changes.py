"""Changes that keep the hosts, on three control-plane nodes and a worker, under the witness.

Run with `-s` to see each one's figures.
"""

import ssl
import subprocess

import pytest

from keelwright.providers.lab.lab import labs_folder
from tests.lab.harness import eventually, running_lab

CONTROL_PLANES = ("cp1", "cp2", "cp3")
PAUSED_OR_DIVERTED = (
    "ps -o stat= -C kube-apiserver | grep T; nft list tables netdev; ip -o -4 address show lo | grep /32; true"
)


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-changes") as lab:
        yield lab


def test_flags_of_etcd_and_the_api_servers_roll_through_and_back(lab):
    lab.make_holder_lead_etcd()
    written = lab.file.read_text()
    with lab.editing() as spec:
        spec["kubernetes"]["apiServer"] = {"extraArgs": {"event-ttl": "2h"}}
        spec["etcd"] = {"extraArgs": {"snapshot-count": 9000}}
    lab.witnessed("flags", "apply")
    has_flags = "pgrep -c -f -- '--event-tt[l]=2h|--snapshot-coun[t]=9000'; true"
    assert [lab.ssh(host, has_flags) for host in CONTROL_PLANES] == ["2"] * 3
    lab.witnessed("rollback", "rollback")
    assert [lab.ssh(host, has_flags) for host in CONTROL_PLANES] == ["0"] * 3
    assert lab.apply(code=3)["error"]["code"] == "rolled-back"
    lab.file.write_text(written)


def test_the_endpoint_moves_and_its_old_address_waits_for_its_clients(lab):
    old, new, before = lab.address(10), lab.address(150), lab.process_ids("cp1")
    with lab.editing() as spec:
        spec["endpoint"] = {"address": new, "names": ["api.example.test"]}
    assert "is kept for them" in lab.witnessed("endpoint", "apply", code=4)
    lab.apply()
    lab.up()
    served = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate((new, 6443)))
    assert b"api.example.test" in served
    assert lab.mentions_of(old) == []
    assert lab.ssh("cp1", f"ip -o address show to {old}") == ""
    assert lab.process_ids("cp1") == before


def test_a_deleted_vip_comes_back_by_itself(lab):
    endpoint = lab.status()["endpoint"]
    lab.ssh(endpoint["holders"][0], f"ip address delete {endpoint['address']}/32 dev eth0")
    eventually(lambda: len(lab.status()["endpoint"]["holders"]) == 1, "the VIP is back", 20)


def test_after_a_partition_one_host_holds_the_vip_and_clients_reach_it(lab):
    (holder,) = lab.status()["endpoint"]["holders"]
    lab.run("lab", "isolate", holder)
    eventually(lambda: lab.kubectl("get", "--raw", "/readyz", check=False).stdout == "ok", "another host serves")
    lab.run("lab", "heal")
    lab.await_health()
    assert len(lab.status()["endpoint"]["holders"]) == 1
    assert lab.kubectl("get", "--raw", "/readyz").stdout == "ok"


def test_a_host_that_the_members_cannot_reach_never_joins(lab):
    written, before = lab.file.read_text(), lab.members()
    lab.add_host("etcd9", 129, ["etcd"])
    lab.up("--hosts-only")
    lab.ssh("etcd9", "iptables -A INPUT -p tcp --dport 2380 -j DROP")
    runs = lab.json("history")["runs"]
    error = lab.apply(code=3)["error"]
    assert lab.ssh("etcd9", "ls /opt /var/lib/keelwright | grep -c -e keelwright$ -e identity; true") == "0"
    lab.file.write_text(written)
    assert f"cannot reach it at {lab.address(129)}:2380" in error["message"]
    assert lab.json("history")["runs"] == runs
    assert lab.members() == before


def test_the_vip_holder_and_etcd_leader_is_replaced_as_the_same_member_and_node(lab):
    host = lab.make_holder_lead_etcd()
    before = lab.members(), lab.get("node", host)["metadata"]["uid"]
    lab.ssh(host, "touch /root/old")
    lab.witnessed("replace", "replace", host)
    assert (lab.members(), lab.get("node", host)["metadata"]["uid"]) == before
    assert lab.ssh(host, "ls /root") == ""
    assert "unschedulable" not in lab.get("node", host)["spec"]


def test_the_vip_holder_and_etcd_leader_is_rebooted(lab):
    host = lab.make_holder_lead_etcd()
    lab.ssh(host, "touch /run/before")
    lab.witnessed("reboot", "reboot", host)
    assert lab.ssh(host, "test -e /run/before || echo rebooted") == "rebooted"


def test_a_run_killed_in_a_pause_or_a_handover_leaves_no_server_stopped_and_no_rule(lab):
    host = lab.make_holder_lead_etcd()
    lab.kill_at("hand-over-vip: done", "reboot", host, "--yes")
    others = [name for name in CONTROL_PLANES if name != host]
    assert lab.ssh(others[0], PAUSED_OR_DIVERTED)
    eventually(
        lambda: not any(lab.ssh(name, PAUSED_OR_DIVERTED) for name in CONTROL_PLANES), "the handover is undone", 70
    )

    catch = "until grep -q '^State:.T' /proc/$0/status; do :; done"
    server = lab.process_ids(others[0])["kube-apiserver"]
    with lab.start("apply", "--yes") as run:
        next(line for line in run.stderr if f"{host}: stop kube-apiserver ..." in line)
        lab.run("lab", "ssh", others[0], "--", "timeout", "60", "sh", "-c", catch, str(server))
        run.kill()
    eventually(lambda: not any(lab.ssh(name, PAUSED_OR_DIVERTED) for name in others), "every server goes on", 70)
    lab.apply()


def test_a_new_image_erases_every_root_file_system_in_turn_and_the_cluster_is_whole(lab):
    lab.kubectl("create", "secret", "generic", "older", "--from-literal=a=1")
    before = lab.members()
    with lab.editing() as spec:
        spec["provider"]["image"] = "debian13-b"
    # The node from which the witness calls the Service is replaced too, and that way goes unjudged from then on.
    lab.witnessed("image", "apply", troubles=1)
    assert {lab.ssh(host, "cat /etc/lab-image") for host in lab.hosts()} == {"debian13-b"}
    assert (lab.members(), lab.get("secret", "older")["data"]) == (before, {"a": "MQ=="})
    assert lab.json("audit")["files"] == []


def test_a_stream_that_is_silent_for_five_minutes_outlives_a_reload_of_haproxy(lab):
    lab.kubectl(
        "run", "quiet", "--image=keelwright.local/probe:1", "--", "sh", "-c", "echo first; sleep 305; echo last"
    )
    lab.kubectl("wait", "--for=condition=Ready", "pod/quiet", "--timeout=60s")
    folder = labs_folder() / lab.name
    follow = [folder / "bin/kubectl", "--kubeconfig", folder / "kubeconfig", "logs", "--follow", "quiet"]
    # Over HTTP/2 the client's own pings would keep the connection busy.
    environment = {**lab.environment(), "DISABLE_HTTP2": "1"}
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True, env=environment) as stream:
        assert stream.stdout.readline() == "first\n"
        for host in CONTROL_PLANES:
            lab.ssh(host, "systemctl reload api-balancer")
        assert stream.stdout.readline() == "last\n"
