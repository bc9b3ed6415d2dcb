"""Steps that make room on a state disk, or hold some back."""

import shlex

from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.model import paths
from keelwright.model import store_steps as steps
from keelwright.model.events import Note


async def release_reserve(context: Context, step: steps.ReleaseReserve) -> None:
    await context.change(step.host, f"rm -f {paths.RESERVE}; sync -f {paths.STATE}", "release its reserve")
    context.emit(Note(f"Warning: {step.host}: {step.reason}. Its reserve is used up now, so free some room there."))


async def tidy(context: Context, step: steps.TidyStateDisk) -> None:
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
