"""What an upgrade or a rotation does next, once the cluster has reached its present stage."""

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
    # Checks that run first, in order.
    gates: tuple[Step, ...] = ()
    is_past_return: bool = False

    def after(self, earlier: "StageTransition | None") -> "StageTransition":
        """A stage that needs no work is skipped, but its gates still run."""
        if earlier is None:
            return self
        gates = {step.key: step for step in (*earlier.gates, *self.gates)}
        return replace(self, gates=tuple(gates.values()), is_past_return=self.is_past_return or earlier.is_past_return)

    def write(self, snapshot: Snapshot, record: Record) -> WriteRecord:
        step = state_writes.write(snapshot, record, self.reason, self.name)
        return replace(step, point_of_no_return=self.is_past_return)


@dataclass(frozen=True)
class Pause:
    """The run ends here and waits for the operator."""

    cause: str
    remedy: str
    gates: tuple[Step, ...] = ()
    # The cluster may stay like this, so the run is verified and settled.
    is_at_rest: bool = False
