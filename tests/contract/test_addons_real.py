"""Add-ons with the real helm, sshd, etcd and kube-apiserver. No controller and no kubelet runs."""

import asyncio
import json
import re
import shutil
import subprocess

import pytest

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.artifacts.charts import fetch_chart
from keelwright.clients import waits
from keelwright.errors import KeelwrightError
from keelwright.model import paths, ports
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.services import API_SERVER
from keelwright.model.spec.addons import Chart
from keelwright.observe.addon_edits import edits_of
from keelwright.observe.addons import observe_addons
from keelwright.observe.evictions import drain_blockers
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.hand_edits import without_edited_fields
from keelwright.render.addons import storage
from keelwright.render.context import RenderContext
from keelwright.render.objects import cluster, dns
from tests.contract.addon_rig import Rig
from tests.contract.bare_processes import API_PORT, LOOPBACK, BareControlPlane, rendered
from tests.contract.chart_servers import DOCKER_HUB, LOGIN, proxy_to, serving_registry, serving_repository
from tests.contract.ports import free_port
from tests.contract.sshd import until
from tests.unit import samples
from tests.unit.addon_samples import config_map, write, write_chart

SETTINGS = config_map("'{{ .Release.Name }}'", output="{{ .Values.say }}")
HOOK = config_map("'hook-{{ .Release.Revision }}'", "{helm.sh/hook: 'pre-install,pre-upgrade'}")
# Without `ends`, nothing ever ends it.
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: '{{ .Release.Name }}-check'
  annotations: {helm.sh/hook: '%s', ends: '{{ .Values.ends }}'}
spec:
  restartPolicy: Never
  containers: [{name: c, image: i, args: ['login with {{ .Values.password }}']}]
"""
DEFINITION = """\
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.org}
spec:
  group: example.org
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""
CLAIM = """\
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"""
WIDGET = "apiVersion: example.org/v1\nkind: Widget\nmetadata: {name: one}\n"
DEPLOYMENT = """\
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: never}
spec:
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}
"""


@pytest.fixture(scope="module", params=["3.19.0", "4.2.0"])
def helm_release(request):
    """Of each major version, the newest that `source: packages` has."""
    return Artifact("helm", request.param)


@pytest.fixture(scope="module")
def helm(tmp_path_factory, helm_release):
    folder = tmp_path_factory.mktemp("helm")
    asyncio.run(ArtifactCache(default_cache_folder()).unpack(helm_release, folder))
    yield folder / "helm"
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control-plane")
    control_plane = BareControlPlane(folder)
    alone = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
    on_loopback = (f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none")
    with (
        control_plane.running(rendered("etcd"), alone, "--unsafe-no-fsync"),
        control_plane.running(rendered(API_SERVER), *on_loopback, "--disable-admission-plugins=ServiceAccount"),
        control_plane.client() as client,
    ):
        binding = cluster.cluster_objects(RenderContext(samples.record()))[cluster.ADMINS]
        client.post(cluster.ADMINS.rpartition("/")[0], json=binding).raise_for_status()
        yield client
    shutil.rmtree(folder)


@pytest.fixture
def rig(api, helm, helm_release, host, tmp_path):
    """Each test has a namespace of its own, and finds no other's add-ons."""
    host.path(paths.unpacked(helm_release)).mkdir(parents=True)
    host.path(f"{paths.unpacked(helm_release)}/helm").symlink_to(helm)
    yield Rig(host, api.base_url.port, tmp_path, tmp_path.name.replace("_", "-"), helm_release)
    api.delete(storage.CONFIG_MAPS, params={"labelSelector": storage.ENTRY_OF}).raise_for_status()


def config_maps(api, rig):
    listed = api.get(f"/api/v1/namespaces/{rig.namespace}/configmaps").json()["items"]
    return {each["metadata"]["name"]: each.get("data", {}).get("output") for each in listed}


def revisions(api, rig, name="app"):
    query = {"labelSelector": f"owner=helm,name={name}"}
    listed = api.get(f"/api/v1/namespaces/{rig.namespace}/secrets", params=query).json()["items"]
    return [each["metadata"]["labels"]["status"] for each in listed]


def release(name="app", *, test=False, hooks=None, **values):
    return {"name": name, "chart": {"path": "app"}, "values": values, "test": test, "hooks": hooks or {}}


def failure(rig, *groups):
    with pytest.raises(KeelwrightError) as raised:
        rig.apply(*groups)
    assert raised.value.code == "addon", raised.value.message
    return raised.value.message


def test_a_chart_is_installed_left_alone_upgraded_taken_back_and_removed(api, rig):
    write_chart(rig.folder / "app", settings=SETTINGS, hook=HOOK)
    write(rig.folder, {"a.yaml": "say: first\n", "b.yaml": "say: second\n"})
    first = [release() | {"valuesFiles": ["a.yaml", "b.yaml"]}]
    assert rig.apply(first) == ["apply-addon app"]
    assert config_maps(api, rig) == {"app": "second", "hook-1": None}
    assert rig.apply(first) == rig.findings() == []

    second = [release(say="inline", hooks={"upgrade": False}) | {"valuesFiles": ["a.yaml"]}]
    ((_, changes),) = rig.plan(second)
    assert [(change.path, change.diff) for change in changes] == [("values", "~ say")]
    rig.apply(second)
    assert config_maps(api, rig) == {"app": "inline", "hook-1": None}

    rig.apply(first, command="rollback")
    assert config_maps(api, rig) == {"app": "second", "hook-1": None, "hook-3": None}
    rig.apply([release()])
    assert config_maps(api, rig)["app"] == ""

    assert rig.apply() == ["remove-addon app"]
    assert ("app" in config_maps(api, rig), revisions(api, rig), rig.apply()) == (False, [], [])
    assert not list(rig.host.path(f"{paths.RUN}/helm").iterdir())


def test_a_field_that_was_edited_by_hand_holds_up_no_upgrade_and_no_rollback(api, rig):
    def edit():
        path = f"/api/v1/namespaces/{rig.namespace}/configmaps/app"
        api.put(path, json=api.get(path).json() | {"data": {"output": "by hand"}}).raise_for_status()

    write_chart(rig.folder / "app", settings=SETTINGS, check=POD % "test")
    rig.apply([release(say="first")])
    edit()
    rig.apply([release(say="second")])
    assert config_maps(api, rig) == {"app": "second"}
    edit()
    assert "rolled back" in failure(rig, [release(test=True, say="third", ends="Failed")])
    assert config_maps(api, rig) == {"app": "second"}


def test_a_failed_test_rolls_back_spares_its_siblings_and_stops_the_next_group(api, rig):
    write_chart(rig.folder / "app", settings=SETTINGS, check=POD % "test")
    rig.apply([release(test=True, say="good", ends="Succeeded")])
    bad = {"test": True, "say": "bad", "ends": "Failed", "password": "hunter2!"}
    output = failure(rig, [release(**bad), release("new", **bad), release("beside", say="fine")], [release("later")])
    assert config_maps(api, rig) == {"app": "good", "beside": "fine"}
    assert (revisions(api, rig), revisions(api, rig, "new")) == (["superseded", "superseded", "deployed"], [])
    for words in ("app-check is Failed", "event: Ran: ['login with (hidden)']", "to revision 1", "was uninstalled"):
        assert words in output
    assert "hunter2" not in output
    assert [finding.split(": ")[1] for finding in rig.findings()] == ["it failed", "it failed", "it is missing"]
    # What was put back is the earlier version, and needs no step.
    assert rig.plan([release(say="good", ends="Succeeded"), release("beside", say="fine")], [release("new")])[0][0] == (
        "it is not installed (group g1)"
    )


def test_a_release_that_others_installed_survives_a_failed_takeover(api, rig):
    write_chart(rig.folder / "app", settings=SETTINGS, check=POD % "test")
    rig.apply([release(say="theirs") | {"bootstrapOnly": True}])
    rig.apply()
    assert "rolled back" in failure(rig, [release(test=True, say="ours", ends="Failed")])
    rig.apply()
    assert config_maps(api, rig) == {"app": "theirs"}


def test_a_rollback_deletes_nothing_that_was_taken_over(api, rig):
    write_chart(rig.folder / "app", settings=SETTINGS)
    rig.apply([release(say="theirs") | {"bootstrapOnly": True}])
    rig.apply()
    api.post(f"/api/v1/namespaces/{rig.namespace}/configmaps", json={"metadata": {"name": "foreign"}})
    for output in ("ours", "later"):
        write(rig.folder, {"m.yaml": config_map("foreign", output=output) + config_map("own")})
        rig.apply([release(say=output), {"name": "plain", "manifests": ["m.yaml"]}])
    assert config_maps(api, rig) == {"app": "later", "foreign": "later", "own": None}
    rig.apply(command="rollback")
    assert (config_maps(api, rig), rig.apply()) == ({"app": "theirs", "foreign": "later"}, [])


def test_an_object_that_moves_to_a_later_add_on_is_not_deleted_on_the_way(api, rig):
    one, two = ([{"name": name, "manifests": [f"{name}.yaml"]}] for name in ("one", "two"))
    moved = f"/api/v1/namespaces/{rig.namespace}/configmaps/moved"
    write(rig.folder, {"one.yaml": config_map("stays") + config_map("moved") + config_map("gone")})
    rig.apply(one)
    uid = api.get(moved).json()["metadata"]["uid"]
    namesake = "---\n{apiVersion: v1, kind: Secret, metadata: {name: gone}}\n"
    write(rig.folder, {"one.yaml": config_map("stays"), "two.yaml": config_map("moved") + namesake})
    rig.apply(one, two)
    assert (set(config_maps(api, rig)), api.get(moved).json()["metadata"]["uid"]) == ({"stays", "moved"}, uid)


def test_an_entry_that_cannot_be_read_holds_up_nothing_else(api, rig):
    one, two = ([{"name": name, "manifests": [f"{name}.yaml"]}] for name in ("one", "two"))
    write(rig.folder, {"one.yaml": config_map("one"), "two.yaml": config_map("two")})
    rig.apply(one)
    path = f"{storage.CONFIG_MAPS}/{storage.entry_name('one')}"
    api.put(path, json=api.get(path).json() | {"data": {"entry": "{"}}).raise_for_status()
    assert rig.apply(one, two) == ["apply-addon two"]
    (finding,) = rig.findings()
    assert finding.startswith("the add-on one: its stored state is damaged")


def test_a_chart_that_does_not_render_touches_nothing(api, rig):
    write_chart(rig.folder / "app", settings="{{ required `say something` .Values.say }}")
    output = failure(rig, [release()])
    assert "say something" in output and "not touched" in output


def test_a_run_that_dies_inside_helm_takes_it_along_and_the_next_goes_on(api, rig):
    write_chart(rig.folder / "app", settings=SETTINGS, check=POD % "pre-install,pre-upgrade")

    def helms():
        processes = rig.host.path("/proc").glob("[0-9]*/comm")
        return [path for path in processes if subprocess.run(["grep", "-qsx", "helm", path]).returncode == 0]

    async def die_at(status):
        run = asyncio.create_task(rig.applying([release(say="stuck")]))
        await until(lambda: run.done() or status in revisions(api, rig))
        assert helms()
        run.cancel()
        await asyncio.gather(run, return_exceptions=True)

    for status in ("pending-install", "pending-upgrade"):
        asyncio.run(die_at(status))
        assert "cut short" in rig.findings()[0]
        assert (helms(), revisions(api, rig)[-1]) == ([], status)
        rig.apply([release(say=status, ends="Succeeded")])
        assert (config_maps(api, rig), revisions(api, rig)[-1], rig.findings()) == ({"app": status}, "deployed", [])


@pytest.mark.parametrize("serving", [serving_repository, serving_registry])
def test_a_chart_is_fetched_once_and_a_lost_release_comes_back(api, helm, rig, monkeypatch, serving):
    write_chart(rig.folder / "app", settings=SETTINGS)
    monkeypatch.setattr("keelwright.execute.addons.handlers.default_cache_folder", lambda: rig.folder / "cache")
    with serving(helm, rig.folder / "app") as (url, authority):
        chart = {"repository": url, "name": "app", "version": "1.0.0", "ca": authority}
        for wrong, words in (({}, "401|credential"), (LOGIN | {"version": "2.0.0"}, "2.0.0")):
            with pytest.raises(KeelwrightError, match=f"(?s)Cannot fetch the chart .*: .*{words}"):
                rig.apply([{"name": "app", "chart": chart | wrong}])
        wanted = [release(say="fetched") | {"chart": chart | LOGIN}]
        rig.apply(wanted)
    assert rig.apply(wanted) == []
    api.delete(f"/api/v1/namespaces/{rig.namespace}/secrets").raise_for_status()
    assert rig.findings() == ["the add-on app: its release is missing"]
    rig.apply(wanted)
    assert (config_maps(api, rig), revisions(api, rig)) == ({"app": "fetched"}, ["deployed"])


def test_a_login_reaches_docker_hub_under_both_of_its_names(helm, helm_release, tmp_path, monkeypatch):
    """Helm resolves no name for which it has a proxy, and this proxy leads only to the registry on loopback."""
    write_chart(tmp_path / "app", settings=SETTINGS)
    cache = ArtifactCache(default_cache_folder())
    with serving_registry(helm, tmp_path / "app") as (url, authority), proxy_to(url) as proxy:
        for name, value in (("HTTPS_PROXY", proxy), ("NO_PROXY", "localhost"), ("HOME", str(tmp_path))):
            monkeypatch.setenv(name, value)
        for server in DOCKER_HUB:
            chart = Chart(repository=f"oci://{server}/charts", name="app", version="1.0.0", ca=authority, **LOGIN)
            archive = asyncio.run(fetch_chart(cache, tmp_path / "cache", chart, helm_release))
            assert archive == (tmp_path / "served/app-1.0.0.tgz").read_bytes()


@pytest.mark.parametrize("path", ["app", "app-1.0.0.tgz"])
def test_a_schema_on_another_server_is_not_fetched_and_the_charts_other_schemas_still_hold(api, helm, rig, path):
    remote = {"properties": {"resources": {"$ref": f"http://127.0.0.1:{free_port()}/definitions.json#/Resources"}}}
    local = {"properties": {"say": {"$ref": "#/$defs/word"}}, "$defs": {"word": {"type": "string"}}}
    for name, schema in (("app", local), ("library", remote)):
        write_chart(rig.folder / name, **({"settings": SETTINGS} if name == "app" else {}))
        write(rig.folder / name, {"values.schema.json": json.dumps(schema)})
    for words in (("library", "--destination=app/charts"), ("app",)):
        subprocess.run([helm, "package", *words], cwd=rig.folder, check=True)
    rig.apply([release(say="right") | {"chart": {"path": path}}])
    assert "want string" in failure(rig, [release(say=["wrong"]) | {"chart": {"path": path}}])
    assert config_maps(api, rig) == {"app": "right"}


def test_manifests_are_applied_in_order_repaired_pruned_and_removed(api, rig):
    item, widget = (
        [{"name": "plain", "manifests": ["m"]}],
        f"/apis/example.org/v1/namespaces/{rig.namespace}/widgets/one",
    )
    write(
        rig.folder / "m",
        {"a.yaml": WIDGET + config_map("kept", output="1"), "deep/z.yml": config_map("gone") + DEFINITION},
    )
    rig.apply(item)
    managers = [each["manager"] for each in api.get(widget).json()["metadata"].get("managedFields", ())]
    assert (managers, rig.apply(item)) == (["keelwright-plain"], [])

    api.delete(widget).raise_for_status()
    assert rig.findings() == ["the add-on plain: widgets/one is missing"]
    write(rig.folder / "m", {"a.yaml": WIDGET + config_map("kept", output="2"), "deep/z.yml": DEFINITION})
    ((_, changes),) = rig.plan(item)
    assert [(each.path, each.change) for each in changes] == [
        ("ConfigMap kept", "change"),
        ("ConfigMap gone", "delete"),
    ]
    assert [each.deleted for each in rig.removals(item)] == [("ConfigMap gone",)]
    (removal,) = rig.removals()
    assert set(removal.deleted) == {"Widget one", "ConfigMap kept", "ConfigMap gone"}
    assert removal.kept == ("CustomResourceDefinition widgets.example.org",)
    rig.apply(item)
    assert (config_maps(api, rig), api.get(widget).status_code) == ({"kept": "2"}, 200)

    write(rig.folder, {"heir.yaml": config_map("kept", output="3")})
    assert rig.apply([{"name": "heir", "manifests": ["heir.yaml"]}]) == ["apply-addon heir", "remove-addon plain"]
    assert (config_maps(api, rig), api.get(widget).status_code) == ({"kept": "3"}, 404)
    assert api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.org").is_success


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (DEPLOYMENT, "never is not ready after 1 s"),
        (DEPLOYMENT + "  replica: 2\n", "field not declared in schema"),
        ("---\n" + WIDGET.replace("Widget", "Gadget"), "has no Gadget"),
    ],
    ids=["unready", "invalid", "unknown"],
)
def test_manifests_that_fail_are_put_back(api, rig, bad, words):
    item = [{"name": "plain", "manifests": ["m.yaml"], "timeoutSeconds": 1}]
    write(rig.folder, {"m.yaml": config_map("old", output="1")})
    rig.apply(item)
    api.post(f"/api/v1/namespaces/{rig.namespace}/configmaps", json={"metadata": {"name": "foreign"}})
    write(rig.folder, {"m.yaml": config_map("old", output="2") + config_map("new") + config_map("foreign") + bad})
    assert words in failure(rig, item)
    assert config_maps(api, rig) == {"old": "1", "foreign": None}
    assert api.get(f"/apis/apps/v1/namespaces/{rig.namespace}/deployments").json()["items"] == []


def test_a_wait_for_a_chart_names_the_workload_that_is_not_ready(api, rig, monkeypatch):
    monkeypatch.setattr(waits, "SECONDS_BETWEEN_QUESTIONS", 0.2)
    write_chart(rig.folder / "app", never=DEPLOYMENT)
    events = []

    async def watch():
        with waits.reporting_waits(events.append):
            run = asyncio.create_task(rig.applying([release()]))
            await until(lambda: run.done() or any("never is not ready" in event.reason for event in events))
            run.cancel()
            await asyncio.gather(run, return_exceptions=True)

    asyncio.run(watch())
    assert any(re.match("helm upgrade is running: .*never is not ready", event.reason) for event in events)


def edit_by_hand(api, path, patch):
    headers = {"Content-Type": "application/strategic-merge-patch+json"}
    api.patch(path, json=patch, params={"fieldManager": "kubectl-edit"}, headers=headers).raise_for_status()


def test_claims_and_definitions_outlive_their_templates_and_their_release(api, rig):
    def claims():
        listed = api.get(f"/api/v1/namespaces/{rig.namespace}/persistentvolumeclaims").json()["items"]
        return {each["metadata"]["name"] for each in listed if "deletionTimestamp" not in each["metadata"]}

    async def edits(client):
        return await edits_of(client, (await observe_addons(client)).entries["app"])

    group = f"{rig.namespace}.example.org"
    optional = "{{ if .Values.old }}\n" + CLAIM % "old" + "{{ end }}"
    definition = DEFINITION.replace("example.org", group)
    write_chart(rig.folder / "app", settings=SETTINGS, data=CLAIM % "data", old=optional, definition=definition)
    rig.apply([release(say="first", old=True) | {"wait": False}])
    assert rig.ask(edits) == []
    edit_by_hand(api, f"/api/v1/namespaces/{rig.namespace}/configmaps/app", {"data": {"output": "by hand"}})
    assert rig.ask(edits) == [f"ConfigMap {rig.namespace}/app"]
    rig.apply([release(say="second") | {"wait": False}])
    (removal,) = rig.removals()
    assert removal.deleted == ("ConfigMap app",)
    assert set(removal.kept) == {"PersistentVolumeClaim data", f"CustomResourceDefinition widgets.{group}"}
    assert rig.apply() == ["remove-addon app"]
    assert (claims(), config_maps(api, rig), revisions(api, rig)) == ({"data", "old"}, {}, [])
    kept = api.get(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}").raise_for_status()
    assert "deletionTimestamp" not in kept.json()["metadata"]
    assert rig.apply([release(say="third") | {"wait": False}]) == ["apply-addon app"]


def test_a_new_image_of_coredns_leaves_the_fields_that_were_edited_by_hand(api, rig):
    path = dns.DEPLOYMENT
    wanted = cluster.cluster_objects(RenderContext(samples.record()))[path]
    api.delete(path)
    rig.ask(lambda client: client.apply(path, wanted))
    more_memory = {"name": "coredns", "resources": {"limits": {"memory": "1Gi"}}}
    edit_by_hand(api, path, {"spec": {"replicas": 5, "template": {"spec": {"containers": [more_memory]}}}})
    wanted["metadata"]["annotations"] = dict.fromkeys(wanted["metadata"]["annotations"], "another")
    wanted["spec"]["template"]["spec"]["containers"][0]["image"] = "newer"
    rig.ask(lambda client: client.apply(path, without_edited_fields(api.get(path).json(), wanted)))
    spec = api.get(path).json()["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    assert (spec["replicas"], container["resources"]["limits"]["memory"], container["image"]) == (5, "1Gi", "newer")


def test_a_pod_that_admission_would_now_reject_blocks_a_drain(api, rig):
    def create(collection, body):
        return api.post(collection, json=body).raise_for_status().json()

    def blockers():
        return rig.ask(lambda client: drain_blockers(client, [rig.namespace], Consent()))

    root, labels = f"/api/v1/namespaces/{rig.namespace}", {"app": "web"}
    create("/api/v1/namespaces", {"metadata": {"name": rig.namespace}})
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    replicas = {"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
    uid = create(f"/apis/apps/v1/namespaces/{rig.namespace}/replicasets", replicas)["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": uid, "controller": True}
    metadata = {"name": "web-1", "labels": labels, "ownerReferences": [owner]}
    pod = create(f"{root}/pods", {"metadata": metadata, "spec": template["spec"] | {"nodeName": rig.namespace}})
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    api.put(f"{root}/pods/web-1/status", json=pod | {"status": ready}).raise_for_status()
    assert blockers() == []
    sample = template | {"metadata": {"name": "sample"}}
    edit_by_hand(api, root, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    asyncio.run(until(lambda: api.post(f"{root}/pods?dryRun=All", json=sample).is_error))
    (blocker,) = blockers()
    assert (blocker.pod, blocker.kind, "PodSecurity" in blocker.cause) == (f"{rig.namespace}/web-1", "admission", True)
    assert len(api.get(f"{root}/pods").json()["items"]) == 1
