"""`recover`: rebuild etcd from the most advanced surviving member."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from keelwright.errors import Code, InputError, RefusedError
from keelwright.model import paths
from keelwright.model.catalog.version_rules import can_bump_revision
from keelwright.model.catalog.versions import Version
from keelwright.model.state.backups import LAST_BACKUP
from keelwright.model.state.etcd_damage import UNDECIDED_REMEDY, undecided_message
from keelwright.model.state.member_names import SLOTS, component_of, host_of, member_name_of
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.state.upgrades import Upgrade, UpgradeStage, version_in
from keelwright.model.steps import Plan, Step
from keelwright.model.steps.etcd import SnapshotSurvivor
from keelwright.plan import etcd_version
from keelwright.plan.checks import refusals
from keelwright.plan.context import PlanContext
from keelwright.plan.operations import etcd_rebuild
from keelwright.plan.phases import precautions
from keelwright.plan.recording import is_by, is_resumed, recorded, with_journal, with_spec, with_stamped_uids

# The lease that dates a member's data is renewed every two seconds, perhaps by another clock than the backup's.
_AS_OLD_AS_A_BACKUP = timedelta(seconds=5)


@dataclass(frozen=True, kw_only=True)
class RecoverRequest(etcd_rebuild.RebuildRequest):
    command = "recover"

    # Hosts whose etcd data the operator knows to be damaged.
    distrusted: frozenset[str] = frozenset()

    @property
    def summary(self) -> str:
        return "recover from the most advanced member"


def plan(request: RecoverRequest, snapshot: Snapshot) -> Plan | None:
    """None once the record holds the decision."""
    if (current := recorded(snapshot)) is None:
        running = sorted(name for name, unobserved in snapshot.unobserved.items() if unobserved.remedy)
        refusals.require_reachable(snapshot, running, "These hosts could not be asked for the cluster's keys.", "")
        cause = "No control-plane node that answers holds the cluster's keys."
        raise RefusedError(cause, "Run `keelwright backup restore`.", code=Code.NO_CLUSTER)
    # The recovered etcd may have taken writes by now, which starting again would set aside.
    is_unfinished = is_resumed(current, request) or current.journal.rebuild
    if is_by(current, request) or (is_unfinished and etcd_rebuild.can_go_on(snapshot, current)):
        return None
    desired = with_spec(current, etcd_version.with_present_etcd(request.spec, current), request)
    desired = with_stamped_uids(desired, current, snapshot)
    refusals.require_same_places(current, desired)
    _require_same_versions(current, desired)
    before = PlanContext(current, snapshot)
    earlier = _earlier_snapshots(request, before)
    survivors = [*_survivors(request, before), *earlier]
    upgrade = _remaining_upgrade(current, desired)
    record = etcd_rebuild.successor(request, snapshot, with_journal(desired, upgrade=None))
    if upgrade:
        kept = {name: getattr(current.journal, name) for name in ("previous", "changing_file", "past_return")}
        if (previous := kept["previous"]) and all(hop.subject != "etcd" for hop in upgrade.hops):
            # Kubernetes can still go back, and the rebuilt etcd cannot.
            kept["previous"] = previous.model_copy(update={"etcd": desired.spec.etcd})
        record = with_journal(record, upgrade=upgrade, **kept)
    context = PlanContext(record, snapshot)

    # The snapshots bear this run's token, so none is older than the run.
    seeds = {member: paths.seed(record.etcd_token, component_of(member)) for member in survivors}
    untried = [member for member, path in seeds.items() if path not in snapshot.hosts[host_of(member)].seeds]
    if untried:
        statuses = snapshot.etcd.statuses
        revisions = {member: statuses[member].revision if member in statuses else 0 for member in survivors}
        revisions |= {member: snapshot.hosts[host_of(member)].seeds[path] or 0 for member, path in earlier.items()}
    else:
        found = {member: snapshot.hosts[host_of(member)].seeds[path] for member, path in seeds.items()}
        revisions = {member: revision for member, revision in found.items() if revision is not None}
    best = _most_advanced(context, revisions)
    dated = snapshot.hosts[host_of(best)].seeds_written
    written = dated.get(earlier.get(best, seeds[best])) or snapshot.etcd.written.get(best)
    if written and (not untried or all(revisions.values())):
        _require_no_newer_backup(snapshot, best, revisions[best], written)

    decided = PlanContext(etcd_rebuild.seeded(record, snapshot, best, revisions[best]), snapshot)
    reason = f"the most advanced survivor is {best}" + (", unless their snapshots show another" if untried else "")
    rounds = etcd_rebuild.decision(decided, [], reason)
    if untried:
        rounds.insert(0, _snapshot_survivor(context, untried, earlier))
    upto = f"revision {revisions[best]}" if revisions[best] else "its last revision"
    age = f"last written {_when(written, snapshot)}" if written else "of unknown age"
    warning = (
        f"The cluster goes on from {best}, at {upto}, {age}. Writes that only the lost members had committed are gone."
    )
    return Plan.of(precautions.machines(context), *rounds, warnings=(warning,))


def _when(moment: datetime, snapshot: Snapshot) -> str:
    ago = timedelta(seconds=max(0, int((snapshot.taken - moment).total_seconds())))
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC ({ago} ago)"


def _require_no_newer_backup(snapshot: Snapshot, member: str, revision: int, written: datetime) -> None:
    notes = ((name, state.last_backup and state.last_backup.good) for name, state in sorted(snapshot.hosts.items()))
    newer = {name: good for name, good in notes if good and good.time > written + _AS_OLD_AS_A_BACKUP}
    if newer:
        newest = max(newer.values(), key=lambda good: good.time)
        raise RefusedError(
            f"The most advanced survivor is {member}, at revision {revision}, last written {_when(written, snapshot)}. "
            f"The backup of {_when(newest.time, snapshot)} is newer.",
            f"Run `keelwright backup restore {newest.location}`. "
            f"If that backup is lost, delete {LAST_BACKUP} on {', '.join(newer)}, and recover again.",
            code=Code.NEWER_BACKUP,
        )


def _earlier_snapshots(request: RecoverRequest, before: PlanContext) -> dict[str, str]:
    """By member. A recovery whose chosen host died may have set the other survivors' data aside, and left these."""
    last = etcd_rebuild.unfinished_run(before.record)
    if last is None or last.command != request.command:
        return {}
    found = {}
    for name, state in before.hosts.items():
        for _, path in sorted((revision, path) for path, revision in state.seeds.items() if revision is not None):
            component = path.rpartition(".")[2]
            if component in SLOTS and name not in request.distrusted and name not in before.record.fenced:
                found[member_name_of(name, component)] = path
    # The new etcd cluster's own data is newer than any of them.
    return {} if before.members.with_data else found


def _require_same_versions(current: Record, desired: Record) -> None:
    """Only etcd may be newer, by one minor version, so that it can raise the revision."""
    old, new = (Version.parse(version_in(each.spec, "etcd")) for each in (current, desired))
    if desired.spec.kubernetes.version != current.spec.kubernetes.version or not 0 <= new.minor - old.minor <= 1:
        raise RefusedError(
            f"The cluster has Kubernetes {current.spec.kubernetes.version} and etcd {old}, and the file names others.",
            "Put these into the file, and upgrade after the recovery.",
            code=Code.VERSION,
        )


def _remaining_upgrade(current: Record, desired: Record) -> Upgrade | None:
    """Kubernetes keeps its progress. etcd gets the file's version at once, unless that must follow Kubernetes."""
    upgrade = current.journal.upgrade
    if upgrade is None:
        return None
    hops = upgrade.hops[1:] if upgrade.hops[0].subject == "etcd" and upgrade.is_committed else upgrade.hops
    present = next((hop.old for hop in hops if hop.subject == "etcd"), None)
    can_wait = upgrade.etcd_follows and desired.spec.etcd.version == current.spec.etcd.version
    if not (can_wait and present and can_bump_revision(present)):
        hops = tuple(hop for hop in hops if hop.subject != "etcd")
    if not hops:
        return None
    stage = upgrade.stage if upgrade.hops[0].subject == "kubernetes" else UpgradeStage.STAGING
    return upgrade.model_copy(update={"hops": hops, "stage": stage})


def _survivors(request: RecoverRequest, before: PlanContext) -> list[str]:
    members = before.members
    if unknown := sorted(request.distrusted - before.record.hosts.keys()):
        raise InputError(f"--distrust: the cluster has no host {unknown[0]}.", "Check the name.")
    etcd = before.snapshot.etcd
    has_tried = any(
        path.startswith(paths.seed(request.uid("store"), "")) for each in before.hosts.values() for path in each.seeds
    )
    # A quorum of members that contradict each other is one that `apply` cannot repair.
    if members.has_quorum and not (members.is_external or etcd.undecided or has_tried):
        raise RefusedError(
            "etcd has a quorum, so there is nothing to recover.",
            "`keelwright apply` repairs the rest.",
            code=Code.QUORUM,
        )
    survivors = [member for member in members.with_data if host_of(member) not in request.distrusted]
    # One that could not read its files is snapshotted all the same, which shows whether they are usable.
    survivors = [member for member in survivors if member not in etcd.damaged or member in etcd.evidence.unreadable]
    if disputing := [member for member in survivors if etcd.evidence.opponents(member).intersection(survivors)]:
        raise RefusedError(
            f"No survivor can be chosen: {undecided_message(disputing)}.", UNDECIDED_REMEDY, code=Code.DAMAGED
        )
    voters = members.voters or members.wanted
    intact = set(voters) & (set(survivors) - etcd.damaged.keys())
    if len(intact) >= refusals.majority(len(voters)) and not has_tried:
        raise RefusedError(
            f"A majority of etcd's members still has its data ({', '.join(survivors)}), so nothing need be lost.",
            "Run `keelwright apply`. If you know one of them to be damaged, pass --distrust HOST.",
            code=Code.QUORUM,
        )
    return survivors


def _most_advanced(context: PlanContext, revisions: dict[str, int]) -> str:
    if not revisions:
        raise RefusedError(
            "No host that answers has etcd data that can be used.",
            "Run `keelwright backup restore`.",
            code=Code.NO_DATA,
        )
    wanted = context.members.wanted
    best = min(revisions, key=lambda member: (-revisions[member], host_of(member) not in wanted, member))
    if host_of(best) not in wanted:
        raise RefusedError(
            f"{best} has the most recent data, but the file does not give it the etcd role.",
            "Keep it in the file for the recovery, and remove it afterwards.",
            code=Code.NO_DATA,
        )
    return best


def _snapshot_survivor(context: PlanContext, member_names: list[str], earlier: dict[str, str]) -> list[Step]:
    uploads = [
        step for name in sorted(set(map(host_of, member_names))) for step in etcd_rebuild.etcd_upload(context, name)
    ]
    return uploads + [
        SnapshotSurvivor(
            host=host_of(member),
            component=component_of(member),
            reason="a copy of its data shows how far it got",
            token=context.record.etcd_token,
            etcd_version=context.render_context.etcd_binary.version,
            earlier_seed=earlier.get(member),
            after=frozenset(step.key for step in uploads),
        )
        for member in member_names
    ]
