"""kubectl, etcdctl and ctr: their way onto a host behind a real sshd, and their wrappers with real servers."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.artifacts.optional import OptionalArtifacts
from keelwright.execute import execute, fetch_artifacts
from keelwright.model import paths, ports
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.certificates import ca_path
from keelwright.model.services import API_SERVER, ETCD
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Trust
from keelwright.model.steps import Rewrite
from keelwright.model.steps.tools import InstallTools, UploadTool
from keelwright.plan.phases.nodes.tools import desired_tools
from keelwright.render import tools
from keelwright.render.context import RenderContext
from tests.contract.bare_containerd import running_containerd
from tests.contract.bare_processes import API_PORT, HOST, LOOPBACK, BareControlPlane, rendered
from tests.contract.ports import free_port
from tests.contract.sshd import running_sshd
from tests.contract.test_bundle_delivery import running
from tests.unit import samples
from tests.unit.bundle_samples import artifact_part, bundle_with

pytestmark = pytest.mark.timeout(600)

WORKER = {"name": "w1", "address": "192.0.2.21", "roles": ["worker"]}
CONTEXT = RenderContext(samples.record(hosts=[HOST, WORKER]))
KUBECTL, NAMES = tools.kubectl_of(CONTEXT), ("ctr", "etcdctl", "kubectl")
INSTALL = InstallTools(
    host="cp1", reason="", rewrite=Rewrite(service := desired_tools(CONTEXT, CONTEXT.spec.hosts[0]), service.files)
)
UPLOAD = UploadTool(host="cp1", reason="", artifact=KUBECTL, architecture="amd64")
# The host gets a /usr/bin of its own, which has none of the workstation's tools.
OWN_USR_BIN = """
mkdir /run/upper /run/work
mount -n -t overlay -o lowerdir=/usr/bin,upperdir=/run/upper,workdir=/run/work overlay /usr/bin
rm -f /usr/bin/kubectl /usr/bin/etcdctl /usr/bin/ctr
"""


@pytest.fixture
def host(ssh_folder, tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd"), prepare=OWN_USR_BIN) as server:
        yield server


def carry_out(host, *steps, bundle=None, optional=None):
    """Returns the notes."""
    notes = []

    async def run():
        async with running(host, bundle and str(bundle)) as context:
            context.emit = lambda note: notes.append(note.text)
            context.artifacts = ArtifactCache(host.log.with_name("cache"))
            context.optional_artifacts = optional or OptionalArtifacts()
            await fetch_artifacts(context, steps)
            for step in steps:
                await execute(context, step)

    asyncio.run(run())
    return notes


def on_path(host, verb):
    return host.run(f"sh {tools.ON_PATH} {verb}").split()


def present(host, folder):
    return tuple(name for name in NAMES if os.path.lexists(host.path(f"{folder}/{name}")))


def test_the_tools_go_onto_path_and_follow_a_secure_path_that_lacks_usr_local(host):
    assert (carry_out(host, INSTALL), present(host, "/usr/local/bin"), on_path(host, "check")) == ([], NAMES, [])
    assert "its binary is missing" in host.run("kubectl version --client 2>&1 || true")
    host.put("/etc/sudoers.d/path", "# secure_path = /x\nDefaults    secure_path = /sbin:/bin:/usr/sbin:/usr/bin\n")
    assert len(on_path(host, "check")) == 6
    carry_out(host, INSTALL)
    assert (present(host, "/usr/local/bin"), present(host, "/usr/bin"), on_path(host, "check")) == ((), NAMES, [])
    on_path(host, "remove")
    assert present(host, "/usr/bin") == ()


def test_the_users_own_programs_are_neither_overwritten_nor_hidden_nor_removed(host):
    host.path("/usr/local/bin/etcdctl").symlink_to("/not/mounted/yet")
    carry_out(host, INSTALL)
    host.put("/usr/local/bin/kubectl", "#!/bin/sh\necho copied over ours\n", 0o755)
    host.put("/usr/bin/ctr", "#!/bin/sh\necho from a package\n", 0o755)
    assert on_path(host, "check") == ["/usr/local/bin/ctr"]
    assert len([note for note in carry_out(host, INSTALL) if "keeps its own" in note]) == 3
    assert (host.run("kubectl; ctr"), on_path(host, "check")) == ("copied over ours\nfrom a package\n", [])
    on_path(host, "remove")
    assert (present(host, "/usr/local/bin"), present(host, "/usr/bin")) == (("etcdctl", "kubectl"), ("ctr",))


def test_a_read_only_usr_local_is_no_failure_and_no_drift(ssh_folder, tmp_path):
    with running_sshd(tmp_path, prepare=f"{OWN_USR_BIN}mount -n -o remount,bind,ro /usr/local/bin\n") as host:
        assert (carry_out(host, INSTALL), on_path(host, "check"), present(host, tools.WRAPPERS)) == ([], [], NAMES)


def test_kubectl_comes_from_the_bundle_and_the_former_one_stays_until_it_has(host, tmp_path):
    host.put(f"{paths.BINARIES}/kubectl/1.33.4/kubectl", "#!/bin/sh\necho former\n", 0o755)
    old = bundle_with(tmp_path, [artifact_part(tmp_path, Artifact("etcd", "3.5.16"))], "old.tar")
    (warning,) = carry_out(host, INSTALL, UPLOAD, UPLOAD, bundle=old)
    assert warning.startswith(f"Warning: the hosts go on without {KUBECTL}") and "lacks" in warning
    assert host.run("kubectl version --client") == "former\n"
    assert carry_out(host, UPLOAD, bundle=bundle_with(tmp_path, [artifact_part(tmp_path, KUBECTL)])) == []
    assert [each.name for each in host.path(f"{paths.BINARIES}/kubectl").iterdir()] == [KUBECTL.version]


def test_a_mirror_that_is_down_is_a_warning_even_if_the_file_would_wait_forever(host, tmp_path, monkeypatch):
    monkeypatch.setenv("KEELWRIGHT_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    artifacts = {"source": "upstream", "mirror": f"https://{LOOPBACK}:{free_port()}", "deadline": "forever"}
    spec = ClusterSpec.model_validate_json(host.cluster_file({"artifacts": artifacts}))
    optional = OptionalArtifacts.of(spec, lambda _: None, lambda: None)
    (warning,) = carry_out(host, UPLOAD, optional=optional)
    assert "There was no progress" in warning


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wrappers of cp1 and w1, with their paths and ports moved to those of real servers."""
    folder = tmp_path_factory.mktemp("m")
    node, cache = BareControlPlane(folder), ArtifactCache(default_cache_folder())
    runtime = CONTEXT.dependency("containerd")
    places = {KUBECTL: paths.unpacked(KUBECTL), CONTEXT.etcd_binary: paths.current(ETCD)}
    for artifact, place in (places | {runtime: paths.current(runtime.name)}).items():
        asyncio.run(cache.unpack(artifact, Path(f"{folder}{place}")))
    (folder / "c").symlink_to(f"{folder}{paths.current(runtime.name)}")
    for each in CONTEXT.spec.hosts:
        for file in desired_tools(CONTEXT, each).files:
            text = node.moved(file.content).replace(paths.BINARIES, f"{folder}{paths.BINARIES}")
            node.write(file.path.replace(tools.WRAPPERS, f"{folder}/{each.name}"), text)

    def run(host, line, code=0, **variables):
        tool, *words = line.split()
        environment = {"PATH": os.defpath, "HOME": str(folder / "home")} | variables
        done = subprocess.run(["sh", folder / host / tool, *words], env=environment, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    run.node, run.folder = node, folder
    alone = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
    on_loopback = (f"--secure-port={node.ports[API_PORT]}", "--endpoint-reconciler-type=none")
    with ExitStack() as stack:
        stack.enter_context(node.running(rendered(ETCD), alone, "--unsafe-no-fsync"))
        stack.enter_context(node.running(rendered(API_SERVER), *on_loopback))
        yield run
    shutil.rmtree(folder)


def test_kubectl_is_an_administrator_unless_the_user_brings_an_identity(site):
    whoami = "kubectl auth whoami"
    assert tools.ADMIN.groups[0] in site("cp1", whoami)
    assert tools.ADMIN.user in site("cp1", f"{whoami} -s https://{LOOPBACK}:{site.node.ports[API_PORT]}")
    for host in ("cp1", "w1"):
        assert "Unauthorized" in site(host, f"{whoami} --token wrong", code=1)

    own = site.folder / "other/.kube/config"
    own.parent.mkdir(parents=True)
    own.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "mine"}))
    current = "kubectl config current-context"
    for host in ("cp1", "w1"):
        assert site(host, current, KUBECONFIG=str(own)) == site(host, current, HOME=str(own.parents[1])) == "mine\n"
        assert site(host, f"{current} --kubeconfig {own}") == "mine\n"


def test_an_edit_with_kubectl_config_goes_to_the_users_own_file(site):
    site("cp1", "kubectl config set-context added", HOME=str(site.folder / "editor"))
    assert "added" in (site.folder / "editor/.kube/config").read_text()


def test_a_worker_says_what_it_lacks_and_does_what_needs_no_server(site):
    assert site("w1", "kubectl -n help get pods", code=1).startswith("kubectl: only control-plane nodes have")
    assert KUBECTL.version in site("w1", "kubectl version --client")
    assert site("w1", "etcdctl member list", code=1).startswith("etcdctl: only control-plane nodes and etcd hosts")


def test_etcdctl_needs_no_flag_and_each_of_the_users_flags_and_variables_wins(site):
    moved, health = site.node.moved, "etcdctl endpoint health"
    assert "is healthy" in site("cp1", health)
    by_name = f"https://localhost:{site.node.ports[ports.ETCD_CLIENT]}"
    assert f"{by_name} is healthy" in site("cp1", f"{health} --endpoints {by_name}")
    assert f"{by_name} is healthy" in site("cp1", health, ETCDCTL_ENDPOINTS=by_name)
    pair = moved(f"{paths.PKI}/apiserver-etcd-client")
    flags = f"--endpoints={by_name} --cacert={moved(ca_path(Trust.ETCD))} --cert {pair}.crt --key {pair}.key"
    assert "is healthy" in site("cp1", f"{health} {flags}")
    assert "/own.pem" in site("cp1", f"{health} --cacert /own.pem", code=128)
    assert "/own.pem" in site("cp1", health, code=128, ETCDCTL_CERT="/own.pem", ETCDCTL_KEY="/own.pem")


def test_ctr_is_in_the_namespace_of_kubernetes_unless_told_otherwise(site):
    with running_containerd(site.folder / "c") as plain:
        ctr = f"ctr --address {site.folder}/c/socket"
        site("w1", f"{ctr} leases create --id ours")
        site("w1", f"{ctr} -n flag leases create --id flagged")
        site("w1", f"{ctr} leases create --id set", CONTAINERD_NAMESPACE="variable")
        leases = [plain("-n", name, "leases", "list", "-q").strip() for name in ("k8s.io", "flag", "variable")]
    assert leases == ["ours", "flagged", "set"]
