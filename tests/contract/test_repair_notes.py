"""What `reconcile` keeps on a host, and how it makes way for an operator, against a real sshd, sh and flock."""

import asyncio

import pytest

from keelwright.errors import RefusedError
from keelwright.hoststate import repair_notes
from keelwright.hoststate.lock import MAKES_WAY
from keelwright.model import paths
from keelwright.model.state.repair_notes import Mark
from tests.contract.test_lock import run_of, token_of_next_run

pytestmark = pytest.mark.timeout(180)


def test_a_mark_keeps_its_age_within_an_episode(host):
    async def scenario():
        async with host.login("cp1") as shell:
            assert await repair_notes.write([shell], {"tries:repair:w1": Mark(1), "told:a": Mark()}, ())
            await shell.run(f"echo 0 0.5 0.5 1e3 >{paths.REPAIR_MARKS}/down:w1", "make an old mark")
            marks = []
            for episode in ("1e3", "1000"):
                await repair_notes.write([shell], {"down:w1": Mark(episode=episode)}, ["told:a"])
                marks.append((await repair_notes.read([shell])).marks)
            return marks

    same, other = asyncio.run(scenario())
    assert (sorted(same), same["tries:repair:w1"].count) == (["down:w1", "tries:repair:w1"], 1)
    assert same["down:w1"].age > same["down:w1"].idle
    assert other["down:w1"].age == other["down:w1"].idle


def test_an_operator_waits_until_reconcile_has_made_way_and_a_second_copy_does_not(host, other_host):
    async def scenario():
        async with run_of(f"{MAKES_WAY}first", other_host) as (lock, shell):
            await lock.cover([shell], 1)
            async with run_of(f"{MAKES_WAY}second", other_host) as (second, its_shell):
                with pytest.raises(RefusedError, match="locked by unattended: first"):
                    await second.cover([its_shell], 1)
            assert (await repair_notes.read([shell])).lock_holder == f"{MAKES_WAY}first"
            assert not await repair_notes.is_lock_wanted([shell])
            # It gets one of the two hosts at once, and must give that up and take it again.
            operator = asyncio.create_task(token_of_next_run(host, other_host))
            touched = set()
            while len(touched) < 2:
                assert not operator.done(), operator.result()
                if await repair_notes.is_lock_wanted([shell]):
                    touched.add(await shell.run(f"stat -c %y {paths.RUN}/wanted", "see when it last asked"))
            await lock.release()
            assert await operator == 2
            assert not await repair_notes.is_lock_wanted([shell])

    asyncio.run(scenario())
