"""The two leader-elected components: kube-controller-manager and kube-scheduler."""

from collections.abc import Mapping

from keelwright.model import paths, ports
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.version_rules import kubernetes_version_flags
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.dual_stack import node_prefix_v6
from keelwright.model.services import API_BALANCER, CONTROLLER_MANAGER, SCHEDULER, File
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Trust
from keelwright.render import hardening
from keelwright.render.component import Component, HttpProbe, flags
from keelwright.render.components.apiserver import service_account_key
from keelwright.render.context import RenderContext
from keelwright.render.credentials import ca_file, local_kubeconfig


def controller_manager(context: RenderContext, host: Host) -> Component:
    spec, keys = context.spec, context.record.keys
    signer = File(ca_path(Trust.KUBERNETES, "key"), keys.authorities[Trust.KUBERNETES].private, secret=True)
    # It refuses to sign with a bundle, and ca.crt is one during a rotation.
    signing = File(f"{paths.PKI}/signing-ca.crt", keys.authorities[Trust.KUBERNETES].public, mode=0o644)
    token_key = service_account_key(keys)
    ours: dict[str, object] = {
        "cluster-name": spec.name,
        "root-ca-file": ca_path(Trust.KUBERNETES),
        "cluster-signing-cert-file": signing.path,
        "cluster-signing-key-file": signer.path,
        "service-account-private-key-file": token_key.path,
        "use-service-account-credentials": "true",
        "service-cluster-ip-range": spec.network.service_ranges,
        # A new leader makes a token for each of some forty controllers before it does anything else.
        "kube-api-qps": 100,
        "kube-api-burst": 200,
    }
    # The built-in network's ranges are in the record, since its routes must not depend on the API.
    if spec.network.cni == "none":
        ours["allocate-node-cidrs"] = "true"
        ours["cluster-cidr"] = spec.network.pod_ranges
        if spec.network.is_dual_stack:
            ours["node-cidr-mask-size-ipv4"] = spec.network.node_prefix
            ours["node-cidr-mask-size-ipv6"] = node_prefix_v6(spec.network.pod_ranges, spec.network.node_prefix)
        else:
            ours["node-cidr-mask-size"] = spec.network.node_prefix
    return _elected(CONTROLLER_MANAGER, context, host, ours, (signing, signer, token_key))


def scheduler(context: RenderContext, host: Host) -> Component:
    return _elected(SCHEDULER, context, host, {}, ())


def _elected(
    name: str, context: RenderContext, host: Host, own_flags: Mapping[str, object], files: tuple[File, ...]
) -> Component:
    release = context.release(name, host.name)
    settings = release.spec.kubernetes.scheduler if name == SCHEDULER else release.spec.kubernetes.controller_manager
    port = ports.SCHEDULER if name == SCHEDULER else ports.CONTROLLER_MANAGER
    client = Leaf(f"{name}-client", Trust.KUBERNETES, f"system:{name}")
    serving = Leaf(name, Trust.KUBERNETES, name, serves=("localhost", "127.0.0.1"), is_client=False)
    kubeconfig = local_kubeconfig(name, client)
    ours = {
        "kubeconfig": kubeconfig.path,
        "authentication-kubeconfig": kubeconfig.path,
        "authorization-kubeconfig": kubeconfig.path,
        "bind-address": "127.0.0.1",
        "tls-cert-file": serving.certificate_path,
        "tls-private-key-file": serving.key_path,
        # Even with one control-plane node, so that there are never two leaders when a second joins.
        "leader-elect": "true",
        # A standby checks the lease at intervals of up to 2.2 times this.
        "leader-elect-retry-period": "1s",
        "profiling": "false",
        **kubernetes_version_flags(name, release.version, release.emulated),
        **hardening.profile_flags(context.spec, name),
        **own_flags,
    }
    health = HttpProbe(f"https://127.0.0.1:{port}/healthz", ca_path(Trust.KUBERNETES))
    return Component(
        name=name,
        description=f"Kubernetes {name.removeprefix('kube-')}",
        command=(f"{paths.current(name)}/{name}", *flags(ours, settings)),
        artifacts=(Artifact(name, release.version),),
        files=(ca_file(context.record.keys, Trust.KUBERNETES), kubeconfig, *files),
        leaves=(client, serving),
        settings=settings,
        liveness=health,
        readiness=health,
        after=(API_BALANCER,),
        unit=(("OOMScoreAdjust", "-997"),),
    )
