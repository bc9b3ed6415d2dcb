"""The gate on a cluster with admission policies."""

import json

import pytest

from tests.lab.harness import eventually, running_lab

pytestmark = pytest.mark.timeout(1200)

LIMITS = "object.spec.containers.all(c, has(c.resources) && has(c.resources.limits))"
# CoreDNS is left alone, so that only the probe pods lack something.
TEAM = "has(object.metadata.labels) && ('team' in object.metadata.labels || 'k8s-app' in object.metadata.labels)"


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-gate", "--control-planes", "1", "--workers", "1") as lab:
        yield lab


def require_of_pods(lab, name, expression):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}}
        lab.kubectl("create", "-f", "-", stdin=json.dumps({**head, "spec": spec}))


def is_bare_pod_rejected(lab, policy):
    limited = {"name": "a", "image": "a", **({"resources": {"limits": {"cpu": "1"}}} if policy != "limits" else {})}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [limited]}}
    tried = lab.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod), check=False)
    return f"'{policy}'" in tried.stderr


def set_kubelet(lab, **config):
    with lab.editing() as spec:
        spec["kubernetes"]["kubelet"] = {"config": config}


def test_a_change_that_breaks_dns_is_undone_where_pods_need_limits(lab):
    require_of_pods(lab, "limits", LIMITS)
    eventually(lambda: is_bare_pod_rejected(lab, "limits"), "the policy is in force", 60)
    assert {check["outcome"] for check in lab.json("verify")["checks"]} == {"passed"}
    set_kubelet(lab, clusterDNS=["10.96.0.99"])
    output = json.dumps(lab.apply(code=1))
    assert "no answer from CoreDNS" in output
    assert "The change was undone" in output
    set_kubelet(lab)


def test_a_change_is_refused_until_the_probe_pods_are_let_in_and_a_repair_is_not(lab):
    require_of_pods(lab, "team", TEAM)
    eventually(lambda: is_bare_pod_rejected(lab, "team"), "the policy is in force", 60)
    lab.ssh("w1", "systemctl stop kube-proxy")
    assert "verify.pod" in json.dumps(lab.apply(code=1))
    lab.ssh("w1", "systemctl is-active kube-proxy")
    set_kubelet(lab, maxPods=100)
    assert "cannot-verify" in json.dumps(lab.apply(code=3))
    with lab.editing() as spec:
        spec["verify"] = {"pod": {"labels": {"team": "platform"}}}
    assert {check["outcome"] for check in lab.apply()["checks"]} == {"passed"}
