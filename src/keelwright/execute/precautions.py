"""Steps that come before a change: checks that can refuse it, and the backup."""

import asyncio
from collections.abc import Iterable

from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.execute.context import AS_LONG_AS_THE_DATA, Context
from keelwright.fleet import Fleet
from keelwright.model import paths, ports
from keelwright.model.reports.events import Note
from keelwright.model.steps import etcd as steps
from keelwright.render.components.backup import backup_now_script
from keelwright.render.components.backup_script import storing_script
from keelwright.render.context import RenderContext

ROUTE_REMEDY = "Check the addresses in the file, the routes and the firewalls."
_KEEP_ALL = 1_000_000


async def missing_routes(fleet: Fleet, ways: Iterable[tuple[str, str, int]]) -> str:
    """Of these ways, each from one host to a port of another, those on which nothing comes back."""

    async def check(source: str, target: str, port: int) -> str | None:
        address = str(fleet.hosts[target].address)
        is_unreachable = await fleet.shell(source).dial(address, port, timeout=5) == "silent"
        return f"{source} does not reach {target} at {address}:{port}" if is_unreachable else None

    return "; ".join(filter(None, await asyncio.gather(*(check(*way) for way in ways if way[0] != way[1]))))


def both_ways(host: str, peers: Iterable[str]) -> list[tuple[str, str, int]]:
    return [(*ends, ports.ETCD_PEER) for peer in peers for ends in ((peer, host), (host, peer))]


async def check_routes(context: Context, step: steps.CheckRoutes) -> None:
    ways = both_ways(step.host, step.peers) + [
        (control_plane, step.host, ports.ETCD_CLIENT) for control_plane in step.control_planes
    ]
    if missing := await missing_routes(context.fleet, ways):
        raise RefusedError(f"{step.host} cannot join etcd: {missing}.", ROUTE_REMEDY, code=Code.JOIN)


async def check_external_etcd(context: Context, step: steps.CheckExternalEtcd) -> None:
    try:
        clients = [
            await context.fleet.any_external_etcd(step.etcd, control_plane) for control_plane in step.control_planes
        ]
        found = {(await client.status()).cluster_id for client in clients}
        is_empty = await clients[0].value(f"{step.prefix}namespaces/kube-system") is None
    except KeelwrightError as error:
        remedy = "Check its endpoints and credentials in the file, and the routes from the masters."
        raise RefusedError(f"etcd.external: {error.message}", remedy, code=Code.EXTERNAL_ETCD) from error
    if step.is_new and not is_empty:
        raise RefusedError(
            f"etcd.external: it already holds a Kubernetes cluster under {step.prefix}.",
            "Use another etcd, or another `etcd-prefix` in the API server's extraArgs.",
            code=Code.EXTERNAL_ETCD,
        )
    if step.is_new is False and (is_empty or (step.cluster_id and found != {step.cluster_id})):
        raise RefusedError(
            "etcd.external: these endpoints lead to another etcd than the API servers use now.",
            "To move the data there, run `keelwright etcd migrate` with this file.",
            code=Code.NEEDS_MIGRATION,
        )


async def take_backup(context: Context, step: steps.TakeBackup) -> None:
    script = backup_now_script(RenderContext(context.record), context.record.hosts[step.host].host)
    location = (await context.change(step.host, script, "take a backup", timeout=AS_LONG_AS_THE_DATA)).strip()
    context.for_the_journal["backup"] = location
    context.emit(Note(f"The backup is {location}."))


async def back_up_before_restore(context: Context, step: steps.BackUpBeforeRestore) -> None:
    host = context.record.hosts[step.host].host
    script = (
        f"(\n{storing_script(RenderContext(context.record), host, paths.BEFORE_RESTORE, _KEEP_ALL, '')}) </dev/null\n"
    )
    try:
        location = (await context.change(step.host, script, "take a backup", timeout=AS_LONG_AS_THE_DATA)).strip()
    except KeelwrightError as error:
        remedy = "Fix that. To restore with no way back, first run `systemctl stop etcd` on every etcd host."
        raise RefusedError(
            f"The restore could not be undone. {error.message}", remedy, code=Code.NO_SNAPSHOT
        ) from error
    context.emit(Note(f"To undo this restore, restore {location}."))
