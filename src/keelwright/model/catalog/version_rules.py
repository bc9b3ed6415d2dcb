"""Upgrade paths and version checks, derived from the tables in `versions`."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from keelwright.model.catalog import releases
from keelwright.model.catalog.versions import (
    ANONYMOUS_PATHS_ON_BY_DEFAULT_FROM,
    AUTHENTICATION_CONFIG_V1_FROM,
    CGROUP_V1_FAILS_FROM,
    DEPENDENCIES,
    ETCD_SERIES,
    KUBERNETES_SERIES,
    REMOVED_APIS,
    RemovedApi,
    Series,
    Severity,
    Version,
    series_name,
)
from keelwright.model.services import API_SERVER
from keelwright.model.spec.artifacts import SourceName
from keelwright.model.spec.cluster import ClusterSpec


@dataclass(frozen=True)
class FailedPrecondition:
    severity: Severity
    message: str
    remedy: str


def source_of(spec: ClusterSpec) -> SourceName:
    """The source of a new cluster. The lab may reach nothing but package mirrors."""
    is_left_out = "source" not in spec.artifacts.model_fields_set
    return "packages" if is_left_out and spec.provider.type == "lab" else spec.artifacts.source


def default_etcd(kubernetes: str | Version, source: str = "packages") -> str:
    return KUBERNETES_SERIES[Version.of(kubernetes).series].default_etcd[source]


def dependencies(kubernetes: str | Version, source: str = "packages") -> dict[str, str]:
    return dict(DEPENDENCIES[source][Version.of(kubernetes).series])


def kubernetes_path(current: str | Version, target: str | Version, source: str = "packages") -> tuple[str, ...]:
    """The upgrade hops, ending with `target`. It does not check whether a downgrade is safe."""
    start, end = Version.of(current), Version.of(target)
    between = ((start.major, minor) for minor in range(start.minor + 1, end.minor))
    return (*(_hop_through(series, source) for series in between), str(end))


def _hop_through(series: Series, source: str) -> str:
    stones = row.hop_release if (row := KUBERNETES_SERIES.get(series)) else {}
    return stones.get(source) or releases.newest_patch("kubernetes", series_name(series))


def etcd_path(current: str | Version, target: str | Version) -> tuple[str, ...]:
    """The upgrade hops. The first is a patch of the current minor if `current` is too old to upgrade from."""
    start, end = Version.of(current), Version.of(target)
    stones = (
        row.recommended
        for series, row in ETCD_SERIES.items()
        if start < (*series, row.next_minor_from) and series < end.series
    )
    return (*stones, str(end))


def etcd_problems(version: str | Version) -> tuple[FailedPrecondition, ...]:
    """Reasons not to install or upgrade to this release. Upgrading away from a bad one must stay possible."""
    release = Version.of(version)
    if ETCD_SERIES.is_newer(release.series):
        return (_newer_than_the_table("etcd", release, max(ETCD_SERIES)),)
    if (row := ETCD_SERIES.get(release.series)) is None:
        known = ", ".join(map(series_name, ETCD_SERIES))
        return (
            FailedPrecondition("refuse", f"Keelwright has no rules for etcd {release}.", f"Use a release of {known}."),
        )
    for severity in ("refuse", "warn"):
        flaws = [flaw for flaw in row.flaws if flaw.severity == severity and release.patch < flaw.fixed_in]
        if flaws:
            message = f"etcd {release} {'; it '.join(flaw.effect for flaw in flaws)}."
            return (FailedPrecondition(flaws[0].severity, message, f"etcd {row.recommended} has the fixes."),)
    return ()


def _newer_than_the_table(title: str, release: Version, newest: Series) -> FailedPrecondition:
    message = f"{title} {release} is newer than this Keelwright, which treats it as it does {series_name(newest)}."
    return FailedPrecondition("warn", message, "Read its release notes for flags and APIs that are gone.")


def _kubernetes_problems(release: Version) -> tuple[FailedPrecondition, ...]:
    """A warning if the release is newer than the tables, which then cannot judge its etcd or its nodes."""
    is_newer = KUBERNETES_SERIES.is_newer(release.series)
    return (_newer_than_the_table("Kubernetes", release, max(KUBERNETES_SERIES)),) if is_newer else ()


def etcd_upgrade_problems(running: Collection[str | Version], target: str | Version) -> tuple[FailedPrecondition, ...]:
    """Reasons against one hop of `etcd_path`. `running` must have every member's version: the oldest decides."""
    end = Version.of(target)
    oldest = min(map(Version.of, running), default=end)
    if oldest.series == end.series:
        return ()
    now, wanted = series_name(oldest.series), series_name(end.series)
    if oldest.series > end.series:
        message = f"No member runs etcd {wanted} any more, and the data of {now} cannot go back to it."
        return (FailedPrecondition("refuse", message, f"Stay on {now}, or restore a backup that {wanted} took."),)
    if (oldest.major, oldest.minor + 1) != end.series:
        message = f"etcd moves one minor at a time, and a member runs {oldest}."
        *stones, _ = etcd_path(oldest, end)
        first = stones[0] if stones else f"a release of {oldest.major}.{oldest.minor + 1}"
        return (FailedPrecondition("refuse", message, f"Bring every member to {first} first."),)
    if (row := ETCD_SERIES.get(oldest.series)) and oldest.patch < row.next_minor_from:
        lowest = Version(*oldest.series, row.next_minor_from)
        message = f"etcd {wanted} needs every member on {lowest} or later first, and one runs {oldest}."
        return (FailedPrecondition("refuse", message, f"Bring every member to {row.recommended} first."),)
    if (row := ETCD_SERIES.get(end.series)) and row.drops_v2_store:
        message = f"etcd {wanted} does not start on data that was written through the v2 API."
        remedy = "If a member ever ran with --enable-v2, drop that flag and run `etcdutl check v2store` on each."
        return (FailedPrecondition("warn", message, remedy),)
    return ()


def pairing_problems(kubernetes: str | Version, etcd: str | Version) -> tuple[FailedPrecondition, ...]:
    """Only warnings: no API server refuses an etcd. An external one may be of a minor that has no row."""
    release = Version.of(etcd)
    row = ETCD_SERIES.get(release.series)
    problems = list(_kubernetes_problems(Version.of(kubernetes)))
    if row is None or not row.is_tested_with_kubernetes:
        message = f"Kubernetes {kubernetes} is not known to be tested with etcd {series_name(release.series)}."
        problems.append(
            FailedPrecondition("warn", message, f"Its default is etcd {default_etcd(kubernetes, 'upstream')}.")
        )
    if row and release.patch < row.watch_progress_from:
        message = f"With etcd {release}, API servers answer consistent lists from etcd and not from their cache."
        lowest = Version(*release.series, row.watch_progress_from)
        problems.append(FailedPrecondition("warn", message, f"A large cluster needs etcd {lowest} or later."))
    return tuple(problems)


def node_problems(
    kubernetes: str | Version, containerd_version: str | None, cgroup_version: int, *, allows_cgroup_v1: bool = False
) -> tuple[FailedPrecondition, ...]:
    """`allows_cgroup_v1` says that `kubelet.config` sets `failCgroupV1: false`.

    `containerd_version` may be spelt as containerd or a Node reports it, as in `containerd://1.7.24~ds1`.
    """
    release = Version.of(kubernetes)
    problems = list(_kubernetes_problems(release))
    if cgroup_version == 1 and release.series >= CGROUP_V1_FAILS_FROM and not allows_cgroup_v1:
        message = f"The kubelet of Kubernetes {release} does not start on a host with cgroup v1."
        remedy = "Boot the host with cgroup v2, or set `failCgroupV1: false` in `kubernetes.kubelet.config`."
        problems.append(FailedPrecondition("refuse", message, remedy))
    if number := re.search(r"[0-9]+\.[0-9]+\.[0-9]+", containerd_version or ""):
        containerd = Version.parse(number[0])
        listed = map(Version.parse, KUBERNETES_SERIES[release.series].containerd)
        # A branch that is newer than the table has no floor, and one that the table skips has the next one's.
        floor = next((each for each in listed if each.series >= containerd.series), containerd)
        if containerd < floor:
            message = f"containerd {containerd} is older than its makers recommend for Kubernetes {release}."
            problems.append(FailedPrecondition("warn", message, f"They test with {floor} and later."))
    return tuple(problems)


def can_bump_revision(etcd_version: str | Version) -> bool:
    """Whether it has an etcdutl whose restore takes `--bump-revision` and `--mark-compacted`."""
    release = Version.of(etcd_version)
    row = ETCD_SERIES.get(release.series)
    if row is None:
        return release.series > max(ETCD_SERIES)
    return row.revision_bump_from is not None and release.patch >= row.revision_bump_from


_SAMPLE = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} (\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_KNOWN_REMOVALS = {api[:3]: api.release for api in REMOVED_APIS}


def removed_apis_in_use(metrics: str, target: Series | Version | str) -> tuple[RemovedApi, ...]:
    """From the text of `/metrics`, or of several joined: a server knows only its own requests since its start."""
    in_use = set()
    for written, value in _SAMPLE.findall(metrics):
        labels = dict(_LABEL.findall(written))
        api = (labels.get("group", ""), labels.get("version", ""), labels.get("resource", ""))
        # An alpha API may go sooner than the server that serves it has announced.
        releases = [_KNOWN_REMOVALS[api]] if api in _KNOWN_REMOVALS else []
        if re.fullmatch(r"[0-9]+\.[0-9]+", announced := labels.get("removed_release", "")):
            releases.append(_series(announced))
        if value != "0" and releases and min(releases) <= _series(target):
            in_use.add(RemovedApi(*api, min(releases)))
    return tuple(sorted(in_use))


def _series(version: Series | Version | str) -> Series:
    major, minor, *_ = map(int, version.split(".")) if isinstance(version, str) else version
    return major, minor


def etcd_version_flags(version: str | Version) -> dict[str, str]:
    release = Version.of(version)
    series = ETCD_SERIES[release.series]
    if series.compact_hash_check and release.patch >= series.compact_hash_check_from:
        return {**series.flags, **series.compact_hash_check}
    # This one reads the whole database for itself, and so runs seldom.
    return {**series.flags, "experimental-corrupt-check-time": "1h"}


def etcd_liveness_path(version: str | Version) -> str:
    """On the metrics port. Never `/health`, which fails without a leader: a restart would not bring one."""
    release = Version.of(version)
    return "/livez" if release.patch >= ETCD_SERIES[release.series].livez_from else "/metrics"


def emulated_version(older: str | Version) -> str:
    """The value of `--emulated-version`, which refuses a patch number."""
    return series_name(Version.of(older).series)


def kubernetes_version_flags(
    component: str, binary: str | Version, emulated: str | Version | None = None
) -> dict[str, str]:
    """Feature gates take their defaults from the emulated version, not from the binary's."""
    behaves_as = Version.of(emulated or binary)
    flags = {}
    if behaves_as.series != Version.of(binary).series:
        flags["emulated-version"] = emulated_version(behaves_as)
    if component == API_SERVER and behaves_as.series < ANONYMOUS_PATHS_ON_BY_DEFAULT_FROM:
        flags["feature-gates"] = "AnonymousAuthConfigurableEndpoints=true"
    return flags


def authentication_config_version(binary: str | Version) -> str:
    """Which formats an API server reads depends on its binary alone, and all of them read the older one."""
    return "v1" if Version.of(binary).series >= AUTHENTICATION_CONFIG_V1_FROM else "v1beta1"
