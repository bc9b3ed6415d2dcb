"""The change that is rehearsed: from the file in the backup to the edited one. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Self

from keelwright.errors import Code, RefusedError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.addons import Contents
from keelwright.model.state.record import Journal, Record, Sealed
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan import etcd_version, presets
from keelwright.plan.checks import refusals
from keelwright.plan.checks.conflicts import require_no_new_conflict
from keelwright.plan.operations.upgrade import between_hops
from keelwright.plan.substitutions import substituted
from keelwright.render.context import RenderContext


@dataclass(frozen=True)
class Change:
    # The backup's record, with nothing in progress.
    saved: Record
    # The edited file with its presets expanded, and the same as a record would hold it.
    file: ClusterSpec
    after: ClusterSpec
    addon_contents: Mapping[str, Contents]

    @classmethod
    def of(cls, record: Record, file: ClusterSpec, addon_contents: Mapping[str, Contents]) -> Self:
        file = substituted(file, record)
        saved = record.model_copy(update={"spec": _as_backed_up(record), "journal": Journal()})
        # Presets are expanded for production, since their values and their digests depend on its hosts and network.
        stored = Snapshot(saved.keys.leaves_valid_from, {}, record=Sealed(record=saved, checksum="", body=""))
        addons = presets.resolved(file, addon_contents, stored, retry=True)
        file = file.model_copy(update={"addons": addons.groups})
        after = etcd_version.to_apply(file, saved)
        _require_applicable(saved.spec, after)
        require_no_new_conflict(file, stored)
        return cls(saved, file, after, addons.contents)

    @property
    def before(self) -> ClusterSpec:
        return self.saved.spec

    @property
    def addresses(self) -> set[str]:
        """Of production's hosts and endpoint. The endpoint's may be a name."""
        specs = self.before, self.after
        found = {str(host.address) for spec in specs for host in spec.all_hosts}
        return found | {spec.endpoint.address for spec in specs if spec.endpoint}

    @property
    def ranges(self) -> list[IPv4Network]:
        """What the lab's subnet must not overlap."""
        single = (IPv4Network(each) for each in self.addresses if each.replace(".", "").isdigit())
        return [self.before.network.pods, self.before.network.services, *single]


def _as_backed_up(record: Record) -> ClusterSpec:
    """The file that the backup's data belongs to. One that an upgrade took has the target versions in its own."""
    upgrade, context = record.journal.upgrade, RenderContext(record)
    if upgrade is None:
        return record.spec
    spec = between_hops(record.spec, upgrade)
    return spec.model_copy(
        update={
            "kubernetes": spec.kubernetes.model_copy(update={"version": context.stored_version}),
            "etcd": spec.etcd.model_copy(update={"version": context.etcd_binary.version}),
        }
    )


def _require_applicable(before: ClusterSpec, after: ClusterSpec) -> None:
    """What `apply` refuses, and the copy would hide."""
    refusals.require_same_network(before, after)
    refusals.require_same_ca(before, after)
    if (before.etcd.external is None) != (after.etcd.external is None):
        raise RefusedError(
            "etcd.external: this change takes `keelwright etcd migrate`, which cannot be rehearsed.",
            code=Code.NEEDS_MIGRATION,
        )
