"""`reconcile` over a modelled world: the product's passes, decisions and engine."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime

from keelwright.engine.facts import discover
from keelwright.engine.loop import Engine
from keelwright.engine.reconciler import Reconciler
from keelwright.errors import UnreachableError
from keelwright.model import services as named
from keelwright.model.reports.repairs import ReconcileReport
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import FailedBackup, LastBackup
from keelwright.model.state.repair_notes import Mark, Notes, merged
from keelwright.model.steps import TakeBackup
from keelwright.model.steps.tools import UploadTool
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.repair.actions import View
from keelwright.plan.repair.applied_file import applied_file
from tests.simulation.events import aged, damaged, in_turn, stopped, wiped
from tests.simulation.executor import WorldExecutor
from tests.simulation.failures import require
from tests.simulation.observer import WorldObserver, gather_facts
from tests.simulation.operations import THREE
from tests.simulation.run import MOST_PLANS
from tests.simulation.scenarios import Operation, succeed
from tests.simulation.world import World


@dataclass
class Surroundings:
    """What only `reconcile` looks at, and all its copies share."""

    # By control-plane node and its boot, then by name: the mark, and when it was first and last written.
    marks: dict[tuple[str, int], dict[str, tuple[Mark, datetime, datetime]]] = field(default_factory=dict)
    lock_holder: str | None = None
    failed_backups: set[str] = field(default_factory=set)


class _Observer(WorldObserver):
    def __init__(self, world: World, spec: ClusterSpec, around: Surroundings) -> None:
        super().__init__(world, spec)
        self._around = around

    async def observe(self, hosts):
        snapshot = await super().observe(hosts)
        failed = LastBackup(1, failure=FailedBackup(self._world.now, "the bucket does not answer"))
        states = {name: replace(snapshot.hosts[name], last_backup=failed) for name in self._around.failed_backups}
        statuses = {
            name: replace(status, database_bytes=(500 if self._is_bloated(name) else 100) << 20, used_bytes=90 << 20)
            for name, status in snapshot.etcd.statuses.items()
        }
        return replace(snapshot, hosts={**snapshot.hosts, **states}, etcd=replace(snapshot.etcd, statuses=statuses))

    def _is_bloated(self, member: str) -> bool:
        return any(member in store.bloated for store in self._world.stores.values())


class Copy:
    """One process of `reconcile`, and its `Site`."""

    is_stopping = False

    def __init__(self, world: World, file: ClusterSpec, around: Surroundings | None = None, every: float = 60) -> None:
        self.world, self.around, self._file, self._every = world, around or Surroundings(), file, every
        self.notices, self.runs, self.locks, self.stop = [], [], 0, asyncio.Event()
        # Called between the decision and the lock, and wherever a run could be killed.
        self.before_lock: Callable[[], object] = lambda: None
        self.on_progress: Callable[[World], object] = lambda _: None
        self._reconciler, self._replicas = Reconciler(file.name, self), ()

    @property
    def steps(self) -> list:
        return [step for run in self.runs for step in run]

    def run_pass(self) -> ReconcileReport:
        """It never waits, so each run can have an event loop of its own."""
        try:
            self._reconciler.run_pass().send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("the pass waits for something")

    async def observe(self) -> View:
        self.world.settle()
        if (sealed := gather_facts(self.world, self._file).record) is None:
            raise UnreachableError("No host answers.")
        spec, self._replicas = applied_file(self._file, sealed.record), sealed.record.state_replicas
        observer = _Observer(self.world, spec, self.around)
        with asyncio.Runner() as runner:
            snapshot = runner.get_loop().run_until_complete(discover(observer, spec))
            snapshot = runner.get_loop().run_until_complete(observer.inspect(spec, snapshot))
        run_id = f"pass-{self.world.runs}-{id(self)}"
        return View(snapshot, sealed.record, await self.read_notes(), spec, run_id, "robot", self._every)

    def _stores(self) -> list[dict]:
        up = filter(self.world.answers, self._replicas)
        return [self.around.marks.setdefault((name, self.world[name].boots), {}) for name in up]

    async def read_notes(self) -> Notes:
        def read(mark: Mark, *times: datetime) -> Mark:
            age, idle = ((self.world.now - time).total_seconds() for time in times)
            return replace(mark, age=age, idle=idle)

        holder = self.around.lock_holder
        return merged([Notes({name: read(*each) for name, each in store.items()}, holder) for store in self._stores()])

    async def write_notes(self, put, drop=()) -> bool:
        now = self.world.now
        for store in self._stores():
            for name in drop:
                store.pop(name, None)
            for name, mark in put.items():
                goes_on = name in store and store[name][0].episode == mark.episode
                store[name] = mark, store[name][1] if goes_on else now, now
        return bool(self._stores())

    async def run(self, action, planner, confirm) -> None:
        self.before_lock()
        world, plans = self.world, []
        world.runs, self.locks, self.stop = world.runs + 1, self.locks + 1, asyncio.Event()
        executor = WorldExecutor(world, world.runs, self.on_progress)
        self.runs.append(executor.done)

        async def plan(request, snapshot):
            require(len(plans) < MOST_PLANS, f"the run goes in circles: {[step.title for step in executor.done[-40:]]}")
            executor.request = request
            plans.append(planner(request, snapshot))
            return plans[-1]

        engine = Engine(_Observer(world, action.request.spec, self.around), plan, executor, self.stop)
        executor.scheduler.run(engine.run(action.request, action.consent, confirm))
        self.around.failed_backups -= {step.host for step in executor.done if isinstance(step, TakeBackup)}

    async def back_off(self) -> None:
        """No other copy runs at the same time."""

    def notify(self, notice) -> None:
        self.notices.append(notice)

    def scrubbed(self, text: str) -> str:
        return text


def _bring_kubectl(world: World) -> None:
    """After a power cut. A download may fail for good, so `reconcile` begins no run for that alone."""
    left = plan(ApplyRequest(THREE, "afterwards"), gather_facts(world, THREE)).steps if world.failed else ()
    if left and all(isinstance(step, UploadTool) for step in left):
        succeed(world, THREE)


def _unattended(name: str, first, **options) -> Operation:
    return Operation(f"{name} with nobody there", THREE, None, "reconcile", options, first=first, then=_bring_kubectl)


OPERATIONS = (
    _unattended("start stopped units", in_turn(stopped(named.ETCD, "cp2"), stopped(named.KUBELET, "w1"))),
    _unattended("rebuild a wiped control-plane node", wiped("cp1")),
    _unattended("rebuild a damaged member", damaged("cp2")),
    _unattended("renew the certificates", aged(days=3000), renews=True),
)
