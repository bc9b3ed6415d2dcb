"""Steps that keep a host from serving the data of a replaced etcd cluster."""

from keelwright.clients.etcd.client import EtcdError, encoded
from keelwright.execute.context import Context, handler
from keelwright.execute.scripts import FUNCTIONS, step_script
from keelwright.model import paths, steps
from keelwright.model import services as named
from keelwright.model.reports.events import Note
from keelwright.model.shell import put_script
from keelwright.model.state.member_names import SLOTS
from keelwright.render import handover, lifecycle
from keelwright.render.components.etcd import STORE_KEY, announcement

# The backup unit too: it would back up the old etcd cluster, and prune the backups of the new one.
_QUARANTINED = (named.BACKUP, named.SCHEDULER, named.CONTROLLER_MANAGER, named.API_SERVER, named.ETCD_BALANCER, *SLOTS)


@handler
async def block_api_server(context: Context, step: steps.BlockApiServer) -> None:
    note = "An etcd migration has blocked this API server. `keelwright etcd migrate` or `rollback` unblocks it.\n"
    kill = f'kill_component {named.API_SERVER}\n[ "$(pid_of {named.API_SERVER})" = 0 ] || fail "it still runs"\n'
    script = FUNCTIONS + lifecycle.PID_FUNCTIONS + put_script(paths.FENCE, note) + kill
    await context.change(step.host, script, "block its API server")


@handler
async def unblock_api_server(context: Context, step: steps.UnblockApiServer) -> None:
    await context.change(step.host, f"rm -f {paths.FENCE}; sync {paths.STATE}", "unblock its API server")


@handler
async def quarantine(context: Context, step: steps.Quarantine) -> None:
    script = step_script(
        "quarantine.sh",
        HOST_UID=step.host_uid or "",
        COMPONENTS=" ".join(_QUARANTINED),
        BACKUP_UNIT=named.BACKUP,
        FIRST_STARTS=" ".join(slot.first_start for slot in SLOTS.values()),
        DATA_FOLDERS=" ".join(slot.data for slot in SLOTS.values()),
        END_HANDOVER=handover.END,
    )
    await context.change(step.host, script, "stop its control plane")


@handler
async def announce_etcd(context: Context, step: steps.AnnounceEtcd) -> None:
    pair = {"key": encoded(STORE_KEY.encode()), "value": encoded(announcement(context.record).encode())}
    context.lock.require_kept()
    try:
        await (await context.fleet.etcd(step.host)).call("kv/put", pair)
    except EtcdError as error:
        # An etcd cluster that is over its quota must still come up, or nothing could repair it.
        if "space exceeded" not in error.output:
            raise
        context.emit(Note(f"Warning: old members that come back will not stay down by themselves. {error.message}"))
