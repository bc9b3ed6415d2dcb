"""Keelwright's own pods, rights and admission policy on a real API server."""

import json

import pytest

from keelwright.model import ports
from keelwright.model.services import API_SERVER
from keelwright.render.components.kube_router import kube_router
from keelwright.render.context import RenderContext
from keelwright.render.objects import cluster, dns, dns_canary
from keelwright.verify.context import NAMESPACE, CheckContext
from keelwright.verify.network_policy import OPEN, POLICIES, probe_policy
from keelwright.verify.probe_pod import probe_pod
from tests.contract.bare_processes import API_PORT, LOOPBACK, BareControlPlane, rendered
from tests.contract.plain_etcd import until
from tests.unit import samples

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
STRICT = (
    "object.spec.containers.all(c, has(c.resources.limits) && has(c.resources.requests)"
    " && ['cpu', 'memory'].all(r, r in c.resources.limits && r in c.resources.requests)"
    " && c.securityContext.readOnlyRootFilesystem)"
)


def pod_security(**more):
    default = {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"}
    plugin = {"name": "PodSecurity", "configuration": {**default, "defaults": {"enforce": "restricted"}, **more}}
    content = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": [plugin]}
    return {"version": "1.34.3", "apiServer": {"files": [{"path": "/etc/admission", "content": json.dumps(content)}]}}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control-plane")
    control_plane = BareControlPlane(folder)
    (folder / "admission").write_text(pod_security()["apiServer"]["files"][0]["content"])
    alone = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
    flags = (
        *(f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none"),
        *("--disable-admission-plugins=ServiceAccount", f"--admission-control-config-file={folder}/admission"),
    )
    with (
        control_plane.running(rendered("etcd"), alone, "--unsafe-no-fsync"),
        control_plane.running(rendered(API_SERVER), *flags),
    ):
        yield control_plane


@pytest.fixture(scope="module")
def api(control_plane):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": STRICT}]}
    binding = {"policyName": "strict", "validationActions": ["Deny"]}
    with control_plane.client() as client:
        for kind, spec in (("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)):
            client.post(f"{ADMISSION}/{kind}", json={"metadata": {"name": "strict"}, "spec": spec}).raise_for_status()
        until(lambda: "strict" in rejection(client, probe(container={"resources": None})))
        yield client


def rejection(api, spec):
    answer = api.post(f"{NAMESPACE}/pods?dryRun=All", json={"metadata": {"name": "a"}, "spec": spec})
    return "" if answer.is_success else answer.text


def probe(limit_ranges=(), **pod):
    record = samples.record(verify={"pod": pod})
    return probe_pod(CheckContext(None, None, record, 0, False, record.spec.verify.pod), "cp1", 0, limit_ranges)["spec"]


def coredns(**sections):
    made = cluster.cluster_objects(RenderContext(samples.record(**sections)))
    return made[dns.DEPLOYMENT]["spec"]["template"]["spec"]


def test_the_probe_pod_is_let_in_also_within_a_limit_range(api):
    assert rejection(api, probe()) == ""
    bounds = {"type": "Container", "min": {"cpu": "50m", "memory": "100Mi"}, "max": {"cpu": "200m", "memory": "1Gi"}}
    made = api.post(f"{NAMESPACE}/limitranges", json={"metadata": {"name": "a"}, "spec": {"limits": [bounds]}}).json()
    try:
        until(lambda: "minimum" in rejection(api, probe()))
        assert rejection(api, probe([made])) == ""
    finally:
        api.delete(f"{NAMESPACE}/limitranges/a").raise_for_status()
        until(lambda: not rejection(api, probe()))


@pytest.mark.parametrize("source", ["packages", "upstream"])
def test_coredns_is_let_in_under_the_files_pod_security_default(api, source):
    assert rejection(api, coredns(kubernetes=pod_security(), artifacts={"source": source})) == ""


def test_coredns_keeps_its_host_path_unless_the_file_speaks_against_it(api):
    assert "hostPath" in rejection(api, coredns())
    assert coredns(kubernetes=pod_security(exemptions={"namespaces": ["kube-system"]})) == coredns()
    assert rejection(api, coredns(network={"dns": {"hostPath": False}})) == ""


def apply(api, render_context, *paths):
    for path in paths:
        body = cluster.cluster_objects(render_context)[path]
        headers = {"Content-Type": "application/apply-patch+yaml"}
        live = api.patch(path, params={"fieldManager": "keelwright"}, content=json.dumps(body), headers=headers)
        assert cluster.holds(live.json(), body), live.text


def test_a_new_network_policy_is_rejected_and_a_stored_one_can_be_changed(api):
    def create(query=""):
        return api.post(POLICIES + query, json=probe_policy(CheckContext(None, None, None, 0, False), OPEN))

    paths = cluster.POLICY_REJECTION, cluster.POLICY_REJECTION_BINDING
    stored = create().raise_for_status().json()
    apply(api, RenderContext(samples.record(network={"policy": "reject"})), *paths)
    until(lambda: create("?dryRun=All").is_error)
    assert "network.policy: ignore" in create().text
    assert cluster.POLICY_GATE in create().text
    stored["spec"]["egress"] = []
    api.put(f"{POLICIES}/{stored['metadata']['name']}", json=stored).raise_for_status()
    for path in paths:
        api.delete(path).raise_for_status()
    until(lambda: create("?dryRun=All").is_success)


def test_kube_router_reads_what_it_watches_and_no_more_and_only_on_the_clusters_nodes(api, control_plane):
    render_context = RenderContext(samples.record(artifacts={"source": "upstream"}, network={"policy": "enforce"}))
    apply(api, render_context, cluster.POLICY_ROLE, cluster.POLICY_BINDING)
    (node,) = render_context.spec.nodes
    with control_plane.client(leaf=kube_router(render_context, node).leaves[0]) as own:
        until(lambda: own.get("/api/v1/pods").is_success)
        for path in ("/api/v1/nodes", "/apis/networking.k8s.io/v1/networkpolicies"):
            own.get(path).raise_for_status()
        assert own.get("/api/v1/secrets").status_code == own.delete("/api/v1/nodes/cp1").status_code == 403
    with control_plane.client(
        leaf=kube_router(render_context, node.model_copy(update={"name": "gone"})).leaves[0]
    ) as departed:
        assert departed.get("/api/v1/pods").status_code == 403


def test_the_dns_canary_is_let_in_and_its_gate_can_be_opened(api):
    record, headers = samples.record(kubernetes=pod_security()), {"Content-Type": "application/apply-patch+yaml"}
    template = cluster.cluster_objects(RenderContext(record))[dns.DEPLOYMENT]["spec"]["template"]
    made = api.post(f"{NAMESPACE}/pods", json=dns_canary.pod(record.spec, template, "cp1", "uid"))
    assert made.is_success, made.text
    name = made.json()["metadata"]["name"]
    opening = {"params": {"fieldManager": "keelwright"}, "content": json.dumps(dns_canary.passed(name))}
    status = api.patch(f"{NAMESPACE}/pods/{name}/status", headers=headers, **opening).json()["status"]
    assert (dns_canary.PASSED, "True") in [(each["type"], each["status"]) for each in status["conditions"]]
    api.delete(f"{NAMESPACE}/pods/{name}", params={"gracePeriodSeconds": 0}).raise_for_status()


def test_an_older_coredns_takes_kubeadms_labels_and_each_placement_in_place(api):
    headers = {"Content-Type": "application/apply-patch+yaml"}
    for replicas, existing in ((None, dns.Existing(stays_unlabelled=True)), (None, dns.NOTHING), (3, dns.NOTHING)):
        context = RenderContext(samples.record(network={"dns": {"replicas": replicas}}))
        body = cluster.cluster_objects(context, (), existing)[dns.DEPLOYMENT]
        live = api.patch(
            dns.DEPLOYMENT, params={"fieldManager": "keelwright"}, content=json.dumps(body), headers=headers
        )
        assert cluster.holds(live.json(), body), live.text
    assert "affinity" not in live.json()["spec"]["template"]["spec"]
