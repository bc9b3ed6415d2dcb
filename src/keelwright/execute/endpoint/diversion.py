"""Sparing the clients of somebody else's balancer, which learns only after some seconds that a server is gone.

While an API server stops and starts, its host passes new connections on to a peer.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.model.services import API_SERVER
from keelwright.render.components.apiserver import UNDIVERTED_PORTS

_TABLE = "ip keelwright_divert"
_LIFT = f"nft delete table {_TABLE} 2>/dev/null || true\n"
# For the script that has stopped the old server. The new one calls itself, as root, at its own address.
BEFORE_THE_START = f"nft flush set {_TABLE} from_root 2>/dev/null || true\n"
# The kernel ends the diversion if this run is killed.
_SECONDS_TO_STOP, _SECONDS_IN_ALL = 60, 180
# haproxy's default is three checks, 2 s apart. What another's balancer thinks cannot be asked.
_SECONDS_TO_BE_NOTICED = 7


@asynccontextmanager
async def diverted(context: Context, host: str, component: str) -> AsyncIterator[None]:
    peers = await _ready_peers(context, host) if component == API_SERVER and _has_a_blind_balancer(context) else []
    if not peers:
        yield
        return
    # What a killed run left there could send the connections back.
    await context.change(peers[0], _LIFT, "prepare for more connections")
    await context.change(host, _diverting_script(context, host, peers[0]), "pass new connections on")
    try:
        yield
    finally:
        with suppress(KeelwrightError):
            await context.change(host, _LIFT, "take new connections again")


async def peers_with_relayed_clients(context: Context, host: str) -> list[str]:
    """Once its API server is stopped: the servers to restart, so that no connection dies with this host."""
    if not _has_a_blind_balancer(context):
        return []
    port, address = context.record.spec.kubernetes.api_server.port, context.fleet.hosts[host].address
    look = f"conntrack -L -p tcp --dst-nat --dport {port} --state ESTABLISHED 2>/dev/null || true"
    relayed = await context.fleet.shell(host).run(look, "list the connections that it passes on")
    peers = await _ready_peers(context, host)
    found = [
        name
        for name in peers
        if len(peers) > 1 and f"src={context.fleet.hosts[name].address} dst={address} sport={port} " in relayed
    ]
    if found:
        await asyncio.sleep(_SECONDS_TO_BE_NOTICED)
    return found


def _has_a_blind_balancer(context: Context) -> bool:
    """A cloud's is told instead."""
    spec = context.record.spec
    return spec.endpoint is not None and spec.vip is None and spec.provider.type in ("ssh", "lab")


async def _ready_peers(context: Context, host: str) -> list[str]:
    names = context.reachable(
        control_plane.name for control_plane in context.record.spec.control_planes if control_plane.name != host
    )
    ready = await asyncio.gather(*(context.fleet.is_ready(name, API_SERVER) for name in names))
    return [name for name, is_ready in zip(names, ready, strict=True) if is_ready]


def _diverting_script(context: Context, host: str, peer: str) -> str:
    own, other = (context.fleet.hosts[name].address for name in (host, peer))
    port = context.record.spec.kubernetes.api_server.port
    return f"""\
{_LIFT}\
# Where forwarding is denied, a connection would hang. One that is refused can be tried elsewhere at once.
[ "$(cat /proc/sys/net/ipv4/ip_forward)" = 1 ] || exit 0
if systemctl -q is-active firewalld || nft list chains | grep -q 'hook forward .*policy drop'; then exit 0; fi
nft -f - <<'RULES'
table {_TABLE} {{
  set from_all {{ type inet_service; flags timeout; elements = {{ {port} timeout {_SECONDS_IN_ALL}s }}; }}
  set from_root {{ type inet_service; flags timeout; elements = {{ {port} timeout {_SECONDS_TO_STOP}s }}; }}
  chain arriving {{
    type nat hook prerouting priority -110;
    fib daddr type local tcp dport @from_all dnat to {other}
  }}
  chain own {{
    type nat hook output priority -110;
    ip daddr {own} tcp dport @from_root tcp sport != {UNDIVERTED_PORTS} dnat to {other}
    ip daddr {own} tcp dport @from_all meta skuid != 0 dnat to {other}
  }}
  chain leaving {{
    type nat hook postrouting priority 90;
    ct status dnat ip daddr {other} tcp dport {port} masquerade
  }}
}}
RULES
"""
