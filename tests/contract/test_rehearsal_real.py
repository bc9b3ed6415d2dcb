"""A rehearsal's edited snapshot and its guard, under a real etcd and a real API server."""

import asyncio
import json
import subprocess
from contextlib import ExitStack
from copy import deepcopy
from datetime import UTC, datetime

import pytest

from keelwright.clients.etcd import EtcdClient
from keelwright.clients.etcd.reading import contents
from keelwright.clients.kube import KubeClient
from keelwright.cluster.scratch_etcd import restored_etcd
from keelwright.drill import workloads
from keelwright.drill.rehearsal import inventory
from keelwright.drill.rehearsal.guard import REFUSAL
from keelwright.drill.rehearsal.removed_apis import Use, stored_use
from keelwright.drill.rehearsal.results import ObjectChange
from keelwright.drill.rehearsal.set_aside import Omissions
from keelwright.drill.rehearsal.snapshot import SnapshotEditor
from keelwright.drill.witness.keys import LABEL
from keelwright.drill.witness.pods import client_template
from keelwright.model.reports.events import ignore
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.snapshot import Snapshot
from keelwright.render.context import RenderContext
from keelwright.render.objects import dns, dns_canary
from keelwright.verify.context import RUN_LABEL, CheckContext
from keelwright.verify.probe_pod import probe_pod
from tests.contract.bare_api import LOOPBACK, Api, serving_api
from tests.long.test_rehearse import helm_release
from tests.unit.cluster_files import whole
from tests.unit.test_rehearsal_copy import recorded

RECORD = recorded(whole() | {"artifacts": {"source": "packages"}, "addons": []})
ABSENT = {"namespace": "default", "name": "absent"}
SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
PRODUCTION = {
    "/api/v1/namespaces/default/serviceaccounts": {"metadata": {"name": "default"}},
    "/api/v1/namespaces/kube-system/serviceaccounts": {"metadata": {"name": "default"}},
    "/api/v1/nodes": {"metadata": {"name": "w1"}},
    "/api/v1/namespaces/default/pods": workloads.pod_template({}, "true", nodeName="w1")
    | {"metadata": {"name": "shop"}},
    "/api/v1/namespaces/default/secrets": helm_release("legacy", "batch/v1beta1", "CronJob"),
    "/api/v1/namespaces/default/configmaps": {"metadata": {"name": "settings"}, "data": {"a": "1", "b": "1"}},
    "/apis/apiregistration.k8s.io/v1/apiservices": {
        "metadata": {"name": "v1.metrics.example.com"},
        "spec": {"group": "metrics.example.com", "version": "v1", "service": ABSENT}
        | {"groupPriorityMinimum": 100, "versionPriority": 1},
    },
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions": {
        "metadata": {"name": "carts.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"plural": "carts", "kind": "Cart"},
            "versions": [{"name": v, "served": True, "storage": v == "v1", "schema": SCHEMA} for v in ("v1", "v2")],
            "conversion": {
                "strategy": "Webhook",
                "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"service": ABSENT}},
            },
        },
    },
}
CART = {"apiVersion": "example.com/v1", "kind": "Cart", "metadata": {"name": "mine"}}


def etcdctl(folder, api, *words):
    subprocess.run([folder / "etcdctl", f"--endpoints={LOOPBACK}:{api._etcd_port}", *words], check=True)


async def edit(snapshot, scratch, omitted):
    async def chunks():
        yield snapshot.read_bytes()

    backup = OpenBackup("b", RECORD, datetime.now(UTC), 1, "3.5.16", snapshot.stat().st_size, "", chunks)
    etcd = await restored_etcd(backup, None, ignore, scratch)
    async with etcd.serving(backup):
        editor = SnapshotEditor(etcd, "/registry/", omitted)
        await editor.add_guard("rehearsal-1", ["/registry/"])
        await editor.remove_production()
        await editor.remove_undecryptable(RECORD.keys)
        await etcd.save(snapshot)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder, scratch, omitted = tmp_path_factory.mktemp("api"), tmp_path_factory.mktemp("scratch"), Omissions()
    with serving_api(folder) as production, ExitStack() as stack:
        for path, body in PRODUCTION.items():
            production.http.post(path, json=body).raise_for_status()
        while production.http.post("/apis/example.com/v1/carts", json=CART).status_code == 404:
            pass
        production.kill_server()
        etcdctl(folder, production, "put", "/registry/podtemplates/default/sealed", "k8s:enc:kms:v2:vault:data")
        etcdctl(folder, production, "snapshot", "save", folder / "snapshot")
        asyncio.run(edit(folder / "snapshot", scratch, omitted))
        (own := folder / "copy").mkdir()
        for binary in ("etcd", "kube-apiserver"):
            (own / binary).symlink_to(folder / binary)
        api = Api(own, stack)
        peer = f"http://{LOOPBACK}:{api._peer_port}"
        options = (
            "--data-dir=default.etcd",
            f"--initial-cluster=default={peer}",
            f"--initial-advertise-peer-urls={peer}",
        )
        subprocess.run([folder / "etcdutl", "snapshot", "restore", folder / "snapshot", *options], cwd=own, check=True)
        api.start_etcd()
        api.start_server()
        api.omitted = {each.what: each.names or each.count for each in omitted.listed()}
        yield api


def admission_of(copy, pod, namespace="kube-system"):
    spec = {key: value for key, value in pod["spec"].items() if key != "serviceAccountName"}
    body = {"metadata": {"name": "tried", "labels": pod["metadata"].get("labels")}, "spec": spec}
    answer = copy.http.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", json=body)
    return "admitted" if answer.is_success else "refused" if REFUSAL in answer.text else answer.text


def take_inventory(copy):
    async def read():
        client = KubeClient("copy", f"https://{LOOPBACK}:{copy.port}", copy.credentials.http1)
        try:
            return await inventory.take_inventory(client)
        finally:
            await client.close()

    return asyncio.run(read())


def test_the_copy_has_productions_objects_without_what_needs_a_host_or_a_backend(copy):
    assert [copy.http.get(f"/api/v1/{each}").json()["items"] for each in ("pods", "nodes")] == [[], []]
    assert copy.omitted == {
        "Pods": 1,
        "Nodes": 1,
        "Aggregated APIs": ("v1.metrics.example.com",),
        "Conversion webhooks": ("carts.example.com",),
        "Encrypted objects": ("podtemplates",),
    }
    found = take_inventory(copy)
    assert (found.errors, found.unconverted, list(found.objects["carts.example.com"])) == ({}, set(), ["mine"])
    assert Use("helm", "batch/v1beta1", "CronJob", "old", "default/legacy") in found.uses


def test_keelwrights_own_pods_pass_the_guard(copy):
    context = CheckContext(None, Snapshot(datetime.now(UTC), {}), RECORD, 1, under_lock=False)
    replica = dict(dns.dns_objects(RenderContext(RECORD), (), dns.NOTHING))[dns.DEPLOYMENT]["spec"]["template"]
    for pod in (probe_pod(context, "w1", 0, ()), replica, dns_canary.pod(RECORD.spec, replica, "w1", "uid")):
        assert admission_of(copy, pod) == "admitted"
    assert admission_of(copy, client_template({LABEL: "run"}, "w1", "10.96.0.9:80"), "default") == "admitted"


@pytest.mark.parametrize(
    ("spec", "container"),
    [
        ({"hostNetwork": True}, {}),
        ({"hostPID": True}, {}),
        ({"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}, {}),
        ({"initContainers": [{"name": "first", "image": "shop"}]}, {}),
        ({}, {"image": "shop"}),
        ({}, {"securityContext": None}),
        ({}, {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"add": ["SYS_ADMIN"]}}}),
    ],
)
def test_keelwrights_label_does_not_get_another_pod_past_the_guard(copy, spec, container):
    pod = workloads.pod_template({RUN_LABEL: "run"}, "true")
    assert admission_of(copy, deepcopy(pod)) == "admitted"
    pod["spec"] |= spec
    pod["spec"]["containers"][0] |= container
    assert admission_of(copy, pod) == "refused"


def test_productions_pods_are_refused_even_if_they_are_confined_or_bound_to_a_node(copy):
    for namespace in ("default", "kube-system"):
        for pod in (workloads.pod_template({}, "true"), workloads.pod_template({"a": "b"}, "true", nodeName="w1")):
            assert admission_of(copy, pod, namespace) == "refused"
    assert admission_of(copy, workloads.pod_template({RUN_LABEL: "run"}, "true"), "default") == "refused"


def test_only_a_kubelet_may_report_a_static_pod(copy):
    pod = workloads.pod_template({}, "true", nodeName="w1")
    pod["metadata"] = {"name": "etcd-w1", "annotations": {"kubernetes.io/config.mirror": "digest"}}
    path = "/api/v1/namespaces/kube-system/pods?dryRun=All"
    assert REFUSAL in copy.http.post(path, json=pod).text
    assert copy.http.post(path, json=pod, headers={"Impersonate-User": "system:node:w1"}).status_code == 201


def test_two_inventories_tell_what_has_changed_and_what_is_no_longer_served(copy):
    before, merge = take_inventory(copy), {"Content-Type": "application/merge-patch+json"}
    assert list(inventory.changed_objects(before, take_inventory(copy))) == []
    patch = json.dumps({"data": {"b": "2"}})
    copy.http.patch("/api/v1/namespaces/default/configmaps/settings", content=patch, headers=merge).raise_for_status()
    path, versions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", []
    for each in PRODUCTION[path]["spec"]["versions"]:
        versions.append(each | {"served": False})
    patch = json.dumps({"spec": {"versions": versions}})
    copy.http.patch(f"{path}/carts.example.com", content=patch, headers=merge).raise_for_status()
    while copy.http.get("/apis/example.com/v2").is_success:
        pass
    after = take_inventory(copy)
    changed = list(inventory.changed_objects(before, after))
    assert ObjectChange("changed", "configmaps", "default/settings", ("data.b",)) in changed
    assert [(each.resource, each.after) for each in inventory.unloadable(before, after)] == [
        ("carts.example.com", "change")
    ]


def test_the_stored_version_is_read_from_protobuf_and_from_json(copy):
    async def stored():
        etcd = EtcdClient("copy", f"http://{LOOPBACK}:{copy._etcd_port}", None)
        try:
            return {each.key: each.value async for page in contents(etcd, b"/registry/", 0) for each in page.entries}
        finally:
            await etcd.close()

    values = asyncio.run(stored())
    definition = values[b"/registry/apiextensions.k8s.io/customresourcedefinitions/carts.example.com"]
    assert stored_use("a/b", definition).api_version == "apiextensions.k8s.io/v1beta1"
    schema = values[b"/registry/flowschemas/exempt"]
    assert stored_use("flowschemas/exempt", schema) is None
    older = schema.replace(b".k8s.io/v1\x12", b".k8s.io/v1beta3\x12", 1)
    assert stored_use("flowschemas/exempt", older) == Use(
        "storage", "flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", "exempt"
    )
