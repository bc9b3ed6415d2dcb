"""From the file and a snapshot to a plan. Resuming is planning again."""

from dataclasses import replace

from keelwright.errors import RefusedError
from keelwright.model.record import Record, Stage
from keelwright.model.snapshot import HostState, Snapshot
from keelwright.model.spec import ClusterSpec
from keelwright.model.steps import CopyRecord, CreateMachine, Deliver, Plan, Step, Verify, WriteRecord
from keelwright.plan import refusals
from keelwright.plan.bring_up import BringUp
from keelwright.plan.desired import desired_services
from keelwright.plan.drift import drifts
from keelwright.plan.recording import Draw, at_stage, wished_record
from keelwright.plan.rolling import one_at_a_time, rolling_steps
from keelwright.render.blueprint import Blueprint


def plan(spec: ClusterSpec, snapshot: Snapshot, draw: Draw) -> Plan:
    """Raises RefusedError when no safe plan exists."""
    current = snapshot.record.record if snapshot.record else None
    refusals.require_one_cluster(spec, snapshot)
    if current is None or current.stage == Stage.FOUNDING:
        refusals.require_founding_is_safe(spec, snapshot)
    wished = wished_record(spec, current, draw)
    if current:
        refusals.require_record_majority(current, snapshot)
        refusals.require_permitted_change(current, wished)
    refusals.require_fit_hosts(wished.spec, snapshot)

    absent = sorted(name for name, unseen in snapshot.unseen.items() if unseen.absent)
    hosts = dict(sorted({**snapshot.hosts, **dict.fromkeys(absent, HostState())}.items()))
    _require_etcd_data(wished, hosts)
    blueprint = Blueprint(wished)
    services = {name: desired_services(blueprint, wished.hosts[name].host, hosts[name].facts) for name in hosts}
    differences = {name: drifts(name, hosts[name], services[name]) for name in hosts}

    machines: list[Step] = [
        CreateMachine(host=name, reason="it does not exist", machine=wished.hosts[name].host) for name in absent
    ]
    quiet = list(BringUp(blueprint, hosts, services, differences, snapshot.kube).steps())
    rolling = rolling_steps(blueprint, snapshot, services, differences)
    holders = tuple(name for name in wished.keepers if name in hosts)
    has_work = bool(quiet or rolling) or wished != current
    opening = _opening(snapshot, hosts, wished, holders, has_work)
    closing = _closing(wished, holders) if has_work or wished.stage != Stage.SETTLED else []

    # Nothing may depend on a record that a majority does not hold. Unpacked programs depend on none.
    recorded = frozenset(step.key for step in opening)
    quiet = [step if isinstance(step, Deliver) else replace(step, after=step.after | recorded) for step in quiet]
    return Plan(
        rounds=tuple(tuple(steps) for steps in (machines, opening + quiet, rolling, closing) if steps),
        unreachable=tuple(sorted((name, each.reason) for name, each in snapshot.unseen.items() if not each.absent)),
    )


def _opening(
    snapshot: Snapshot, hosts: dict[str, HostState], wished: Record, holders: tuple[str, ...], has_work: bool
) -> list[Step]:
    if snapshot.record is None:
        return [WriteRecord(reason="no host belongs to a cluster: found one", record=wished, holders=holders)]
    record = at_stage(wished, Stage.CHANGING) if has_work and wished.stage == Stage.SETTLED else wished
    # The newest copy may be on a minority, and nothing may be built on it until it is on a majority.
    steps: list[Step] = [
        CopyRecord(host=name, reason="its copy of the record is missing or old")
        for name in holders
        if (copy := hosts[name].record) is None or copy.checksum != snapshot.record.checksum
    ]
    if record != snapshot.record.record:
        reason = "the file has changed" if wished != snapshot.record.record else "a repair begins"
        copied = frozenset(step.key for step in steps)
        steps.append(WriteRecord(reason=reason, record=record, holders=holders, after=copied))
    return steps


def _closing(wished: Record, holders: tuple[str, ...]) -> list[Step]:
    settled = at_stage(wished, Stage.SETTLED)
    return one_at_a_time(
        [
            Verify(reason="every change is proved by behaviour"),
            WriteRecord(reason="the change is complete", record=settled, holders=holders),
        ]
    )


def _require_etcd_data(wished: Record, hosts: dict[str, HostState]) -> None:
    if wished.stage == Stage.FOUNDING:
        return
    for host in wished.spec.etcd_hosts:
        if host.name in hosts and not hosts[host.name].has_etcd_data:
            raise RefusedError(
                f"{host.name}: its etcd member has lost its data, and a member is never restarted empty.",
                "Mount its state disk. This release of Keelwright cannot replace a member.",
                code="blank-member",
            )
