"""Which components each host runs."""

from collections.abc import Iterator

from keelwright.model.snapshot import Facts
from keelwright.model.spec import Host
from keelwright.render import apiserver, balancers, controllers, etcd, keepalived, node
from keelwright.render.blueprint import Blueprint
from keelwright.render.component import Component


def components(blueprint: Blueprint, host: Host, facts: Facts) -> Iterator[Component]:
    if host.is_etcd:
        yield etcd.etcd(blueprint, host)
    if host.is_master:
        yield balancers.etcd_balancer(blueprint, host)
        yield apiserver.api_server(blueprint, host)
        yield controllers.controller_manager(blueprint)
        yield controllers.scheduler(blueprint)
        if blueprint.spec.vip:
            yield keepalived.keepalived(blueprint, host, facts)
    if host.is_node:
        yield balancers.api_balancer(blueprint, host)
        yield node.pod_network(blueprint, host, facts)
        yield node.containerd(facts)
        yield node.kubelet(blueprint, host, facts)
        if blueprint.spec.kubernetes.proxy.enabled:
            yield node.kube_proxy(blueprint, host, facts)
