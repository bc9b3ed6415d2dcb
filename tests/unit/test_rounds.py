"""One round of steps. The test decides when each step ends, so nothing here depends on time."""

import asyncio
from collections import defaultdict

import pytest

from keelwright.engine.rounds import run_round
from keelwright.model.steps import CopyRecord


def step(name, after=""):
    return CopyRecord(host=name, reason="", after=frozenset(map(CopyRecord.key_of, after)))


class Round:
    def __init__(self, *steps):
        self.running, self.started, self.cancelled = set(), [], set()
        self._ends = defaultdict(asyncio.Future)
        self.task = asyncio.create_task(run_round(steps, self._act))

    async def _act(self, step):
        self.started.append(step.host)
        self.running.add(step.host)
        try:
            return await self._ends[step.host]
        except asyncio.CancelledError:
            # Cleaning up takes a step some turns of the loop, and the round must wait for that.
            for _ in range(3):
                await asyncio.sleep(0)
            self.cancelled.add(step.host)
            raise
        finally:
            self.running.remove(step.host)

    def fail(self, name, error):
        self._ends[name].set_exception(error)

    async def running_after(self, ended="", result=True):
        for name in ended:
            self._ends[name].set_result(result)
        for _ in range(20):
            await asyncio.sleep(0)
        return "".join(sorted(self.running))


def test_a_step_starts_as_soon_as_all_that_it_waits_for_are_done():
    async def scenario():
        run = Round(step("e", after="cd"), step("d", after="ab"), step("c", after="a"), step("b"), step("a"))
        assert [await run.running_after(ended) for ended in ("", *"acbde")] == ["ab", "bc", "b", "d", "e", ""]
        assert await run.task is True

    asyncio.run(scenario())


def test_steps_that_are_free_together_start_in_the_order_of_the_plan():
    async def scenario():
        run = Round(step("z", after="m"), step("q"), step("m"), step("b", after="m"), step("a"))
        await run.running_after("m")
        assert run.started == list("qmazb")

    asyncio.run(scenario())


@pytest.mark.parametrize("steps", [[], [step("a", after="x")]], ids=["no steps", "waiting for another round's step"])
def test_a_round_with_nothing_to_wait_for_ends(steps):
    acted = []

    async def act(each):
        acted.append(each)
        return True

    assert asyncio.run(run_round(steps, act)) is True
    assert acted == steps


def test_a_stop_starts_nothing_more_but_lets_running_steps_finish():
    async def scenario():
        run = Round(step("a"), step("b"), step("c", after="a"), step("d", after="b"))
        assert await run.running_after("a", result=False) == "b"
        assert not run.task.done()
        assert await run.running_after("b") == ""
        assert await run.task is False
        assert (run.started, run.cancelled) == (["a", "b"], set())

    asyncio.run(scenario())


def test_an_error_is_raised_once_the_other_steps_are_cancelled():
    async def scenario():
        run = Round(step("a"), step("b"), step("c"), step("d", after="a"))
        await run.running_after()
        run.fail("a", ValueError("a broke"))
        with pytest.raises(ValueError, match="a broke"):
            await run.task
        assert (run.started, run.cancelled) == (["a", "b", "c"], {"b", "c"})

    asyncio.run(scenario())


def test_cancelling_the_round_cancels_its_steps():
    async def scenario():
        run = Round(step("a"), step("b"))
        await run.running_after()
        run.task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run.task
        assert run.cancelled == {"a", "b"}

    asyncio.run(scenario())
