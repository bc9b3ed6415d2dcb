"""What a decision of `reconcile` starts from, and what it can come to."""

from dataclasses import dataclass, field

from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record
from keelwright.model.state.repair_notes import TRIES, Notes
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.checks.consent import Consent
from keelwright.plan.repair.brakes import Tries
from keelwright.plan.request import Request


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    record: Record
    notes: Notes
    # What a request is made from. `spec` is the applied file, with the local one's logins and commands.
    spec: ClusterSpec
    run_id: str
    operator: str
    # The seconds from one pass to the next.
    every: float

    @property
    def tries(self) -> Tries:
        return Tries(self.notes.of(TRIES), self.record.spec.pki.leaf_lifetime_seconds)


@dataclass(frozen=True)
class Action:
    """One run under the lock."""

    kind: str
    host: str | None
    request: Request
    consent: Consent = field(default_factory=Consent)
    # It takes something away that works or holds data, so it waits while many hosts are unhealthy.
    is_disruptive: bool = False
    # It is about a dead host. Its start is notified too, and no other such host is touched in the same pass.
    is_escalation: bool = False

    @property
    def key(self) -> str:
        """By which its tries are counted."""
        return key_of(self.kind, self.host)


def key_of(kind: str, host: str | None = None) -> str:
    return f"{kind}:{host}" if host else kind
