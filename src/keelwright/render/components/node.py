"""The kubelet and kube-proxy."""

from typing import Any

from keelwright.model import paths, ports
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.os_packages import can_run_iptables
from keelwright.model.catalog.versions import Version
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.mappings import merged
from keelwright.model.services import API_BALANCER, CONTAINERD, KUBELET, POD_NETWORK, PROXY, Effect, File
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import Facts
from keelwright.render import hardening
from keelwright.render.component import Component, HttpProbe, flags, json_file
from keelwright.render.components import resolver
from keelwright.render.context import RenderContext
from keelwright.render.credentials import ca_file, local_kubeconfig
from keelwright.render.kubelet_settings import CONFIG, resource_defaults, written_for
from keelwright.render.objects.node import desired_node
from keelwright.render.objects.removed_nodes import successor_groups

NFTABLES_CHOSEN = paths.config(PROXY, "nftables-chosen")


def kubelet(context: RenderContext, host: Host, facts: Facts) -> Component:
    spec, release = context.spec, context.release(KUBELET, host.name)
    settings = written_for(context, host)
    addresses = spec.node_addresses(host)
    user, groups = f"system:node:{host.name}", ("system:nodes",)
    client = Leaf("kubelet-client", Trust.KUBERNETES, user, groups + successor_groups(context.record, host.name))
    serving = Leaf("kubelet", Trust.KUBERNETES, user, groups, (host.name, *addresses.texts), is_client=False)
    kubeconfig = local_kubeconfig(KUBELET, client)
    uses_host_resolver = facts.keeps_resolv_conf or not spec.network.dns.enabled
    # `host` has the worker role whenever it has a kubelet, so the roles come from the record.
    as_written = context.record.hosts[host.name].host
    defaults: dict[str, Any] = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": "::" if addresses.v6 else str(host.address),
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": ca_path(Trust.KUBERNETES)},
        },
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": serving.certificate_path,
        "tlsPrivateKeyFile": serving.key_path,
        "cgroupDriver": "systemd",
        "staticPodPath": paths.STATIC_PODS,
        "clusterDNS": [context.dns_service_address],
        "clusterDomain": spec.network.dns_domain,
        "resolvConf": facts.resolv_conf if uses_host_resolver else resolver.RESOLV_CONF,
        # Pods still get no swap.
        "failSwapOn": False,
        **resource_defaults(spec, as_written, settings, facts),
        **hardening.kubelet_settings(spec),
    }
    if context.runs_pods(host.name):
        # It starts before there is an API server, so it may register its Node before we create it.
        defaults["registerWithTaints"] = [taint.model_dump() for taint in desired_node(context, as_written).taints]
    own_pods = (
        File(f"{paths.STATIC_PODS}/{pod.name}.yaml", pod.content, secret=True, effect=Effect.NONE)
        for pod in spec.static_pods
        if set(pod.roles) & set(as_written.roles) and host.name not in pod.except_hosts
    )
    config = json_file(CONFIG, merged(defaults, settings.config))
    ours = {"config": config.path, "kubeconfig": kubeconfig.path, "hostname-override": host.name, "node-ip": addresses}
    health = HttpProbe(f"http://127.0.0.1:{ports.KUBELET_HEALTH}/healthz")
    return Component(
        name=KUBELET,
        description="Kubernetes node agent",
        command=(f"{paths.current(KUBELET)}/{KUBELET}", *flags(ours, settings)),
        artifacts=(Artifact(KUBELET, release.version),),
        files=(ca_file(context.record.keys, Trust.KUBERNETES), kubeconfig, config, *own_pods),
        leaves=(client, serving),
        settings=settings,
        liveness=health,
        readiness=health,
        after=(CONTAINERD, API_BALANCER),
        # It watches the folder only if that is there when it starts.
        unit=(("ExecStartPre", f"mkdir -p {paths.STATIC_PODS}"),),
    )


def kube_proxy(context: RenderContext, host: Host, facts: Facts) -> Component:
    spec, release = context.spec, context.release(PROXY, host.name)
    settings = release.spec.kubernetes.proxy
    client = Leaf("kube-proxy-client", Trust.KUBERNETES, "system:kube-proxy")
    kubeconfig = local_kubeconfig(PROXY, client)
    is_nftables = "proxy-mode" not in settings.extra_args and wants_nftables(facts)
    is_alpha = Version.parse(release.version).series < (1, 31)
    note = File(NFTABLES_CHOSEN, "This host lacked the kernel modules of iptables.\n", effect=Effect.NONE)
    # kube-proxy gets no configuration file, since it would then ignore the user's flags.
    ours = {
        "kubeconfig": kubeconfig.path,
        "hostname-override": host.name,
        "cluster-cidr": spec.network.pod_ranges,
        "proxy-mode": "nftables" if is_nftables else "iptables",
        "feature-gates": "NFTablesProxyMode=true" if is_nftables and is_alpha else None,
        "conntrack-max-per-core": None if facts.may_size_conntrack else 0,
    }
    health = HttpProbe(f"http://127.0.0.1:{ports.PROXY_HEALTH}/livez")
    return Component(
        name=PROXY,
        description="Kubernetes Service proxy",
        command=(f"{paths.current(PROXY)}/{PROXY}", *flags(ours, settings)),
        artifacts=(Artifact(PROXY, release.version),),
        files=(ca_file(context.record.keys, Trust.KUBERNETES), kubeconfig, *[note] * is_nftables),
        leaves=(client,),
        settings=settings,
        liveness=health,
        readiness=health,
        after=(API_BALANCER, POD_NETWORK),
    )


def wants_nftables(facts: Facts) -> bool:
    """The choice is kept once made, so that the mode does not change with each kernel that the host boots."""
    return facts.chose_nftables or not can_run_iptables(facts.missing_modules)
