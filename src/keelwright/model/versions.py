"""Which versions Keelwright knows, and what goes with each. Data only: `version_rules` draws the conclusions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from keelwright.model.packaged import DEBIAN_BUILD, PACKAGED_COREDNS, PACKAGED_RUNC

Series = tuple[int, int]
Severity = Literal["refuse", "warn"]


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


@dataclass(frozen=True, kw_only=True)
class KubernetesSeries:
    # The patch that an upgrade across this minor passes through, for each source that is known to have one.
    stepping_stone: Mapping[str, str]
    default_etcd: Mapping[str, str]
    # The lowest patch of each containerd branch that containerd's makers recommend for it.
    containerd: tuple[str, ...]


KUBERNETES_SERIES = {
    (1, 31): KubernetesSeries(
        stepping_stone={"packages": "1.31.4", "upstream": "1.31.14"},
        default_etcd={"packages": "3.5.16", "upstream": "3.5.33"},
        containerd=("1.6.34", "1.7.20", "2.0.0", "2.1.0"),
    ),
    (1, 32): KubernetesSeries(
        stepping_stone={"packages": "1.32.3", "upstream": "1.32.13"},
        default_etcd={"packages": "3.5.16", "upstream": "3.5.33"},
        containerd=("1.6.36", "1.7.24", "2.0.1", "2.1.0"),
    ),
    (1, 33): KubernetesSeries(
        stepping_stone={"packages": "1.33.4", "upstream": "1.33.13"},
        default_etcd={"packages": "3.5.16", "upstream": "3.5.33"},
        containerd=("1.6.36", "1.7.24", "2.0.4", "2.1.0"),
    ),
    (1, 34): KubernetesSeries(
        stepping_stone={"packages": "1.34.3", "upstream": "1.34.10"},
        default_etcd={"packages": "3.5.16", "upstream": "3.6.14"},
        containerd=("1.6.39", "1.7.28", "2.0.6", "2.1.3"),
    ),
    (1, 35): KubernetesSeries(
        stepping_stone={"upstream": "1.35.7"},
        default_etcd={"packages": "3.5.16", "upstream": "3.6.14"},
        containerd=("1.7.28", "2.1.5", "2.2.0"),
    ),
    (1, 36): KubernetesSeries(
        stepping_stone={"upstream": "1.36.3"},
        default_etcd={"packages": "3.5.16", "upstream": "3.6.14"},
        containerd=("2.2.0", "2.3.0"),
    ),
}

# The etcd release that each Kubernetes minor gets from `source: packages` unless the file names one.
DEFAULT_ETCD = {series: row.default_etcd["packages"] for series, row in KUBERNETES_SERIES.items()}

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
    livez_from: int
    revision_bump_from: int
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

ETCD_SERIES = {
    (3, 4): EtcdSeries(
        recommended="3.4.45",
        flaws=(
            Flaw("refuse", 22, _BELOW_FLOOR),
            Flaw("warn", 24, "can promote a learner that has not started"),
            Flaw("warn", 38, _DEFRAGMENTATION),
        ),
        # The two are defaults from 3.5. Without a pre-vote, a member that comes back can depose the leader.
        flags={**_EXPERIMENTAL_FLAGS, "logger": "zap", "pre-vote": "true"},
        livez_from=29,
        revision_bump_from=27,
        watch_progress_from=31,
        is_tested_with_kubernetes=False,
    ),
    (3, 5): EtcdSeries(
        recommended="3.5.33",
        flaws=(
            Flaw("refuse", 3, "can lose committed writes when a member is killed"),
            Flaw("refuse", 6, _BELOW_FLOOR),
            Flaw("warn", 7, "can promote a learner that has not started"),
            Flaw("warn", 23, _DEFRAGMENTATION),
            Flaw("warn", 25, _FORCED_CLUSTER),
            Flaw("warn", 31, _MEMBER_UPDATE),
        ),
        flags=_EXPERIMENTAL_FLAGS,
        livez_from=11,
        revision_bump_from=10,
        watch_progress_from=13,
        next_minor_from=32,
    ),
    (3, 6): EtcdSeries(
        recommended="3.6.14",
        flaws=(
            # A refusal, since every member that joins is promoted.
            Flaw("refuse", 4, "can fail to start when it replays a learner's promotion"),
            Flaw("warn", 5, _DEFRAGMENTATION),
            Flaw("warn", 6, _FORCED_CLUSTER),
            Flaw("warn", 12, _MEMBER_UPDATE),
        ),
        flags={"feature-gates": "InitialCorruptCheck=true", "watch-progress-notify-interval": "5s"},
        livez_from=0,
        revision_bump_from=0,
        watch_progress_from=0,
        drops_v2_store=True,
    ),
}

# The newest Kubernetes release that `source: packages` is known to have.
NEWEST_KUBERNETES = "1.34.3"

HELM = "3.19.0"

# What hosts run beside each Kubernetes minor, by artifact. A cluster records it, and takes a new one in an upgrade.
_PACKAGED_COMPANIONS = {
    **dict.fromkeys(("containerd", "cni-plugins", "base-images"), DEBIAN_BUILD),
    "runc": PACKAGED_RUNC,
    "coredns-image": PACKAGED_COREDNS,
}
# For a record that names none of these. It is of `source: packages`.
UNRECORDED_COMPANIONS = {"age": DEBIAN_BUILD, "rclone": DEBIAN_BUILD, "helm": HELM}


def _upstream(*, containerd: str, coredns: str, pause: str) -> dict[str, str]:
    return {
        "containerd": containerd,
        "runc": "1.3.6",
        "cni-plugins": "1.9.1",
        "base-images": pause,
        "coredns-image": coredns,
        "age": "1.2.1",
        "rclone": "1.74.4",
        "helm": HELM,
    }


# containerd goes from one long-term branch to the next, which its makers support.
COMPANIONS = {
    "packages": dict.fromkeys(KUBERNETES_SERIES, _PACKAGED_COMPANIONS),
    "upstream": {
        (1, 31): _upstream(containerd="1.7.34", coredns="1.11.3", pause="3.10"),
        (1, 32): _upstream(containerd="1.7.34", coredns="1.11.3", pause="3.10"),
        (1, 33): _upstream(containerd="1.7.34", coredns="1.12.0", pause="3.10"),
        (1, 34): _upstream(containerd="1.7.34", coredns="1.12.1", pause="3.10.1"),
        (1, 35): _upstream(containerd="1.7.34", coredns="1.12.4", pause="3.10.1"),
        (1, 36): _upstream(containerd="2.3.4", coredns="1.14.2", pause="3.10.2"),
    },
}

# What lab machines boot. With a suffix, as in `debian13-b`, it is the same system under another name.
LAB_IMAGE = "debian13"
