"""Hosts that pass archives on to each other: real sshds, each with an address of its own on loopback."""

import asyncio
import hashlib
import os
import random
import socket
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from ipaddress import IPv4Address

import pytest

from keelwright.artifacts.formats.archive import Archive, pack
from keelwright.bundle.opened import LocalBundle
from keelwright.clients.ssh.script import RunningScript
from keelwright.execute import Context
from keelwright.execute.host import relay
from keelwright.execute.host.uploads import fetch_artifacts, upload
from keelwright.fleet import Fleet
from keelwright.hoststate.lock import Lock
from keelwright.model import paths, ports, steps
from keelwright.model.catalog.artifacts import Artifact, contents_of, extra_image
from keelwright.model.dual_stack import Pair
from tests.contract.ports import free_port
from tests.contract.sshd import running_sshd, until
from tests.unit.bundle_samples import artifact_part, bundle_with, program_text
from tests.unit.samples import record

pytestmark = pytest.mark.timeout(90)

NAMES = [f"w{number}" for number in range(1, 7)]
SIZE = 200_000


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with ExitStack() as stack:
        yield {name: stack.enter_context(running_sshd(tmp_path_factory.mktemp("sshd"))) for name in NAMES}


@dataclass
class Rig:
    """Also the run's cache, with one archive."""

    hosts: dict
    archive: Archive
    content: bytes
    uploads: Counter = field(default_factory=Counter)
    notes: list = field(default_factory=list)

    def require_verifiable(self, wanted):
        """It downloads nothing."""

    async def get(self, artifact, architecture):
        return self.archive

    @asynccontextmanager
    async def running(self, bundle=None):
        fleet, lock = Fleet(None), Lock("a test")
        async with AsyncExitStack() as stack:
            for name, host in self.hosts.items():
                fleet.shells[name] = await stack.enter_async_context(host.login(name))
                addresses = Pair(IPv4Address(address_of(name)), None, False)
                fleet.hosts[name] = record().spec.hosts[0].model_copy(update={"name": name, "addresses": addresses})
            await lock.cover(fleet.shells.values(), least_token=1)
            context = Context(fleet, lock, self, bundle=bundle, emit=self.notes.append)
            stack.push_async_callback(lock.release)
            stack.push_async_callback(context.relay.close)
            await fetch_artifacts(context, list(map(self.step, NAMES)))
            yield context

    def step(self, name):
        return steps.Upload(host=name, reason="", artifact=self.archive.artifact, architecture="amd64")

    async def bring(self, context, names=NAMES):
        await asyncio.gather(*(upload(context, self.step(name)) for name in names))

    def run(self, bundle=None, after_the_first=lambda: None):
        async def once():
            async with self.running(bundle) as context:
                await self.bring(context, NAMES[:1])
                after_the_first()
                await self.bring(context, NAMES[1:])
                assert self.traces() == []

        asyncio.run(once())
        artifact = self.archive.artifact
        for host in self.hosts.values():
            assert host.path(f"{paths.unpacked(artifact)}/{contents_of(artifact)[0]}").read_bytes() == self.content
        return sorted(name for name, count in self.uploads.items() if count >= SIZE)

    def traces(self):
        left = [each for host in self.hosts.values() for each in host.path(paths.BINARIES).glob("**/.[ir]*")]
        return left + list(filter(listens, NAMES))


def address_of(name):
    return f"127.0.9.{name[1:]}"


def listens(name):
    with socket.socket() as client:
        return client.connect_ex((address_of(name), ports.RELAY)) == 0


@pytest.fixture
def rig(hosts, tmp_path, monkeypatch, request):
    artifact = getattr(request, "param", Artifact("runc", tmp_path.name))
    content, target = random.Random(1).randbytes(SIZE), tmp_path / "archive"
    (tmp_path / "file").write_bytes(content)
    pack(artifact, dict.fromkeys(contents_of(artifact), tmp_path / "file"), target)
    digest = hashlib.sha256(target.read_bytes()).hexdigest()
    rig, send = Rig(hosts, Archive(artifact, target, digest, target.stat().st_size), content), RunningScript.send

    async def counted(script, data):
        rig.uploads[script._host] += len(data)
        await send(script, data)

    monkeypatch.setattr(RunningScript, "send", counted)
    monkeypatch.setattr(ports, "RELAY", free_port())
    return rig


def test_the_workstation_sends_one_copy_to_hosts_that_all_begin_at_once(rig):
    async def run():
        async with rig.running() as context:
            await rig.bring(context)

    asyncio.run(run())
    assert SIZE < rig.uploads.total() < 1.5 * SIZE
    assert all(host.path(f"{paths.unpacked(rig.archive.artifact)}/runc").exists() for host in rig.hosts.values())


def test_a_taker_passes_on_what_it_took_when_the_first_holder_fails(rig, monkeypatch):
    monkeypatch.setattr(relay, "RECEIVERS_PER_SOURCE", 1)

    async def run():
        async with rig.running() as context:
            await rig.bring(context, ["w1", "w2"])
            rig.hosts["w1"].path(f"{relay.SERVED}/{rig.archive.sha256}").unlink()
            for name in NAMES[2:]:
                await rig.bring(context, [name])

    asyncio.run(run())
    assert [name for name in NAMES if rig.uploads[name] >= SIZE] == ["w1", "w3"]


def test_a_member_of_a_local_bundle_is_sent_once(rig, tmp_path):
    artifact = rig.archive.artifact
    rig.content = program_text(artifact, "runc", SIZE)
    bundle = bundle_with(tmp_path, [artifact_part(tmp_path, artifact, size=SIZE)])
    assert rig.run(LocalBundle(bundle, lambda line: None)) == ["w1"]


@pytest.mark.parametrize("rig", [extra_image("example.com/private:1")], indirect=True)
def test_an_image_of_the_users_travels_only_over_ssh(rig):
    assert rig.run() == NAMES


@pytest.mark.parametrize(("may_have_clients", "niceness"), [(True, 15), (False, os.nice(0))])
def test_unpacking_yields_the_processor_only_where_there_may_be_clients(rig, may_have_clients, niceness):
    note = f"{paths.BINARIES}/niceness"
    spy = f'#!/bin/sh\nnice >{note}; rm "$0"; exec /usr/bin/zstd "$@"\n'
    rig.hosts["w1"].put("/usr/local/bin/zstd", spy, 0o755)

    async def run():
        async with rig.running() as context:
            context.may_have_clients = may_have_clients
            await rig.bring(context, ["w1"])

    asyncio.run(run())
    assert int(rig.hosts["w1"].path(note).read_text()) == niceness


def test_archives_that_a_power_cut_left_go_with_the_next_delivery(rig):
    rig.hosts["w2"].put(f"{relay.SERVED}/old", "an archive")
    assert rig.run() == ["w1"]


def test_a_holders_damaged_copy_is_never_used(rig):
    def damage():
        rig.hosts["w1"].path(f"{relay.SERVED}/{rig.archive.sha256}").write_bytes(bytes(rig.archive.size))

    assert len(rig.run(after_the_first=damage)) > 1
    assert "wrong digest" in rig.notes[0].text


def test_hosts_whose_port_is_taken_get_all_from_the_workstation(rig):
    async def run():
        async with rig.running() as context:
            await rig.bring(context)

    with ExitStack() as stack:
        for name in NAMES:
            stack.enter_context(socket.create_server((address_of(name), ports.RELAY)))
        asyncio.run(run())
    assert all(rig.uploads[name] >= SIZE for name in NAMES)
    assert ["nothing could listen" in note.text for note in rig.notes] == [True]


def test_a_holder_serves_only_its_archives_and_not_as_root(rig):
    async def run():
        async with rig.running() as context:
            await rig.bring(context, ["w1"])
            ask = (
                f"curl -s --noproxy '*' --path-as-is -o /dev/null -w '%{{http_code}} ' {address_of('w1')}:{ports.RELAY}"
            )
            script = "; ".join(f"{ask}/{path}" for path in (rig.archive.sha256, "0" * 64, "", "../runc"))
            script += f"; ss -Hltne src {address_of('w1')}:{ports.RELAY} | grep -o 'uid:[0-9]*'"
            return await context.fleet.shell("w2").run(script, "ask")

    assert asyncio.run(run()).split() == ["200", "404", "404", "404", "uid:65534"]


def test_a_run_whose_connection_ends_leaves_no_listener_and_no_archive(rig):
    async def run():
        async with rig.running() as context:
            await rig.bring(context, ["w1"])
            assert len(rig.traces()) == 2
            context.fleet.shell("w1").close()
            await until(lambda: not rig.traces())

    asyncio.run(run())


def test_a_run_that_has_lost_its_lock_serves_no_more(rig, monkeypatch):
    monkeypatch.setattr(relay, "_SECONDS_BETWEEN_CHECKS", 0.1)

    async def run():
        async with rig.running() as context:
            await rig.bring(context, ["w1"])
            assert listens("w1")
            await context.lock.release()
            await until(lambda: not rig.traces())

    asyncio.run(run())
