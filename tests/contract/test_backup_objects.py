"""`backup get` and `backup diff`, from a real API server through a real backup to the real kubectl."""

import asyncio
import base64
import json
import shutil
import socket

import pytest
from typer.testing import CliRunner

from keelwright.artifacts import default_cache_folder
from keelwright.cli import app
from keelwright.cluster.backup_objects.restorable import restorable_objects
from keelwright.cluster.backup_objects.stored import Selection
from keelwright.cluster.backups import Backups
from keelwright.errors import InputError
from keelwright.model.reports.events import ignore
from tests.contract.backed_up_api import backed_up_api

pytestmark = pytest.mark.timeout(300)

# Each is something other than text to kubectl, or to a terminal, unless it is written with care.
AWKWARD = [
    "no",
    "y",
    "On",
    "~",
    "0600",
    "1e3",
    "0x1f",
    "1:30",
    "2026-01-02",
    "",
    " a",
    "a: b",
    "a #b",
    "<<",
    "=",
    "é😀",
]
AWKWARD += ["one\ntwo\n", "one\ntwo", "one \n two\n\n", "a\r\nb", "\x1b[2J\u202e\u0085", "\n", "a\n---\nb", "-", "a:"]
POD = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "gone", "controller": True}


def thing(api_version, kind, name, metadata=None, **rest):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **rest}


def definition(kind, *versions, **spec):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = [{"name": each, "served": True, "storage": each == "v1", "schema": schema} for each in versions]
    names = {"kind": kind, "plural": f"{kind.lower()}s", "shortNames": [kind[:3].lower()]}
    spec |= {"group": "example.org", "scope": "Namespaced", "names": names, "versions": served}
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.example.org", spec=spec)


def job(name):
    return thing("batch/v1", "Job", name, spec={"template": POD | {"spec": POD["spec"] | {"restartPolicy": "Never"}}})


def service(name, **spec):
    return thing("v1", "Service", name, spec={"ports": [{"port": 80}], **spec})


SHOP = [
    thing("v1", "Secret", "login", {"ownerReferences": [OWNER]}, stringData={"password": "hunter2"}),
    thing("v1", "ConfigMap", "awkward", data={f"k{index}": text for index, text in enumerate(AWKWARD)} | {"n": "1"}),
    thing("apps/v1", "Deployment", "web", spec={"selector": {"matchLabels": {"a": "b"}}, "template": POD}),
    service("web", selector={"a": "b"}),
    service("fixed", clusterIP="10.96.0.53"),
    *(thing("v1", "Endpoints", name) for name in ("web", "fixed")),
    thing("v1", "Pod", "web-1", {"ownerReferences": [OWNER]}, spec=POD["spec"]),
    thing("v1", "Pod", "bare", spec=POD["spec"] | {"nodeName": "gone"}),
    job("running"),
    job("ended"),
    thing("example.org/v1", "Widget", "one", spec={"size": 2**53 + 1}, status={"by": "its author"}),
    thing("example.org/v1", "Gadget", "one", spec={"size": 1}),
    # More than a page.
    *(thing("v1", "ConfigMap", f"many-{index}") for index in range(20)),
]


def create(cluster, *bodies, namespace="shop"):
    cluster.kubectl("create", "-n", namespace, "-f-", stdin=json.dumps(thing("v1", "List", "", items=bodies)))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with backed_up_api(folder) as running:
        yield running
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def webhook():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture(scope="module")
def backup(cluster, webhook):
    """Of a cluster with a conversion webhook, and an admission webhook that would refuse all. It then loses both."""
    client = {"url": f"https://127.0.0.1:{webhook.getsockname()[1]}"}
    create(cluster, thing("v1", "Namespace", "shop"), definition("Widget", "v1"), definition("Gadget", "v1", "v2"))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    create(cluster, *SHOP)
    now = "2026-01-01T00:00:00Z"
    ended = [{"type": each, "status": "True"} for each in ("FailureTarget", "Failed")]
    status = json.dumps({"status": {"startTime": now, "conditions": ended}})
    cluster.kubectl("patch", "-n", "shop", "job/ended", "--subresource=status", "--type=merge", "-p", status)

    def convert(conversion):
        patch = json.dumps([{"op": "replace", "path": "/spec/conversion", "value": conversion}])
        cluster.kubectl("patch", "crd/gadgets.example.org", "--type=json", "-p", patch)

    convert({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}})
    rules = [{"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["namespaces"]}]
    hook = {"name": "a.example.org", "clientConfig": client, "rules": rules, "sideEffects": "None"}
    hooks = [hook | {"admissionReviewVersions": ["v1"]}]
    create(cluster, thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "all", webhooks=hooks))
    location = cluster.back_up()
    cluster.kubectl("delete", "validatingwebhookconfiguration/all")
    convert({"strategy": "None"})
    return location


def get(*words):
    return CliRunner().invoke(app, ["backup", "get", *words])


def differences(cluster, backup):
    found = asyncio.run(cluster.node.backups.diff(backup, namespace="shop"))
    assert found.not_compared == {}
    return {(each.resource, each.name): (each.change, *each.fields) for each in found.differences}


def test_a_deleted_namespace_is_made_again_by_kubectl_and_diff_tells_each_state(cluster, backup, webhook):
    cluster.kubectl("delete", "-n", "shop", "secret/login", "widget/one")
    cluster.kubectl("set", "image", "-n", "shop", "deployment/web", "c=newer")
    create(cluster, thing("v1", "ConfigMap", "later"))
    assert differences(cluster, backup) == {
        ("configmaps", "later"): ("added",),
        ("deployments.apps", "web"): ("changed", "spec.template.spec.containers[0].image"),
        ("secrets", "login"): ("deleted",),
        ("widgets.example.org", "one"): ("deleted",),
    }

    kinds = "configmaps,deployments,services,endpoints,pods,jobs,gadgets.v1.example.org"
    cluster.kubectl("delete", "-n", "shop", kinds, "--all", "--force", "--wait=false")
    printed = get(backup, "--all", "-n", "shop")
    assert printed.exit_code == 0, printed.output
    assert printed.stdout.replace("\n", "").isprintable() and printed.stdout.isascii()
    assert "1 pods" in printed.stderr
    cluster.kubectl("apply", "-f-", stdin=printed.stdout)

    def live(name):
        return json.loads(cluster.kubectl("get", "-n", "shop", name, "-ojson"))

    assert base64.b64decode((secret := live("secret/login"))["data"]["password"]) == b"hunter2"
    assert "ownerReferences" not in secret["metadata"]
    assert live("configmap/awkward")["data"] == SHOP[1]["data"]
    assert {key: live("widget/one")[key] for key in ("spec", "status")} == {
        "spec": {"size": 2**53 + 1},
        "status": {"by": "its author"},
    }
    assert (live("gadgets.v1.example.org/one")["spec"], live("service/fixed")["spec"]["clusterIP"]) == (
        {"size": 1},
        "10.96.0.53",
    )
    assert "nodeName" not in live("pod/bare")["spec"]
    names = cluster.kubectl("get", "-n", "shop", "pods,jobs,endpoints", "-oname").split()
    assert names == ["pod/bare", "job.batch/running", "endpoints/fixed"]
    assert len(cluster.kubectl("get", "-n", "shop", "configmaps", "-oname").split()) == 21
    with pytest.raises(BlockingIOError):
        webhook.accept()
    assert not (default_cache_folder() / "scratch/objects").exists()


def test_one_secret_comes_as_json_without_a_cluster_file(backup, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = get(backup, "secret", "login", "-n", "shop", "--output", "json")
    wanted = thing("v1", "Secret", "login", {"namespace": "shop"}, data={"password": "aHVudGVyMg=="}, type="Opaque")
    assert json.loads(printed.stdout)["items"] == [wanted], printed.output


def test_kinds_are_named_as_for_kubectl_and_what_is_missing_is_explained(backup):
    async def ask_all():
        async def ask(kind, name=None, namespace="shop"):
            try:
                found = restorable_objects(stored, Selection.of(kind, name, namespace), ignore)
                return " ".join([f"{body['kind']}/{body['metadata']['name']}" async for body in found])
            except InputError as error:
                return f"{error.message} {error.remedy}"

        async with Backups()._objects(backup, ()) as stored:
            for kind in ("deploy", "Deployment", "deployments.apps", "deployment.v1.apps/web"):
                assert await ask(kind) == "Deployment/web"
            assert [await ask("wid"), await ask("gadget", "one", None)] == ["Widget/one", "Gadget/one"]
            assert await ask("ns", "shop", "default") == "Namespace/shop"
            assert await ask("validatingwebhookconfigurations") == "ValidatingWebhookConfiguration/all"
            assert "Did you mean secrets?" in await ask("secrts")
            assert "no Secret login in the namespace default. Look in shop" in await ask("secret", "login", "default")
            assert "no Secret a,b=c in" in await ask("secret", "a,b=c")
            assert "no Namespace nowhere" in await ask(None, None, "nowhere")
            # The scratch API server has made one for itself.
            assert len((await ask("lease", None, "kube-system")).split()) == 1

    asyncio.run(ask_all())


@pytest.mark.parametrize(
    "words", [(), ("--all",), ("secret", "-A", "-n", "a"), ("secret", "-n", "../a"), ("cm", "a/b")]
)
def test_a_request_that_makes_no_sense_is_refused_before_the_backup_is_read(words):
    printed = get("no-such-backup", *words)
    assert (printed.exit_code, printed.stdout, "no-such-backup" in printed.stderr) == (2, "", False)
