"""The engine's loop over a modelled world: observe, plan, run the first round, and again."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from keelwright.config.addon_files import read_addons
from keelwright.errors import KeelwrightError, RefusedError
from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan import Request, plan
from keelwright.plan.checks.consent import Consent, require_consent
from keelwright.plan.desired_state import is_undone_after
from keelwright.plan.operations.defrag import plan_defrag
from keelwright.plan.operations.destroy import plan_destroy
from keelwright.plan.operations.migrate import is_before_cut_over
from tests.simulation import invariants
from tests.simulation.cluster_files import bootstrap_keys, keys
from tests.simulation.failures import BrokenInvariantError, StepError, require
from tests.simulation.handlers import Context, Progress, carry_out
from tests.simulation.survey import gather_facts, restoration
from tests.simulation.world import World

MOST_REPEATS = 4
MOST_PLANS = 60
_IMPLYING_AN_OUTAGE = ("migrate", "restore", "recover")
_NEVER_UNDONE = ("destroy", "defrag")


@dataclass(frozen=True)
class Outcome:
    # "done", "paused", or "incomplete" if silent hosts were left out. After an error its code, or what the undoing
    # came to: "undone", "half-undone" or "finished-instead".
    code: str
    message: str
    steps: tuple[steps.Step, ...]
    remedy: str = ""
    # Whether it claims that nothing was changed.
    is_refusal: bool = False
    # One for each time that the run observed the hosts.
    plans: tuple[steps.Plan, ...] = ()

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
        self._world, self._on_progress, self._planner = world, on_progress, planner
        self._context = Context(world, Random(str(seed)), lock_token=world.runs + 1)
        self._done: list[steps.Step] = []
        self._plans: list[steps.Plan] = []
        self._fleet: dict[str, Host] = {}
        self._joining: set[str] = set()

    def run(
        self, spec: ClusterSpec, command: str = "apply", *, allow_outage: bool = False, backup: str = "", **options
    ) -> Outcome:
        world = self._world
        world.runs += 1
        world.settle()
        self._allow_outage = allow_outage or command in _IMPLYING_AN_OUTAGE
        if backup:
            options["restoration"], self._context.restoring = restoration(world, spec, backup), world.backups[backup][1]
        if command == "rotate":
            options["keys"] = keys(world.runs)
        if command == "apply":
            options["addon_contents"] = read_addons(spec)
        request = Request(spec, f"run-{world.runs}", command=command, **options)
        world.written_off |= {name for name in request.fenced if name in world.machines and not world[name].is_on}
        try:
            last = self._converge(request)
        except KeelwrightError as error:
            return self._aftermath(error, request)
        if last.unreachable:
            return self._outcome("incomplete", str(last.unreachable))
        return self._outcome("paused", " ".join(last.pause)) if last.pause else self._outcome("done", "")

    def _outcome(self, code: str, message: str) -> Outcome:
        return Outcome(code, message, tuple(self._done), plans=tuple(self._plans))

    def _aftermath(self, error: KeelwrightError, request: Request) -> Outcome:
        record = self._context.sealed.record if self._context.sealed else None
        is_undone = request.command not in _NEVER_UNDONE and record and is_undone_after(record, error.code)
        is_refusal = isinstance(error, RefusedError) and all(step.harmless for step in self._done)
        is_untouched = is_refusal or not self._done
        if not is_undone or (is_untouched and not is_before_cut_over(record)):
            return replace(self._outcome(error.code, error.message), remedy=error.remedy, is_refusal=is_refusal)
        undo = Request(request.spec, f"{request.run_id}-undo", command="rollback", fenced=request.fenced, is_undo=True)
        try:
            self._converge(undo)
        except KeelwrightError as second:
            return self._outcome("half-undone", f"{error.message}, and then: {second.message}")
        is_cut_over = self._context.record.etcd_token != record.etcd_token
        return self._outcome("finished-instead" if is_cut_over else "undone", error.message)

    def _converge(self, request: Request) -> steps.Plan:
        context = self._context
        tries: Counter[tuple[str, str]] = Counter()
        for _ in range(MOST_PLANS):
            context.snapshot = gather_facts(self._world, request.spec, self._fleet)
            context.sealed = context.snapshot.record
            planned = self._plan(request, context.snapshot)
            self._plans.append(planned)
            if not planned.steps or (self._round(planned.rounds[0], request, tries) and len(planned.rounds) == 1):
                return planned
        raise BrokenInvariantError(f"the run goes in circles\n{self._outcome('', '')}")

    def _plan(self, request: Request, snapshot: Snapshot) -> steps.Plan:
        if request.command == "destroy":
            return plan_destroy(request.spec, snapshot, fenced=request.fenced, discard_data=request.discard_data)
        if request.command == "defrag":
            return plan_defrag(request.spec, snapshot)
        if snapshot.record and not request.is_undo:
            self._joining |= {host.name for host in request.spec.hosts} - snapshot.record.record.hosts.keys()
        planned = self._planner(
            request if snapshot.record else replace(request, keys=bootstrap_keys(request.spec)), snapshot
        )
        removals = self._joining if request.is_undo else {*snapshot.hosts, *snapshot.unobserved}
        return require_consent(planned, snapshot, Consent(frozenset(removals), self._allow_outage))

    def _round(self, todo: tuple[steps.Step, ...], request: Request, tries: Counter) -> bool:
        waiting = {step.key: step for step in todo}
        require(len(waiting) == len(todo), f"keys repeat in a round: {[step.key for step in todo]}")
        needs = {key: set(step.after & waiting.keys()) for key, step in waiting.items()}
        running: dict[str, tuple[steps.Step, Progress]] = {}
        blocked: dict[str, StepError] = {}
        stage, going_on = self._stage(), True
        # A host may fail between the look and the first step.
        self._on_progress(self._world)
        while True:
            startable = [key for key in waiting if not needs[key]] if going_on else []
            choices = startable + [key for key in running if key not in blocked]
            if not choices:
                if blocked:
                    raise next(iter(blocked.values()))
                require(not (going_on and waiting), f"these wait for each other: {list(waiting)}")
                return going_on
            key = self._context.random.choice(choices)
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
            before = invariants.Before.of(world, self._context.sealed)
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
        return repr((snapshot.record and snapshot.record.record.phase, sorted(snapshot.images.items())))


def guard_holds(world: World, step: steps.Step) -> bool:
    def is_ready(name: str, component: str) -> bool:
        if component == named.ETCD:
            name, component = host_of(name), component_of(name)
        return world.answers(name) and world.is_ready(name, component)

    match step.guard:
        case steps.StillDown(component):
            return not is_ready(step.host, component)
        case steps.NotHolding(address):
            return not (world.holder == step.host and address in world.vips)
        case steps.PeersReady(component, peers, needed):
            return sum(is_ready(peer, component) for peer in peers) >= needed
    return True
