"""An upgrade goes on without a worker that was not ready before it, as it does without an unreachable one."""

from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot, Unobserved
from keelwright.model.state.upgrades import UpgradeStage
from keelwright.render.objects.node import is_cordoned_by_us, not_ready_because

_CHECKS = ("components", "nodes")


def without_unready_workers(record: Record, snapshot: Snapshot) -> Snapshot:
    """Only the baseline's failures count, so a worker that the upgrade has broken still fails the next gate."""
    if not _is_upgrading(record):
        return snapshot
    failures = (each.partition("@") for each in record.journal.failed_before)
    suspects = {name for check, _, name in failures if check in _CHECKS and is_worker(record, name)}
    left_out = {
        name: Unobserved(f"{cause}, as before the upgrade", alive=True, remedy=f"Repair {name}.")
        for name in sorted(suspects & snapshot.hosts.keys())
        if (cause := _trouble(snapshot, name))
    }
    return snapshot.without(left_out)


def is_awaited(record: Record, name: str) -> bool:
    """Whether a run waits for a component of this host that runs but is not ready. A gate checks it in any case."""
    upgrade = record.journal.upgrade
    return not (upgrade and is_worker(record, name)) or upgrade.has_reached(UpgradeStage.NODES)


def is_worker(record: Record, name: str) -> bool:
    """And nothing else."""
    enrolled = record.hosts.get(name)
    return enrolled is not None and not (enrolled.host.is_control_plane or enrolled.host.is_etcd)


def _is_upgrading(record: Record) -> bool:
    """From its first stage until its last verification."""
    journal, spec = record.journal, record.spec
    before = journal.previous if journal.changing_file and journal.previous else spec
    is_newer = (before.kubernetes.version, before.etcd.version) != (spec.kubernetes.version, spec.etcd.version)
    return journal.upgrade is not None or is_newer


def _trouble(snapshot: Snapshot, name: str) -> str | None:
    node = snapshot.kube.nodes.get(name) if snapshot.kube else None
    if node and is_cordoned_by_us(node):
        # It had recovered, and its turn has begun.
        return None
    for component, unit in snapshot.hosts[name].units.items():
        if unit.running and not unit.ready:
            return f"its {component} is not ready"
    return "its Node is not Ready" if node and not_ready_because(node) else None
