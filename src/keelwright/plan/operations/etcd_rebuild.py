"""Putting a new store in the old one's place: what `backup restore` and `recover` have in common.

One host holds a snapshot, the seed. Once the record names it, every control plane is stopped and all data is set
aside. The seed becomes a cluster of one, and the other members join that as they would any other.
"""

from collections.abc import Collection
from datetime import UTC, datetime

from keelwright.errors import RefusedError
from keelwright.model import paths
from keelwright.model.catalog.versions import Version
from keelwright.model.services import API_SERVER, ETCD, KUBELET, PROXY
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.record import Journal, Record, Refounding, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import AddLearner, Plan, Start, Step, Stop, Verify
from keelwright.model.steps.etcd import AnnounceStore
from keelwright.plan.checks.preflight import require_fit_hosts
from keelwright.plan.checks.refusals import described, remedy_for
from keelwright.plan.context import Situation
from keelwright.plan.operations import restored_member
from keelwright.plan.operations.rotate import renewed
from keelwright.plan.phases import precautions, state_writes
from keelwright.plan.phases.quarantine import quarantine
from keelwright.plan.recording import keepers_for, opened, with_journal, with_spec
from keelwright.plan.request import Request
from keelwright.plan.sequence import in_turn, one_at_a_time
from keelwright.render.context import Blueprint

# A new store begins at a revision that follows the clock, faster than any etcd takes writes. So it is above every
# earlier store, also one of which nothing is left.
_EPOCH, _WRITES_A_SECOND = datetime(2025, 1, 1, tzinfo=UTC), 100_000
# For a clock that is behind.
_LEAST_BUMP = 1_000_000
# A master that comes back may have generations that the survivors never saw. This far ahead, ours counts.
_GENERATIONS_AHEAD = 1_000_000


def successor(request: Request, snapshot: Snapshot, base: Record) -> Record:
    """`base` with a new store, without the silent hosts of its control plane, and with no change under way."""
    spec = base.spec
    if spec.etcd.external:
        raise RefusedError(
            "The file names an external etcd, which is its owner's to bring back.",
            "Or give hosts the etcd role, restore onto them, and then run `keelwright etcd migrate`.",
            code="external-etcd",
        )
    restored_member.require_fit_etcd(Blueprint(base))
    require_fit_hosts(spec, snapshot, own_vips={door.address for door in Blueprint(base).vips})
    base = _without_the_silent(request, snapshot, base)
    old = base.journal
    journal = Journal(
        history=old.history,
        former_doors=old.former_doors,
        departed=old.departed,
        rotation=old.rotation,
        fenced=old.fenced,
        keys_to_erase=old.keys_to_erase,
        uncleared=old.uncleared,
        removed_nodes=old.removed_nodes,
        backup=old.backup,
    )
    record = base.model_copy(
        update={
            "journal": journal,
            "etcd_token": request.uid("store"),
            "stage": Stage.CHANGING,
            "generation": base.generation + _GENERATIONS_AHEAD,
        }
    )
    return opened(renewed(with_spec(record, spec, request), request, snapshot.taken), request, snapshot)


def require_fenced(snapshot: Snapshot, silent: list[str], fenced: Collection[str]) -> None:
    if unfenced := [name for name in silent if name not in fenced]:
        if_down = f"Bring these hosts back. Or see that they stay off, and pass --fenced {' --fenced '.join(unfenced)}."
        raise RefusedError(
            f"The old cluster may live on, and then there would be two. {described(snapshot, unfenced)}.",
            remedy_for(snapshot, unfenced, if_down),
            code="not-fenced",
        )


def seeded(record: Record, snapshot: Snapshot, seat: str, revision: int) -> Record:
    """`record`, deciding that its store is made from the seed of `seat`, which is at `revision`."""
    seen = max([revision, record.least_revision, *(status.revision for status in snapshot.etcd.statuses.values())])
    first = max(seen + _LEAST_BUMP, int((snapshot.taken - _EPOCH).total_seconds()) * _WRITES_A_SECOND)
    refounding = Refounding(origin=host_of(seat), seed=component_of(seat), bump=first - revision)
    return with_journal(record.model_copy(update={"least_revision": first}), refounding=refounding)


def decision(situation: Situation, preparation: list[Step], reason: str) -> list[list[Step]]:
    """The rounds from the record that decides it onwards."""
    snapshot, record = situation.snapshot, situation.record
    decide = precautions.point_of_no_return(state_writes.write(snapshot, record, reason, "decided"))
    first = one_at_a_time([*state_writes.copies(snapshot, record), *preparation, decide])
    return [in_turn(first, _replacement(situation)), *_forecast(situation)]


def can_go_on(snapshot: Snapshot, record: Record) -> bool:
    """Whether the store that an unfinished restore or recovery decided on is there, or can still be made."""
    members = Situation(record, snapshot).members
    if refounding := record.journal.refounding:
        state = snapshot.hosts.get(refounding.origin)
        has_seed = state is not None and paths.seed(record.etcd_token, refounding.seed) in state.seeds
        return has_seed or members.has_data(refounding.origin)
    try:
        return members.has_quorum or bool(members.revivable)
    except RefusedError:
        return False


def plan_resumption(request: Request, snapshot: Snapshot, current: Record) -> Plan:
    refounding = current.journal.refounding
    assert refounding
    if not can_go_on(snapshot, current):
        raise RefusedError(
            f"A restore or a recovery is unfinished, and {refounding.origin} does not answer or has lost its snapshot.",
            "Bring that host back. Or run `keelwright recover` or `keelwright backup restore` again, "
            "with --fenced if it is off for good.",
            code="unfinished",
        )
    record = _without_the_silent(request, snapshot, current)
    situation = Situation(record, snapshot)
    first = [*state_writes.copies(snapshot, record), *restored_member.etcd_delivery(situation, refounding.origin)]
    if record != current:
        fencing = state_writes.write(snapshot, record, "more hosts are fenced", "fenced")
        first = in_turn(first, [fencing])
    steps = in_turn(first, _replacement(situation))
    return Plan.of(precautions.machines(situation), steps, *_forecast(situation))


def _without_the_silent(request: Request, snapshot: Snapshot, record: Record) -> Record:
    hosts = [each.host for each in record.hosts.values() if each.host.name not in record.fenced]
    critical = [host.name for host in hosts if host.is_master or host.is_etcd or host.name in record.keepers]
    silent = list(filter(snapshot.is_silent, critical))
    require_fenced(snapshot, silent, request.fenced)
    record = with_journal(record, fenced=(*record.journal.fenced, *(record.hosts[name] for name in silent)))
    return record.model_copy(update={"keepers": keepers_for(record, record.keepers)})


def _replacement(situation: Situation) -> list[Step]:
    record, origin = situation.record, situation.record.journal.refounding
    assert origin
    is_born = situation.members.has_data(origin.origin) and situation.hosts[origin.origin].etcd_store is not None
    stops: list[Step] = [
        quarantine(name, state, "nothing of the old store may run", outage=True)
        for name, state in situation.hosts.items()
        if (state.etcd_data or state.unit(API_SERVER).manifest or state.unit(ETCD).manifest)
        and not (is_born and name == origin.origin)
    ]
    # The file may go back to an older release, and no node may be ahead of its API servers.
    series = Version.parse(record.spec.kubernetes.version).series
    stops += [
        Stop(host=name, component=component, reason="it is newer than the file's release", for_good=True)
        for name, state in situation.hosts.items()
        for component in (KUBELET, PROXY)
        if (running := state.version_of(component)) and Version.parse(running).series > series
    ]
    own = restored_member.preparation(situation, origin.origin)
    if not is_born:
        own.append(restored_member.birth(situation, origin.origin, [origin.origin], origin.bump, origin.seed))
    done = state_writes.write(
        situation.snapshot, with_journal(record, refounding=None), "the new store runs", "refounded"
    )
    announce = AnnounceStore(host=origin.origin, reason="members of the old store that come back must stay down")
    own = one_at_a_time([*own, restored_member.first_start(origin.origin), announce, done])
    return in_turn(stops, own)


def _forecast(situation: Situation) -> list[list[Step]]:
    blueprint, origin = situation.blueprint, situation.record.journal.refounding
    assert origin
    joins: list[Step] = [
        AddLearner(
            host=host_of(seat),
            component=component_of(seat),
            reason="it joins the new store",
            address=blueprint.address_of(seat),
            voters=(origin.origin,),
        )
        for seat in blueprint.seats
        if seat != origin.origin
    ]
    starts = [
        Start(host=name, component=API_SERVER, reason="it was stopped") for name in situation.keepers_of(API_SERVER)
    ]
    return [[*joins, *starts], [Verify(reason="every change is proved by behaviour")]]
