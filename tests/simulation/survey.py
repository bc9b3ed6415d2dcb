"""Which hosts a run looks at: those of the file, those that the record or a host names, and those that return."""

from collections.abc import Sequence
from dataclasses import replace

from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.model.state.record import Enrolled, Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.request import Restoration
from tests.simulation.observer import machine_at, observe
from tests.simulation.world import World


def gather_facts(world: World, spec: ClusterSpec, fleet: dict[str, Host] | None = None) -> Snapshot:
    """`fleet` holds the hosts that the run knows from its last look, and is brought up to date."""
    fleet = {} if fleet is None else fleet
    hosts = [*spec.hosts, *_new(list(fleet.values()), spec.hosts)]
    while True:
        snapshot = observe(world, hosts, spec.provider.type)
        state_replicas = [replica for state in snapshot.hosts.values() for replica in state.state_replicas]
        if snapshot.record:
            named = [each.host for each in snapshot.record.record.hosts.values()]
            named += _returned(world, snapshot.record.record, hosts)
        else:
            named = state_replicas + _providers_machines(world, spec)
        if not (more := _new(named, hosts)):
            break
        hosts += more
    known = {host.name for host in (*spec.hosts, *(named if snapshot.record else ()))}
    fleet.clear()
    fleet |= {host.name: host for host in hosts if host.name in known}
    if snapshot.record is None:
        snapshot = replace(snapshot, endpoint_taken=spec.vip in world.vips)
        known |= {replica.name for replica in state_replicas}
    return replace(
        snapshot,
        hosts={name: state for name, state in snapshot.hosts.items() if name in known},
        unobserved={name: unobserved for name, unobserved in snapshot.unobserved.items() if name in known},
    )


def restoration(world: World, spec: ClusterSpec, location: str) -> Restoration:
    backup, _ = world.backups[location]
    saved, places = backup.record, {(host.name, host.address) for host in spec.hosts}
    known = (each.host for name, each in saved.hosts.items() if each.host.is_etcd or name in saved.state_replicas)
    former = [host for host in known if (host.name, host.address) not in places]
    return Restoration(backup, observe(world, former, saved.spec.provider.type))


def _returned(world: World, record: Record, known: Sequence[Host]) -> list[Host]:
    def is_back(gone: Enrolled) -> bool:
        machine = machine_at(world, gone.host)
        return bool(machine and world.answers(machine.name) and machine.uid == gone.uid)

    gone = [each for each in record.journal.fenced if each.host.name not in record.hosts]
    return [each.host for each in gone if each.host in known or (_new([each.host], known) and is_back(each))]


def _providers_machines(world: World, spec: ClusterSpec) -> list[Host]:
    machines = world.machines.values() if spec.provider.type == "lab" else ()
    return [Host(name=each.name, address=each.address, roles=(Role.WORKER,)) for each in machines]


def _new(candidates: Sequence[Host], known: Sequence[Host]) -> list[Host]:
    taken = {key for host in known for key in (host.name, host.address)}
    return list({host.name: host for host in candidates if not {host.name, host.address} & taken}.values())
