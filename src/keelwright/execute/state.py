"""Steps that give a cluster its machines, and the machines their place in it."""

import asyncio

from keelwright.execute.context import Context
from keelwright.model import paths, steps
from keelwright.model.record import Sealed, seal
from keelwright.model.shell import put_script
from keelwright.store import records

_PRIVATE_STATE = f"install -d -m 700 {paths.STATE}\n"


async def create_machine(context: Context, step: steps.CreateMachine) -> None:
    await context.fleet.provider.create(step.machine)


async def write_record(context: Context, step: steps.WriteRecord) -> None:
    sealed = seal(step.record, context.sealed, context.lock.token)
    await asyncio.gather(*(_store(context, host, sealed) for host in step.holders))
    context.sealed = sealed
    context.fleet.adopt_record(sealed.record)


async def copy_record(context: Context, step: steps.CopyRecord) -> None:
    assert context.sealed
    await _store(context, step.host, context.sealed)


async def enroll(context: Context, step: steps.Enroll) -> None:
    script = _PRIVATE_STATE + put_script(paths.IDENTITY, step.identity.model_dump_json() + "\n")
    await context.change(step.host, script, "stamp its identity")


async def _store(context: Context, host: str, sealed: Sealed) -> None:
    await context.change(host, _PRIVATE_STATE + records.write_script(sealed), "write the record")
