"""One round of a plan: every step starts as soon as those that it waits for are done."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from graphlib import TopologicalSorter

from keelwright.model.steps import Step


async def run_round(steps: Sequence[Step], act: Callable[[Step], Awaitable[bool]]) -> bool:
    """Returns whether all were done. `act` returns False to start no more; its error cancels the rest."""
    by_key = {step.key: step for step in steps}
    position = {key: index for index, key in enumerate(by_key)}
    order = TopologicalSorter({key: step.after & by_key.keys() for key, step in by_key.items()})
    order.prepare()
    running: dict[asyncio.Future[bool], str] = {}
    # asyncio.wait would visit every running step at the end of each.
    ended: asyncio.Queue[asyncio.Future[bool]] = asyncio.Queue()
    task: asyncio.Future[bool]
    going_on = True
    try:
        while True:
            if going_on and ended.empty():
                for key in sorted(order.get_ready(), key=position.__getitem__):
                    running[task := asyncio.ensure_future(act(by_key[key]))] = key
                    task.add_done_callback(ended.put_nowait)
            if not running:
                return going_on
            task = await ended.get()
            going_on &= task.result()
            order.done(running.pop(task))
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
