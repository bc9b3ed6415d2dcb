"""The cluster file's settings for one host's kubelet."""

from typing import Any

from keelwright.model import paths
from keelwright.model.kubelet.reservations import default_reservations
from keelwright.model.kubelet.resources import Resources, resources_of
from keelwright.model.mappings import merged
from keelwright.model.services import KUBELET
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.spec.components import Kubelet
from keelwright.model.state.snapshot import Facts
from keelwright.render.component import flags
from keelwright.render.context import RenderContext

CONFIG = paths.config(KUBELET, "config.json")
# Absolute, since a tenth of a large disk is far more than a node needs in reserve.
_EVICTION_THRESHOLDS = {
    "memory.available": "100Mi",
    "nodefs.available": "1Gi",
    "imagefs.available": "1Gi",
    "nodefs.inodesFree": "5%",
}


def written_for(context: RenderContext, host: Host) -> Kubelet:
    """During an upgrade, from the file that goes with the version that this kubelet should run now."""
    spec = context.release(KUBELET, host.name).spec
    if spec is context.spec:
        return spec.settings_for(host).kubelet
    if as_it_was := spec.host_named(host.name):
        return spec.settings_for(as_it_was).kubelet
    # It joins during the upgrade, and so may its pool.
    pools = {pool.name: pool for pool in (*context.spec.pools, *spec.pools)}
    return spec.model_copy(update={"pools": tuple(pools.values())}).settings_for(host).kubelet


def resource_defaults(spec: ClusterSpec, host: Host, settings: Kubelet, facts: Facts) -> dict[str, Any]:
    """`host` has the roles that the file gives it."""
    reserved = {}
    if settings.reserve == "auto":
        runs_pods = spec.kubernetes.runtime == "pods"
        written = resources_of(settings.config, flags({}, settings), CONFIG)
        reserved = default_reservations(host, facts.processors, facts.memory_bytes, written, runs_pods=runs_pods)
    return {"evictionHard": _EVICTION_THRESHOLDS, **reserved}


def resources_for(spec: ClusterSpec, host: Host, settings: Kubelet, facts: Facts) -> Resources:
    config = merged(resource_defaults(spec, host, settings, facts), settings.config)
    return resources_of(config, flags({}, settings), CONFIG)
