"""The etcd client against a real etcd, over mutual TLS with our own certificates."""

import asyncio
import json
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.testing import CliRunner

from keelwright import pki
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.cli import app
from keelwright.clients.etcd import EtcdClient, EtcdError
from keelwright.clients.etcd.agreement import compare
from keelwright.clients.tls import client_context
from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.fleet import Fleet
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.certificates import Leaf
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import Member
from tests.contract.bare_processes import HOST
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT
from tests.unit.samples import keys

VERSION = "3.5.16"


@asynccontextmanager
async def client_of(port, tls=None, server_name=None):
    client = EtcdClient("cp1", f"https://127.0.0.1:{port}", tls or client_context(keys(), Trust.ETCD), server_name)
    try:
        yield client
    finally:
        await client.close()


@dataclass
class Etcd:
    folder: Path
    port: int
    peer_port: int

    def ask(self, question, tls=None, server_name=None):
        async def once():
            async with client_of(self.port, tls, server_name) as client:
                return await question(client)

        return asyncio.run(once())

    def wait_for(self, condition):
        async def poll(client):
            async with asyncio.timeout(TIMEOUT):
                while True:
                    with suppress(KeelwrightError):
                        if condition(status := await client.status()):
                            return status
                    await asyncio.sleep(0.02)

        return self.ask(poll)

    def ctl(self, *words, stdin=b"", check=True):
        """etcd's own client, as the second opinion."""
        command = ["./etcdctl", f"--endpoints=https://127.0.0.1:{self.port}", "--cacert=ca", "--cert=crt", "--key=key"]
        done = subprocess.run([*command, "-wjson", *words], cwd=self.folder, input=stdin, capture_output=True)
        assert done.returncode == 0 or not check, done.stderr
        return json.loads(done.stdout) if check else None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("etcd")
    asyncio.run(ArtifactCache(default_cache_folder()).unpack(Artifact("etcd", VERSION), folder))
    pair = pki.derive(Leaf("etcd/server", Trust.ETCD, "cp1", serves=("127.0.0.1", "cp1")), keys(), "host-1")
    for name, pem in {"ca": keys().authorities[Trust.ETCD].public, "crt": pair.public, "key": pair.private}.items():
        (folder / name).write_text(pem)
    return folder


@pytest.fixture
def etcd(folder, tmp_path):
    member = Etcd(folder, free_port(), free_port())
    peer_url = f"https://127.0.0.1:{member.peer_port}"
    tls = {"cert-file": "crt", "key-file": "key", "trusted-ca-file": "ca", "client-cert-auth": "true"}
    flags = {
        "name": "cp1",
        "data-dir": tmp_path / "data",
        **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), f"https://127.0.0.1:{member.port}"),
        **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer_url),
        "initial-cluster": f"cp1={peer_url}",
        "heartbeat-interval": 10,
        "election-timeout": 100,
        "quota-backend-bytes": 1_000_000,
        "unsafe-no-fsync": "true",
        "log-level": "error",
        **tls,
        **{f"peer-{name}": value for name, value in tls.items()},
    }
    with subprocess.Popen(["./etcd", *(f"--{name}={value}" for name, value in flags.items())], cwd=folder) as process:
        try:
            member.wait_for(lambda status: status.leader_id)
            yield member
        finally:
            process.kill()


@pytest.fixture
def silent_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


def test_the_status_agrees_with_etcdctl_and_gives_ids_in_hex(etcd):
    header = etcd.ctl("put", "a", "1")["header"]
    status = etcd.ask(EtcdClient.status)
    assert (status.cluster_id, status.member_id) == (f"{header['cluster_id']:x}", f"{header['member_id']:x}")
    assert (status.leader_id, status.revision, status.version, status.alarms) == (status.member_id, 2, VERSION, ())
    assert status.database_bytes >= status.used_bytes > 0
    assert (status.term, status.learner) == (header["raft_term"], False)


def test_a_learner_that_never_started_is_a_member_without_a_name(etcd, silent_port):
    added = etcd.ctl("member", "add", "cp2", "--learner", f"--peer-urls=https://127.0.0.1:{silent_port}")
    assert set(etcd.ask(EtcdClient.members)) == {
        Member(f"{added['header']['member_id']:x}", "cp1", "127.0.0.1", peer_port=etcd.peer_port),
        Member(f"{added['member']['ID']:x}", "", "127.0.0.1", learner=True, peer_port=silent_port),
    }


def test_a_member_without_quorum_has_no_leader_but_still_lists_the_members(etcd, silent_port):
    etcd.ctl("member", "add", "cp2", f"--peer-urls=https://127.0.0.1:{silent_port}")
    etcd.wait_for(lambda status: status.leader_id is None)
    assert sorted(member.name for member in etcd.ask(EtcdClient.members)) == ["", "cp1"]


def test_a_value_is_bytes_and_an_empty_one_is_not_an_absent_one(etcd):
    etcd.ctl("put", "/registry/é?>", stdin=bytes(range(256)))
    etcd.ctl("put", "/empty", "")

    async def read(client):
        return [await client.value(key) for key in ("/registry/é?>", "/empty", "/registry")]

    assert etcd.ask(read) == [bytes(range(256)), b"", None]


def test_a_hash_stands_for_the_history_up_to_its_revision(etcd):
    etcd.ctl("put", "a", "1")
    before = etcd.ask(lambda client: client.hash_at(2))
    etcd.ctl("put", "a", "2")
    assert etcd.ask(lambda client: client.hash_at(2)) == before
    (theirs,) = etcd.ctl("endpoint", "hashkv", "--rev=3")
    assert etcd.ask(lambda client: client.hash_at(3))[1] == theirs["HashKV"]["hash"] != before[1]


def test_a_revision_that_etcd_does_not_have_is_an_error_in_its_own_words(etcd):
    for value in "123":
        etcd.ctl("put", "a", value)
    etcd.ctl("compact", "--physical", "3", check=False)
    assert etcd.ask(lambda client: client.hash_at(4))[0] == 3
    for revision, output in ((2, "has been compacted"), (99, "is a future revision")):
        with pytest.raises(EtcdError, match=f"^cp1: etcd said: .*{output}$"):
            etcd.ask(lambda client, revision=revision: client.hash_at(revision))


def test_a_full_database_shows_as_an_alarm(etcd):
    etcd.ctl("put", "large", stdin=b"x" * 1_100_000, check=False)
    assert etcd.wait_for(lambda status: status.alarms).alarms == ("NOSPACE",)


def test_a_full_database_takes_writes_again_once_it_is_compacted_defragmented_and_disarmed(etcd):
    etcd.ctl("put", "large", stdin=b"x" * 600_000)
    etcd.ctl("put", "large", stdin=b"x" * 1_100_000, check=False)
    etcd.wait_for(lambda status: status.alarms)
    with pytest.raises(EtcdError, match="database space exceeded"):
        etcd.ask(EtcdClient.try_write)
    revision = etcd.ctl("del", "large")["header"]["revision"]

    async def repair(client):
        await client.compact(revision)
        await client.compact(revision)
        await client.defragment()
        await client.disarm_alarms("CORRUPT")
        assert (await client.status()).alarms == ("NOSPACE",)
        await client.disarm_alarms()
        await client.try_write()
        return await client.status()

    status = etcd.ask(repair)
    assert (status.alarms, status.revision) == ((), revision + 2)
    assert status.database_bytes < 600_000
    assert "kvs" not in etcd.ctl("get", "--prefix", "")


def test_the_certificate_is_checked_against_the_server_name(etcd):
    assert etcd.ask(EtcdClient.status, server_name="cp1").version == VERSION
    with pytest.raises(UnreachableError):
        etcd.ask(EtcdClient.status, server_name="cp2")


def test_an_export_reaches_a_member_with_etcdctls_certificate_options(etcd, tmp_path):
    etcd.ctl("put", "/registry/a", "1")
    words = ["etcd", "export", f"--to={tmp_path}/keys", f"--endpoint=https://127.0.0.1:{etcd.port}", "-ojson"]
    files = [f"--{flag}={etcd.folder / name}" for flag, name in (("cacert", "ca"), ("cert", "crt"), ("key", "key"))]
    assert json.loads(CliRunner().invoke(app, [*words, *files]).stdout)["keys"] == 1
    assert "certificate verify failed" in CliRunner().invoke(app, [*words, *files[1:]]).stderr


def test_both_sides_insist_on_the_etcd_authority(etcd):
    authority = keys().authorities[Trust.ETCD].public
    wrong_certificate = client_context(keys(), Trust.KUBERNETES)
    wrong_certificate.load_verify_locations(cadata=authority)
    wrong_authority = ssl.create_default_context(cadata=keys().authorities[Trust.KUBERNETES].public)
    wrong_authority.load_cert_chain(etcd.folder / "crt", etcd.folder / "key")
    for tls in (ssl.create_default_context(cadata=authority), wrong_certificate, wrong_authority):
        with pytest.raises(UnreachableError, match=r"^cp1: etcd did not answer"):
            etcd.ask(EtcdClient.status, tls)


def test_the_workstations_proxy_is_not_used(etcd, silent_port, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{silent_port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert etcd.ask(EtcdClient.status).version == VERSION


def test_through_a_tunnel_a_member_answers_and_a_stopped_one_is_unreachable(etcd, host, silent_port):
    async def scenario():
        async with host.login() as shell:
            async with client_of(await shell.tunnel("127.0.0.1", silent_port)) as client:
                with pytest.raises(UnreachableError, match=r"^cp1: etcd did not answer"):
                    await client.status()
            async with client_of(await shell.tunnel("127.0.0.1", etcd.port)) as client:
                assert (await client.status()).version == VERSION

    asyncio.run(scenario())


def test_a_look_at_a_members_certificate_does_not_break_another_connection(etcd, host):
    async def scenario():
        async with host.login() as shell, client_of(etcd.port) as bystander:
            fleet = Fleet(None)
            fleet.hosts["cp1"], fleet.shells["cp1"] = Host.model_validate(HOST), shell
            for _ in range(3):
                await bystander.status()
                assert await fleet.served_certificate("cp1", etcd.port) == wanted
                # etcd's complaint that no certificate was shown comes after the handshake.
                await asyncio.sleep(0.1)
                assert (await bystander.status()).version == VERSION

    wanted = pki.as_der((etcd.folder / "crt").read_text())
    asyncio.run(scenario())


def test_a_comparison_says_why_a_member_could_not_be_asked(etcd):
    errors = {}
    etcd.ask(lambda client: compare({"cp1": client}, errors), server_name="another-name")
    assert "cp1: etcd did not answer" in errors["cp1"] and "CERTIFICATE_VERIFY_FAILED" in errors["cp1"]


def test_calls_are_logged_by_route_and_status_without_their_keys(etcd, caplog):
    caplog.set_level("DEBUG", "keelwright")
    etcd.ask(lambda client: client.value("a-private-key"))
    with pytest.raises(EtcdError):
        etcd.ask(lambda client: client.hash_at(99))
    ends = [message.partition(" (")[0] for message in caplog.messages if not message.endswith("...")]
    assert ends == ["cp1: etcd kv/range: 200", "cp1: etcd maintenance/hashkv: 400"]
