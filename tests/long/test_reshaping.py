"""One cluster that grows, shrinks, swaps and loses hosts, under the witness.

Run with `-s` to see each operation's figures.
"""

import json
import random

import pytest

from tests.lab.harness import eventually, running_lab

MOMENTS = (
    ("write-record begun ...", "add-learner ...", "promote ..."),
    ("start kube-apiserver ...", "reload keepalived ...", "drain ..."),
    ("drain-connections kube-apiserver", "stop kube-apiserver ...", "end-handover ..."),
    ("stop etcd ...", "remove-member: done", "reset-node ..."),
)


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-reshaping", "--control-planes", "1") as lab:
        yield lab


def grow(lab, title, *numbers):
    for number in numbers:
        lab.add_host(f"cp{number}", 100 + number)
    lab.witnessed(title, "apply")
    assert sorted(lab.members()) == sorted(lab.hosts("etcd"))


def shrink(lab, title, *names, **options):
    addresses = [lab.address(name) for name in names]
    lab.witnessed(title, "apply", *lab.drop_hosts(*names), **options)
    assert sorted(lab.members()) == sorted(lab.hosts("etcd"))
    assert [mention for address in addresses for mention in lab.mentions_of(address)] == []


def holder_and_others(lab, count):
    holder = lab.make_holder_lead_etcd()
    return holder, *[name for name in lab.hosts("control-plane") if name != holder][:count]


def test_one_control_plane_node_grows_to_three(lab):
    grow(lab, "1 to 3", 2, 3)


def test_a_worker_comes_and_goes_and_a_budget_stalls_its_drain(lab):
    lab.add_host("w2", 132, ["worker"])
    lab.witnessed("add a worker", "apply")
    placed = json.dumps({"spec": {"nodeName": "w2", "terminationGracePeriodSeconds": 1}})
    lab.kubectl("run", "precious", "--image=keelwright.local/probe:1", f"--overrides={placed}", "--", "sleep", "inf")
    lab.kubectl("wait", "--for=condition=Ready", "pod/precious", "--timeout=60s")
    # Its pod is back on the node as soon as it is evicted, and must not hold the drain up.
    lab.kubectl("create", "deployment", "stubborn", "--image=keelwright.local/probe:1", "--", "sleep", "inf")
    lab.kubectl("patch", "deployment", "stubborn", "-p", f'{{"spec": {{"template": {placed}}}}}')
    lab.kubectl("rollout", "status", "deployment/stubborn", "--timeout=60s")
    lab.kubectl("create", "pdb", "keep", "--selector=run=precious", "--min-available=1")
    address, consent = lab.address("w2"), lab.drop_hosts("w2")
    assert "default/precious has no controller" in lab.apply(*consent, code=3)["error"]["message"]
    message = lab.apply(*consent, "--force-drain", "--drain-patience", "3s", code=1)["error"]["message"]
    assert "pod default/precious" in message
    assert "keep" in message
    lab.kubectl("delete", "pdb", "keep")
    lab.witnessed("remove a worker", "apply", "--force-drain")
    lab.kubectl("delete", "deployment", "stubborn")
    assert lab.mentions_of(address) == []


def test_all_three_control_plane_nodes_are_swapped_by_runs_that_are_killed(lab):
    draw, old = random.Random(3), holder_and_others(lab, 2)
    cluster_id = lab.status()["etcd"]["clusterId"]
    for number in (6, 7, 8):
        lab.add_host(f"cp{number}", 100 + number)
    shrink(lab, "swap all three", *old, killed_at=[draw.choice(moments) for moments in MOMENTS])
    assert lab.status()["etcd"]["clusterId"] == cluster_id


def test_a_control_plane_node_becomes_a_worker_and_a_control_plane_node_again(lab):
    (host,) = holder_and_others(lab, 0)
    lab.set_roles(host, "worker")
    lab.witnessed(
        "control-plane node to worker",
        "apply",
        *(f"--allow-remove={role}/{host}" for role in ("etcd", "control-plane")),
    )
    of_a_worker = {"containerd", "api-balancer", "pod-network", "pod-resolver", "kube-proxy", "kubelet"}
    assert lab.process_ids(host).keys() == of_a_worker
    assert lab.ssh(host, "ls /var/lib/keelwright/record /etc/kubernetes/pki/*ca.key 2>/dev/null; true") == ""
    lab.set_roles(host, "control-plane", "etcd")
    lab.witnessed("worker to control-plane node", "apply")
    assert host in lab.members()


def test_a_dead_control_plane_node_blocks_what_would_cost_quorum_until_it_leaves_the_file(lab):
    dead, healthy, _ = lab.hosts("control-plane")
    written = lab.file.read_text()
    lab.run("lab", "kill", dead)
    error = lab.apply(*lab.drop_hosts(healthy), code=3)["error"]
    assert (error["code"], dead in error["message"]) == ("quorum", True)
    lab.file.write_text(written)
    address = lab.address(dead)
    lab.add_host("cp9", 109)
    lab.apply(*lab.drop_hosts(dead))
    assert sorted(lab.members()) == sorted(lab.hosts("etcd"))
    assert lab.mentions_of(address) == []


def test_a_control_plane_node_that_was_removed_while_silent_is_cleared_when_it_comes_back(lab, tmp_path):
    """With `provider: ssh`, since any other provider deletes the machine."""
    gone, written = lab.hosts("control-plane")[0], lab.file.read_text()
    plain = tmp_path / "plain.yaml"
    spec = {key: value for key, value in lab.spec().items() if key != "provider"}
    plain.write_text(json.dumps(spec | {"hosts": [host for host in spec["hosts"] if host["name"] != gone]}))
    options = ("-f", plain, "--trust-new-host-keys")
    lab.run("lab", "kill", gone)
    lab.run("apply", *options, "--yes", "--allow-remove", gone)
    lab.run("lab", "start", gone)

    def findings():
        return {(each["code"], each["host"]) for each in lab.json("status", *options, code=None)["findings"]}

    eventually(lambda: ("returned", gone) in findings(), "its return is seen", 30)
    lab.run("apply", *options, "--yes")
    assert lab.ssh(gone, "pgrep -l 'kube|etcd|keepalived'; ls /var/lib/keelwright/record 2>/dev/null; true") == ""
    lab.file.write_text(written)
    lab.apply()
    assert gone in lab.members()


def test_three_control_plane_nodes_grow_to_five_and_shrink_back(lab):
    grow(lab, "3 to 5", 4, 5)
    shrink(lab, "5 to 3", *holder_and_others(lab, 1))


def test_three_control_plane_nodes_shrink_to_one(lab):
    shrink(lab, "3 to 1", *holder_and_others(lab, 1))


def test_with_the_ssh_provider_replace_stops_for_the_reinstall_and_apply_finishes(lab, tmp_path):
    plain = tmp_path / "plain.yaml"
    spec = {key: value for key, value in lab.spec().items() if key != "provider"}
    plain.write_text(json.dumps(spec))
    options = ("-f", plain, "--yes", "--trust-new-host-keys")
    lab.run("apply", *options)
    uid = lab.get("node", "w1")["metadata"]["uid"]
    assert "Reinstall" in lab.json("replace", "w1", *options, code=4)["error"]["remedy"]
    assert lab.get("node", "w1")["spec"]["unschedulable"]
    lab.run("apply", *options, code=4)
    lab.run("lab", "wipe", "w1")
    lab.run("apply", *options)
    node = lab.get("node", "w1")
    assert (node["metadata"]["uid"], "unschedulable" in node["spec"]) == (uid, False)
