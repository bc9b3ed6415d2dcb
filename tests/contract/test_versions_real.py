"""What the table of versions says about flags, probes and emulation, against the real programs."""

import asyncio
import shutil
import subprocess
from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from keelwright.drill.rehearsal.inventory import field_digests
from keelwright.execute import HANDLERS
from keelwright.model import paths, ports
from keelwright.model.catalog.releases import PACKAGED_ETCD
from keelwright.model.catalog.version_rules import (
    etcd_liveness_path,
    etcd_version_flags,
    kubernetes_version_flags,
    removed_apis_in_use,
)
from keelwright.model.catalog.versions import REMOVED_APIS
from keelwright.model.services import API_SERVER
from keelwright.model.steps import CheckV2Store
from keelwright.render.component import HttpProbe
from keelwright.render.components.apiserver import ETCD_CLIENT
from tests.contract.bare_processes import API_PORT, LOOPBACK, BareControlPlane, rendered
from tests.contract.plain_etcd import etcd_programs

METRICS = f"http://{LOOPBACK}:{ports.ETCD_METRICS}"
ALONE = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
SECRETS = "/api/v1/namespaces/kube-system/secrets"
OLD, NEW = "1.31.4", "1.32.3"


@pytest.fixture
def control_plane(tmp_path):
    yield BareControlPlane(tmp_path)
    shutil.rmtree(tmp_path / "programs")


def arguments(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


@pytest.mark.parametrize("version", PACKAGED_ETCD)
def test_etcd_takes_its_flags_and_is_alive_without_a_leader(control_plane, version):
    etcd = rendered("etcd", etcd={"version": version})
    alive = replace(etcd, readiness=HttpProbe(METRICS + etcd_liveness_path(version)))
    # A peer that this test has a port for, and never starts.
    peer = f"absent=https://{LOOPBACK}:{ports.KUBELET}"
    with control_plane.running(alive, f"{ALONE},{peer}", *arguments(etcd_version_flags(version))):
        assert control_plane.passes(alive.readiness)
        assert not control_plane.passes(etcd.readiness)


@pytest.mark.parametrize("version", PACKAGED_ETCD)
def test_etcd_becomes_ready_and_its_json_gateway_answers(control_plane, version):
    with (
        control_plane.running(
            rendered("etcd", etcd={"version": version}), ALONE, *arguments(etcd_version_flags(version))
        ),
        control_plane.client(ports.ETCD_CLIENT, ETCD_CLIENT) as gateway,
    ):
        assert gateway.post("/v3/maintenance/status", json={}).json()["version"] == version


def test_an_etcdutl_that_cannot_check_for_v2_data_says_so(tmp_path_factory, tmp_path):
    """The check came after the last etcd that Debian packages. `make test-upstream` runs it on a newer one."""
    binaries, context = etcd_programs(tmp_path_factory.getbasetemp()), MagicMock()

    async def run(script, _):
        script = script.replace(paths.current("etcd"), str(binaries)).replace(paths.ETCD_DATA, str(tmp_path))
        return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout

    context.fleet.shell.return_value.run = run
    asyncio.run(HANDLERS[CheckV2Store](context, CheckV2Store(host="cp1", reason="")))
    assert "cp1: `etcdutl check v2store` gave no result" in context.emit.call_args.args[0].text


def test_the_old_api_server_reads_all_that_the_new_one_wrote_while_emulating_it(control_plane):
    old = rendered(API_SERVER, kubernetes={"version": OLD})
    new = rendered(API_SERVER, kubernetes={"version": NEW})
    on_loopback = (f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none")
    with control_plane.running(rendered("etcd"), ALONE, "--unsafe-no-fsync"):
        emulation = arguments(kubernetes_version_flags(API_SERVER, NEW, OLD))
        with control_plane.running(new, *on_loopback, *emulation), control_plane.client() as api:
            assert api.get("/version").json()["gitVersion"] == f"v{NEW}"
            api.post(SECRETS, json={"metadata": {"name": "kept"}, "data": {"a": "Yg=="}}).raise_for_status()
            # Only 1.32 allows such a name.
            spec = {"containers": [{"name": "c", "image": "i", "env": [{"name": "1 a"}]}]}
            template = {"metadata": {"name": "new"}, "template": {"spec": spec}}
            assert api.post("/api/v1/namespaces/kube-system/podtemplates", json=template).status_code == 422
            written = everything(api)
        with control_plane.running(old, *on_loopback), control_plane.client() as api:
            assert api.get("/version").json()["gitVersion"] == f"v{OLD}"
            assert written <= everything(api)
            assert api.get(f"{SECRETS}/kept").json()["data"] == {"a": "Yg=="}
            in_use = removed_apis_in_use(api.get("/metrics").text, NEW)
            assert {each.resource for each in in_use} == {"flowschemas", "prioritylevelconfigurations"}
            assert set(in_use) <= set(REMOVED_APIS)


def test_a_rehearsal_sees_no_change_in_an_object_that_a_newer_release_only_prints_differently(control_plane):
    templates, printed = "/api/v1/namespaces/kube-system/podtemplates", []
    body = {"metadata": {"name": "a"}, "template": {"spec": {"containers": [{"name": "c", "image": "i"}]}}}
    on_loopback = (f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none")
    with control_plane.running(rendered("etcd"), ALONE, "--unsafe-no-fsync"):
        for version in ("1.33.4", "1.34.3"):
            server = rendered(API_SERVER, kubernetes={"version": version})
            with control_plane.running(server, *on_loopback), control_plane.client() as api:
                if not printed:
                    api.post(templates, json=body).raise_for_status()
                printed.append(api.get(f"{templates}/a").json())
    old, new = printed
    assert old["template"] != new["template"]
    assert dict(field_digests(old)) == dict(field_digests(new))


def everything(api):
    """Each object that the server has, read through every version that it serves."""
    groups = api.get("/apis").json()["groups"]
    found = set()
    for prefix in ("/api/v1", *(f"/apis/{each['groupVersion']}" for group in groups for each in group["versions"])):
        for resource in api.get(prefix).json()["resources"]:
            # Listing component statuses makes the server dial the usual ports of the other components.
            if "list" in resource["verbs"] and resource["name"] != "componentstatuses":
                listed = api.get(f"{prefix}/{resource['name']}").raise_for_status().json()
                found |= {(resource["name"], item["metadata"]["uid"]) for item in listed["items"]}
    return found
