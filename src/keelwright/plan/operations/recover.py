"""`recover`: a new store from the most advanced member that is left."""

from datetime import datetime, timedelta
from itertools import takewhile

from keelwright.errors import InputError, RefusedError
from keelwright.model import paths
from keelwright.model.catalog.version_rules import can_bump_revision
from keelwright.model.catalog.versions import Version
from keelwright.model.state.backups import LAST_BACKUP
from keelwright.model.state.etcd_damage import UNDECIDED_REMEDY, undecided_message
from keelwright.model.state.member_names import SLOTS, component_of, host_of, seat_of
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.state.upgrades import Upgrade, UpgradeStage, version_in
from keelwright.model.steps import Plan, Step
from keelwright.model.steps.etcd import Salvage
from keelwright.plan import etcd_version
from keelwright.plan.checks import refusals
from keelwright.plan.context import Situation
from keelwright.plan.operations import etcd_rebuild, restored_member
from keelwright.plan.phases import precautions
from keelwright.plan.recording import with_journal, with_spec, with_stamped_uids
from keelwright.plan.request import Request

# The lease that dates a member's data is renewed every two seconds, perhaps by another clock than the backup's.
_AS_OLD_AS_A_BACKUP = timedelta(seconds=5)


def plan_recovery(request: Request, snapshot: Snapshot, current: Record) -> Plan:
    wished = with_spec(current, etcd_version.with_present_etcd(request.spec, current), request)
    wished = with_stamped_uids(wished, current, snapshot)
    refusals.require_same_places(current, wished)
    _require_same_versions(current, wished)
    before = Situation(current, snapshot)
    earlier = _earlier_seeds(request, before)
    survivors = [*_survivors(request, before), *earlier]
    upgrade = _what_is_left(current, wished)
    record = etcd_rebuild.successor(request, snapshot, with_journal(wished, upgrade=None))
    if upgrade:
        kept = {name: getattr(current.journal, name) for name in ("previous", "changing_file", "past_return")}
        if (previous := kept["previous"]) and all(leg.subject != "etcd" for leg in upgrade.legs):
            # Kubernetes can still go back, and the new store's etcd cannot.
            kept["previous"] = previous.model_copy(update={"etcd": wished.spec.etcd})
        record = with_journal(record, upgrade=upgrade, **kept)
    situation = Situation(record, snapshot)

    # Seeds bear this run's token, so none is older than the run.
    seeds = {seat: paths.seed(record.etcd_token, component_of(seat)) for seat in survivors}
    untried = [seat for seat, path in seeds.items() if path not in snapshot.hosts[host_of(seat)].seeds]
    if untried:
        statuses = snapshot.etcd.statuses
        revisions = {seat: statuses[seat].revision if seat in statuses else 0 for seat in survivors}
        revisions |= {seat: snapshot.hosts[host_of(seat)].seeds[path] or 0 for seat, path in earlier.items()}
    else:
        found = {seat: snapshot.hosts[host_of(seat)].seeds[path] for seat, path in seeds.items()}
        revisions = {seat: revision for seat, revision in found.items() if revision is not None}
    best = _most_advanced(situation, revisions)
    dated = snapshot.hosts[host_of(best)].seeds_written
    written = dated.get(earlier.get(best, seeds[best])) or snapshot.etcd.written.get(best)
    if written and (not untried or all(revisions.values())):
        _require_no_newer_backup(snapshot, best, revisions[best], written)

    decided = Situation(etcd_rebuild.seeded(record, snapshot, best, revisions[best]), snapshot)
    reason = f"the most advanced survivor is {best}" + (", unless salvaging shows another" if untried else "")
    rounds = etcd_rebuild.decision(decided, [], reason)
    if untried:
        rounds.insert(0, _salvage(situation, untried, earlier))
    upto = f"revision {revisions[best]}" if revisions[best] else "its last revision"
    age = f"last written {_when(written, snapshot)}" if written else "of unknown age"
    warning = (
        f"The cluster goes on from {best}, at {upto}, {age}. Writes that only the lost members had committed are gone."
    )
    return Plan.of(precautions.machines(situation), *rounds, warnings=(warning,))


def _when(moment: datetime, snapshot: Snapshot) -> str:
    ago = timedelta(seconds=max(0, int((snapshot.taken - moment).total_seconds())))
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC ({ago} ago)"


def _require_no_newer_backup(snapshot: Snapshot, seat: str, revision: int, written: datetime) -> None:
    notes = ((name, state.last_backup and state.last_backup.good) for name, state in sorted(snapshot.hosts.items()))
    newer = {name: good for name, good in notes if good and good.time > written + _AS_OLD_AS_A_BACKUP}
    if newer:
        newest = max(newer.values(), key=lambda good: good.time)
        raise RefusedError(
            f"The most advanced survivor is {seat}, at revision {revision}, last written {_when(written, snapshot)}. "
            f"The backup of {_when(newest.time, snapshot)} is newer.",
            f"Run `keelwright backup restore {newest.location}`. "
            f"If that backup is lost, delete {LAST_BACKUP} on {', '.join(newer)}, and recover again.",
            code="newer-backup",
        )


def _earlier_seeds(request: Request, before: Situation) -> dict[str, str]:
    """By seat. A recovery whose chosen host has died may have set the other survivors' data aside, and left these."""
    unended = takewhile(lambda run: not run.ended, reversed(before.record.journal.history))
    if next((run.command for run in unended if run.command in ("restore", "recover")), None) != "recover":
        return {}
    found = {}
    for name, state in before.hosts.items():
        for _, path in sorted((revision, path) for path, revision in state.seeds.items() if revision is not None):
            component = path.rpartition(".")[2]
            if component in SLOTS and name not in request.distrusted and name not in before.record.fenced:
                found[seat_of(name, component)] = path
    # The new store's own data is later than any of them.
    return {} if before.members.with_data else found


def _require_same_versions(current: Record, wished: Record) -> None:
    """But for an etcd that is new enough to raise the revision."""
    old, new = (Version.parse(version_in(each.spec, "etcd")) for each in (current, wished))
    if wished.spec.kubernetes.version != current.spec.kubernetes.version or not 0 <= new.minor - old.minor <= 1:
        raise RefusedError(
            f"The cluster has Kubernetes {current.spec.kubernetes.version} and etcd {old}, and the file names others.",
            "Put these into the file, and upgrade after the recovery.",
            code="version",
        )


def _what_is_left(current: Record, wished: Record) -> Upgrade | None:
    """Kubernetes stays as far as it had come. The new store gets the file's etcd at once, unless that is to follow."""
    upgrade = current.journal.upgrade
    if upgrade is None:
        return None
    legs = upgrade.legs[1:] if upgrade.legs[0].subject == "etcd" and upgrade.is_committed else upgrade.legs
    present = next((leg.old for leg in legs if leg.subject == "etcd"), None)
    can_wait = upgrade.etcd_follows and wished.spec.etcd.version == current.spec.etcd.version
    if not (can_wait and present and can_bump_revision(present)):
        legs = tuple(leg for leg in legs if leg.subject != "etcd")
    if not legs:
        return None
    stage = upgrade.stage if upgrade.legs[0].subject == "kubernetes" else UpgradeStage.STAGING
    return upgrade.model_copy(update={"legs": legs, "stage": stage})


def _survivors(request: Request, before: Situation) -> list[str]:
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
            "etcd has a quorum, so there is nothing to recover.", "`keelwright apply` repairs the rest.", code="quorum"
        )
    survivors = [seat for seat in members.with_data if host_of(seat) not in request.distrusted]
    # One that could not read its files is salvaged all the same, which shows whether they are of any use.
    survivors = [seat for seat in survivors if seat not in etcd.damaged or seat in etcd.evidence.unreadable]
    if disputing := [seat for seat in survivors if etcd.evidence.opponents(seat).intersection(survivors)]:
        raise RefusedError(
            f"No survivor can be chosen: {undecided_message(disputing)}.", UNDECIDED_REMEDY, code="damaged"
        )
    voters = members.voters or members.wanted
    if (
        voters
        and len(set(voters) & (set(survivors) - etcd.damaged.keys())) >= refusals.majority(len(voters))
        and not has_tried
    ):
        raise RefusedError(
            f"A majority of etcd's members still has its data ({', '.join(survivors)}), so nothing need be lost.",
            "Run `keelwright apply`. If you know one of them to be damaged, pass --distrust HOST.",
            code="quorum",
        )
    return survivors


def _most_advanced(situation: Situation, revisions: dict[str, int]) -> str:
    if not revisions:
        raise RefusedError(
            "No host that answers has etcd data that can be used.", "Run `keelwright backup restore`.", code="no-data"
        )
    wanted = situation.members.wanted
    best = min(revisions, key=lambda seat: (-revisions[seat], host_of(seat) not in wanted, seat))
    if host_of(best) not in wanted:
        raise RefusedError(
            f"{best} has the most recent data, but the file does not give it the etcd role.",
            "Keep it in the file for the recovery, and remove it afterwards.",
            code="no-data",
        )
    return best


def _salvage(situation: Situation, seats: list[str], earlier: dict[str, str]) -> list[Step]:
    deliveries = [
        step for name in sorted(set(map(host_of, seats))) for step in restored_member.etcd_delivery(situation, name)
    ]
    return deliveries + [
        Salvage(
            host=host_of(seat),
            component=component_of(seat),
            reason="a copy of its data shows how far it got",
            token=situation.record.etcd_token,
            etcd_version=situation.blueprint.etcd_program.version,
            earlier_seed=earlier.get(seat),
            after=frozenset(step.key for step in deliveries),
        )
        for seat in seats
    ]
