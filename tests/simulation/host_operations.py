"""Patches, reboots in batches, and maintenance."""

from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from tests.simulation.cluster_files import cluster, kubernetes
from tests.simulation.end_state import check_matches
from tests.simulation.events import Event, applied, dead, in_turn, powered_on, reinstalled, wiped
from tests.simulation.failures import require
from tests.simulation.observer import gather_facts
from tests.simulation.operations import DEDICATED, FIVE, FLAGGED, ONE, OUTAGE, THREE, THREE_BY_SSH, USUAL
from tests.simulation.scenarios import Operation, succeed
from tests.simulation.world import World

HOOKS = {"beforeDrain": ["true"], "afterReady": ["true"]}
FLEET = cluster(f"{USUAL} w2 w3 w4", upgrade={"batchSize": 2, **HOOKS})
AS_PODS = cluster(USUAL, kubernetes=kubernetes(runtime="pods"))


def everything(spec) -> dict:
    """As `--all` selects."""
    names = tuple(host.name for host in spec.sorted_hosts)
    return {"hosts": names, "unnamed": frozenset(names)}


def started(spec, host: str) -> Event:
    return applied(spec, "maintenance start", host=host, reason="a new fan")


def kernel_updates(*hosts: str) -> Event:
    return lambda world: [setattr(world[name], "has_kernel_update", True) for name in hosts]


def failing_patches(*hosts: str) -> Event:
    return lambda world: [setattr(each, "fails_patches", name in hosts) for name, each in world.machines.items()]


def _patch(name: str, spec, rebooted, first: Event = lambda _: None, **options) -> Operation:
    options = everything(spec) | options

    def check(world: World) -> None:
        check_matches(world, spec)
        # Once the record says that a patch has ended, the same command is a new one.
        runs = gather_facts(world, spec).record.record.journal.history
        ended = sum(run.command == "patch" and run.ended is not None for run in runs)
        for host in options["hosts"]:
            require(world[host].patches == ended, f"{host} was patched {world[host].patches} times")
            reboots = world[host].boots - operation.begin()[host].boots
            require(reboots == ended * (host in rebooted) or world.failed, f"{host} was rebooted {reboots} times")

    return (operation := Operation(name, spec, None, "patch", options, first=first, check=check))


def _start(name: str, spec, host: str, first: Event = lambda _: None) -> Operation:
    def stays_stopped_and_ends(world: World) -> None:
        if not world[host].is_on:
            world[host].power_on()
            succeed(world, spec)
        left = plan(ApplyRequest(spec, "meanwhile"), gather_facts(world, spec))
        require(not (left.steps or left.unreachable or left.pause), f"there is more to do: {left}")
        world[host].power_off()
        world[host].power_on()
        require(not world[host].processes, f"{host} runs {sorted(world[host].processes)}")
        succeed(world, spec, "maintenance end", host=host)

    return Operation(name, spec, None, "maintenance start", {"host": host}, first=first, then=stays_stopped_and_ends)


def _end(name: str, spec, host: str, *meanwhile: Event, file=None) -> Operation:
    return Operation(
        name, spec, file, "maintenance end", {"host": host}, first=in_turn(started(spec, host), *meanwhile)
    )


def _failed(host: str) -> Event:
    return in_turn(failing_patches(host), applied(THREE, "patch", ends="patch", hosts=(host,)), failing_patches())


OPERATIONS = (
    _patch("patch a fleet in batches", FLEET, ("cp1", "w2"), kernel_updates("cp1", "w2")),
    _patch("patch all hosts with reboots", THREE, USUAL.split(), reboot="always", run="true"),
    _patch("patch pods without reboots", AS_PODS, (), kernel_updates("cp1"), reboot="never"),
    _patch("patch the only control-plane node", ONE, ("cp1",), kernel_updates("cp1"), **OUTAGE),
    _patch("patch an etcd host", DEDICATED, ("etcd1",), hosts=("etcd1",), reboot="always"),
    _patch("patch again after a failure", THREE, (), _failed("cp1"), hosts=("cp1",)),
    Operation("roll back a patch that failed", THREE, None, "rollback", first=_failed("cp1")),
    Operation("reboot workers in a batch", FLEET, None, "reboot", {"hosts": ("w1", "w2", "w3"), "batch_size": 2}),
    _start("start the maintenance of the VIP holder", THREE, "cp1"),
    _start("start the maintenance of a worker", FLEET, "w1"),
    _start("start the maintenance of a control-plane node that runs pods", AS_PODS, "cp1"),
    _start("start the maintenance of an etcd host", DEDICATED, "etcd1"),
    _start("start the maintenance of a dead control-plane node", THREE, "cp2", dead("cp2")),
    _end("end a maintenance after a power cycle", THREE, "cp1", dead("cp1"), powered_on("cp1")),
    _end("end a maintenance that missed a change", THREE, "cp1", applied(FLAGGED), file=FLAGGED),
    _end("end a maintenance after a reinstallation", THREE_BY_SSH, "cp1", reinstalled("cp1")),
    _end("end a maintenance with a new disk", THREE, "cp1", wiped("cp1")),
    _end(
        "end the second maintenance of five",
        FIVE,
        "cp1",
        started(FIVE, "cp2"),
        applied(FIVE, "maintenance end", host="cp2"),
    ),
    Operation("remove a control-plane node in maintenance", THREE, cluster("cp2 cp3 w1"), first=started(THREE, "cp1")),
    Operation(
        "swap a control-plane node that is off for maintenance",
        THREE,
        cluster("cp2 cp3 cp4 w1"),
        first=in_turn(started(THREE, "cp1"), dead("cp1")),
    ),
)
