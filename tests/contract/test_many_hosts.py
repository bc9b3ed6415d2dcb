"""More hosts than may be connected at once. One real sshd stands for all of them."""

import asyncio

import pytest

from keelwright import fleet as fleets
from keelwright.clients.ssh import pool
from keelwright.clients.ssh.hop import Hop
from keelwright.errors import UnreachableError
from keelwright.fleet import Fleet
from keelwright.hoststate import lock as locks
from tests.unit.samples import record

pytestmark = pytest.mark.timeout(90)


class Machines:
    def __init__(self, accesses):
        self.accesses = accesses
        self.hosts = [record().spec.hosts[0].model_copy(update={"name": name}) for name in accesses]

    async def locate(self, hosts):
        return {host.name: self.accesses[host.name] for host in hosts}


@pytest.fixture
def open_at_each_login(monkeypatch):
    for module, bound in ((pool, "MOST_BUSY"), (pool, "MOST_IDLE"), (fleets, "DIALS_AT_ONCE")):
        monkeypatch.setattr(module, bound, 1)
    made, counts, log_in = [], [], Hop.log_in

    async def counted(*arguments, **options):
        made.append(await log_in(*arguments, **options))
        counts.append(sum(not each.is_closed() for each in made))
        return made[-1]

    monkeypatch.setattr(Hop, "log_in", counted)
    return counts


def with_fleet(accesses, work):
    async def run():
        fleet = Fleet(machines := Machines(accesses))
        try:
            await fleet.reach(machines.hosts)
            return await work(fleet)
        finally:
            await fleet.close()

    return asyncio.run(run())


def test_every_host_is_asked_over_few_connections(host, open_at_each_login):
    async def ask_all(fleet):
        return await asyncio.gather(*(shell.run(f"echo {name}", "answer") for name, shell in fleet.shells.items()))

    names = [f"w{number}" for number in range(6)]
    assert [output.strip() for output in with_fleet(dict.fromkeys(names, host.access), ask_all)] == names
    assert max(open_at_each_login) <= 3 and len(open_at_each_login) <= 2 * len(names)


def test_a_tunnel_outlasts_the_use_of_other_hosts(host, open_at_each_login):
    async def greeting(fleet):
        port = await fleet.shell("cp1").tunnel("127.0.0.1", host.access.port)
        for name in ("cp1", "w1", "w2"):
            await fleet.shell(name).run("true", "answer")
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        output = await reader.readexactly(4)
        writer.close()
        return output

    assert with_fleet(dict.fromkeys(("cp1", "w1", "w2"), host.access), greeting) == b"SSH-"


def test_a_host_that_died_while_its_connection_was_closed_is_unseen(host, other_host, open_at_each_login):
    async def ask(fleet):
        host.power_off()
        with pytest.raises(UnreachableError, match=r"^w1: "):
            await fleet.shell("w1").run("true", "answer")
        await fleet.reach(list(fleet.hosts.values()))
        return list(fleet.unobserved), list(fleet.shells)

    assert with_fleet({"w1": host.access, "w2": other_host.access}, ask) == (["w1"], ["w2"])


def test_the_lock_is_taken_in_batches_and_keeps_every_connection(host, other_host, open_at_each_login, monkeypatch):
    monkeypatch.setattr(locks, "TAKEN_AT_ONCE", 1)

    async def change(fleet):
        lock = locks.Lock("a test")
        assert await lock.cover(fleet.shells.values(), least_token=7) == {}
        logins = len(open_at_each_login)
        output = [
            await shell.run(lock.with_token_check("echo changed"), "change") for shell in [*fleet.shells.values()] * 2
        ]
        await lock.release()
        return output, len(open_at_each_login) - logins

    assert with_fleet({"w1": host.access, "w2": other_host.access}, change) == (["changed\n"] * 4, 0)
