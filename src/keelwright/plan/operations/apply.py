"""`apply`: bootstrap a cluster, take it to a changed file, or repair it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from keelwright.errors import Code, RefusedError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.addons import Contents
from keelwright.model.state.backups import SEAL_OR_CONSENT, is_held_back
from keelwright.model.state.record import Keys, Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan import etcd_version, older_kubelets, presets, safe_defaults
from keelwright.plan.checks.conflicts import require_no_new_conflict
from keelwright.plan.checks.refusals import require_same_ca
from keelwright.plan.operations import migrate, rotate, upgrade
from keelwright.plan.phases.baseline import unhealthy_hosts
from keelwright.plan.recording import bootstrap_record, digest_of, is_by, recorded, takes_away, with_journal, with_spec
from keelwright.plan.request import Goal, Request, Undo, UpgradeOptions
from keelwright.plan.substitutions import without_final
from keelwright.render.addons.presets.expansion import without_default

# The errors that mean that the change is bad, and not that the run was unlucky.
_FAILED_GATES = {Code.NOT_READY, Code.JOIN, Code.KERNEL, Code.VERIFY}


@dataclass(frozen=True, kw_only=True)
class ApplyRequest(Request):
    command = "apply"
    applies_file = True

    # New keys, which only a bootstrap needs.
    keys: Keys | None = None
    retry: bool = False
    drop_old_endpoint: bool = False
    upgrade: UpgradeOptions = field(default_factory=UpgradeOptions)
    # By add-on name. None: the add-ons stay as they are recorded.
    addon_contents: Mapping[str, Contents] | None = None
    # Whether the presets in `spec` have been expanded. A plan that begins with a repair resolves the request twice.
    is_expanded: bool = False

    @property
    def is_retry(self) -> bool:
        return self.retry

    def resolved(self, snapshot: Snapshot) -> Self:
        # A file that was applied before keeps working, and its backups stay in the state folder.
        backup = self.spec.backup
        if is_held_back(backup) and not (snapshot.record and snapshot.record.record.spec.backup == backup):
            raise RefusedError(
                f"backup.to: a backup holds every key of the cluster, and would reach {backup.to} unencrypted.",
                f"In the file, {SEAL_OR_CONSENT}.",
                code=Code.NO_RECIPIENTS,
            )
        require_no_new_conflict(self.spec, snapshot)
        if self.addon_contents is None:
            return super().resolved(snapshot)
        if self.is_expanded:
            return self
        found = presets.resolved(self.spec, self.addon_contents, snapshot, retry=self.retry)
        expanded = replace(self, addon_contents=found.contents, warnings=found.warnings, is_expanded=True)
        return expanded.with_spec(addons=found.groups)

    def may_renew_certificates(self, current: Record, snapshot: Snapshot) -> bool:
        """Only in a settled, healthy cluster, because it restarts every component."""
        etcd, units = snapshot.etcd, (unit for state in snapshot.hosts.values() for unit in state.units.values())
        if current.stage != Stage.SETTLED or current.journal.rotation or etcd.damaged or etcd.undecided or etcd.alarms:
            return False
        # A worker in maintenance gets its certificates when that ends.
        excused = snapshot.in_maintenance.keys() - {
            host.name for host in (*current.spec.control_planes, *current.spec.etcd_hosts)
        }
        all_answer = not any(map(snapshot.is_unreachable, snapshot.unobserved.keys() - excused))
        return all_answer and all(unit.ready for unit in units if unit.manifest)


def goal(request: ApplyRequest, snapshot: Snapshot) -> Goal:
    current, policies = recorded(snapshot), snapshot.kube.network_policies if snapshot.kube else None
    defaulted = current and safe_defaults.with_network_policy(request.spec, snapshot, current, policies)
    defaulted = defaulted and older_kubelets.with_reservations(request, snapshot, defaulted)
    record = without_final(desired_record(request, defaulted), request.substitutes, snapshot)
    if current:
        migrate.require_source_kept(current, record.spec, snapshot)
    if not (record.stage == Stage.BOOTSTRAP or record.is_migrating or is_by(record, request)):
        record = rotate.renewed(record, request, snapshot.taken)
    is_planned = current is not None and _is_planned(snapshot, current, record)
    return Goal(record, is_planned, request.upgrade, request.addon_contents or {}, request.drop_old_endpoint)


def desired_record(request: ApplyRequest, current: Record | None) -> Record:
    """Equal to `current` when the file has not changed."""
    if current is None:
        assert request.keys, "a bootstrap needs keys"
        return bootstrap_record(request, request.keys)
    spec, journal = etcd_version.to_apply(request.spec, current), current.journal
    if request.retry and journal.rejected == digest_of(again := etcd_version.with_default_etcd(request.spec, current)):
        # Kubernetes may have kept its new version when the etcd upgrade that followed it was rolled back.
        spec = again
    if current.is_migrating:
        return migrate.cancelled(current) if spec == current.spec else migrate.resumed(current, spec)
    if spec == current.spec:
        return current
    require_same_ca(current.spec, spec)
    # The same file may have meant the present etcd version when it was rolled back.
    meanings = (spec, etcd_version.with_present_etcd(request.spec, current))
    if journal.rejected in set(map(digest_of, meanings)) and not request.retry:
        raise RefusedError(
            "This same file was applied before, and was rolled back.",
            "Change it, or pass --retry to try it again. `keelwright rollback` finishes an unfinished rollback.",
            code=Code.ROLLED_BACK,
        )
    etcd_follows = request.spec.etcd.version is None
    changed = upgrade.with_upgrade(current, with_spec(current, spec, request), etcd_follows=etcd_follows)
    if current.stage == Stage.BOOTSTRAP or journal.changing_file:
        return changed
    # A cluster that has never worked has no state to roll back to.
    previous = current.spec if any(run.ended for run in journal.history) else None
    return with_journal(changed, previous=previous, changing_file=True, past_return=False, migrated=False)


def undo(record: Record, error_code: Code) -> Undo | None:
    journal = record.journal
    can_go_back = journal.changing_file and journal.previous and not journal.past_return
    if record.changing_networks and journal.network_move and len(journal.network_move.moved) > 1:
        # The new pod network works on other nodes, and going back would drain them all again.
        return None
    # The failure of another command says nothing about a change that is only waiting.
    if can_go_back and error_code in _FAILED_GATES and journal.history[-1].command == ApplyRequest.command:
        return Undo(lambda _: "The change was undone. The same file is applied again only with --retry.")
    return None


def _is_planned(snapshot: Snapshot, current: Record, desired: Record) -> bool:
    """False for a repair: the file is unchanged, or its change is aimed at what is unhealthy."""
    before, after, unhealthy = current.spec, desired.spec, unhealthy_hosts(current, snapshot)
    # A spare is needed most when a host is dead, and then the baseline would refuse it.
    before, after = before.with_all_hosts(before.hosts), after.with_all_hosts(after.hosts)
    old_quota, new_quota = (spec.etcd.extra_args.get("quota-backend-bytes") for spec in (before, after))
    if old_quota != new_quota and any("NOSPACE" in alarm for alarm in snapshot.etcd.alarms):
        return False
    # Neither a new default nor the consent to one may turn a repair into a planned change.
    ignored: dict[str, Any] = dict.fromkeys(("backup", "verify", "upgrade", "repair"), True)
    ignored |= {"network": {"policy"}} if before.network.policy is None else {}
    ignored |= {"addons": True} if without_default(before.addons) == without_default(after.addons) else {}
    ignored |= {"kubernetes": {"kubelet": {"reserve"}}} if before.kubernetes.kubelet.reserve is None else {}
    if before.model_dump(exclude=ignored) == after.model_dump(exclude=ignored):
        return False
    if unhealthy.intersection(takes_away(before, after)):
        return False
    critical = unhealthy & {host.name for host in (*before.control_planes, *before.etcd_hosts)}
    return bool(desired.journal.upgrade) or not critical or _api_dependencies(before) == _api_dependencies(after)


def _api_dependencies(spec: ClusterSpec) -> object:
    return spec.hosts, spec.pools, spec.ssh, spec.provider, spec.etcd, spec.endpoint, spec.kubernetes.api_server
