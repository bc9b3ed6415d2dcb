"""Steps that write what a host knows of its place in the cluster."""

import asyncio

from keelwright.execute.context import Context
from keelwright.model import paths, steps
from keelwright.model.record import Sealed, Stage, seal
from keelwright.model.shell import put_script
from keelwright.plan.recording import with_journal
from keelwright.store import records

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


async def note_keepers(context: Context, step: steps.NoteKeepers) -> None:
    await context.change(step.host, records.keepers_script(step.keepers), "note the masters")


async def enroll(context: Context, step: steps.Enroll) -> None:
    script = _PRIVATE_STATE + put_script(paths.IDENTITY, step.identity.model_dump_json() + "\n")
    await context.change(step.host, script, "stamp its identity")


async def _store(context: Context, host: str, sealed: Sealed) -> None:
    await context.change(host, _PRIVATE_STATE + records.write_script(sealed), "write the record")
