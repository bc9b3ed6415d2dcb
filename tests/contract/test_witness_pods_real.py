"""The pod route and the lived-in cluster, on a real API server with its controllers.

There is no kubelet. The test reports the pods as running, and runs their commands with the probe image's busybox.
"""

import asyncio
import os
import signal
import subprocess
import threading
from contextlib import contextmanager

import pytest

from keelwright.drill import lived_in_objects, workloads
from keelwright.drill.lived_in import LivedIn
from keelwright.drill.webhook import MARK, Webhook
from keelwright.drill.witness.admin_requests import AdminRequests
from keelwright.drill.witness.history import POD_ROUTE
from keelwright.drill.witness.judge import judge
from keelwright.drill.witness.keys import LABEL, Keys
from keelwright.drill.witness.pod_traffic import ClientNode, PodTraffic
from keelwright.drill.witness.pods import WitnessPods
from keelwright.drill.witness.routes import DirectRoute
from keelwright.drill.witness.run import witness
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.versions import DEBIAN_BUILD
from tests.contract.bare_api import LOOPBACK, free_ports, serving_api
from tests.contract.test_artifacts_real import program_in_images
from tests.lab.harness import eventually

CONTROLLERS = "serviceaccount deployment replicaset daemonset statefulset job ttl-after-finished garbagecollector"
KINDS = {"v1": "Pod Service", "apps/v1": "Deployment ReplicaSet DaemonSet", "batch/v1": "Job"}
KINDS["policy/v1"] = "PodDisruptionBudget"
READY = [{"type": "Ready", "status": "True"}]


def patch(api, path, body):
    return api.http.patch(path, json=body, headers={"Content-Type": "application/merge-patch+json"})


def listed(api, path, **query):
    return api.http.get(path, params=query).json()["items"]


def witness_objects(api):
    paths = (workloads.collection(kind, group, "default") for group, kinds in KINDS.items() for kind in kinds.split())
    return [each for path in paths for each in listed(api, path, labelSelector=LABEL)]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving_api(tmp_path_factory.mktemp("api"), *CONTROLLERS.split(), "persistentvolume-binder") as api:
        for name in ("w1", "w2"):
            api.http.post("/api/v1/nodes", json={"metadata": {"name": name}, "status": {"conditions": READY}})
            patch(api, f"/api/v1/nodes/{name}", {"spec": {"taints": None}}).raise_for_status()
        yield api


@pytest.fixture(scope="module")
def tenants(api):
    async def kubeconfig():
        return api.kubeconfig

    tenants = LivedIn(kubeconfig, LOOPBACK, "w1", secrets=20, timeout=0.001)
    asyncio.run(tenants.create())
    eventually(lambda: len(listed(api, "/api/v1/namespaces/lived-in/pods")) == 3, "the pods are made")
    yield tenants
    asyncio.run(tenants.close())
    assert listed(api, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations") == []


def report_ready(api, pod):
    path = "/api/v1/namespaces/{namespace}/pods/{name}/status".format_map(pod["metadata"])
    patch(api, path, {"status": {"conditions": READY, "podIP": "192.0.2.1"}})


class Node:
    """One process stands for both replicas, and its port for the Service."""

    def __init__(self, api, folder):
        self._api, self._folder, self._processes = api, folder, {}
        self._ports = dict(zip(("client", "server"), free_ports(2), strict=True))
        self.vantage = ClientNode("w1", lambda _: DirectRoute(POD_ROUTE, [(LOOPBACK, self._ports["client"])]))
        busybox, _ = program_in_images(Artifact("base-images", DEBIAN_BUILD), "bin/busybox", folder)
        for applet in ("httpd", "wget", "timeout", "mkdir", "chmod"):
            (folder / applet).symlink_to(busybox)

    @contextmanager
    def running_pods(self):
        stop = threading.Event()

        def sync():
            while not stop.wait(0.3):
                for pod in listed(self._api, "/api/v1/namespaces/default/pods"):
                    if not workloads.is_ready(pod):
                        self._start(pod)
                        report_ready(self._api, pod)

        thread = threading.Thread(target=sync)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            for role in self._processes:
                self.kill(role)

    def kill(self, role):
        if self._processes[role].poll() is None:
            os.killpg(self._processes[role].pid, signal.SIGKILL)
            self._processes[role].wait()

    def _start(self, pod):
        role = pod["metadata"]["labels"][f"{LABEL}-role"]
        if role in self._processes:
            return
        (root := self._folder / role).mkdir()
        (service,) = listed(self._api, "/api/v1/namespaces/default/services", labelSelector=LABEL)
        script = pod["spec"]["containers"][0]["command"][2].replace("/tmp", str(root))
        script = script.replace(f"-p {workloads.PORT}", f"-p {LOOPBACK}:{self._ports[role]}")
        script = script.replace(f"{service['spec']['clusterIP']}:80", f"{LOOPBACK}:{self._ports['server']}")
        environment = {"PATH": str(self._folder)}
        self._processes[role] = subprocess.Popen(["/bin/sh", "-c", script], env=environment, start_new_session=True)


def sender(api):
    admin = AdminRequests(api.credentials, Keys(), 0)

    async def send(call, purpose):
        try:
            return await admin.run([api.route()], call, purpose)
        finally:
            admin.close()

    return send


def test_the_lived_in_cluster_enforces_its_policies_and_notices_a_loss(api, tenants):
    def refusal(namespace, change):
        pod = workloads.pod_template({}, "true") | {"metadata": {"name": "careless"}}
        del pod["spec"]["containers"][0][change]
        return api.http.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", json=pod).json().get("message", "")

    eventually(lambda: "without limits" in refusal("kube-system", "resources"), "limits are demanded")
    assert "PodSecurity" in refusal("default", "securityContext")
    eventually(lambda: listed(api, "/api/v1/persistentvolumeclaims")[0]["status"]["phase"] == "Bound", "it is bound")
    assert "Only 0 of the 3 pods" in asyncio.run(tenants.problems())[0]
    for pod in listed(api, "/api/v1/namespaces/lived-in/pods"):
        report_ready(api, pod)
    assert asyncio.run(tenants.problems()) == []
    api.http.delete("/api/v1/namespaces/lived-in/secrets/secret-7")
    assert asyncio.run(tenants.problems()) == ["Secrets that are lost or changed: 1, first secret-7."]


def test_a_webhook_that_is_gone_is_noticed_and_keeps_no_pod_out(api, tenants):
    gone = Webhook(LOOPBACK)
    gone.close()
    configuration = lived_in_objects.webhook(gone.client_config)
    patch(api, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/lived-in", configuration)
    try:
        eventually(lambda: "does not reach the admission" in str(asyncio.run(tenants.problems())), "it is noticed")
        pod = workloads.pod_template({}, "true") | {"metadata": {"name": "after-a-kill"}}
        assert api.http.post("/api/v1/namespaces/default/pods?dryRun=All", json=pod).status_code == 201
    finally:
        asyncio.run(tenants.create())


@pytest.mark.parametrize(
    ("victim", "causes", "troubles"), [(None, [], []), ("server", ["HTTP 502"], []), ("client", [], [POD_ROUTE])]
)
def test_calls_from_a_pod_are_judged_under_those_policies_and_leave_nothing(
    api, tenants, tmp_path, victim, causes, troubles
):
    node = Node(api, tmp_path)

    async def action():
        pods = listed(api, "/api/v1/namespaces/default/pods")
        assert [pod["metadata"]["annotations"][MARK] for pod in pods] == ["true"] * 3
        if victim:
            node.kill(victim)
        return 0

    with node.running_pods():
        report = judge(asyncio.run(witness([api.route()], api.credentials, action, pods=node.vantage)))
    assert report.pod_traffic_skipped is None
    assert [each.cause for each in report.failures] == causes
    assert (report.passed, [each.route for each in report.troubles]) == (not victim, troubles)
    assert victim or report.routes[POD_ROUTE].calls
    eventually(lambda: not witness_objects(api), "nothing is left")


def test_pods_that_do_not_start_are_named_and_removed(api, tenants):
    calls = PodTraffic(ClientNode("w1", None), sender(api), "stuck")
    assert asyncio.run(calls.start(timeout=0)).startswith("Its pods did not start.")
    eventually(lambda: not witness_objects(api), "nothing is left")


def test_the_cluster_removes_the_pods_of_a_witness_that_is_gone(api, tenants):
    pods = WitnessPods(sender(api), "killed")
    asyncio.run(pods.create("w1"))
    asyncio.run(pods.renew())
    eventually(lambda: len(witness_objects(api)) == 9, "all is made")
    patch(api, f"/apis/batch/v1/namespaces/default/jobs/{pods.name}", {"spec": {"activeDeadlineSeconds": 3}})
    eventually(lambda: not witness_objects(api), "nothing is left")


def test_without_room_for_two_replicas_no_pod_is_made(api):
    patch(api, "/api/v1/nodes/w2", {"spec": {"unschedulable": True}})
    try:
        assert "Fewer than two nodes" in asyncio.run(PodTraffic(ClientNode("w1", None), sender(api), "tight").start())
    finally:
        patch(api, "/api/v1/nodes/w2", {"spec": {"unschedulable": False, "taints": None}})
    assert witness_objects(api) == []
