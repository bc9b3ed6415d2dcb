"""What a pass of `reconcile` returns, and what it tells the `repair.notify` commands."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

ActionOutcome = Literal["done", "failed", "interrupted"]
HoldReason = Literal[
    "locked", "unfinished", "unreachable", "too-many-unhealthy", "refused", "failed", "gave-up", "dead", "needs-apply"
]
ReconcileState = Literal["healthy", "busy", "waiting", "held"]

_STATES: dict[HoldReason, ReconcileState] = {
    "needs-apply": "healthy",
    "locked": "busy",
    "unfinished": "waiting",
    "unreachable": "waiting",
}


@dataclass(frozen=True)
class RepairAction:
    kind: str
    host: str | None
    summary: str
    # Counted from 1, by all copies of `reconcile` together.
    attempt: int
    outcome: ActionOutcome
    seconds: float
    # Why it failed or stopped, without secrets, and the code of that error.
    reason: str | None = None
    code: str | None = None


@dataclass(frozen=True)
class Hold:
    """Something that is left as it is, and why."""

    reason: HoldReason
    message: str
    host: str | None = None
    # What tells it from others of its reason and host, since the message may change from pass to pass.
    subject: str = ""

    @property
    def state(self) -> ReconcileState:
        return _STATES.get(self.reason, "held")


@dataclass(frozen=True)
class ReconcileReport:
    cluster: str
    ended: datetime
    # "busy": another run has the lock. "waiting": time or an operator's next command may do. "held": somebody must act.
    state: ReconcileState
    actions: tuple[RepairAction, ...] = ()
    holds: tuple[Hold, ...] = ()
    unhealthy: tuple[str, ...] = ()


@dataclass(frozen=True)
class Notice:
    cluster: str
    time: datetime
    event: Literal["started", "held"] | ActionOutcome
    # The kind of the action, or the reason of the hold.
    kind: str
    host: str | None
    # One line.
    message: str
