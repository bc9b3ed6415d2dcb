"""What can happen to a cluster before an operation, or after it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.services import ETCD
from keelwright.model.spec.cluster import ClusterSpec
from tests.simulation.failures import require
from tests.simulation.handlers.precautions import keep_backup
from tests.simulation.run import Run
from tests.simulation.scenarios import succeed, supply
from tests.simulation.world import World

Event = Callable[[World], object]

BACKUP = "/backups/last"


def in_turn(*events: Event) -> Event:
    """Clients write in between."""

    def happen(world: World) -> None:
        for event in events:
            event(world)
            world.settle()

    return happen


def _to_each(hosts: tuple[str, ...], act: Callable[[World, str], object]) -> Event:
    def happen(world: World) -> None:
        for name in hosts:
            act(world, name)

    return happen


def stopped(component: str, *hosts: str) -> Event:
    return _to_each(hosts, lambda world, name: world[name].stop(component))


def reinstalled(*hosts: str, keep_disk: bool = True) -> Event:
    return _to_each(hosts, lambda world, name: world[name].reinstall(keep_disk=keep_disk))


def wiped(*hosts: str) -> Event:
    return reinstalled(*hosts, keep_disk=False)


def dead(*hosts: str) -> Event:
    return _to_each(hosts, World.cut_power)


def powered_on(*hosts: str) -> Event:
    return _to_each(hosts, lambda world, name: world[name].power_on())


def scrapped(*hosts: str) -> Event:
    def scrap(world: World, name: str) -> None:
        del world.machines[name]
        world.busy -= {name}

    return _to_each(hosts, scrap)


def back(*hosts: str) -> Event:
    """Hosts that the cluster has gone on without."""

    def come_back(world: World, name: str) -> None:
        world.written_off |= {name}
        world[name].power_on()

    return _to_each(hosts, come_back)


def damaged(*hosts: str) -> Event:
    def damage(world: World, name: str) -> None:
        world[name].stop(ETCD)
        world[name].data[ETCD] = world[name].data[ETCD]._replace(is_damaged=True)

    return _to_each(hosts, damage)


def altered(*hosts: str) -> Event:
    def alter(world: World, name: str) -> None:
        world[name].data[ETCD] = world[name].data[ETCD]._replace(is_altered=True)

    return _to_each(hosts, alter)


def outdated(component: str, *hosts: str) -> Event:
    """It runs with flags that this Keelwright would not render."""

    def happen(world: World) -> None:
        for name in hosts:
            unit = world[name].units[component]
            path = next(each for each in sorted(unit.loaded) if each.endswith(f"/{component}.service"))
            world[name].files[path] = "644:other"
            world[name].units[component] = replace(unit, loaded={**unit.loaded, path: "644:other"})

    return happen


def found_corrupt(world: World) -> None:
    world.store.alarms = ("CORRUPT",)


def locked(*hosts: str) -> Event:
    return _to_each(hosts, lambda world, name: setattr(world[name], "refuses_login", True))


def firewalled(*hosts: str) -> Event:
    return lambda world: setattr(world, "firewalled", frozenset(hosts))


def failing(*checks: str) -> Event:
    return lambda world: setattr(world, "failing_checks", frozenset(checks))


def crashing(*binaries: Artifact) -> Event:
    return lambda world: setattr(world, "crashing", frozenset(binaries))


def idle(*binaries: Artifact) -> Event:
    return lambda world: setattr(world, "idle", frozenset(binaries))


def aged(*, days: int) -> Event:
    return lambda world: setattr(world, "age", timedelta(days=days))


def doomed(step_key: str, code: str = "failed") -> Event:
    return lambda world: world.doomed.update({step_key: code})


def clients_leave(world: World) -> None:
    world.clients = frozenset()


def out_of_space(world: World) -> None:
    world.store.alarms, world.store.bloated = ("NOSPACE",), frozenset(world.store.members)


def backed_up(world: World) -> None:
    record = next(machine.record for machine in world.machines.values() if machine.record)
    keep_backup(world, BACKUP, record.record, world.store.contents)


def applied(spec: ClusterSpec, command: str = "apply", **options) -> Event:
    return lambda world: succeed(world, spec, command, **options)


class _KilledError(Exception):
    pass


def killed(spec: ClusterSpec, command: str, when: Callable[[World], object], **options) -> Event:
    def kill(world: World) -> None:
        if when(world):
            raise _KilledError

    def happen(world: World) -> None:
        supply(world, spec)
        with suppress(_KilledError):
            outcome = Run(world, on_progress=kill).run(spec, command, **options)
            require(False, f"the moment to kill it never came: {outcome}")

    return happen
