"""What real members show of damage to their files."""

import asyncio
import os
import subprocess
from unittest.mock import AsyncMock, MagicMock

import pytest

from keelwright.clients.etcd import EtcdClient, EtcdError
from keelwright.clients.etcd.agreement import compare
from keelwright.clients.etcd.failed_starts import FailedStart, parse
from keelwright.execute.etcd import member_repair
from keelwright.execute.host import units
from keelwright.model.steps import Start
from tests.contract.etcd_members import three_members
from tests.contract.plain_etcd import VERSION, etcd_programs, running_etcd, until


@pytest.fixture
def members(tmp_path_factory, tmp_path):
    binaries = etcd_programs(tmp_path_factory.getbasetemp())
    # Until its first snapshot, a member of 3.5 knows no peers at its start, and compares itself with none.
    flags = "--experimental-compact-hash-check-time=200ms", "--snapshot-count=2"
    with three_members(binaries, VERSION, tmp_path, *flags) as running:
        yield running


def ask(members, question):
    async def once():
        clients = {member.name: EtcdClient(member.name, member.store.url, None) for member in members}
        try:
            return await question(clients)
        finally:
            await asyncio.gather(*(client.close() for client in clients.values()))

    return asyncio.run(once())


def status(member):
    return ask([member], lambda clients: clients[member.name].status())


def test_the_majority_names_an_overwritten_value_and_clears_the_alarm_that_it_causes(members):
    bad, *good = members
    assert ask(members, compare).agreeing == {"cp1", "cp2", "cp3"}
    bad.overwrite(bad.database)
    assert ask(members, compare).damaged(3) == {"cp1": "its data differs from that of the majority (cp2, cp3)"}
    two = ask(members[:2], compare)
    assert (two.damaged(3), two.undecided(3)) == ({}, ["cp1", "cp2"])

    good[0].store.compact()
    until(lambda: all("CORRUPT" in status(member).alarms for member in good))
    with pytest.raises(EtcdError, match="corrupt cluster"):
        ask(good, lambda clients: clients["cp2"].try_write())
    assert list(ask(members, compare).damaged(3)) == ["cp1"]

    bad_id = status(bad).member_id
    bad.stop()

    def is_removed():
        try:
            ask(good, lambda clients: clients["cp2"].remove(bad_id))
        except EtcdError as error:
            return "member not found" in error.output
        return True

    until(lambda: {status(each).leader_id for each in good} <= {status(each).member_id for each in good})
    until(is_removed)
    ask(good, lambda clients: clients["cp2"].disarm_alarms("CORRUPT"))
    ask(good, lambda clients: clients["cp2"].try_write())


def test_a_sound_member_that_restarts_beside_a_damaged_one_names_it(members):
    bad, sound, _ = members
    bad.overwrite(bad.database)
    sound.stop()
    assert sound.fails_to_start()
    assert parse(sound.log) == FailedStart(differs_from=frozenset({bad.peer_url}))


def test_damaged_files_are_told_from_other_reasons_not_to_start(members):
    member = members[0]
    member.stop()
    command, member.command = member.command, (*member.command, f"--listen-peer-urls={members[1].peer_url}")
    assert member.fails_to_start()
    assert parse(member.log) == FailedStart()

    member.command, log = command, member.wal.read_bytes()
    member.overwrite(member.wal)
    assert member.fails_to_start()
    assert "crc mismatch" in parse(member.log).unreadable

    member.wal.write_bytes(log)
    member.start()
    until(lambda: parse(member.log) == FailedStart())

    member.stop()
    with member.database.open("r+b") as database:
        database.write(b"\1" * 2 * os.sysconf("SC_PAGESIZE"))
    assert member.fails_to_start()
    assert "invalid database" in parse(member.log).unreadable


def test_a_store_that_is_made_from_a_snapshot_does_not_keep_the_old_ones_alarm(tmp_path_factory, tmp_path, monkeypatch):
    binaries, snapshot = etcd_programs(tmp_path_factory.getbasetemp()), tmp_path / "snapshot"
    with running_etcd(binaries, tmp_path / "old") as old:
        old.post("maintenance/alarm", action="ACTIVATE", memberID="7", alarm="CORRUPT")
        subprocess.run([binaries / "etcdctl", f"--endpoints={old.url}", "snapshot", "save", snapshot], check=True)
    subprocess.run([binaries / "etcdutl", "snapshot", "restore", snapshot, f"--data-dir={tmp_path}/new"], check=True)

    async def start(url):
        client, context = EtcdClient("cp1", url, None), MagicMock()
        context.fleet.etcd = AsyncMock(return_value=client)

        async def until_ready(*_):
            await asyncio.to_thread(until, lambda: not new.post("maintenance/alarm", action="GET").get("alarms"))

        monkeypatch.setattr(units, "start", until_ready)
        assert (await client.status()).alarms == ("CORRUPT",)
        await member_repair.start(context, Start(host="cp1", component="etcd", reason=""))
        await client.try_write()
        await client.close()

    with running_etcd(binaries, tmp_path / "new") as new:
        asyncio.run(start(new.url))
