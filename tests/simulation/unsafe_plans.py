"""Plans that no sound planner would give, to show that the simulation objects to them."""

from collections.abc import Callable
from dataclasses import replace

from keelwright.model import steps
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan import plan
from keelwright.plan.request import Request
from tests.simulation.run import Outcome, Run
from tests.simulation.scenarios import Operation
from tests.simulation.world import World

Edit = Callable[[steps.Step], steps.Step]


def stop(host: str, component: str, **more) -> steps.Stop:
    return steps.Stop(host=host, component=component, reason="", for_good=False, **more)


def force(world: World, spec: ClusterSpec, *unsafe: steps.Step) -> Outcome:
    return Run(world, planner=lambda *_: steps.Plan((unsafe,))).run(spec, allow_outage=True)


def tamper(
    operation: Operation,
    *,
    step: Edit = lambda step: step,
    view: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot,
) -> Outcome:
    """Run the real planner, but with an edit of each step that it gives, or of what it sees."""

    def planner(request: Request, snapshot: Snapshot) -> steps.Plan:
        sound = plan(request, view(snapshot))
        return replace(sound, rounds=tuple(_edited(each, step) for each in sound.rounds))

    return Run(operation.begin(), planner=planner).run(operation.spec, operation.command, **operation.options)


def without(kind: type[steps.Step], host: str | None = None) -> Edit:
    """An upload of something that nobody needs keeps each one's place in the order."""

    def edit(step: steps.Step) -> steps.Step:
        if isinstance(step, kind) and host in (None, step.host):
            return steps.Upload(
                host="w1", reason="", artifact=Artifact(step.key, ""), architecture="", after=step.after
            )
        return step

    return edit


def with_fields(kind: type[steps.Step], **fields: object) -> Edit:
    return lambda step: replace(step, **fields) if isinstance(step, kind) else step


def _edited(sound: tuple[steps.Step, ...], edit: Edit) -> tuple[steps.Step, ...]:
    edited = {step.key: edit(step) for step in sound}
    return tuple(
        replace(step, after=frozenset(edited[key].key for key in step.after & edited.keys()))
        for step in edited.values()
    )
