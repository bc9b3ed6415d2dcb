"""The engine's loop over a modelled world: observe, plan, run the first round, and again."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from keelwright.errors import KeelwrightError
from keelwright.model import steps
from keelwright.model.snapshot import Snapshot
from keelwright.model.spec import ClusterSpec
from keelwright.plan import Request, plan
from keelwright.plan.consent import Consent, require_consent
from keelwright.plan.teardown import plan_teardown
from tests.simulation import invariants
from tests.simulation.cluster_files import keys
from tests.simulation.handlers import Context, Progress, carry_out
from tests.simulation.machine import Machine
from tests.simulation.observer import observe
from tests.simulation.world import BrokenInvariantError, StepError, World, require

MOST_REPEATS = 4
MOST_PLANS = 60
_FAILED_GATES = {"not-ready", "join", "verify"}


@dataclass(frozen=True)
class Outcome:
    # "done", "paused", "undone", "incomplete" if silent hosts were left out, or the code of the error.
    code: str
    message: str
    steps: tuple[steps.Step, ...]

    def __str__(self) -> str:
        return f"{self.code}: {self.message}\n" + "\n".join(step.title for step in self.steps[-40:])

    def hosts_of(self, kind: type[steps.Step], subject: str = "") -> list[str]:
        return [step.host for step in self.steps if type(step) is kind and subject in ("", step.subject)]


class Engine:
    """One run. `on_progress` is called wherever the run could be killed, or a host could fail."""

    def __init__(
        self,
        world: World,
        seed: object = 0,
        on_progress: Callable[[World], None] = lambda _: None,
        planner: Callable[[Request, Snapshot], steps.Plan] = plan,
    ) -> None:
        self._planner = planner
        self._world, self._random, self._on_progress = world, Random(str(seed)), on_progress
        self._done: list[steps.Step] = []
        self._context: Context | None = None

    def run(self, spec: ClusterSpec, command: str = "apply", *, allow_outage: bool = False, **options) -> Outcome:
        self._allow_outage = allow_outage
        request = Request(spec, "", command=command, **options)
        try:
            last = self._converge(request)
        except (StepError, KeelwrightError) as error:
            return self._outcome(self._aftermath(error, request), str(error))
        if last.unreachable:
            return self._outcome("incomplete", str(last.unreachable))
        return self._outcome("paused", " ".join(last.pause)) if last.pause else self._outcome("done", "")

    def _outcome(self, code: str, message: str) -> Outcome:
        return Outcome(code, message, tuple(self._done))

    def _aftermath(self, error: StepError | KeelwrightError, request: Request) -> str:
        journal = self._context.sealed.record.journal if self._context and self._context.sealed else None
        can_undo = journal and journal.changing_file and journal.previous and not journal.past_return
        if not (can_undo and error.code in _FAILED_GATES):
            return error.code
        try:
            self._converge(replace(request, command="rollback"), is_undoing=True)
        except (StepError, KeelwrightError) as second:
            return f"undoing failed ({second})"
        return "undone"

    def _converge(self, request: Request, *, is_undoing: bool = False) -> steps.Plan:
        world = self._world
        world.runs += 1
        world.settle()
        request = replace(request, run_id=f"run-{world.runs}")
        tries: Counter[tuple[str, str]] = Counter()
        for turn in range(MOST_PLANS):
            snapshot = observe(world, request.spec)
            self._context = Context(world, self._random, snapshot, snapshot.record)
            if turn == 0 and snapshot.record is None:
                request = replace(request, keys=keys())
            planned = self._plan(request, snapshot)
            if not is_undoing:
                anyone = frozenset({*snapshot.hosts, *snapshot.unseen})
                require_consent(planned, snapshot, Consent(anyone, self._allow_outage))
            if not planned.steps or (self._round(planned.rounds[0], request, tries) and len(planned.rounds) == 1):
                return planned
        raise BrokenInvariantError(f"the run goes in circles\n{self._outcome('', '')}")

    def _plan(self, request: Request, snapshot: Snapshot) -> steps.Plan:
        if request.command == "destroy":
            return plan_teardown(request.spec, snapshot, fenced=request.fenced, discard_data=request.discard_data)
        return self._planner(request, snapshot)

    def _round(self, todo: tuple[steps.Step, ...], request: Request, tries: Counter) -> bool:
        waiting = {step.key: step for step in todo}
        require(len(waiting) == len(todo), f"keys repeat in a round: {[step.key for step in todo]}")
        needs = {key: set(step.after & waiting.keys()) for key, step in waiting.items()}
        running: dict[str, tuple[steps.Step, Progress]] = {}
        blocked: dict[str, StepError] = {}
        stage, going_on = self._stage(), True
        while True:
            startable = [key for key in waiting if not needs[key]] if going_on else []
            choices = startable + [key for key in running if key not in blocked]
            if not choices:
                if blocked:
                    raise next(iter(blocked.values()))
                require(not (going_on and waiting), f"these wait for each other: {list(waiting)}")
                return going_on
            key = self._random.choice(choices)
            is_new = key in waiting
            if is_new:
                step = waiting.pop(key)
                tries[stage, key] += 1
                if tries[stage, key] > MOST_REPEATS:
                    raise StepError(f"{step.title} is planned again and again: {step.reason}", "no-progress")
                if not guard_holds(self._world, step):
                    going_on = False
                    continue
                running[key] = step, carry_out(self._context, step)
            result = self._advance(*running[key], request, is_new=is_new)
            if isinstance(result, StepError):
                blocked[key] = result
                if not is_new:
                    continue
            elif result:
                self._done.append(running.pop(key)[0])
                for each in needs.values():
                    each.discard(key)
            blocked = {key: result} if isinstance(result, StepError) else {}
            self._on_progress(self._world)

    def _advance(self, step: steps.Step, progress: Progress, request: Request, *, is_new: bool):
        """True once the step is done, its error while it waits, and None when it has more to do."""
        world, is_checked = self._world, request.command != "destroy"
        try:
            if is_new and is_checked:
                invariants.check_start(world, step, request, self._context.sealed)
            before = invariants.Before.of(world)
            result = next(progress, True)
            world.settle()
            if is_checked:
                invariants.check_effect(world, step, request, before)
        except BrokenInvariantError as error:
            error.add_note(f"at {step.title} of `{request.command}`, after{self._outcome('', '')}")
            raise
        return result

    def _stage(self) -> str:
        """A step may well be needed again once the record has moved on."""
        snapshot = self._context.snapshot
        record = snapshot.record.record if snapshot.record else None
        stage = (record.journal.maintenance, record.keepers, record.journal.former_doors) if record else None
        return repr((stage, sorted(snapshot.images.items())))


def guard_holds(world: World, step: steps.Step) -> bool:
    match step.guard:
        case steps.StillDown(component):
            return not world.is_ready(step.host, component)
        case steps.NotHolding(address):
            return not (world.holder == step.host and address in world.vips)
        case steps.PeersReady(component, peers, needed):
            return sum(world.is_ready(peer, component) for peer in peers) >= needed
    return True


def install_machines(world: World, spec: ClusterSpec) -> None:
    """With `provider: ssh` the machines are the operator's to supply."""
    if spec.provider.type == "ssh":
        for host in spec.hosts:
            world.machines.setdefault(host.name, Machine(host.name, str(host.address)))
