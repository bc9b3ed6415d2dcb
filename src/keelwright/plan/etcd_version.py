"""The etcd version of a file that names none: the cluster's own, until Kubernetes is upgraded."""

from keelwright.model.catalog.version_rules import can_bump_revision, default_etcd
from keelwright.model.catalog.versions import Version
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record
from keelwright.model.state.upgrades import version_in
from keelwright.plan.recording import resolved
from keelwright.render.context import RenderContext


def with_present_etcd(file: ClusterSpec, record: Record) -> ClusterSpec:
    """`file` as the record would hold it, with the etcd version that the cluster has or is upgrading to."""
    return _resolved(file, record, version_in(record.spec, "etcd"))


def with_default_etcd(file: ClusterSpec, record: Record) -> ClusterSpec:
    """`file` with the default etcd of its Kubernetes version, unless the cluster's etcd is newer or external."""
    version = _settled_version(record)
    if not (file.etcd.external or record.spec.etcd.external):
        version = max(version, default_etcd(file.kubernetes.version, record.spec.artifacts.source), key=Version.parse)
    return _resolved(file, record, version)


def to_apply(file: ClusterSpec, record: Record) -> ClusterSpec:
    upgrade, kubernetes = record.journal.upgrade, file.kubernetes.version
    if kubernetes == record.spec.kubernetes.version:
        return with_present_etcd(file, record)
    if upgrade and kubernetes == upgrade.after.kubernetes.version:
        return _resolved(file, record, version_in(upgrade.after, "etcd"))
    if Version.parse(kubernetes) > Version.parse(record.spec.kubernetes.version):
        return with_default_etcd(file, record)
    return _resolved(file, record, _settled_version(record))


def to_restore(file: ClusterSpec, saved: Record, current: Record | None) -> ClusterSpec:
    """A restore that takes Kubernetes back is the way out of a bad upgrade, so it takes etcd back too."""
    # A backup that an upgrade took has the target versions in its file.
    version = RenderContext(saved).etcd_binary.version
    if current:
        is_going_back = Version.parse(file.kubernetes.version) < Version.parse(current.spec.kubernetes.version)
        if not (is_going_back and can_bump_revision(version)):
            version = max(version, version_in(current.spec, "etcd"), key=Version.parse)
    record = current or saved
    # Every restore raises the revision, which the oldest releases cannot.
    return _resolved(file, record, version) if can_bump_revision(version) else with_default_etcd(file, record)


def _settled_version(record: Record) -> str:
    """What the members run once the upgrade in progress is rolled back."""
    upgrade = record.journal.upgrade
    for hop in upgrade.hops if upgrade else ():
        if upgrade and hop.subject == "etcd":
            return hop.new if hop == upgrade.hops[0] and upgrade.is_committed else hop.old
    return version_in(record.spec, "etcd")


def _resolved(file: ClusterSpec, record: Record, version: str) -> ClusterSpec:
    return resolved(file, {**record.defaults, "etcd.version": version})
