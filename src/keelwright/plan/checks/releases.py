"""What speaks against a release, before anything is changed for it."""

from collections.abc import Iterator

from keelwright.errors import RefusedError
from keelwright.model import paths
from keelwright.model.catalog import version_rules as rules
from keelwright.model.catalog.version_rules import Objection
from keelwright.model.catalog.versions import KUBELET_MAY_TRAIL, Version
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.state.upgrades import Upgrade, version_in
from keelwright.plan.context import Situation
from keelwright.plan.stage_transition import require_control_plane

# More than any of the programs takes once it is unpacked.
_BYTES_FOR_A_PROGRAM = 130 << 20


def warnings_or_refusal(wished: Record, snapshot: Snapshot) -> tuple[str, ...]:
    """For a founding, and for an upgrade that has not touched a component yet. All hosts' shortcomings at once."""
    upgrade = wished.journal.upgrade
    if snapshot.record and (upgrade is None or upgrade.is_prepared or upgrade.going_back):
        return ()
    objections = list(_of_the_releases(wished, snapshot))
    if upgrade:
        require_control_plane(wished, snapshot, "An upgrade needs every master and every etcd host.")
        objections += _of_the_way(Situation(wished, snapshot), upgrade)
    if refusals := [each for each in objections if each.severity == "refuse"]:
        if len(refusals) == 1:
            raise RefusedError(refusals[0].message, refusals[0].remedy, code="preflight")
        listing = "\n".join(dict.fromkeys(f"{each.message} {each.remedy}" for each in refusals))
        raise RefusedError(listing, "Mend these and run the command again.", code="preflight")
    return tuple(dict.fromkeys(f"{each.message} {each.remedy}" for each in objections))


def _of_the_releases(wished: Record, snapshot: Snapshot) -> Iterator[Objection]:
    spec, upgrade = wished.spec, wished.journal.upgrade
    kubernetes, etcd = spec.kubernetes.version, version_in(spec, "etcd")
    if not spec.etcd.external:
        if upgrade is None or any(leg.subject == "etcd" for leg in upgrade.legs):
            yield from rules.etcd_objections(etcd)
        yield from rules.pairing_objections(kubernetes, etcd)
    allows_v1 = spec.kubernetes.kubelet.config.get("failCgroupV1") is False
    for host in spec.nodes:
        if state := snapshot.hosts.get(host.name):
            facts = state.facts
            for each in rules.node_objections(kubernetes, facts.containerd, facts.cgroups, allows_cgroup_v1=allows_v1):
                yield each if each.severity == "warn" else _on(host.name, each.message, each.remedy)


def _of_the_way(situation: Situation, upgrade: Upgrade) -> Iterator[Objection]:
    snapshot, spec = situation.snapshot, situation.record.spec
    running = {status.version for status in snapshot.etcd.statuses.values() if status.version}
    for leg in (leg for leg in upgrade.legs if leg.subject == "etcd"):
        yield from rules.etcd_upgrade_objections({*running, leg.old}, leg.new)
        running = set()
    if upgrade.etcd_follows and any(leg.subject == "etcd" and leg.is_minor for leg in upgrade.legs):
        old, new = (version_in(each, "etcd") for each in (upgrade.before, upgrade.after))
        message = f"etcd goes from {old} to {new} once Kubernetes is upgraded, and a minor of etcd is not rolled back."
        yield Objection("warn", message, f"To stay on {old}, write it into etcd.version.")
    if spec.upgrade.strategy == "replace" and spec.provider.type == "ssh":
        yield Objection("refuse", "upgrade.strategy: `replace` needs a provider that makes machines.", "Use in-place.")
    target = Version.parse(spec.kubernetes.version)
    for name, node in sorted(snapshot.kube.nodes.items()) if snapshot.kube else ():
        written = node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
        minor = "".join(written.split(".")[1:2])
        if name not in snapshot.hosts and minor.isdigit() and target.minor - int(minor) > KUBELET_MAY_TRAIL:
            message = f"it cannot be upgraded now, and its kubelet {written} would be too old for {target}."
            yield _on(name, message, "Bring it back, or remove it from the cluster.")
    database = max((status.database_bytes for status in snapshot.etcd.statuses.values()), default=0)
    for name, host in situation.in_file.items():
        if state := snapshot.hosts.get(name):
            lacking = set(situation.blueprint.staged(situation.components(name))) - state.artifacts
            for folder, free, needed in (
                (paths.PROGRAMS, state.facts.free_program_bytes, len(lacking) * _BYTES_FOR_A_PROGRAM),
                (paths.STATE, state.facts.free_state_bytes, 2 * database if host.is_master or host.is_etcd else 0),
            ):
                if needed and free < (least := needed + paths.SPARE_BYTES):
                    message = f"the upgrade needs {least >> 20} MiB in {folder}, and {free >> 20} are free."
                    yield _on(name, message, "Make room.")


def _on(host: str, message: str, remedy: str) -> Objection:
    return Objection("refuse", f"{host}: {message}", remedy)
