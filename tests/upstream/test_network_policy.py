"""NetworkPolicy on the built-in network, between two nodes."""

import json

import pytest

from keelwright.model.catalog.artifacts import PROBE_IMAGE
from tests.lab.harness import eventually, running_lab

pytestmark = pytest.mark.timeout(1800)

SERVE = "echo here >/tmp/index.html; trap exit TERM; httpd -f -p 8080 -h /tmp & wait"
ONLY_FRIENDS = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "only-friends"},
    "spec": {
        "podSelector": {"matchLabels": {"is": "server"}},
        "ingress": [{"from": [{"podSelector": {"matchLabels": {"is": "friend"}}}]}],
    },
}
PODS = {"server": "w1", "friend": "cp1", "stranger": "cp1", "neighbour": "w1"}


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-policy", "--control-planes", "1", "--workers", "1") as lab:
        container = {"name": "a", "image": PROBE_IMAGE, "command": ["sh", "-c", SERVE]}
        for name, node in PODS.items():
            metadata, spec = {"name": name, "labels": {"is": name}}, {"nodeName": node, "containers": [container]}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            lab.kubectl("create", "-f", "-", stdin=json.dumps(pod))
        lab.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "pods", "--all")
        await_callers(lab, "friend", "stranger", "neighbour")
        lab.kubectl("create", "-f", "-", stdin=json.dumps(ONLY_FRIENDS))
        yield lab


def await_callers(lab, *admitted):
    url = f"http://{lab.get('pod', 'server')['status']['podIP']}:8080"

    def gets_through(name):
        return "here" in lab.kubectl("exec", name, "--", "timeout", "3", "wget", "-qO-", url, check=False).stdout

    def only_those():
        return {name for name in PODS.keys() - {"server"} if gets_through(name)} == set(admitted)

    eventually(only_those, f"only {admitted} reach the server", 90)


def outcomes(lab, code=0):
    return {check["name"]: check for check in lab.json("verify", "--patience", "15s", code=code)["checks"]}


def test_a_policy_is_enforced_by_default_with_one_capability(lab):
    assert "policy" not in lab.spec().get("network", {})
    await_callers(lab, "friend")
    assert outcomes(lab)["network-policy"]["outcome"] == "passed"
    status = lab.ssh("w1", "cat /proc/$(systemctl show --value -p MainPID kube-router)/status")
    assert {"Name:\tkube-router", "CapEff:\t0000000000001000"} <= set(status.splitlines())


def test_the_rules_come_back_after_a_firewall_reload(lab):
    lab.ssh("w1", "nft flush ruleset")
    await_callers(lab, "friend")
    lab.await_health()


def test_a_stopped_controller_leaves_its_rules_and_verify_names_its_node(lab):
    lab.ssh("w1", "systemctl stop kube-router")
    await_callers(lab, "friend")
    assert outcomes(lab, code=1)["network-policy"]["failedOn"] == ["w1"]
    lab.apply()


def test_ignore_takes_the_rules_away_and_the_way_back_needs_consent(lab):
    with lab.editing() as spec:
        spec.setdefault("network", {})["policy"] = "ignore"
    lab.apply()
    await_callers(lab, "friend", "stranger", "neighbour")
    with lab.editing() as spec:
        del spec["network"]["policy"]
    assert "default/only-friends" in json.dumps(lab.json("plan", code=3))
    with lab.editing() as spec:
        spec["network"]["policy"] = "enforce"
    assert "default/only-friends" in "".join(lab.json("plan")["warnings"])
    lab.apply()
    await_callers(lab, "friend")
