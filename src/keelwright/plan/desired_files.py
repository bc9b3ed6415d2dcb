"""Every file that a host should have, by the component that reads it."""

from collections.abc import Iterator

from keelwright import pki
from keelwright.model import paths, ports
from keelwright.model.services import KUBELET, Effect, File, Service
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import Facts
from keelwright.render.component import Component, json_file
from keelwright.render.context import RenderContext
from keelwright.render.credentials import portable_kubeconfig
from keelwright.render.hardening import with_private_units
from keelwright.render.hosts import components
from keelwright.render.originals import kubeconfig_paths
from keelwright.render.systemd import unit_files
from keelwright.render.tools import ADMIN

_KUBEADM_NAMES = File(paths.KUBEADM_PKI, paths.PKI, is_link=True, effect=Effect.NONE)


def desired_services(render_context: RenderContext, host: Host, facts: Facts) -> tuple[Service, ...]:
    return tuple(
        Service(component.name, tuple(_files(render_context, host, component)), component.artifacts)
        for component in components(render_context, host, facts)
    )


def _files(render_context: RenderContext, host: Host, component: Component) -> Iterator[File]:
    yield from with_private_units(render_context.spec, unit_files(component))
    yield from component.files
    for artifact in component.artifacts if component.is_linked else ():
        yield File(paths.current(artifact.name), artifact.version, is_link=True)
    for extra in component.settings.files:
        yield File(extra.path, extra.content, int(extra.mode, 8), secret=True)
    if component.leaves and not render_context.record.shares_hosts_with_kubeadm:
        yield _KUBEADM_NAMES
    keys = render_context.record.keys
    if component.name == KUBELET and host.is_control_plane and not render_context.record.shares_hosts_with_kubeadm:
        yield from _kubeconfigs_of_static_pods(render_context, host)
    for leaf in component.leaves:
        pair = pki.derive(leaf, keys, render_context.record.hosts[host.name].uid)
        effect = Effect.RELOAD if leaf.is_reread else Effect.RESTART
        if leaf.combined:
            yield File(leaf.key_path, pair.public + pair.private, secret=True, effect=effect)
            continue
        chain = pair.public + (_issuers(render_context) if leaf.serves and leaf.trust == Trust.KUBERNETES else "")
        yield File(leaf.certificate_path, chain, mode=0o644, effect=effect)
        yield File(leaf.key_path, pair.private, secret=True, effect=effect)


def _kubeconfigs_of_static_pods(render_context: RenderContext, host: Host) -> Iterator[File]:
    """Each holds its certificates, since a pod such as kube-vip mounts only that file."""
    record, server = render_context.record, f"https://127.0.0.1:{ports.API_BALANCER}"
    for path in kubeconfig_paths(record.spec):
        pair = pki.derive(ADMIN, record.keys, record.hosts[host.name].uid)
        kubeconfig = portable_kubeconfig(record.spec.name, server, record.keys, ADMIN.user, pair)
        yield json_file(path, kubeconfig, secret=True, effect=Effect.NONE)


def _issuers(render_context: RenderContext) -> str:
    """The chain that a server sends for clients that trust only the company's root CA, or only the former CA."""
    keys, corporate = render_context.record.keys, render_context.spec.pki.ca
    signer, former = keys.authorities[Trust.KUBERNETES], keys.former_authorities.get(Trust.KUBERNETES)
    # OpenSSL tries only the first path to a root, and clients of the former CA have no other.
    chain = pki.bridge(former, signer) if former else ""
    if signer.anchor:
        chain += signer.public + (corporate.issuers if corporate and corporate.certificate == signer.public else "")
    return chain
