"""The manifests of our own pods, and the checks of the user's."""

import json

import pytest

from keelwright.config import load
from keelwright.errors import ClusterFileError
from keelwright.model.state.snapshot import Facts
from keelwright.plan.desired_files import desired_services
from keelwright.render.context import RenderContext
from tests.unit import samples

POD = "{kind: Pod, metadata: {name: a}, spec: {containers: [{name: a}]}}"
FILE = """\
apiVersion: keelwright/v1
kind: Cluster
name: pods
kubernetes: {version: 1.34.3}
hosts: [{name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}]
"""


def files_of(runtime, component="kube-apiserver", **settings):
    record = samples.record(kubernetes={"version": "1.34.3", "runtime": runtime, "apiServer": settings})
    services = desired_services(RenderContext(record), record.spec.hosts[0], Facts())
    return {file.path.rpartition("/")[2]: file for each in services if each.name == component for file in each.files}


@pytest.mark.parametrize("component", ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"])
def test_a_pod_has_the_flags_of_the_unit_and_sees_every_path_that_they_name(component):
    (container,) = json.loads(files_of("pods", component)["pod.json"].content)["spec"]["containers"]
    unit, mounted = files_of("systemd", component)[f"{component}.service"].content, container["volumeMounts"]
    assert len(container["command"][1:]) == unit.count("\n  ") and all(
        each in unit for each in container["command"][1:]
    )
    for path in (flag.partition("=")[2] for flag in container["command"] if "=/" in flag):
        assert any(f"{path}/".startswith(f"{mount['mountPath']}/") for mount in mounted), path
    assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container.keys()


def test_the_users_text_is_not_expanded_and_a_manifest_with_variables_is_secret():
    manifest = files_of("pods", extraArgs={"a": "$(HOME)"}, env={"B": "$(HOME)"})["pod.json"]
    assert (manifest.content.count("$$(HOME)"), manifest.secret) == (2, True)


def test_a_volume_reaches_both_runtimes():
    volumes = [{"hostPath": "/srv/a", "mountPath": "/a", "readOnly": False}, {"hostPath": "/srv/b"}]
    assert "\nBindPaths=/srv/a:/a\nExecStart" in files_of("systemd", volumes=volumes)["kube-apiserver.service"].content
    (container,) = json.loads(files_of("pods", volumes=volumes)["pod.json"].content)["spec"]["containers"]
    assert {("/a", False), ("/srv/b", True)} <= {
        (each["mountPath"], each["readOnly"]) for each in container["volumeMounts"]
    }


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"name": "one", "content": POD.replace("name: a}, spec", "name: b}, spec")}, "staticPods[0] has this name"),
        ({"name": "etcd", "content": POD.replace("name: a}, spec", "name: b}, spec")}, "own pod has this name"),
        ({"name": "two", "content": POD}, "also default/a"),
        ({"name": "two", "content": POD.replace("Pod", "Deployment")}, "not that of a Pod"),
        ({"name": "two", "content": "[1]"}, "not that of a Pod"),
        ({"name": "two", "content": "a: 1\nb: ["}, "of its manifest"),
        ({"name": "two"}, "neither content nor source"),
    ],
)
def test_a_pod_that_a_kubelet_would_not_run_is_a_mistake(tmp_path, second, cause):
    entries = [entry | {"roles": ["worker"]} for entry in ({"name": "one", "content": POD}, second)]
    (tmp_path / "cluster.yaml").write_text(f"{FILE}staticPods: {json.dumps(entries)}\n")
    with pytest.raises(ClusterFileError) as caught:
        load(tmp_path / "cluster.yaml")
    assert [cause in problem.message for problem in caught.value.problems] == [True]
