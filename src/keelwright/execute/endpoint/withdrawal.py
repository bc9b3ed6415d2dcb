"""Tells the balancers that an API server is stopping, and lets it go as soon as nothing sends it new connections.

All of this only saves time. Without it the balancers notice by themselves, and the server keeps its port open longer.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import compress

from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.scripts import command, step_script
from keelwright.model import paths
from keelwright.model.dual_stack import with_port
from keelwright.model.services import API_BALANCER, API_SERVER
from keelwright.model.shell import Dialogue
from keelwright.render.components.apiserver import UNUSED

# Every node is asked at every stop of a server, so a larger cluster waits for a fixed time instead.
MOST_NODES = 12
_SECONDS_TO_PREPARE, _POLL_SECONDS = 2, 0.05


@asynccontextmanager
async def withdrawn(context: Context, host: str, component: str) -> AsyncIterator[None]:
    """Around the stop or the restart of a component."""
    # An external load balancer can be neither told nor asked.
    if component != API_SERVER or context.record.spec.has_external_endpoint:
        yield
        return
    record = context.record
    nodes = sorted({*record.state_replicas, *(name for name, each in record.hosts.items() if each.host.is_node)})
    asked = context.reachable(nodes if len(nodes) <= MOST_NODES else record.state_replicas)
    async with AsyncExitStack() as stack:
        armed: list[tuple[Dialogue, bool]] = []
        with tolerating(KeelwrightError, TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_PREPARE):
                armed = await _arm(context, stack, host, asked)
        telling = asyncio.create_task(_tell(context, host, armed, are_all=len(armed) == len(nodes)))
        try:
            yield
        finally:
            telling.cancel()
            await asyncio.gather(telling, return_exceptions=True)


async def _arm(context: Context, stack: AsyncExitStack, host: str, nodes: Sequence[str]) -> list[tuple[Dialogue, bool]]:
    """Each script, with whether it can tell when kube-proxy has dropped the server."""
    spec, others = context.record.spec, [name for name in context.record.state_replicas if name != host]
    peers = list(compress(others, await asyncio.gather(*(_is_ready(context, name) for name in others))))
    if not peers:
        return []
    address = spec.node_addresses(context.record.hosts[host].host).texts[0]
    script = step_script(
        "withdraw-server.sh",
        SERVER=host,
        ENDPOINT=with_port(address, spec.kubernetes.api_server.port),
        READY_PEERS=" ".join(peers),
        ADMIN_SOCKET=paths.balancer_socket(API_BALANCER, "admin"),
    )

    async def arm(node: str) -> tuple[Dialogue, bool]:
        running = context.fleet.shell(node).converse(script, f"stop using the API server of {host}")
        dialogue = await stack.enter_async_context(running)
        return dialogue, await dialogue.read_line() != "unknown"

    answers = await asyncio.gather(*map(arm, nodes), return_exceptions=True)
    return [each for each in answers if not isinstance(each, BaseException)]


async def _tell(context: Context, host: str, armed: Sequence[tuple[Dialogue, bool]], *, are_all: bool) -> None:
    if not armed:
        return
    # Any earlier, a health check could still pass and undo it.
    while await _is_ready(context, host):
        await asyncio.sleep(_POLL_SECONDS)
    with tolerating(KeelwrightError):
        for dialogue, _ in armed:
            await dialogue.send(b"\n")
        await asyncio.gather(*(dialogue.finish() for dialogue, _ in armed))
        if are_all and all(can_tell for _, can_tell in armed):
            await context.change(host, command("touch", UNUSED), "let its API server go")


async def _is_ready(context: Context, host: str) -> bool:
    with tolerating(KeelwrightError):
        await (await context.fleet.kube(host)).text("/readyz")
        return True
    return False
