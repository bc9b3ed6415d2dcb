"""How an upgrade or a rotation moves on, once the cluster is as its present stage wants it."""

from dataclasses import dataclass, replace

from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Step, WriteRecord
from keelwright.plan.phases import state_writes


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

    def write(self, snapshot: Snapshot, record: Record) -> WriteRecord:
        step = state_writes.write(snapshot, record, self.reason, self.name)
        return replace(step, point_of_no_return=self.is_past_return)


@dataclass(frozen=True)
class Pause:
    """The operator's turn."""

    cause: str
    remedy: str
    gates: tuple[Step, ...] = ()
    # The cluster may stay like this, so the run is verified and settled.
    is_at_rest: bool = False
