"""What handlers work with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random

from keelwright.model.state.member_names import host_of
from keelwright.model.state.record import Record, Sealed
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import HostStep, Step
from keelwright.render.context import RenderContext
from tests.simulation.etcd import Contents, EtcdCluster
from tests.simulation.failures import StepError
from tests.simulation.machine import Machine
from tests.simulation.world import World

Progress = Iterator[StepError | None]


@dataclass
class Context:
    """It lasts as long as the lock: for one run and its undoing."""

    world: World
    random: Random
    lock_token: int
    snapshot: Snapshot | None = None
    # The record that the run builds on.
    sealed: Sealed | None = None
    journal_updates: dict[str, object] = field(default_factory=dict)
    restoring: Contents | None = None
    # The two ends of a migration's copy.
    mirror: tuple[EtcdCluster, EtcdCluster] | None = None

    @property
    def record(self) -> Record:
        return self.sealed.record

    def machine(self, step: HostStep) -> Machine:
        return self.world.reach(step.host)

    def identified(self, step: HostStep) -> Machine:
        """For a destructive step, which names the UID that it was planned for."""
        machine = self.machine(step)
        if machine.uid != step.host_uid:
            raise StepError(f"{machine.name} is another machine")
        return machine

    def member(self, member_name: str) -> EtcdCluster | None:
        """The etcd cluster of the member of this name, if it answers, votes and has a leader."""
        store = self.world.store_at(member_name) if self.world.answers(host_of(member_name)) else None
        return store if store and store.has_quorum and member_name in store.voters else None

    def store(self, record: Record) -> EtcdCluster:
        """Whichever answers at the places that this record names."""
        if external := record.spec.etcd.external:
            found = [self.world.external(external)] if any(map(self.world.answers, record.state_replicas)) else []
        else:
            found = map(self.member, RenderContext(record).member_names)
        for store in filter(None, found):
            return store
        raise StepError("no member of etcd can serve", "unreachable")

    def until(self, condition: Callable[[], object], what: str, code: str = "failed") -> Progress:
        self.world.settle()
        while not condition():
            yield StepError(what, code)


def handles(kind: type[Step]) -> Callable:
    def mark(handler: Callable) -> Callable:
        handler.handled = kind
        return handler

    return mark
