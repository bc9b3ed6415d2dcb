"""An operation told three ways: undisturbed, killed after a step, and with a host losing its power."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import count
from random import Random

from keelwright.model.spec import ClusterSpec
from tests.simulation.end_state import check_matches, is_blank
from tests.simulation.engine import Engine, Outcome, install_machines
from tests.simulation.observer import observe
from tests.simulation.world import World, require


def built(spec: ClusterSpec) -> World:
    """A running cluster with clients, whose first master holds the VIP and whose first member leads etcd."""
    return _built(spec.model_dump_json(exclude_unset=True)).copy()


@cache
def _built(text: str) -> World:
    spec, world = ClusterSpec.model_validate_json(text), World()
    succeed(world, spec)
    world.holder = spec.masters[0].name if spec.vip else None
    world.leader, world.clients = spec.etcd_hosts[0].name, world.doors
    return world


def succeed(world: World, spec: ClusterSpec, command: str = "apply", ends: str = "done", **options) -> Outcome:
    install_machines(world, spec)
    outcome = Engine(world).run(spec, command, **options)
    require(outcome.code == ends, str(outcome))
    return outcome


@dataclass(frozen=True)
class Operation:
    name: str
    # None: there is no cluster yet.
    start: ClusterSpec | None
    # None: the same as `start`.
    file: ClusterSpec | None = None
    command: str = "apply"
    options: Mapping[str, object] = field(default_factory=dict)
    # What happens to the cluster beforehand, and what the operator does afterwards.
    first: Callable[[World], object] = lambda _: None
    then: Callable[[World], object] = lambda _: None
    ends: str = "done"
    _told: dict[int, list[World]] = field(default_factory=dict, init=False, repr=False)

    def __str__(self) -> str:
        return self.name

    @property
    def spec(self) -> ClusterSpec:
        return self.file or self.start

    @cached_property
    def _beginning(self) -> World:
        world = built(self.start) if self.start else World()
        install_machines(world, self.spec)
        self.first(world)
        world.settle()
        return world

    def begin(self) -> World:
        return self._beginning.copy()

    def run(self, world: World, seed: object, on_progress=lambda _: None, **more) -> Outcome:
        return Engine(world, seed, on_progress).run(self.spec, self.command, **self.options, **more)

    def moments(self, seed: int) -> list[World]:
        """The world at each point at which an undisturbed run could be killed."""
        if seed in self._told:
            return self._told[seed]
        world, seen = self.begin(), []
        outcome = self.run(world, seed, lambda now: seen.append(now.copy()))
        require(outcome.code == self.ends, str(outcome))
        self._check_end(world)
        return self._told.setdefault(seed, seen)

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

        self.run(world, seed, cut)
        if Random(f"{seed} {moment} {host}").random() < 0.5:
            self.run(world, seed, retry=True)
        if self._can_return(world, host):
            world[host].power_on()
        self._finish(world, seed, retry=self.ends != "undone")

    def _can_return(self, world: World, host: str) -> bool:
        """A machine that was taken for dead and forgotten stays off: nothing would look at it again."""
        if host not in world.machines or not world[host].exists or world[host].is_on:
            return False
        if self.command == "destroy" or host in {each.name for each in self.spec.hosts}:
            return True
        sealed = observe(world, self.spec).record
        return sealed is None or host in sealed.record.hosts

    def _finish(self, world: World, seed: object, **more) -> None:
        outcome = self.run(world, seed, **more)
        if (self.ends, outcome.code) == ("undone", "rolled-back"):
            # As the refusal advises.
            outcome = Engine(world, seed).run(self.spec, "rollback")
            require(outcome.code in ("done", "no-change"), str(outcome))
        elif (self.command, outcome.code) != ("rollback", "no-change"):
            require(outcome.code == self.ends, str(outcome))
        if outcome.code == "no-change":
            # The rollback is finished, but a host may have missed its end.
            succeed(world, self.start)
        self._check_end(world)

    def _check_end(self, world: World) -> None:
        self.then(world)
        if self.command == "destroy":
            require(all(map(is_blank, world.machines.values())), "something of the cluster is left")
        else:
            check_matches(world, self.start if self.ends == "undone" or self.command == "rollback" else self.spec)


def power_cuts(moments: list[World]) -> list[tuple[int, str]]:
    return [(index, name) for index, world in enumerate(moments) for name in world.machines if world.answers(name)]


@contextmanager
def told_as(story: str) -> Iterator[None]:
    """Says in a failure how to tell the same story again."""
    try:
        yield
    except Exception as error:
        error.add_note(story)
        raise
