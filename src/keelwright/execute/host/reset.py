"""Steps that remove the cluster, its pods or its keys from a host."""

from keelwright import hostscripts
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.host import kernel
from keelwright.execute.kubernetes.drain import await_evicted_dns
from keelwright.execute.scripts import require_identity, step_script
from keelwright.model import paths, steps
from keelwright.model.reports.events import Note
from keelwright.model.services import COMPONENTS
from keelwright.model.state.backups import DEFAULT_FOLDER, series_of
from keelwright.model.state.kernel import NOTES, RESULTS, UNIT
from keelwright.model.state.kubeadm import LEFT_KEYS, PARKED
from keelwright.model.state.record import Record, Stage, Uncleared
from keelwright.render import handover, originals, route_marks, tools
from keelwright.render.components import kube_router
from keelwright.render.components.containerd import CTR, INSTALL_PLUGINS
from keelwright.render.components.pod_network import BRIDGE

_FUNCTIONS = hostscripts.script("delete.sh") + step_script(
    "end-pods.sh",
    CTR=CTR,
    DELETE_POLICY_RULES=kube_router.DELETE_RULES,
    ROUTE_PROTOCOL=route_marks.PROTOCOL,
    POD_NETWORK_TABLE=route_marks.NFT_TABLE,
    BRIDGE=BRIDGE,
)


@handler
async def end_pods(context: Context, step: steps.EndPods) -> None:
    await await_evicted_dns(context, step.host)
    await context.change(step.host, f"{_FUNCTIONS}end_pods\nend_pod_network\n", "end its pods")


@handler
async def reset_node(context: Context, step: steps.ResetNode) -> None:
    if context.sealed and context.record.stage == Stage.CHANGING:
        await await_evicted_dns(context, step.host)
    await context.change(step.host, reset_script(step), "reset the node")


def reset_script(step: steps.ResetNode) -> str:
    reset = step_script(
        "reset-node.sh",
        *reversed(COMPONENTS),
        HOST_UID=step.host_uid or "",
        DISCARD=step.discard_data,
        END_HANDOVER=handover.END,
        INSTALL_PLUGINS=INSTALL_PLUGINS,
        TOOLS_ON_PATH=tools.ON_PATH,
        PODS=paths.PODS,
        FINGERPRINTS=paths.loaded_files(""),
        KERNEL_UNIT=UNIT,
        SYSTEM_NOTES=NOTES,
        RESULTS=RESULTS,
        PARKED=PARKED,
        LEFT_KEYS=LEFT_KEYS,
        BACKUPS=DEFAULT_FOLDER,
    )
    return _FUNCTIONS + originals.FUNCTIONS + kernel.FUNCTIONS + reset


@handler
async def erase_keys(context: Context, step: steps.EraseKeys) -> None:
    script, fleet = erasing_script(context.record), context.fleet
    if not step.has_left:
        # The UID in the current record, since a later host may have taken the name.
        identified = require_identity(context.record.hosts[step.host].uid)
        shared = await context.change(step.host, identified + script, "erase the keys")
    else:
        try:
            await fleet.reach([step.former.host])
            # It needs no lock: it touches only what a reset has left, on a host that belongs to no cluster.
            shared = await fleet.shell(step.host).run(require_identity(None) + script, "erase the keys")
        except KeelwrightError as error:
            # Its owner may have switched it off for good, and that must not block the change.
            known = context.journal_updates.get("uncleared", context.record.journal.uncleared)
            assert isinstance(known, tuple)
            context.journal_updates["uncleared"] = (*known, Uncleared(name=step.host))
            context.emit(Note(f"Warning: {error.message} It keeps the keys: run `keelwright rotate all`."))
            return
    for folder in shared.splitlines():
        context.emit(Note(f"{step.host}: the backups in {folder} stay, since other hosts may share that storage."))


def erasing_script(record: Record) -> str:
    """The script prints the backup folders that it left alone."""
    to = record.spec.backup.to or ""
    return hostscripts.call(
        "delete.sh",
        "erase-keys.sh",
        STATE=paths.STATE,
        CLUSTER_UID=record.cluster_uid,
        SERIES=series_of(record),
        BACKUPS=to if to.startswith("/") else DEFAULT_FOLDER,
    )
