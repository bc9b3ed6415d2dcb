"""The check that servers show the certificates that the record gives them."""

import random
from collections.abc import Iterator
from functools import partial

from keelwright import pki
from keelwright.model import ports
from keelwright.model import services as named
from keelwright.model.certificates import Leaf
from keelwright.render.context import RenderContext
from keelwright.render.hosts import components
from keelwright.verify.context import CheckContext, UnmetError, all_of

# A larger cluster's workers are sampled, differently each time.
MOST_WORKERS = 8


async def servers_show_their_certificates(context: CheckContext) -> str:
    record = context.record

    async def compare(host: str, component: str, port: int, leaf: Leaf) -> None:
        wanted = pki.derive(leaf, record.keys, record.hosts[host].uid).public
        served = await context.fleet.served_certificate(host, port)
        if served != pki.as_der(wanted):
            raise UnmetError(f"{component} on {host} serves another certificate than it was given")
        if pki.expiry_of(wanted) < context.snapshot.taken:
            raise UnmetError(f"the certificate of {component} on {host} has expired")

    servers = list(_servers(context))
    await all_of(*(context.eventually(partial(compare, *each)) for each in servers))
    return f"{len(servers)} servers show the certificates that they were given"


def _servers(context: CheckContext) -> Iterator[tuple[str, str, int, Leaf]]:
    spec, render_context = context.record.spec, RenderContext(context.record)
    listening = {
        named.ETCD: ports.ETCD_CLIENT,
        named.API_SERVER: spec.kubernetes.api_server.port,
        named.KUBELET: ports.KUBELET,
    }
    hosts = [host for host in spec.sorted_hosts if host.name in context.snapshot.hosts]
    workers = [host for host in hosts if not (host.is_control_plane or host.is_etcd)]
    skipped = random.sample(workers, max(0, len(workers) - MOST_WORKERS))
    for host in (host for host in hosts if host not in skipped):
        state = context.snapshot.hosts[host.name]
        for component in components(render_context, host, state.facts):
            if component.name in listening and state.unit(component.name).running:
                leaf = next(leaf for leaf in component.leaves if leaf.serves)
                # The file may have told it to serve one of the user's own.
                settings = (*component.command, *(file.content for file in component.files))
                if any(leaf.certificate_path in text for text in settings):
                    yield host.name, component.name, listening[component.name], leaf
