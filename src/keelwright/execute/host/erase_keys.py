"""Erasing the cluster's keys from a former control-plane node."""

from keelwright import hostscripts
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context, require_identity
from keelwright.model import paths
from keelwright.model.reports.events import Note
from keelwright.model.state.backups import DEFAULT_FOLDER, series_of
from keelwright.model.state.record import Record, Uncleared
from keelwright.model.steps.keys import EraseKeys


async def erase_keys(context: Context, step: EraseKeys) -> None:
    script, fleet = erasing_script(context.record), context.fleet
    if not step.has_left:
        # The host's identity of now: a later one may have the name.
        identified = require_identity(context.record.hosts[step.host].uid)
        shared = await context.change(step.host, identified + script, "erase the keys")
    else:
        try:
            await fleet.reach([step.former.host])
            # It needs no lock: it touches only what a reset has left, on a host that belongs to no cluster.
            shared = await fleet.shell(step.host).run(require_identity(None) + script, "erase the keys")
        except KeelwrightError as error:
            # Its owner may have switched it off for good, and that must not hold the change up.
            known = context.for_the_journal.get("uncleared", context.record.journal.uncleared)
            assert isinstance(known, tuple)
            context.for_the_journal["uncleared"] = (*known, Uncleared(name=step.host))
            context.emit(Note(f"Warning: {error.message} It keeps the keys: run `keelwright rotate all`."))
            return
    for folder in shared.splitlines():
        context.emit(Note(f"{step.host}: the backups in {folder} stay, since other hosts may share that storage."))


def erasing_script(record: Record) -> str:
    """Prints the folders of backups that it left alone."""
    to = record.spec.backup.to or ""
    settings = hostscripts.settings(
        STATE=paths.STATE,
        CLUSTER_UID=record.cluster_uid,
        SERIES=series_of(record),
        BACKUPS=to if to.startswith("/") else DEFAULT_FOLDER,
    )
    return settings + hostscripts.script("delete.sh") + hostscripts.script("erase-keys.sh")
