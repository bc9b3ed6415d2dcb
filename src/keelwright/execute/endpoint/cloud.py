"""Steps that manage a cloud's resources, and the draining of its load balancer."""

import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.peers import missing_peers
from keelwright.model import steps
from keelwright.model.machines import AUTHORIZED_KEYS, CLOUD_USER, Cloud
from keelwright.model.services import API_SERVER
from keelwright.model.state.cloud_inventory import Backend
from keelwright.model.state.snapshot import Unobserved


@handler
async def reconcile_cloud(context: Context, step: steps.ReconcileCloud) -> None:
    cloud = _cloud(context)
    if step.part != "login-keys":
        await cloud.arrange(step.add, step.remove)
        return
    # While the host's file may hold either set of keys, the cloud's inventory names neither.
    await cloud.arrange(remove=step.remove)
    await context.change(str(step.host), keys_script(step.keys), "write the login keys")
    await cloud.arrange(add=step.add)


def keys_script(keys: Sequence[str]) -> str:
    return f"""\
printf '%s\\n' {shlex.join(keys)} | runuser -u {CLOUD_USER} -- sh -ec '
  cat >"$1.new"; sync "$1.new"; mv "$1.new" "$1"; sync "${{1%/*}}"' sh {AUTHORIZED_KEYS}
"""


@handler
async def clear_cloud(context: Context, step: steps.ClearCloud) -> None:
    for name in list(context.fleet.shells):
        context.fleet.lose(name, Unobserved("the machine is being deleted"))
    await _cloud(context).clear(keep_disks=step.keep_disks)


@asynccontextmanager
async def out_of_balancer(context: Context, step: steps.Step) -> AsyncIterator[None]:
    """Takes a host out of the load balancer while its API server is down. A later plan adds one that stays down."""
    cloud, host, guard = context.fleet.provider, str(step.host), step.guard
    # With no peer to take its clients, as in an outage or a repair, the backend stays.
    if not (step.stops_api_server and isinstance(guard, steps.PeersReady) and isinstance(cloud, Cloud)):
        yield
        return
    was_taken_out = await cloud.withdraw(host, guard.peers if guard.component == API_SERVER else ())
    # The lock and the guard were checked before that wait, which takes minutes.
    context.lock.require_kept()
    if (down := await missing_peers(context.fleet, guard)) is not None:
        if was_taken_out:
            await cloud.arrange(add=[Backend(host)])
        raise KeelwrightError(
            f"{step.title} was not begun: while the balancer drained {host}, {guard.component} went down on {down}.",
            "See `keelwright status`, and run this again.",
            code=Code.QUORUM,
        )
    yield
    if was_taken_out and not step.takes_host_out:
        await cloud.arrange(add=[Backend(host)])


def _cloud(context: Context) -> Cloud:
    assert isinstance(context.fleet.provider, Cloud), "these steps are planned only for a cloud"
    return context.fleet.provider
