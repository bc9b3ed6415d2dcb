"""Support archives: of a host behind a real sshd, of none, and of a real API server."""

import asyncio
import base64
import gzip
import json
import random
import shutil
import ssl
import stat

import pytest
from typer.testing import CliRunner

from keelwright import Cluster
from keelwright.cli import app
from keelwright.clients.kube import KubeClient
from keelwright.cluster.diagnosis import hosts, objects
from keelwright.cluster.diagnosis.archive import Findings
from keelwright.hoststate import records
from keelwright.model import paths, ports
from keelwright.model.certificates import ca_path
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Trust, seal
from keelwright.plan.recording import identity_of, with_journal
from tests.contract.bare_processes import ADMIN, API_PORT, HOST, LOOPBACK, BareControlPlane, rendered
from tests.contract.ports import free_port
from tests.contract.test_observe_host import SYSTEMCTL
from tests.lab.support_archive import leaks, unpacked
from tests.unit import samples

pytestmark = pytest.mark.timeout(300)

SECTIONS = {
    "hosts": [HOST],
    "kubernetes": {
        "version": "1.34.3",
        "scheduler": {
            "env": {"NOTE": 'hush "from" env'},
            "files": [{"path": "/etc/extra/note", "content": "hush from a file\nand hush again"}],
            "extraArgs": {"webhook-token": "hush from a flag", "v": "3"},
        },
    },
    "backup": {"s3": {"accessKeyId": "hush-id", "secretAccessKey": "hush/from+s3"}},
    "verify": {"commands": ["check -u me:hush"]},
}
FROM_THE_FILE = ['hush "from" env', "and hush again", "hush from a flag", "hush-id", "hush/from+s3"]


@pytest.fixture
def control_plane(host):
    """It holds a record, and nothing runs on it. There is no journald, so /run/journal stands for its journals."""
    record = samples.record(**SECTIONS)
    earlier = samples.record(kubernetes={"version": "1.34.3", "proxy": {"env": {"OLD": "hush, earlier"}}}).spec
    record = with_journal(record, previous=earlier)
    host.path("/run/systemd/system").mkdir(parents=True)
    host.put("/usr/local/bin/journalctl", '#!/bin/sh\ncase "$*" in *"-u kubelet") cat /run/journal ;; esac\n', 0o755)
    host.put("/usr/local/bin/systemctl", SYSTEMCTL, 0o755)
    host.put(paths.RECORD, records.encode(seal(record, None, 1)))
    host.put(paths.IDENTITY, identity_of(record, "cp1").model_dump_json())
    return host


def diagnosed(host, folder):
    spec = ClusterSpec.model_validate(json.loads(host.cluster_file(SECTIONS, sudoPassword="hush, sudo")))
    return unpacked(asyncio.run(Cluster(spec).diagnose(folder)).file)


def with_secrets_in_its_journal(host):
    keys = samples.keys()
    secrets = [keys.leaf_seed, keys.encryption[0].secret, "hush, earlier", "hush, sudo", *FROM_THE_FILE]
    secrets += [pair.private.splitlines()[-2] for pair in (*keys.authorities.values(), keys.service_account)]
    forms = [f"{each} {json.dumps(each)} {base64.b64encode(each.encode()).decode()}" for each in secrets]
    host.put("/run/journal", "".join(f"kubelet[7]: said {form}\n" for form in forms))
    return secrets


def test_an_archive_has_the_hosts_state_and_none_of_its_secrets(control_plane, tmp_path):
    secrets = with_secrets_in_its_journal(control_plane)
    control_plane.put(paths.config("kube-scheduler", "environment"), "A=unlisted")
    control_plane.put(paths.config("containerd", "config.toml"), 'version = 2\n[a."b".auth]\nusername = "unlisted"\n')
    control_plane.put(f"{paths.UNITS}/etcd.service", "ExecStart=etcd --name=cp1\n")
    control_plane.path(f"{paths.UNITS}/kubelet.service").symlink_to(paths.config("kube-scheduler", "environment"))
    index, files = diagnosed(control_plane, tmp_path)

    assert leaks(files, [*secrets, "hush", "unlisted", "PRIVATE KEY"]) == []
    assert files["hosts/cp1/journal/kubelet.log"].count("said [redacted]") == len(secrets)
    assert files["hosts/cp1/files/etc/systemd/system/etcd.service"] == "ExecStart=etcd --name=cp1\n"
    assert files["hosts/cp1/files/etc/keelwright/containerd/config.toml"] == "version = 2\n"
    assert "127.0.0.1/8" in files["hosts/cp1/addresses.txt"]
    scheduler = json.loads(files["record.json"])["spec"]["kubernetes"]["scheduler"]
    assert scheduler["env"] == {"NOTE": "[redacted]"}
    assert scheduler["extraArgs"] == {"webhook-token": ["[redacted]"], "v": ["3"]}
    assert json.loads(files["status.json"])["healthy"] is False
    assert json.loads(files["plan.json"]).keys() & {"steps", "error"}
    assert index["gaps"] == [{"part": "kubernetes", "reason": "No API server is ready."}]
    assert not control_plane.path(paths.RUN).exists()


def test_a_host_that_cannot_be_observed_still_gives_its_journal_and_its_record(control_plane, tmp_path):
    secrets = with_secrets_in_its_journal(control_plane)
    control_plane.path("/run/systemd/system").rmdir()
    index, files = diagnosed(control_plane, tmp_path)
    assert leaks(files, secrets) == []
    assert files["hosts/cp1/journal/kubelet.log"].count("said [redacted]") == len(secrets)
    assert [gap["part"] for gap in index["gaps"]] == ["kubernetes"]
    assert json.loads(files["record.json"])["keys"]["leafSeed"] == "[redacted]"


def test_a_long_journal_is_cut_at_a_line_and_what_came_before_the_host_died_is_kept(control_plane):
    numbers = random.Random(1)
    control_plane.put("/run/journal", "".join(f"line {numbers.random()}\n" for _ in range(50_000)) + "the last\n")
    control_plane.put("/usr/local/bin/nft", "#!/bin/sh\ntouch /run/hung; exec sleep 600\n", 0o755)
    found = Findings()

    async def scenario():
        async with control_plane.login() as shell:
            collecting = asyncio.create_task(hosts.collect(shell, 1, found))
            while not (control_plane.path("/run/hung").exists() and "hosts/cp1/system.txt" in found.entries):
                await asyncio.sleep(0.01)
            control_plane.power_off()
            await collecting

    asyncio.run(scenario())
    journal = found.entries["hosts/cp1/journal/kubelet.log"]
    assert journal.startswith("line 0.") and journal.endswith("the last\n")
    assert hosts.LARGEST_ENTRY - 40 < len(journal) <= hosts.LARGEST_ENTRY
    assert found.shortened == {"hosts/cp1/journal/kubelet.log"}
    assert [gap.part for gap in found.gaps] == ["hosts/cp1"]


def test_with_every_host_down_the_command_still_writes_a_private_archive(host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.yaml").write_text(written := host.cluster_file(port=free_port()))
    for _ in range(2):
        done = CliRunner().invoke(app, ["diagnose", "--out", "a.tar.gz", "-o", "json"], catch_exceptions=False)
        assert (done.exit_code, json.loads(done.stdout)["file"]) == (0, "a.tar.gz")
    index, files = unpacked(tmp_path / "a.tar.gz")
    assert {"part": "hosts/cp1", "reason": "SSH to 127.0.0.1 failed: Connection refused"} in index["gaps"]
    assert "Connection refused" in json.loads(files["plan.json"])["error"]["message"]
    assert stat.S_IMODE((tmp_path / "a.tar.gz").stat().st_mode) == 0o600

    (tmp_path / "backup.gz").write_bytes(backup := gzip.compress(b"the only copy"))
    refusals = dict.fromkeys(("cluster.yaml", "backup.gz"), "is not a support archive")
    for out, output in (refusals | dict.fromkeys(("absent/a.tar.gz", "a" * 300), "Cannot write")).items():
        done = CliRunner().invoke(app, ["diagnose", "--out", out], catch_exceptions=False)
        assert (done.exit_code, output in done.stderr) == (2, True)
    assert (tmp_path / "cluster.yaml").read_text() == written
    assert {path.name for path in tmp_path.iterdir()} == {"a.tar.gz", "backup.gz", "cluster.yaml", "home"}
    assert (tmp_path / "backup.gz").read_bytes() == backup


def test_objects_are_outlined_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "_PAGE", 2)
    monkeypatch.setattr(objects, "MOST_OBJECTS", 4)
    control_plane, found = BareControlPlane(tmp_path), Findings()
    container = {"name": "a", "image": "a", "args": ["hush"], "env": [{"name": "A", "value": "hush"}]}

    async def scenario():
        tls = ssl.create_default_context(cafile=control_plane.moved(ca_path(Trust.KUBERNETES)))
        tls.load_cert_chain(control_plane.moved(ADMIN.certificate_path), control_plane.moved(ADMIN.key_path))
        api = KubeClient("cp1", f"https://{LOOPBACK}:{control_plane.ports[API_PORT]}", tls)
        for number in range(5):
            await api.create("/api/v1/nodes", {"metadata": {"name": f"n{number}", "annotations": {"a": "hush"}}})
        for space, message in (("default", "hush"), ("kube-system", "Back-off")):
            here, named = f"/api/v1/namespaces/{space}", {"name": "default", "annotations": {"a": "hush"}}
            await api.create(f"{here}/serviceaccounts", {"metadata": named})
            await api.create(f"{here}/pods", {"metadata": named, "spec": {"containers": [container]}})
            about = {"kind": "Pod", "name": "default", "namespace": space}
            await api.create(f"{here}/events", {"metadata": named, "involvedObject": about, "message": message})
        await objects.collect(api, found)
        await api.close()

    alone = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}", "--unsafe-no-fsync"
    on_loopback = f"--secure-port={control_plane.ports[API_PORT]}", "--endpoint-reconciler-type=none"
    with (
        control_plane.running(rendered("etcd"), *alone),
        control_plane.running(rendered("kube-apiserver"), *on_loopback),
    ):
        control_plane.client().close()
        asyncio.run(scenario())
    shutil.rmtree(tmp_path / "programs")
    nodes, pods, events = (found.entries[f"kubernetes/{kind}.json"]["items"] for kind in ("nodes", "pods", "events"))
    assert [node["metadata"]["name"] for node in nodes] == ["n0", "n1", "n2", "n3"]
    assert found.shortened == {"kubernetes/nodes.json"}
    assert [pod["status"]["phase"] for pod in pods] == ["Pending"] * 2
    assert "Back-off" in [event.get("message") for event in events]
    assert "hush" not in json.dumps(found.entries)
