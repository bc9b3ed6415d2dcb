"""Provider IDs, and the manifests of the worked cloud files, against a real API server."""

import asyncio
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from keelwright.clients.kube import KubeClient
from keelwright.execute.kubernetes.objects import configure_node
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import Instance
from keelwright.model.steps import ConfigureNode, DesiredNode
from keelwright.render.objects.cloud_node import ZONE, copy_path, with_machine
from keelwright.render.objects.node import INSTANCE_TYPE, RECREATED
from tests.contract.bare_api import serving_api

EXAMPLES = Path(__file__).parents[2] / "examples/clouds"
AWS = Provider(type="aws", region="eu-central-1")


class KilledError(Exception):
    pass


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving_api(tmp_path_factory.mktemp("api")) as serving:
        yield serving


def configure(api, name, instance=None, kill_at=None):
    """Runs the handler, up to its change of this number. Returns whether it has restarted the kubelet."""
    desired = DesiredNode(name, ("10.0.0.21",), (("pool", "web"),), (), ())
    step = ConfigureNode(host=name, reason="", desired=with_machine(desired, AWS, instance) if instance else desired)
    changes, restarts = count(), []

    def unless_killed(call):
        async def change(*arguments):
            if next(changes) == kill_at:
                raise KilledError
            return await call(*arguments)

        return change

    async def restart(*_):
        restarts.append(name)

    async def run():
        client = KubeClient("cp1", str(api.http.base_url), api.credentials.http1)
        writes = {each: unless_killed(getattr(client, each)) for each in ("apply", "create", "delete", "replace")}

        async def any_api_server():
            return SimpleNamespace(find=client.find, **writes)

        try:
            await configure_node(SimpleNamespace(any_api_server=any_api_server, change=unless_killed(restart)), step)
        finally:
            await client.close()

    asyncio.run(run())
    return bool(restarts)


def node_of(api, name):
    return api.http.get(f"/api/v1/nodes/{name}").raise_for_status().json()


def patch(api, name, body):
    return api.http.patch(f"/api/v1/nodes/{name}", json=body, headers={"Content-Type": "application/merge-patch+json"})


def test_a_node_without_an_id_gets_one_in_place_and_the_api_lets_none_change(api):
    configure(api, "old")
    patch(api, "old", {"metadata": {"labels": {ZONE: "rack-7"}}}).raise_for_status()
    before = node_of(api, "old")
    assert not configure(api, "old", Instance("i-1", "eu-central-1a", "m7i.large"))
    after = node_of(api, "old")
    assert (after["metadata"]["uid"], after["spec"]["providerID"]) == (
        before["metadata"]["uid"],
        "aws:///eu-central-1a/i-1",
    )
    assert [after["metadata"]["labels"][key] for key in (INSTANCE_TYPE, ZONE)] == ["m7i.large", "rack-7"]
    configure(api, "old")
    assert node_of(api, "old") == after
    assert patch(api, "old", {"spec": {"providerID": "aws:///eu-central-1a/i-2"}}).status_code == 422


@pytest.mark.parametrize("kubelet_registers", [False, True])
@pytest.mark.parametrize("kill_at", range(6))
def test_a_node_is_created_again_for_a_new_machine_and_a_kill_loses_nothing(api, kill_at, kubelet_registers):
    name, new = f"w{kill_at}-{int(kubelet_registers)}", Instance("i-2", "eu-central-1b", "m7i.xlarge")
    configure(api, name, Instance("i-1", "eu-central-1a", "m7i.large"))
    theirs = {"unschedulable": True, "podCIDR": "10.244.7.0/24", "taints": [{"key": "gpu", "effect": "NoSchedule"}]}
    metadata = {"labels": {"team": "shop", "csi.example/zone": "eu-central-1a"}, "annotations": {"owner": "ann"}}
    patch(api, name, {"metadata": metadata, "spec": theirs}).raise_for_status()

    with pytest.raises(KilledError):
        configure(api, name, new, kill_at)
    if kubelet_registers:
        api.http.post("/api/v1/nodes", json={"metadata": {"name": name}})
    assert configure(api, name, new)

    node = node_of(api, name)
    labels, annotations, spec = node["metadata"]["labels"], node["metadata"]["annotations"], node["spec"]
    assert (spec["providerID"], spec["unschedulable"], spec["podCIDR"]) == (
        "aws:///eu-central-1b/i-2",
        True,
        "10.244.7.0/24",
    )
    assert theirs["taints"][0] in spec["taints"] and annotations["owner"] == "ann" and RECREATED not in annotations
    assert [labels.get(key) for key in ("team", "pool", INSTANCE_TYPE, ZONE, "csi.example/zone")] == [
        *("shop", "web", "m7i.xlarge", "eu-central-1b", None)
    ]
    assert api.http.get(copy_path(name)).status_code == 404
    assert not configure(api, name, new) and node_of(api, name) == node


@pytest.mark.parametrize("path", [each for each in sorted(EXAMPLES.glob("*/*.yaml")) if each.name != "cluster.yaml"])
def test_the_api_accepts_the_objects_of_an_example(api, path):
    for each in YAML(typ="safe").load_all(path):
        group = "/api/v1" if each["apiVersion"] == "v1" else f"/apis/{each['apiVersion']}"
        served = api.http.get(group).json()["resources"]
        resource = next(one for one in served if one["kind"] == each["kind"] and "/" not in one["name"])
        collection = f"{group}{'/namespaces/kube-system' * resource['namespaced']}/{resource['name']}"
        answer = api.http.post(collection, json=each, params={"dryRun": "All", "fieldValidation": "Strict"})
        assert answer.is_success, answer.text
