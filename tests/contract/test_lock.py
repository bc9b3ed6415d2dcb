"""The lock, against a real sshd, sh and flock."""

import asyncio
import dataclasses
import json
import signal
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import pytest

from keelwright.clients.ssh.connection import KEEPALIVE_SECONDS
from keelwright.errors import KeelwrightError, RefusedError, UnreachableError
from keelwright.hoststate.lock import Lock
from keelwright.model import paths
from tests.contract.sshd import TIMEOUT, until

pytestmark = pytest.mark.timeout(90)

HOLDER = """
import asyncio, json, sys
from keelwright.model.access import Access
from keelwright.clients.ssh import Dialer
from keelwright.hoststate.lock import Lock

async def hold():
    lock = Lock("another process", expiry=float(sys.argv[2]))
    assert not await lock.cover([await Dialer().dial("cp1", Access(**json.loads(sys.argv[1])))], 1)
    print(json.dumps(lock.with_token_check("touch /run/late")), flush=True)
    await asyncio.Event().wait()

asyncio.run(hold())
"""


@contextmanager
def held_by_another_process(host, expiry):
    """Yields the process, and a script that it has fenced but not yet sent."""
    command = [sys.executable, "-c", HOLDER, json.dumps(dataclasses.asdict(host.access)), str(expiry)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


@asynccontextmanager
async def run_of(holder, *hosts, **options):
    """Yields a lock that covers nothing yet, and a connection of its own to each host."""
    async with AsyncExitStack() as stack:
        shells = [await stack.enter_async_context(host.login(f"cp{n}")) for n, host in enumerate(hosts, 1)]
        lock = Lock(holder, **options)
        stack.push_async_callback(lock.release)
        yield lock, *shells


async def token_of_next_run(*hosts, least_token=1):
    async with run_of("next", *hosts) as (lock, *shells):
        assert await lock.cover(shells, least_token) == {}
        for shell in shells:
            assert await shell.run(lock.with_token_check("echo mine"), "write") == "mine\n"
        return lock.token


def assert_fenced_off(host, script):
    with pytest.raises(KeelwrightError, match="this run has lost the lock"):
        host.run(script)
    assert not host.path("/run/late").exists()


def test_a_second_run_is_refused_and_told_who_holds_the_lock(host):
    holder = "CORP\\carol@laptop (`apply`, $HOME, it's 100%)"

    async def scenario():
        async with run_of(holder, host) as (lock, shell):
            await lock.cover([shell], 1)
            with pytest.raises(RefusedError) as raised:
                await token_of_next_run(host)
            assert (raised.value.code, raised.value.message) == ("locked", f"cp1: the cluster is locked by {holder}.")
            assert await shell.run(lock.with_token_check("echo still mine"), "write") == "still mine\n"

    asyncio.run(scenario())


def test_a_run_refused_on_one_host_leaves_the_others_free(host, other_host):
    async def scenario():
        async with run_of("first", other_host) as (lock, shell):
            await lock.cover([shell], 1)
            with pytest.raises(RefusedError, match=r"^cp2: "):
                await token_of_next_run(host, other_host)
            assert await token_of_next_run(host) == 1

    asyncio.run(scenario())


def test_tokens_rise_above_every_hosts_last_one_and_the_least_asked_for(host, other_host):
    assert asyncio.run(token_of_next_run(host)) == 1
    assert asyncio.run(token_of_next_run(other_host, least_token=50)) == 50
    assert asyncio.run(token_of_next_run(host, other_host, least_token=7)) == 51
    assert asyncio.run(token_of_next_run(host)) == 52


def test_a_killed_holder_blocks_nobody_and_its_script_cannot_land_late(host):
    with held_by_another_process(host, expiry=600) as (process, late):
        process.kill()
    assert asyncio.run(token_of_next_run(host)) == 2
    assert_fenced_off(host, late)


def test_heartbeats_keep_the_lock_and_without_them_it_expires(host):
    with held_by_another_process(host, expiry=3) as (process, late):
        # Each refusal comes after a wait of two seconds, so the second one is past the expiry.
        for _ in range(2):
            with pytest.raises(RefusedError, match="another process"):
                asyncio.run(token_of_next_run(host))
        process.send_signal(signal.SIGSTOP)
        asyncio.run(until(lambda: host.path(f"{paths.RUN}/token").read_text() != "1\n"))
        assert_fenced_off(host, late)
        assert asyncio.run(token_of_next_run(host)) == 2


def test_a_run_takes_its_own_lock_back_over_a_new_connection(host):
    async def scenario():
        async with run_of("first", host, host, expiry=4) as (lock, lost, fresh):
            await lock.cover([lost], 1)
            # The host still has the first connection, and hears no more from it.
            lock.write_off(lost.name)
            fresh.name = lost.name
            assert await lock.cover([fresh], 1) == {}
            assert await fresh.run(lock.with_token_check("echo mine"), "write") == "mine\n"

    asyncio.run(scenario())


def test_a_host_that_only_holds_the_lock_is_asked_nothing_until_a_script_waits_for_it(host):
    async def scenario():
        async with run_of("first", host) as (lock, shell):
            await lock.cover([shell], 1)
            intervals = [shell._ssh._keepalive_interval]
            async with shell.converse("read -r _ || true", "wait"):
                intervals.append(shell._ssh._keepalive_interval)
            return [*intervals, shell._ssh._keepalive_interval]

    assert asyncio.run(scenario()) == [0, KEEPALIVE_SECONDS, 0]


def test_a_lock_that_ends_on_its_host_takes_the_connection_with_it_so_that_the_run_takes_both_back(host):
    async def scenario():
        async with run_of("first", host) as (lock, shell):
            await lock.cover([shell], 1)
            # An empty line ends it as the expiry does.
            await lock._held[shell].send(b"\n")
            await until(lambda: not shell.is_open)
            async with host.login("cp1") as fresh:
                assert await lock.cover([fresh], 1) == {}
                assert await fresh.run(lock.with_token_check("echo mine"), "write") == "mine\n"

    asyncio.run(scenario())


def test_a_script_does_nothing_after_its_release_nor_under_the_next_holder(host):
    async def scenario():
        async with run_of("first", host) as (first, shell):
            await first.cover([shell], 1)
        late = first.with_token_check("touch /run/late")
        await asyncio.to_thread(assert_fenced_off, host, late)
        async with run_of("second", host) as (second, shell):
            await second.cover([shell], 1)
            await asyncio.to_thread(assert_fenced_off, host, late)

    asyncio.run(scenario())


def test_a_script_does_nothing_on_a_host_that_was_never_locked(host, other_host):
    async def scenario():
        async with run_of("first", host) as (lock, shell):
            await lock.cover([shell], 1)
            return lock.with_token_check("touch /run/late")

    late = asyncio.run(scenario())
    with pytest.raises(KeelwrightError, match="could not do the job"):
        other_host.run(late)
    assert not other_host.path("/run/late").exists()


async def die_during(host, script):
    async with run_of("dead", host) as (dead, shell):
        await dead.cover([shell], 1)
        running = asyncio.create_task(shell.run(dead.with_token_check(script), "write"))
        await until(host.path("/run/begun").exists)
        shell.close()
        with pytest.raises(UnreachableError):
            await running


def test_the_next_holder_waits_for_a_dead_runs_script(host):
    def is_waited_for(path):
        found = path.stat()
        return any("->" in line and f":{found.st_ino} " in line for line in Path("/proc/locks").read_text().split("\n"))

    async def scenario():
        slow = "touch /run/begun; until [ -e /run/go ]; do sleep 0.02; done; echo old >>/run/order"
        await die_during(host, slow)
        async with run_of("next", host) as (lock, shell):
            covering = asyncio.create_task(lock.cover([shell], 1))
            await until(lambda: covering.done() or is_waited_for(host.path(f"{paths.RUN}/gate")))
            assert not covering.done()
            host.put("/run/go", "")
            assert await covering == {}
            await shell.run(lock.with_token_check("echo new >>/run/order"), "write")

    asyncio.run(scenario())
    assert host.path("/run/order").read_text() == "old\nnew\n"


@pytest.mark.parametrize("binary", ["sleep", "dpkg"])
def test_a_dead_runs_script_that_hangs_is_killed_unless_it_installs_packages(host, binary):
    notes = []

    async def scenario():
        hang = f"ln -s /bin/sh /run/{binary}; /run/{binary} -c 'touch /run/begun; sleep 80; :'; touch /run/late"
        await die_during(host, hang)
        async with run_of("next", host, expiry=3, emit=notes.append) as (lock, shell):
            return await lock.cover([shell], 1)

    failed = asyncio.run(scenario())
    assert "waiting up to 3 s" in str(notes[0]) and "The lock was held by " in str(notes[0])
    if binary == "dpkg":
        assert "(dpkg)" in failed["cp1"].message
    else:
        assert failed == {}
        assert "(sleep)" in str(notes[-1])
    assert not host.path("/run/late").exists()


def test_one_holders_scripts_run_side_by_side(host):
    async def scenario():
        async with run_of("first", host) as (lock, shell):
            await lock.cover([shell], 1)
            scripts = [f"touch /run/{a}; until [ -e /run/{b} ]; do sleep 0.02; done; echo {a}" for a, b in ("ab", "ba")]
            return await asyncio.gather(
                *(shell.run(lock.with_token_check(each), "meet", timeout=TIMEOUT) for each in scripts)
            )

    assert asyncio.run(scenario()) == ["a\n", "b\n"]


def test_the_lock_extends_to_a_new_host_with_the_same_token(host, other_host):
    async def scenario():
        async with run_of("first", host, other_host) as (lock, known, new):
            await lock.cover([known], 5)
            assert await lock.cover([known, new], 99) == {}
            assert lock.token == 5
            assert await new.run(lock.with_token_check("echo mine"), "write") == "mine\n"

    asyncio.run(scenario())


def test_the_lock_does_not_extend_to_a_host_that_a_later_run_has_held(host, other_host):
    async def scenario():
        async with run_of("first", host, other_host) as (lock, known, new):
            await lock.cover([known], 5)
            await token_of_next_run(other_host, least_token=6)
            with pytest.raises(RefusedError, match="Another run has changed the cluster"):
                await lock.cover([known, new], 5)

    asyncio.run(scenario())


def test_a_host_whose_login_shell_hangs_is_given_up_on(host):
    async def scenario():
        async with run_of("first", host, expiry=1) as (lock, shell):
            return await lock.cover([shell], 1)

    host.put("/run/root/.bashrc", "sleep 600\n")
    assert asyncio.run(scenario())["cp1"].message.startswith("cp1: could not take the lock within")


@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_host_that_fails_is_reported_and_the_others_are_held(host, other_host, moment):
    async def scenario():
        async with run_of("first", host, other_host) as (lock, alive, failing):
            if moment == "before":
                other_host.power_off()
            else:
                other_host.path(f"{paths.RUN}/token").mkdir(parents=True)
            failed = await lock.cover([alive, failing], 1)
            assert list(failed) == ["cp2"]
            assert "take the lock" in failed["cp2"].message
            assert await alive.run(lock.with_token_check("echo mine"), "write") == "mine\n"

    asyncio.run(scenario())


def test_a_run_that_was_suspended_past_the_expiry_knows_that_it_has_lost_the_lock(host):
    async def scenario():
        async with run_of("sleeper", host, expiry=1) as (lock, shell):
            await lock.cover([shell], 1)
            lock.require_kept()
            # As after Ctrl-Z: the event loop, and so the heartbeats, stand still.
            time.sleep(1.3)
            await asyncio.sleep(0.05)
            with pytest.raises(KeelwrightError, match="lost the lock"):
                lock.require_kept()

    asyncio.run(scenario())


def test_a_run_that_has_deleted_the_only_host_goes_on_however_long_that_took(host):
    async def scenario():
        async with run_of("replacer", host, host, expiry=1) as (lock, shell, successor):
            await lock.cover([shell], 1)
            lock.write_off(shell.name)
            shell.close()
            await asyncio.sleep(1.3)
            lock.require_kept()
            assert not await lock.cover([successor], 1)
            assert await successor.run(lock.with_token_check("echo changed"), "change it") == "changed\n"

    asyncio.run(scenario())
