"""Protects the clients of an external load balancer, which takes some seconds to notice that a server is down.

While an API server stops and starts, its host forwards new connections to a peer.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.scripts import step_script
from keelwright.model import ports
from keelwright.model.services import API_SERVER
from keelwright.render.components.apiserver import UNDIVERTED_PORTS

_TABLE = "ip keelwright_divert"
_DELETE_RULES = f"nft delete table {_TABLE} 2>/dev/null || true\n"
# Runs between the stop and the start, since a starting API server connects to its own address as root.
BEFORE_THE_START = f"nft flush set {_TABLE} from_root 2>/dev/null || true\n"
# haproxy's default is three checks, 2 s apart. An external load balancer cannot be asked for its state.
_SECONDS_TO_BE_NOTICED = 7


@asynccontextmanager
async def diverted(context: Context, host: str, component: str) -> AsyncIterator[None]:
    peers = await _ready_peers(context, host) if component == API_SERVER and _has_external_balancer(context) else []
    if not peers:
        yield
        return
    # Rules that a killed run left on the peer could send the connections back.
    await context.change(peers[0], _DELETE_RULES, "prepare for more connections")
    script = step_script(
        "divert.sh",
        TABLE=_TABLE,
        ADDRESS=context.fleet.hosts[host].address,
        PEER=context.fleet.hosts[peers[0]].address,
        PORT=context.record.spec.kubernetes.api_server.port,
        BALANCER_PORT=ports.API_BALANCER,
        UNDIVERTED_PORTS=UNDIVERTED_PORTS,
    )
    await context.change(host, script, "forward new connections")
    try:
        yield
    finally:
        with tolerating(KeelwrightError):
            await context.change(host, _DELETE_RULES, "stop forwarding connections")


async def peers_with_relayed_clients(context: Context, host: str) -> list[str]:
    """The API servers to restart once that of `host` is stopped, so that no forwarded connection dies with it."""
    if not _has_external_balancer(context):
        return []
    port, address = context.record.spec.kubernetes.api_server.port, context.fleet.hosts[host].address
    script = f"conntrack -L -p tcp --dst-nat --dport {port} --state ESTABLISHED 2>/dev/null || true"
    relayed = await context.fleet.shell(host).run(script, "list the connections that it forwards")
    peers = await _ready_peers(context, host)
    found = [
        name
        for name in peers
        if len(peers) > 1 and f"src={context.fleet.hosts[name].address} dst={address} sport={port} " in relayed
    ]
    if found:
        await asyncio.sleep(_SECONDS_TO_BE_NOTICED)
    return found


def _has_external_balancer(context: Context) -> bool:
    """A cloud's load balancer does not count: the host is taken out of it instead."""
    spec = context.record.spec
    return spec.endpoint is not None and spec.vip is None and spec.provider.type in ("ssh", "lab")


async def _ready_peers(context: Context, host: str) -> list[str]:
    names = context.reachable(each.name for each in context.record.spec.control_planes if each.name != host)
    ready = await asyncio.gather(*(context.fleet.is_ready(name, API_SERVER) for name in names))
    return [name for name, is_ready in zip(names, ready, strict=True) if is_ready]
