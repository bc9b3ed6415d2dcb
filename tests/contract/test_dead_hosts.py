"""The evidence on a dead host and the steps that act on one: against a real etcd, API server and shell."""

import asyncio
import signal
from types import SimpleNamespace

import pytest

from keelwright.clients.kube import KubeClient
from keelwright.clients.tls import client_context
from keelwright.errors import KeelwrightError
from keelwright.execute.host.dead_hosts import release_pods
from keelwright.model import ports
from keelwright.model.services import API_SERVER, ETCD
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import Facts
from keelwright.model.steps.dead_hosts import ReleasePods
from keelwright.render.context import RenderContext
from keelwright.render.hosts import components
from keelwright.render.objects.node import OUT_OF_SERVICE, desired_node, is_out_of_service, new_node, reconciled
from keelwright.verify.fencing import FenceCommands
from tests.contract.bare_processes import API_PORT, HOST, LOOPBACK, BareControlPlane
from tests.contract.etcd_members import three_members
from tests.contract.plain_etcd import VERSION, etcd_programs
from tests.contract.test_damage_evidence import ask
from tests.lab.harness import eventually
from tests.unit import samples

WORKER = {"name": "w1", "address": "192.0.2.21", "roles": ["worker"]}


def test_members_drop_a_peer_that_falls_silent_and_take_it_back(tmp_path_factory, tmp_path):
    with three_members(etcd_programs(tmp_path_factory.getbasetemp()), VERSION, tmp_path) as members:
        ids = {each.name: each.id for each in ask(members, lambda clients: clients["cp1"].members())}

        def heard():
            """By the two that stay, one of which may have to become the leader."""
            views = ask(
                members[:2], lambda clients: asyncio.gather(*(each.connected_peers() for each in clients.values()))
            )
            return frozenset().union(*views)

        eventually(lambda: ids["cp3"] in heard(), "the third member is heard")
        # As after a power cut, its connections stay open and carry nothing.
        members[2].process.send_signal(signal.SIGSTOP)
        eventually(lambda: heard() == {ids["cp1"], ids["cp2"]}, "the silent peer is dropped")
        members[2].process.send_signal(signal.SIGCONT)
        eventually(lambda: ids["cp3"] in heard(), "it is heard again")


def test_a_node_is_tainted_only_while_its_machine_is_known_to_be_off(tmp_path):
    control_plane, record = BareControlPlane(tmp_path), samples.record(hosts=[HOST, WORKER])
    host, render_context = record.hosts["w1"].host, RenderContext(record)
    parts = {each.name: each for each in components(render_context, record.hosts["cp1"].host, Facts())}

    async def release(*, is_fenced):
        async def any_api_server():
            return client

        url = f"https://{LOOPBACK}:{control_plane.ports[API_PORT]}"
        client = KubeClient("cp1", url, client_context(record.keys, Trust.KUBERNETES))
        context = SimpleNamespace(fleet=SimpleNamespace(provider=None), any_api_server=any_api_server)
        try:
            await release_pods(context, ReleasePods(host="w1", reason="", machine=host, is_fenced=is_fenced))
        finally:
            await client.close()

    alone = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
    on_loopback = (f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none")
    with (
        control_plane.running(parts[ETCD], alone, "--unsafe-no-fsync"),
        control_plane.running(parts[API_SERVER], *on_loopback),
        control_plane.client() as api,
    ):
        api.post("/api/v1/nodes", json=new_node(desired := desired_node(render_context, host))).raise_for_status()
        with pytest.raises(KeelwrightError, match="keeps its pods"):
            asyncio.run(release(is_fenced=False))
        assert not is_out_of_service(api.get("/api/v1/nodes/w1").json())
        for _ in range(2):
            asyncio.run(release(is_fenced=True))
        node = api.get("/api/v1/nodes/w1").json()
        assert [each["effect"] for each in node["spec"]["taints"] if each["key"] == OUT_OF_SERVICE.key] == ["NoExecute"]
        assert not is_out_of_service(reconciled(node, desired))


@pytest.mark.parametrize(
    ("commands", "error"),
    [
        (['echo "$KEELWRIGHT_HOST $KEELWRIGHT_HOST_ADDRESS" >off'], None),
        (["echo no answer from the BMC; exit 3", "touch off"], r"^w1: `repair.fence\[0\]` exited with 3. no answer"),
        (["sleep 600"], "took more than 1 s"),
        ([], "no repair.fence"),
    ],
)
def test_a_host_is_fenced_only_if_every_command_succeeds(tmp_path, commands, error):
    timeout = 1 if "sleep 600" in commands else 60
    spec = samples.record(hosts=[HOST, WORKER], repair={"fence": commands, "timeoutSeconds": timeout}).spec
    fencing = FenceCommands(spec, {"fence": tmp_path}).fence(spec.host_named("w1"))
    if error:
        with pytest.raises(KeelwrightError, match=error):
            asyncio.run(fencing)
        assert not (tmp_path / "off").exists()
    else:
        asyncio.run(fencing)
        assert (tmp_path / "off").read_text() == "w1 192.0.2.21\n"
