"""The flags, formats and probes that differ from one release to another."""

from keelwright.model.catalog.versions import (
    ANONYMOUS_PATHS_ON_BY_DEFAULT_FROM,
    AUTHENTICATION_CONFIG_V1_FROM,
    ETCD_SERIES,
    Version,
    series_name,
)
from keelwright.model.services import API_SERVER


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
