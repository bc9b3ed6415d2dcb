"""One run of a command: the product's engine and planner, with an observer and an executor for a modelled world."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from keelwright.config.addon_files import read_addons
from keelwright.engine.loop import Engine
from keelwright.errors import Code, KeelwrightError, PausedError, RefusedError
from keelwright.model import steps
from keelwright.model.reports.events import Event
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.checks.consent import Consent
from keelwright.plan.operations.restore import former_hosts
from keelwright.plan.planner import OPERATIONS, plan
from keelwright.plan.request import Request
from tests.simulation import observer
from tests.simulation.cluster_files import bootstrap_keys, keys
from tests.simulation.executor import WorldExecutor
from tests.simulation.failures import require
from tests.simulation.world import World

MOST_PLANS = 100
_REQUESTS = {kind.command.removeprefix("etcd "): kind for kind in OPERATIONS}
# By what the engine tells the operator.
_ENDINGS = {
    "The change was undone.": "undone",
    "The cluster was given back to kubeadm.": "undone",
    "Undoing the change failed too": "half-undone",
    "Undoing the change was stopped": "half-undone",
    "the migration was finished instead": "finished-instead",
    "All else is done": "incomplete",
}


class _AnyName(frozenset):
    def __contains__(self, _) -> bool:
        return True


@dataclass(frozen=True)
class Outcome:
    # "done", "paused", or "incomplete" if unreachable hosts were left out. After an error its code, or what the undoing
    # came to: "undone", "half-undone" or "finished-instead".
    code: str
    message: str
    steps: tuple[steps.Step, ...]
    remedy: str = ""
    # Whether it claims that nothing was changed.
    is_refusal: bool = False
    # One for each time that the run observed the hosts.
    plans: tuple[steps.Plan, ...] = ()
    events: tuple[Event, ...] = ()

    def __str__(self) -> str:
        return f"{self.code}: {self.message}\n" + "\n".join(step.title for step in self.steps[-40:])

    def hosts_of(self, kind: type[steps.Step], subject: str = "") -> list[str]:
        return [step.host for step in self.steps if type(step) is kind and subject in ("", step.subject)]


class Run:
    """`on_progress` is called wherever the run could be killed, or a host could fail."""

    def __init__(
        self,
        world: World,
        seed: object = 0,
        on_progress: Callable[[World], None] = lambda _: None,
        planner: Callable[[Request, Snapshot], steps.Plan] = plan,
    ) -> None:
        self._world, self._planner, self._executor = world, planner, WorldExecutor(world, seed, on_progress)
        self._plans: list[steps.Plan] = []
        self._events: list[Event] = []
        self.stop = asyncio.Event()
        # The hosts whose connection a test has dropped.
        self.dropped: list[str] = []

    def run(
        self, spec: ClusterSpec, command: str = "apply", *, allow_outage: bool = False, under=None, **options
    ) -> Outcome:
        """The operator consents to every removal and downgrade, unless `under` holds the request to a saved plan."""
        world = self._world
        world.runs += 1
        world.settle()
        request = _REQUESTS[command](spec, f"run-{world.runs}", **self._completed(spec, command, options))
        request, consent = under(request) if under else (request, Consent(_AnyName(), allow_outage, _AnyName()))
        world.written_off |= {name for name in request.fenced if name in world.machines and not world[name].is_on}
        watching = observer.WorldObserver(world, spec, self.dropped)
        engine = Engine(watching, self._plan, self._executor, self.stop, self._events.append)
        try:
            self._executor.scheduler.run(engine.run(request, consent))
        except KeelwrightError as error:
            if isinstance(error, PausedError) and error.code != Code.STOPPED:
                return self._outcome("paused", f"{error.message} {error.remedy}")
            code = next((code for text, code in _ENDINGS.items() if text in error.message + error.remedy), error.code)
            return self._outcome(code, error.message, remedy=error.remedy, is_refusal=isinstance(error, RefusedError))
        return self._outcome("done", "")

    def _completed(self, spec: ClusterSpec, command: str, options: dict) -> dict:
        """With what the public API adds to the operator's options."""
        world = self._world
        if command == "restore":
            backup, self._executor.context.restoring = world.backups[options["backup"]]
            former = observer.observe(world, former_hosts(spec, backup.record), backup.record.spec.provider.type)
            return options | {"backup": backup, "former": former}
        if command == "apply":
            return options | {"keys": bootstrap_keys(spec), "addon_contents": read_addons(spec)}
        if command == "rotate":
            return options | {"keys": keys(world.runs)}
        return options | {"name": spec.name} if command == "destroy" else options

    async def _plan(self, request: Request, snapshot: Snapshot) -> steps.Plan:
        require(
            len(self._plans) < MOST_PLANS,
            f"the run goes in circles: {[each.title for each in self._executor.done[-40:]]}",
        )
        self._executor.request = request
        self._plans.append(self._planner(request, snapshot))
        return self._plans[-1]

    def _outcome(self, code: str, message: str, **more) -> Outcome:
        return Outcome(
            code, message, tuple(self._executor.done), plans=tuple(self._plans), events=tuple(self._events), **more
        )
