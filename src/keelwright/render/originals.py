"""A host's own file, kept while an entry of `files` lies in its place."""

from collections.abc import Iterator

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.model.spec.cluster import ClusterSpec

FUNCTIONS = hostscripts.call("files/originals.sh", CONFIG_ROOT=paths.CONFIG)


def extra_paths(spec: ClusterSpec) -> Iterator[str]:
    kubernetes = spec.kubernetes
    for settings in (
        *(spec.etcd, kubernetes.api_server, kubernetes.controller_manager),
        *(kubernetes.scheduler, kubernetes.kubelet, kubernetes.proxy),
    ):
        yield from (file.path for file in settings.files)
