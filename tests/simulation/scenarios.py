"""An operation run in three ways: undisturbed, killed after a step, and with a host losing its power."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import count
from random import Random

from keelwright.errors import UnreachableError
from keelwright.model.spec.cluster import ClusterSpec
from tests.simulation.end_state import check_matches
from tests.simulation.etcd import EtcdCluster
from tests.simulation.failures import require
from tests.simulation.machine import Machine
from tests.simulation.observer import gather_facts
from tests.simulation.run import Outcome, Run
from tests.simulation.world import World

# The codes with which a command says that it has nothing to do, although a host may have missed its end.
_NOTHING_TO_DO = {"rollback": "no-change", "recover": "quorum"}


def supply(world: World, spec: ClusterSpec) -> None:
    """What is the operator's to bring: an external etcd, and with `provider: ssh` the machines."""
    for host in spec.all_hosts if spec.provider.type == "ssh" else ():
        if not any(
            each.is_on and each.identity and str(host.address) in each.addresses for each in world.machines.values()
        ):
            world.machines.setdefault(host.name, Machine(host.name, str(host.address)))
    if (external := spec.etcd.external) and not world.external(external):
        world.stores[external.endpoints[0]] = EtcdCluster(
            external.endpoints[0], endpoints=frozenset(external.endpoints)
        )


def built(spec: ClusterSpec) -> World:
    """A running cluster with clients, whose first host holds the VIP and whose first member leads etcd."""
    return _built(spec.model_dump_json(exclude_unset=True)).copy()


@cache
def _built(text: str) -> World:
    spec, world = ClusterSpec.model_validate_json(text), World()
    succeed(world, spec)
    world.holder = spec.control_planes[0].name if spec.vip else None
    world.store.leader, world.clients = min(world.store.voters, default=None), world.api_endpoints
    return world


def refusal(world: World, spec: ClusterSpec, command: str = "apply", **options) -> Outcome:
    """Nothing but checks and copies may come before it."""
    outcome = Run(world).run(spec, command, **options)
    require(outcome.is_refusal, str(outcome))
    return outcome


def succeed(world: World, spec: ClusterSpec, command: str = "apply", ends: str = "done", **options) -> Outcome:
    supply(world, spec)
    outcome = Run(world).run(spec, command, **options)
    require(outcome.code == ends, str(outcome))
    return outcome


@dataclass(frozen=True)
class Trace:
    """An undisturbed run."""

    # The world at each point at which the run could be killed.
    moments: list[World]
    end: World
    outcome: Outcome


@dataclass(frozen=True)
class Operation:
    name: str
    # None: there is no cluster yet.
    start: ClusterSpec | None
    # None: the same as `start`.
    file: ClusterSpec | None = None
    command: str = "apply"
    options: Mapping[str, object] = field(default_factory=dict)
    # It begins where this one has ended, and not with a new cluster.
    after: "Operation | None" = None
    # What happens to the cluster beforehand, and what the operator does afterwards.
    first: Callable[[World], object] = lambda _: None
    then: Callable[[World], object] = lambda _: None
    ends: str = "done"
    # The file that describes the cluster in the end, where that is not obvious.
    leaves: ClusterSpec | None = None
    # What the operator repairs after a power cut, besides the power.
    repair: Callable[[World], object] = lambda _: None
    # What must hold in the end, if not that the cluster matches its file.
    check: Callable[[World], None] | None = None
    _told: dict[int, Trace] = field(default_factory=dict, init=False, repr=False)

    def __str__(self) -> str:
        return self.name

    @property
    def spec(self) -> ClusterSpec:
        return self.file or self.start

    @property
    def end(self) -> ClusterSpec:
        return self.leaves or (self.start if self.ends == "undone" or self.command == "rollback" else self.spec)

    def and_back(self, name: str) -> tuple["Operation", "Operation"]:
        """Itself, and its rollback."""
        return self, Operation(name, self.start, self.file, "rollback", after=self)

    @cached_property
    def _beginning(self) -> World:
        world = self.after.told(0).end.copy() if self.after else built(self.start) if self.start else World()
        self.first(world)
        supply(world, self.spec)
        world.settle()
        return world

    def begin(self) -> World:
        return self._beginning.copy()

    def run(self, world: World, seed: object, on_progress=lambda _: None, *, retry: bool = False) -> Outcome:
        options = {**self.options, "retry": retry} if self.command == "apply" else self.options
        return Run(world, seed, on_progress).run(self.spec, self.command, **options)

    def told(self, seed: int) -> Trace:
        if seed not in self._told:
            world, seen = self.begin(), []
            outcome = self.run(world, seed, lambda now: seen.append(now.copy()))
            require(outcome.code == self.ends, str(outcome))
            self.check_end(world.copy())
            self._told[seed] = Trace(seen, world, outcome)
        return self._told[seed]

    def moments(self, seed: int) -> list[World]:
        return self.told(seed).moments

    def resume(self, moment: World, seed: object) -> None:
        world = moment.copy()
        if Random(str(seed)).random() < 0.3:
            # The operator is slow, and a handover ends by itself.
            for machine in world.machines.values():
                machine.handover = None
        self._finish(world, seed)

    def lose_power(self, seed: int, moment: int, host: str) -> None:
        world, counter = self.begin(), count()

        def cut(now: World) -> None:
            if next(counter) == moment:
                now.cut_power(host)

        outcomes = [self.run(world, seed, cut)]
        if Random(f"{seed} {moment} {host}").random() < 0.5:
            outcomes.append(self.run(world, seed, retry=True))
        self._restore_power(world, host)
        self.repair(world)
        is_applied = any(each.code == "incomplete" for each in outcomes)
        self._finish(world, seed, is_applied=is_applied, retry=self.ends != "undone")

    def drop_connection(self, seed: int, moments: Container[int]) -> Outcome:
        """The step that is moving then fails, wherever it has got to."""
        world, counter = self.begin(), count()

        def drop(_: World) -> None:
            if next(counter) in moments:
                run.dropped.append("cp1")
                raise UnreachableError("cp1: the connection was lost.")

        run = Run(world, seed, drop)
        outcome = run.run(self.spec, self.command, **self.options)
        if outcome.code == self.ends:
            self.check_end(world)
        return outcome

    def _restore_power(self, world: World, host: str) -> None:
        if host not in world.machines or not world[host].exists or world[host].is_on:
            return
        sealed = gather_facts(world, self.spec).record
        if sealed and host in sealed.record.fenced:
            world.written_off |= {host}
        world[host].power_on()

    def _finish(self, world: World, seed: object, *, is_applied: bool = False, **more) -> None:
        """Run it again, and do as it advises. A file that `is_applied` to the other hosts is not undone by itself."""
        outcome = self.run(world, seed, **more)
        if (self.command, outcome.code) == ("migrate", "unfinished"):
            succeed(world, self.start)
            outcome = self.run(world, seed, **more)
        needs_rollback = outcome.code in ("rolled-back", "half-undone", "unfinished")
        if self.ends == "undone" and (needs_rollback or (is_applied and outcome.code == "verify")):
            outcome = Run(world, seed).run(self.spec, "rollback")
            require(outcome.code in ("done", "no-change"), str(outcome))
        elif outcome.code != _NOTHING_TO_DO.get(self.command):
            require(outcome.code == self.ends, str(outcome))
        if outcome.code in _NOTHING_TO_DO.values():
            succeed(world, self.end, ends="incomplete" if self._lacks_hosts(world) else "done")
        self.check_end(world)

    def _lacks_hosts(self, world: World) -> bool:
        return not all(world.answers(host.name) for host in self.end.hosts)

    def check_end(self, world: World) -> None:
        self.then(world)
        if self.check:
            self.check(world)
        else:
            check_matches(world, self.end)


def power_cuts(moments: list[World]) -> list[tuple[int, str]]:
    return [(index, name) for index, world in enumerate(moments) for name in world.machines if world.answers(name)]


@contextmanager
def labelled(story: str) -> Iterator[None]:
    """Says in a failure how to run the same scenario again."""
    try:
        yield
    except Exception as error:
        error.add_note(story)
        raise
