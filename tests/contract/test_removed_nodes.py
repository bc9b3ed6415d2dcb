"""A removed node's certificate, against a real API server."""

import ssl

import httpx2

from keelwright.model import ports
from keelwright.model.certificates import ca_path
from keelwright.model.services import API_SERVER, ETCD
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import Facts
from keelwright.plan.recording import with_journal
from keelwright.render.components.node import kubelet
from keelwright.render.context import RenderContext
from keelwright.render.hosts import components
from keelwright.render.objects import cluster, removed_nodes
from tests.contract.bare_processes import API_PORT, HOST, LOOPBACK, BareControlPlane
from tests.lab.harness import eventually
from tests.unit import samples

WORKERS = [{"name": f"w{n}", "address": f"192.0.2.2{n}", "roles": ["worker"]} for n in (1, 2)]


def test_a_removed_node_cannot_register_and_its_successor_and_the_others_can(tmp_path):
    control_plane, first = BareControlPlane(tmp_path), samples.record(hosts=[HOST, *WORKERS])
    later = with_journal(first, removed_nodes=("w1",))
    removed = later.model_copy(update={"hosts": {name: each for name, each in later.hosts.items() if name != "w1"}})

    def registers(record, name):
        leaf = kubelet(RenderContext(record), record.hosts[name].host, Facts()).leaves[0]
        control_plane.write_leaf(leaf)
        tls = ssl.create_default_context(cafile=control_plane.moved(ca_path(Trust.KUBERNETES)))
        tls.load_cert_chain(control_plane.moved(leaf.certificate_path), control_plane.moved(leaf.key_path))
        url = f"https://{LOOPBACK}:{control_plane.ports[API_PORT]}/api/v1/nodes?dryRun=All"
        answer = httpx2.post(url, json={"metadata": {"name": name}}, verify=tls, trust_env=False, timeout=30)
        assert answer.is_success or "was removed from the cluster" in answer.text, answer.text
        return answer.is_success

    def tell(record):
        wanted = cluster.cluster_objects(RenderContext(record))
        for path in (removed_nodes.POLICY, removed_nodes.BINDING):
            headers = {"Content-Type": "application/apply-patch+yaml"}
            answer = api.patch(f"{path}?fieldManager=test", json=wanted[path], headers=headers)
            assert cluster.holds(answer.json(), wanted[path]), answer.text

    parts = {each.name: each for each in components(RenderContext(first), first.hosts["cp1"].host, Facts())}
    alone = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
    on_loopback = (f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none")
    with (
        control_plane.running(parts[ETCD], alone, "--unsafe-no-fsync"),
        control_plane.running(parts[API_SERVER], *on_loopback),
        control_plane.client() as api,
    ):
        assert registers(first, "w1")
        tell(removed)
        eventually(lambda: not registers(first, "w1"), "the policy is in force")
        assert registers(first, "w2")
        tell(later)
        eventually(lambda: registers(later, "w1"), "the successor is admitted")
        assert not registers(first, "w1")
