"""What `kubernetes.profile: cis` adds to the defaults."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from keelwright.model import paths
from keelwright.model import services as named
from keelwright.model.services import File
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.member_names import SLOTS
from keelwright.render.component import json_file

# For TLS 1.2. Those of 1.3 cannot be chosen, and are all strong.
_CIPHERS = [
    f"TLS_ECDHE_{signature}_WITH_{cipher}"
    for signature in ("ECDSA", "RSA")
    for cipher in ("AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305_SHA256")
]
_EVENT_LIMITS = {
    "apiVersion": "eventratelimit.admission.k8s.io/v1alpha1",
    "kind": "Configuration",
    "limits": [
        {"type": "Namespace", "qps": 50, "burst": 100, "cacheSize": 2000},
        {"type": "Server", "qps": 1000, "burst": 2000},
    ],
}
_ADMISSION = json_file(
    paths.config(named.API_SERVER, "admission.json"),
    {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "EventRateLimit", "configuration": _EVENT_LIMITS}],
    },
)
_SERVING: dict[str, object] = {"tls-cipher-suites": ",".join(_CIPHERS)}
_FLAGS: dict[str, dict[str, object]] = {
    named.API_SERVER: {
        **_SERVING,
        "enable-admission-plugins": "NodeRestriction,EventRateLimit,DenyServiceExternalIPs",
        "admission-control-config-file": _ADMISSION.path,
        "service-account-extend-token-expiration": "false",
    },
    named.CONTROLLER_MANAGER: {**_SERVING, "terminated-pod-gc-threshold": 1000},
    named.SCHEDULER: _SERVING,
}
_KUBELET: dict[str, object] = {"tlsCipherSuites": _CIPHERS, "podPidsLimit": 4096, "seccompDefault": True}
_PRIVATE_UNITS = {f"{paths.UNITS}/{name}.service" for name in (*SLOTS, *_FLAGS, named.KUBELET)}


def profile_flags(spec: ClusterSpec, component: str) -> dict[str, object]:
    return _FLAGS[component] if spec.kubernetes.profile == "cis" else {}


def admission_files(spec: ClusterSpec) -> tuple[File, ...]:
    return (_ADMISSION,) if spec.kubernetes.profile == "cis" else ()


def kubelet_settings(spec: ClusterSpec) -> dict[str, object]:
    return _KUBELET if spec.kubernetes.profile == "cis" else {}


def with_private_units(spec: ClusterSpec, files: Iterable[File]) -> Iterator[File]:
    """Applies the benchmark's rule for manifests to units. systemd logs that the mode has no effect."""
    private = _PRIVATE_UNITS if spec.kubernetes.profile == "cis" else ()
    return (replace(file, mode=0o600) if file.path in private else file for file in files)
