"""Keeps a host's own file while an entry of `files` replaces it."""

from collections.abc import Iterator

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.model.spec.cluster import ClusterSpec

FUNCTIONS = hostscripts.call("files/originals.sh", CONFIG_ROOT=paths.CONFIG)


def kubeconfig_paths(spec: ClusterSpec) -> list[str]:
    """Where control-plane nodes get an administrator's kubeconfig for the static pods."""
    return sorted({path for pod in spec.static_pods for path in pod.kubeconfigs})


def extra_paths(spec: ClusterSpec) -> Iterator[str]:
    kubernetes = spec.kubernetes
    control_plane = (spec.etcd, kubernetes.api_server, kubernetes.controller_manager, kubernetes.scheduler)
    kubelets = (kubernetes.kubelet, *(each.kubelet for each in (*spec.pools, *spec.hosts)))
    yield from kubeconfig_paths(spec)
    yield from (file.path for settings in (*control_plane, *kubelets, kubernetes.proxy) for file in settings.files)
