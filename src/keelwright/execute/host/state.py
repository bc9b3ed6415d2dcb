"""Steps that write to a host's state disk, and that keep room on it."""

import asyncio
import shlex

from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.hoststate import records
from keelwright.model import paths, steps
from keelwright.model.reports.events import Note
from keelwright.model.shell import put_script
from keelwright.model.state.record import Sealed, Stage, seal
from keelwright.model.steps import etcd as etcd_steps
from keelwright.plan.recording import with_journal

# All that sh says of a full disk is "I/O error".
_PRIVATE_STATE = f"""\
install -d -m 700 {paths.STATE}
if [ $(($(stat -f -c '%f * %S' {paths.STATE}))) -lt 1048576 ]; then
  echo "its state disk is full: free some room in {paths.STATE}" >&2; exit 1
fi
"""


async def write_record(context: Context, step: steps.WriteRecord) -> None:
    record = step.record
    found = context.for_the_journal
    if record.stage == Stage.SETTLED:
        found.pop("failed_before", None)
    record = with_journal(record, **found)
    sealed = seal(record, context.sealed, context.lock.token)
    await asyncio.gather(*(_store(context, host, sealed) for host in step.holders))
    context.sealed = sealed
    context.fleet.adopt_record(sealed.record)


async def copy_record(context: Context, step: steps.CopyRecord) -> None:
    assert context.sealed
    await _store(context, step.host, context.sealed)


async def drop_record(context: Context, step: steps.DropRecord) -> None:
    await context.change(step.host, f"rm -f {paths.RECORD}; sync {paths.STATE}", "delete the record")


async def list_state_replicas(context: Context, step: steps.ListStateReplicas) -> None:
    await context.change(step.host, records.state_replicas_script(step.state_replicas), "note the masters")


async def enroll(context: Context, step: steps.Enroll) -> None:
    script = _PRIVATE_STATE + put_script(paths.IDENTITY, step.identity.model_dump_json() + "\n")
    await context.change(step.host, script, "stamp its identity")


async def _store(context: Context, host: str, sealed: Sealed) -> None:
    await context.change(host, _PRIVATE_STATE + records.write_script(sealed), "write the record")


async def release_reserve(context: Context, step: etcd_steps.ReleaseReserve) -> None:
    await context.change(step.host, f"rm -f {paths.RESERVE}; sync -f {paths.STATE}", "release its reserve")
    context.emit(Note(f"Warning: {step.host}: {step.reason}. Its reserve is used up now, so free some room there."))


async def tidy(context: Context, step: etcd_steps.PruneStateDisk) -> None:
    script = f"""\
set -- {shlex.join(step.delete)}
for path; do
  rm -rf --one-file-system "$path"
  case $path in {paths.SET_ASIDE}/*) rmdir "${{path%/*}}" 2>/dev/null || true ;; esac
done
"""
    if step.reserve:
        script += f"fallocate -l {paths.RESERVE_BYTES} {paths.RESERVE} || {{ rm -f {paths.RESERVE}; exit 1; }}\n"
    try:
        await context.change(step.host, script, "tidy its state disk")
    except KeelwrightError as error:
        context.emit(Note(f"Warning: {error.message}"))
