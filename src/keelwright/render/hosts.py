"""Which components each host runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import images_in
from keelwright.model.spec.cluster import Host
from keelwright.model.state.member_names import SLOTS
from keelwright.model.state.snapshot import Facts, HostState
from keelwright.render import outbound
from keelwright.render.component import Component
from keelwright.render.components import apiserver, backup, balancers, controllers, etcd, keepalived, metrics, node
from keelwright.render.components.containerd import containerd, system_containerd
from keelwright.render.components.kube_router import kube_router
from keelwright.render.components.pod_network import pod_network
from keelwright.render.components.resolver import pod_resolver
from keelwright.render.context import Blueprint


def _member(component: str, blueprint: Blueprint, host: Host, _: Facts) -> Component:
    return etcd.etcd(blueprint, host, component)


def _containerd(blueprint: Blueprint, host: Host, facts: Facts) -> Component:
    return (system_containerd if host.containerd == "system" else containerd)(blueprint, facts)


_BUILDERS: dict[str, Callable[[Blueprint, Host, Facts], Component]] = {
    **{component: partial(_member, component) for component in SLOTS},
    named.ETCD_BALANCER: lambda blueprint, host, _: balancers.etcd_balancer(blueprint, host),
    named.API_SERVER: lambda blueprint, host, _: apiserver.api_server(blueprint, host),
    named.API_BALANCER: lambda blueprint, host, _: balancers.api_balancer(blueprint, host),
    named.KEEPALIVED: keepalived.keepalived,
    named.CONTROLLER_MANAGER: lambda blueprint, host, _: controllers.controller_manager(blueprint, host),
    named.SCHEDULER: lambda blueprint, host, _: controllers.scheduler(blueprint, host),
    named.POD_NETWORK: pod_network,
    named.POD_RESOLVER: lambda blueprint, host, _: pod_resolver(blueprint, host),
    named.CONTAINERD: _containerd,
    named.KUBELET: node.kubelet,
    named.PROXY: node.kube_proxy,
    named.KUBE_ROUTER: lambda blueprint, host, _: kube_router(blueprint, host),
    named.BACKUP: lambda blueprint, host, _: backup.backup_schedule(blueprint, host),
    named.METRICS: lambda blueprint, host, _: metrics.gateway(blueprint, host, component_names(blueprint, host)),
}


def component_names(blueprint: Blueprint, host: Host) -> list[str]:
    names = list(blueprint.etcd_components) if host.is_etcd else []
    if host.is_master:
        # An external etcd's certificates name its own addresses, so nothing can stand in between.
        names += [] if blueprint.spec.etcd.external else [named.ETCD_BALANCER]
        names += [named.API_SERVER, named.CONTROLLER_MANAGER, named.SCHEDULER]
        names += [named.KEEPALIVED] if blueprint.vips else []
        names += [named.BACKUP] if blueprint.spec.backup.effective_schedule else []
    if host.is_node:
        names += [named.API_BALANCER, named.POD_NETWORK, named.CONTAINERD, named.KUBELET]
        names += [named.POD_RESOLVER] if blueprint.spec.network.dns.enabled else []
        names += [named.PROXY] if blueprint.spec.kubernetes.proxy.enabled else []
        names += [named.KUBE_ROUTER] if blueprint.spec.network.policy == "enforce" else []
    names += [named.METRICS] if blueprint.spec.monitoring.enabled else []
    return names


def awaits_installation(state: HostState, component: str) -> bool:
    """A node that an earlier Keelwright made works without this one, until `apply` brings it."""
    is_older = bool(state.unit(named.KUBELET).manifest) and not state.unit(component).manifest
    return component in (named.POD_RESOLVER, named.BACKUP) and is_older


def components(blueprint: Blueprint, host: Host, facts: Facts) -> Iterator[Component]:
    for name in component_names(blueprint, host):
        component = outbound.connected(_BUILDERS[name](blueprint, host, facts), blueprint.spec)
        images = blueprint.pod_images(host.name, component.artifacts) if name in named.POD_COMPONENTS else ()
        yield replace(component, image=images_in(images[0])[0]) if images else component
