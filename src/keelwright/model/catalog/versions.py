"""Which versions Keelwright knows, and what goes with each. Data only: `version_rules` has the logic.

The release numbers come from `releases`. Facts from upstream's change logs are written here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeVar

from keelwright.model.catalog import releases
from keelwright.model.catalog.releases import DEBIAN_BUILD, PACKAGED_COREDNS, PACKAGED_RUNC

Series = tuple[int, int]
Severity = Literal["refuse", "warn"]
_Row = TypeVar("_Row")


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        major, minor, patch = map(int, text.split("."))
        return cls(major, minor, patch)

    @classmethod
    def of(cls, version: "str | Version") -> "Version":
        return cls.parse(version) if isinstance(version, str) else version

    @property
    def series(self) -> Series:
        return self.major, self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


def series_name(series: Series) -> str:
    return f"{series[0]}.{series[1]}"


class SeriesTable(dict[Series, _Row]):
    """Indexing gives a minor that is newer than the table the newest row. `in` and `get` see only the listed ones."""

    def is_newer(self, series: Series) -> bool:
        """Nothing can be assumed of another major version."""
        return series > max(self) and series[0] == max(self)[0]

    def __missing__(self, series: Series) -> _Row:
        if not self.is_newer(series):
            raise KeyError(series)
        return self[max(self)]


@dataclass(frozen=True, kw_only=True)
class KubernetesSeries:
    # The patch that an upgrade across this minor passes through, for each source that is known to have one.
    hop_release: Mapping[str, str]
    default_etcd: Mapping[str, str]
    # The lowest patch of each containerd branch that containerd's makers recommend for it.
    containerd: tuple[str, ...]


_DEFAULTS = {Version.parse(f"{minor}.0").series: row for minor, row in releases.DEFAULTS.items()}


def _kubernetes_series(series: Series, row: releases.Defaults) -> KubernetesSeries:
    packaged = {"packages": row["packages"]["kubernetes"]} if "kubernetes" in row["packages"] else {}
    return KubernetesSeries(
        hop_release={**packaged, "upstream": releases.newest_patch("kubernetes", series_name(series))},
        default_etcd={"packages": row["packages"]["etcd"], "upstream": row["upstream"]["etcd"]},
        containerd=tuple(row["containerdFloors"]),
    )


KUBERNETES_SERIES = SeriesTable({series: _kubernetes_series(series, row) for series, row in _DEFAULTS.items()})

# In minors, behind the API servers.
KUBELET_MAY_TRAIL = 3

ANONYMOUS_PATHS_ON_BY_DEFAULT_FROM = (1, 32)
AUTHENTICATION_CONFIG_V1_FROM = (1, 34)
CGROUP_V1_FAILS_FROM = (1, 35)


class RemovedApi(NamedTuple):
    group: str
    version: str
    resource: str
    release: Series

    def __str__(self) -> str:
        return f"{self.resource} in {self.group}/{self.version}" if self.group else f"{self.resource} in {self.version}"


_ADMISSION_POLICIES = "validatingadmissionpolicies validatingadmissionpolicybindings"
REMOVED_APIS = tuple(
    RemovedApi(f"{group}.k8s.io", version, resource, release)
    for release, group, version, resources in (
        ((1, 32), "admissionregistration", "v1alpha1", _ADMISSION_POLICIES),
        ((1, 32), "authentication", "v1alpha1", "selfsubjectreviews"),
        ((1, 32), "coordination", "v1alpha1", "leasecandidates"),
        ((1, 32), "flowcontrol.apiserver", "v1beta3", "flowschemas prioritylevelconfigurations"),
        ((1, 32), "resource", "v1alpha3", "podschedulingcontexts"),
        ((1, 33), "authentication", "v1beta1", "selfsubjectreviews"),
        ((1, 33), "networking", "v1alpha1", "ipaddresses servicecidrs"),
        ((1, 34), "admissionregistration", "v1beta1", _ADMISSION_POLICIES),
        ((1, 34), "resource", "v1alpha3", "deviceclasses resourceclaims resourceclaimtemplates resourceslices"),
        ((1, 35), "certificates", "v1alpha1", "podcertificaterequests"),
        ((1, 35), "storage", "v1alpha1", "volumeattributesclasses"),
        ((1, 35), "storagemigration", "v1alpha1", "storageversionmigrations"),
        ((1, 36), "scheduling", "v1alpha1", "workloads"),
        ((1, 37), "scheduling", "v1alpha2", "podgroups workloads"),
    )
    for resource in resources.split()
)


class Flaw(NamedTuple):
    """Every patch before `fixed_in` has it. `effect` follows the release's name in a sentence."""

    severity: Severity
    fixed_in: int
    effect: str


@dataclass(frozen=True, kw_only=True)
class EtcdSeries:
    """The numbers are patch releases."""

    # It has every fix below, and is what an upgrade across this minor passes through.
    recommended: str
    flaws: tuple[Flaw, ...]
    flags: Mapping[str, str]
    # How the leader compares the members at each compaction, from the first release without false alarms.
    compact_hash_check: Mapping[str, str]
    compact_hash_check_from: int = 0
    livez_from: int
    # None: the series has no etcdutl, which a restore runs.
    revision_bump_from: int | None
    watch_progress_from: int
    # What every member must run before the first one moves to the next minor.
    next_minor_from: int = 0
    # Whether it refuses to start on data that was written through the v2 API.
    drops_v2_store: bool = False
    is_tested_with_kubernetes: bool = True


_BELOW_FLOOR = "is below the lowest release that etcd recommends for production"
_DEFRAGMENTATION = "can corrupt a member that is defragmented while it catches up"
_FORCED_CLUSTER = "can keep old members after --force-new-cluster"
_MEMBER_UPDATE = "promotes a learner whose address is changed"
_EXPERIMENTAL_FLAGS = {
    "experimental-initial-corrupt-check": "true",
    "experimental-watch-progress-notify-interval": "5s",
}
_GRADUATED_FLAGS = {"feature-gates": "InitialCorruptCheck=true", "watch-progress-notify-interval": "5s"}
_GRADUATED_HASH_CHECK = {"feature-gates": "InitialCorruptCheck=true,CompactHashCheck=true"}

_ETCD_ROWS = {
    (3, 4): EtcdSeries(
        recommended=releases.newest_patch("etcd", "3.4"),
        flaws=(
            Flaw("refuse", 22, _BELOW_FLOOR),
            Flaw("warn", 24, "can promote a learner that has not started"),
            Flaw("warn", 38, _DEFRAGMENTATION),
        ),
        # The two are defaults from 3.5. Without a pre-vote, a member that comes back can depose the leader.
        flags={**_EXPERIMENTAL_FLAGS, "logger": "zap", "pre-vote": "true"},
        compact_hash_check={},
        livez_from=29,
        revision_bump_from=None,
        watch_progress_from=31,
        is_tested_with_kubernetes=False,
    ),
    (3, 5): EtcdSeries(
        recommended=releases.newest_patch("etcd", "3.5"),
        flaws=(
            Flaw("refuse", 3, "can lose committed writes when a member is killed"),
            Flaw("refuse", 6, _BELOW_FLOOR),
            Flaw("warn", 7, "can promote a learner that has not started"),
            Flaw("warn", 23, _DEFRAGMENTATION),
            Flaw("warn", 25, _FORCED_CLUSTER),
            Flaw("warn", 31, _MEMBER_UPDATE),
        ),
        flags=_EXPERIMENTAL_FLAGS,
        compact_hash_check={"experimental-compact-hash-check-enabled": "true"},
        compact_hash_check_from=10,
        livez_from=11,
        revision_bump_from=10,
        watch_progress_from=13,
        next_minor_from=32,
    ),
    (3, 6): EtcdSeries(
        recommended=releases.newest_patch("etcd", "3.6"),
        flaws=(
            # A refusal, since every member that joins is promoted.
            Flaw("refuse", 4, "can fail to start when it replays a learner's promotion"),
            Flaw("warn", 5, _DEFRAGMENTATION),
            Flaw("warn", 6, _FORCED_CLUSTER),
            Flaw("warn", 12, _MEMBER_UPDATE),
        ),
        flags=_GRADUATED_FLAGS,
        compact_hash_check=_GRADUATED_HASH_CHECK,
        livez_from=0,
        revision_bump_from=0,
        watch_progress_from=0,
        next_minor_from=11,
        drops_v2_store=True,
    ),
    (3, 7): EtcdSeries(
        recommended=releases.newest_patch("etcd", "3.7"),
        flaws=(),
        flags=_GRADUATED_FLAGS,
        compact_hash_check=_GRADUATED_HASH_CHECK,
        livez_from=0,
        revision_bump_from=0,
        watch_progress_from=0,
    ),
}
ETCD_SERIES = SeriesTable(_ETCD_ROWS)

# What `init` writes.
NEWEST_UPSTREAM_KUBERNETES = KUBERNETES_SERIES[max(KUBERNETES_SERIES)].hop_release["upstream"]
# The newest Kubernetes release that `source: packages` is known to have, and so the lab's.
NEWEST_KUBERNETES = [stone for row in KUBERNETES_SERIES.values() if (stone := row.hop_release.get("packages"))][-1]

# The Helm of a record that names none, which is of `source: packages` and of Kubernetes 1.34 at most.
HELM = "3.19.0"
UNRECORDED_DEPENDENCIES = {"age": DEBIAN_BUILD, "rclone": DEBIAN_BUILD, "helm": HELM}

_PACKAGED_DEPENDENCIES = {
    **dict.fromkeys(("containerd", "cni-plugins", "base-images"), DEBIAN_BUILD),
    "runc": PACKAGED_RUNC,
    "coredns-image": PACKAGED_COREDNS,
}

# What hosts run beside each Kubernetes minor, by artifact. A cluster records it, and takes a new one in an upgrade.
DEPENDENCIES = {
    "packages": SeriesTable(
        {series: {**_PACKAGED_DEPENDENCIES, "helm": row["packages"]["helm"]} for series, row in _DEFAULTS.items()}
    ),
    "upstream": SeriesTable(
        {
            series: {name: version for name, version in row["upstream"].items() if name != "etcd"}
            for series, row in _DEFAULTS.items()
        }
    ),
}

# What lab machines boot. With a suffix, as in `debian13-b`, it is the same system under another name.
LAB_IMAGE = "debian13"
