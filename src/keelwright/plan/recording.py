"""Functions that derive one record from another."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import JsonValue

from keelwright.errors import Code, RefusedError
from keelwright.model.catalog.version_rules import default_etcd, dependencies, source_of
from keelwright.model.dual_stack import with_port
from keelwright.model.spec.cluster import ClusterSpec, Host, Network
from keelwright.model.spec.components import Kubernetes
from keelwright.model.state.record import Enrolled, Identity, Keys, Record, Run, Stage, Timers
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.history import REPAIR, RESUME, bounded, with_changes
from keelwright.plan.phases.former_hosts import after_erasing, with_former_hosts
from keelwright.plan.request import Request
from keelwright.render import builtin_network
from keelwright.render.context import endpoints_of

RESERVE = "kubernetes.kubelet.reserve"


def todays_defaults(spec: ClusterSpec) -> dict[str, JsonValue]:
    """The defaults that a running cluster depends on, and that a later Keelwright must not change."""
    source = source_of(spec)
    network = Network().model_dump(mode="json")
    policy = "enforce" if source == "upstream" else "reject"
    return {
        "etcd.version": default_etcd(spec.kubernetes.version, source),
        "kubernetes.apiServer.port": Kubernetes(version=spec.kubernetes.version).api_server.port,
        "artifacts.source": source,
        "containerd.cdi": True,
        **{f"network.{field}": network[field] for field in ("pods", "services", "cni", "dnsDomain", "nodePrefix")},
        **({"network.policy": policy} if spec.network.cni == "builtin" else {}),
        # The nodes of a cluster that is taken over have pods, which may not fit.
        **({} if spec.takeover else {RESERVE: "auto"}),
    }


def resolved(spec: ClusterSpec, defaults: Mapping[str, JsonValue]) -> ClusterSpec:
    """The file with `defaults` filled in, and without what differs from one operator to the next."""
    document = spec.model_dump(mode="json", exclude_unset=True, exclude={"ssh": {"user", "identity_file"}})
    for path, value in defaults.items():
        if path == "network.policy" and spec.network.cni == "none":
            continue
        *sections, field = path.split(".")
        section: dict[str, Any] = document
        for name in sections:
            section = section.setdefault(name, {})
        if section.get(field) is None:
            section[field] = value
    document["hosts"].sort(key=lambda host: host["name"])
    document.get("pools", []).sort(key=lambda pool: pool["name"])
    for owner in (*document["hosts"], *document.get("pools", ())):
        owner.get("ssh", {}).pop("identityFile", None)
    filled = ClusterSpec.model_validate(document)
    if filled.artifacts.source != (original := defaults.get("artifacts.source", filled.artifacts.source)):
        raise RefusedError(
            f"artifacts.source: the cluster was created with {original}, and runs builds that no other source has.",
            f"Write `source: {original}`, or leave the field out.",
            code=Code.OTHER_SOURCE,
        )
    return filled


def _todays_timers(spec: ClusterSpec) -> Timers:
    """A cluster that is taken over has run with the longer ones, on disks and links that may need them."""
    if spec.takeover:
        return Timers()
    # An election ends within twice the timeout. Our own balancers are told of a stop, and others must notice it.
    return Timers(election_timeout=600, shutdown_delay=Timers().shutdown_delay if spec.has_external_endpoint else 1)


def bootstrap_record(request: Request, keys: Keys) -> Record:
    defaults = todays_defaults(request.spec)
    spec = resolved(request.spec, defaults)
    record = Record(
        cluster_uid=request.uid("cluster"),
        stage=Stage.BOOTSTRAP,
        spec=spec,
        defaults=defaults,
        timers=_todays_timers(spec),
        dependencies=dependencies(spec.kubernetes.version, spec.artifacts.source),
        hosts={},
        state_replicas=(),
        etcd_token=request.uid("etcd"),
        keys=keys,
    )
    return with_spec(record, spec, request)


def recorded(snapshot: Snapshot) -> Record | None:
    return snapshot.record.record if snapshot.record else None


def digest_of(spec: ClusterSpec) -> str:
    return hashlib.sha256(json.dumps(spec.model_dump(mode="json"), sort_keys=True).encode()).hexdigest()


def with_stamped_uids(desired: Record, current: Record, snapshot: Snapshot) -> Record:
    """A joining host that was dropped while unreachable keeps the UID that it was given then."""
    hosts = dict(desired.hosts)
    for name in hosts.keys() - current.hosts.keys():
        if name in snapshot.hosts and (identity := snapshot.hosts[name].identity):
            hosts[name] = hosts[name].model_copy(update={"uid": identity.host_uid})
    return desired.model_copy(update={"hosts": hosts})


def with_journal(record: Record, **changes: object) -> Record:
    return record.model_copy(update={"journal": record.journal.model_copy(update=changes)})


def is_by(record: Record, request: Request) -> bool:
    """Whether this run has already written itself into the record."""
    return any(run.id == request.uid("run") for run in record.journal.history[-1:])


def is_resumed(record: Record, request: Request) -> bool:
    """Whether the last run was the same command, and did not end."""
    return any(run.command == request.title for run in record.journal.unfinished_runs[:1])


def opened(desired: Record, request: Request, snapshot: Snapshot, summary: str = "") -> Record:
    """`desired`, with this run in its history and marked as changing."""
    record = at_stage(desired, Stage.CHANGING) if desired.stage == Stage.SETTLED else desired
    if is_by(record, request):
        return record
    summary = summary or request.summary or _summary(recorded(snapshot), desired)
    run = Run(
        id=request.uid("run"),
        command=request.title,
        operator=request.operator,
        started=snapshot.taken,
        summary=summary,
        commits=request.commits,
        is_undo=request.is_undo,
        saved_plan=request.saved_plan,
    )
    run = with_changes(run, recorded(snapshot), desired)
    return with_journal(record, history=bounded((*record.journal.history, run)))


def settled(record: Record, snapshot: Snapshot) -> Record:
    *earlier, run = record.journal.history
    history = (*earlier, run.model_copy(update={"ended": snapshot.taken}))
    if record.journal.network_move and not builtin_network.has_routes(record):
        # From here on the controller manager alone knows which ranges are taken, so there is no way back.
        hosts = {name: each.model_copy(update={"pod_range": None}) for name, each in record.hosts.items()}
        record = with_journal(record.model_copy(update={"hosts": hosts}), network_move=None)
    return with_journal(
        at_stage(after_erasing(record, snapshot), Stage.SETTLED),
        history=history,
        changing_file=False,
        departed=(),
        undeleted=tuple(host for host in _with_machines(record) if host not in due_for_deletion(record, snapshot)),
        failed_before=(),
        migration=None,
    )


def due_for_deletion(record: Record, snapshot: Snapshot) -> list[Host]:
    """The hosts that have left, and whose machines this run deletes once it has verified the cluster."""
    is_apply = record.journal.history[-1].command == "apply"
    due = (host for host in _with_machines(record) if is_apply or host in record.journal.departed)
    return [host for host in due if not snapshot.is_in_unreachable_zone(host.name)]


def _with_machines(record: Record) -> tuple[Host, ...]:
    return (*record.journal.undeleted, *record.journal.departed) if record.spec.provider.type != "ssh" else ()


def without_departing(record: Record, unreachable: Collection[str]) -> Record:
    """The record once every host and role that the file has dropped is gone."""
    staying = {host.name: host for host in record.spec.hosts}
    hosts = {
        name: each if staying[name].is_node else each.model_copy(update={"pod_range": None})
        for name, each in record.hosts.items()
        if name in staying
    }
    departed = (*record.journal.departed, *(each.host for name, each in record.hosts.items() if name not in staying))
    fenced = {each.host.name: each for each in (*record.journal.fenced, *(record.hosts[name] for name in unreachable))}
    # Any other provider deletes the machines that have left.
    deleted = set() if record.spec.provider.type == "ssh" else {host.name for host in departed}
    may_return = [each for name, each in fenced.items() if name not in deleted]
    after = with_journal(record, departed=departed, fenced=tuple(may_return))
    return with_former_hosts(
        record, after.model_copy(update={"hosts": hosts, "state_replicas": state_replicas_for(after)}), unreachable
    )


def takes_away(before: ClusterSpec, after: ClusterSpec) -> list[str]:
    """The hosts that lose their etcd member, their control plane or their kubelet."""
    later = {host.name: host for host in after.hosts}
    return [
        host.name
        for host in before.sorted_hosts
        if (now := later.get(host.name)) is None
        or host.is_etcd > now.is_etcd
        or host.is_control_plane > now.is_control_plane
        or host.is_node > now.is_node
    ]


def with_spec(current: Record, spec: ClusterSpec, request: Request) -> Record:
    """Hosts and state replicas that `spec` drops stay in the record until they have left."""
    current = _outlasting_their_pools(current, spec)
    endpoints = dict.fromkeys((*current.journal.former_endpoints, *endpoints_of(current.spec)))
    served = {*map(str, endpoints_of(spec)), with_port(*spec.main_endpoint)}
    record = current.model_copy(update={"spec": spec, "hosts": _enrolled(spec, current, request)})
    names, addresses = {host.name for host in spec.hosts}, {host.address for host in spec.hosts}
    # A fenced host whose name or address has gone to another machine can no longer be found.
    places = {(host.name, host.address) for host in spec.hosts}
    fenced = (
        each
        for each in current.journal.fenced
        if (each.host.name, each.host.address) in places
        or not (each.host.name in names or each.host.address in addresses)
    )
    record = with_journal(
        record,
        former_endpoints=tuple(endpoint for endpoint in endpoints if str(endpoint) not in served),
        departed=tuple(host for host in current.journal.departed if host.name not in names),
        undeleted=tuple(host for host in current.journal.undeleted if host.name not in names),
        fenced=tuple(fenced),
    )
    return record.model_copy(update={"state_replicas": state_replicas_for(record, current.state_replicas)})


def _outlasting_their_pools(current: Record, spec: ClusterSpec) -> Record:
    """The hosts that only the record names keep the settings of a pool that `spec` drops."""
    if {pool.name for pool in current.spec.pools} <= {pool.name for pool in spec.pools}:
        return current

    def kept(each: Enrolled) -> Enrolled:
        return each.model_copy(update={"host": current.spec.outlasting(each.host, spec)})

    journal = current.journal
    return with_journal(
        current.model_copy(update={"hosts": {name: kept(each) for name, each in current.hosts.items()}}),
        departed=tuple(current.spec.outlasting(host, spec) for host in journal.departed),
        fenced=tuple(map(kept, journal.fenced)),
        keys_to_erase=tuple(map(kept, journal.keys_to_erase)),
    )


def state_replicas_for(record: Record, present: Iterable[str] = ()) -> tuple[str, ...]:
    return tuple(sorted({*present, *(host.name for host in record.spec.control_planes)} - record.fenced))


def _summary(current: Record | None, desired: Record) -> str:
    if current is None:
        return f"bootstrap a cluster of {len(desired.hosts)} hosts"
    if desired.journal.upgrade and not current.journal.upgrade:
        return f"upgrade {', '.join(map(str, desired.journal.upgrade.hops))}"
    if desired.journal.migration:
        return "migrate etcd"
    pending = desired.journal.moves.pending
    if current.spec == desired.spec and not pending:
        if moved := current.journal.moves.unfinished:
            return f"change the address of {', '.join(moved[:10])}{' and more' * (len(moved) > 10)}"
        if desired.journal.substitutions != current.journal.substitutions:
            return "make the swap of a spare final"
        if desired.keys.leaf_seed != current.keys.leaf_seed:
            return "renew the certificates"
        return REPAIR if current.stage == Stage.SETTLED else RESUME
    before, after = ({host.name: host for host in each.spec.all_hosts} for each in (current, desired))
    sections = [name for name, value in desired.spec if name != "hosts" and value != getattr(current.spec, name)]
    edited = [name for name in sorted(before.keys() & after.keys()) if before[name] != after[name]]
    added, removed = sorted(after.keys() - before.keys()), sorted(before.keys() - after.keys())
    renames = [f"{name} to {host.name}" for name, host in pending.items() if host.name != name]
    edited += [name for name, host in pending.items() if name not in edited and host.addresses != after[name].addresses]
    changes = {"add": added, "remove": removed, "rename": renames, "change": edited + sections}.items()
    return "; ".join(
        f"{verb} {', '.join(names[:10])}{' and more' * (len(names) > 10)}" for verb, names in changes if names
    )


def identity_of(record: Record, host: str) -> Identity:
    return Identity(
        cluster_name=record.spec.name,
        cluster_uid=record.cluster_uid,
        host_name=host,
        host_uid=record.hosts[host].uid,
    )


def at_stage(record: Record, stage: Stage) -> Record:
    return record.model_copy(update={"stage": stage})


def _enrolled(spec: ClusterSpec, current: Record, request: Request) -> dict[str, Enrolled]:
    taken = {enrolled.pod_range for enrolled in current.hosts.values()}
    free = (each for each in spec.network.pods.subnets(new_prefix=spec.network.node_prefix) if each not in taken)
    hosts = dict(current.hosts)
    for host in spec.hosts:
        known = current.hosts.get(host.name)
        pod_range = known.pod_range if known else None
        if pod_range is None and host.is_node and spec.network.cni == "builtin":
            pod_range = next(free, None)
            if pod_range is None:
                raise RefusedError(
                    f"{host.name}: no part of {spec.network.pods} is free for its pods until other nodes have left.",
                    "Remove those first, and add this one with another `apply`.",
                    code=Code.NO_POD_RANGE,
                )
        uid = known.uid if known else request.uid(f"host {host.name}")
        hosts[host.name] = Enrolled(host=host, uid=uid, pod_range=pod_range)
    return hosts
