"""The engine's executor over a modelled world. A seeded random choice decides which step moves next."""

import asyncio
from collections.abc import Callable, Coroutine
from random import Random
from selectors import SelectSelector

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.request import Request
from tests.simulation import invariants
from tests.simulation.failures import BrokenInvariantError, StepError, require
from tests.simulation.handlers import Context, Progress, carry_out
from tests.simulation.world import World


class Scheduler(SelectSelector):
    """An event loop asks its selector to wait when no task can run. This one lets one step move instead."""

    def __init__(self, random: Random) -> None:
        super().__init__()
        self._random, self._waiting = random, dict[str, asyncio.Future]()
        # The keys of the round's steps in the plan's order, and of those that have started in their order.
        self.planned, self.started = list[str](), list[str]()
        # The steps that cannot move until another has, each with the error that it gives up with.
        self.blocked: dict[str, StepError] = {}

    def run(self, main: Coroutine):
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(self)) as runner:
            return runner.get_loop().run_until_complete(main)

    async def turn(self, key: str) -> None:
        self._waiting[key] = asyncio.Future()
        try:
            await self._waiting[key]
        finally:
            del self._waiting[key]

    def select(self, timeout=None):
        if timeout is None:
            choices = [key for key in self.planned if key in self._waiting and key not in self.started]
            choices += [key for key in self.started if key in self._waiting and key not in self.blocked]
            if choices:
                self._waiting[self._random.choice(choices)].set_result(None)
            else:
                # One that was blocked may have ended since, with its connection.
                key = next(key for key in self.blocked if key in self._waiting)
                self._waiting[key].set_exception(self.blocked[key])
        return []


class WorldExecutor:
    """It checks the invariants around each move. `on_progress` is called wherever a run or a host could die."""

    checks = ()

    def __init__(self, world: World, seed: object, on_progress: Callable[[World], None]) -> None:
        self._world, self._on_progress = world, on_progress
        self.context = Context(world, Random(str(seed)), lock_token=world.runs + 1)
        self.scheduler = Scheduler(self.context.random)
        # The request that is being carried out, which an undo replaces.
        self.request: Request | None = None
        self.done: list[steps.Step] = []

    @property
    def record(self):
        return self.context.sealed and self.context.sealed.record

    def update(self, snapshot: Snapshot) -> None:
        self.context.snapshot, self.context.sealed = snapshot, snapshot.record

    async def prepare(self, plan: steps.Plan) -> None:
        keys = [step.key for step in plan.rounds[0]]
        require(len(set(keys)) == len(keys), f"keys repeat in a round: {keys}")
        self.scheduler.planned, self.scheduler.started, self.scheduler.blocked = keys, [], {}
        # A host may fail between the observation and the first step.
        self._on_progress(self._world)

    async def failed_precondition(self, step: steps.Step) -> str | None:
        await self.scheduler.turn(step.key)
        return None if _guard_holds(self._world, step) else f"{step.guard} does not hold"

    async def execute(self, step: steps.Step) -> None:
        """The first move is made in the same turn as the check of the guard."""
        scheduler, progress, is_new = self.scheduler, carry_out(self.context, step), True
        scheduler.started.append(step.key)
        while (result := self._move(step, progress, is_new=is_new)) is not True:
            if result and not is_new:
                scheduler.blocked[step.key] = result
            else:
                scheduler.blocked = {step.key: result} if result else {}
                self._on_progress(self._world)
            is_new = False
            await scheduler.turn(step.key)
        self.done.append(step)
        scheduler.blocked = {}
        self._on_progress(self._world)

    async def drain_blockers(self, nodes) -> list:
        """Every modelled pod has a controller and no local data."""
        return []

    async def uncordon(self, node: str) -> None:
        live = self._world.nodes[node]
        self._world.store.put_node(node, {**live, "spec": {**live["spec"], "unschedulable": False}})

    def _move(self, step: steps.Step, progress: Progress, *, is_new: bool):
        """True once the step is done, its error while it waits, and None when it has more to do."""
        world, request, is_checked = self._world, self.request, self.request.command != "destroy"
        try:
            if is_new and is_checked:
                invariants.check_start(world, step, request, self.context.sealed)
            before = invariants.Before.of(world, self.context.sealed)
            result = next(progress, True)
            world.settle()
            if is_checked:
                invariants.check_effect(world, step, request, before)
        except BrokenInvariantError as error:
            error.add_note(f"at {step.title} of `{request.command}`, after {[each.title for each in self.done[-40:]]}")
            raise
        return result


def _guard_holds(world: World, step: steps.Step) -> bool:
    def is_ready(name: str, component: str) -> bool:
        if component == named.ETCD:
            name, component = host_of(name), component_of(name)
        return world.answers(name) and world.is_ready(name, component)

    match step.guard:
        case steps.StillDown(component):
            return not is_ready(step.host, component)
        case steps.NotHolding(address):
            return not (world.holder == step.host and address in world.vips)
        case steps.PodsFit(allocatable):
            return not world.load_of(step.host).excess(dict(allocatable))
        case steps.PeersReady(component, peers, needed):
            return sum(is_ready(peer, component) for peer in peers) >= needed
        case steps.MembersHaveLeader(members, needed):
            return sum(is_ready(member, named.ETCD) for member in members) >= needed
    return True
