"""How an upgrade or a rotation moves on, once the cluster is as its present stage wants it."""

from dataclasses import dataclass, replace

from keelwright.errors import Code, RefusedError
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Step
from keelwright.plan.checks.refusals import described, remedy_for


@dataclass(frozen=True)
class StageTransition:
    # The record at the next stage, and the name of that stage.
    record: Record
    name: str
    reason: str
    # They run first, in their order.
    gates: tuple[Step, ...] = ()
    is_past_return: bool = False

    def after(self, earlier: "StageTransition | None") -> "StageTransition":
        """A stage that needs no work is passed through, and its gates are not lost."""
        if earlier is None:
            return self
        gates = {step.key: step for step in (*earlier.gates, *self.gates)}
        return replace(self, gates=tuple(gates.values()), is_past_return=self.is_past_return or earlier.is_past_return)


@dataclass(frozen=True)
class Pause:
    """The operator's turn."""

    cause: str
    remedy: str
    gates: tuple[Step, ...] = ()
    # The cluster may stay like this, so the run is verified and settled.
    is_at_rest: bool = False


def require_control_plane(record: Record, snapshot: Snapshot, danger: str) -> None:
    hosts = [host.name for host in record.spec.sorted_hosts if host.is_control_plane or host.is_etcd]
    if unreachable := [name for name in hosts if snapshot.is_unreachable(name) and name not in record.fenced]:
        raise RefusedError(
            f"{danger} {described(snapshot, unreachable)}.",
            remedy_for(snapshot, unreachable, "Bring these hosts back, or take them out of the file."),
            code=Code.UNREACHABLE,
        )
