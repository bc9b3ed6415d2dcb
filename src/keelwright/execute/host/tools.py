"""Steps that give a host kubectl, etcdctl and ctr."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from keelwright.bundle.index import Key
from keelwright.clients.log import log_handled
from keelwright.clients.waits import waiting
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.host import units, uploads
from keelwright.execute.scripts import command
from keelwright.model import paths
from keelwright.model.reports.events import Note
from keelwright.model.steps import tools as steps
from keelwright.render import tools

# The run holds the lock meanwhile. A download that is cut short is resumed by the next run.
SECONDS_TO_FETCH = 300


@handler
async def install_tools(context: Context, step: steps.InstallTools) -> None:
    script = units.rewrite_script([step.rewrite]) + command("sh", tools.ON_PATH, "install")
    with as_warning(context, f"{step.host} goes on without up-to-date kubectl, etcdctl and ctr"):
        for own in (await context.change(step.host, script, "install them")).split():
            ours = f"{tools.WRAPPERS}/{own.rpartition('/')[2]}"
            context.emit(Note(f"{step.host} keeps its own {own}. The one that is set up for the cluster is {ours}."))


@handler
async def upload_tool(context: Context, step: steps.UploadTool) -> None:
    if not await _is_available(context, step):
        return
    folder, _, version = paths.unpacked(step.artifact).rpartition("/")
    others = ("find", folder, "-mindepth", "1", "-maxdepth", "1", "!", "-name", version)
    with as_warning(context, f"{step.host} goes on without {step.artifact}"):
        await uploads.upload(context, step.upload)
        await context.change(step.host, command(*others, "-exec", "rm", "-rf", "{}", "+"), "remove its other versions")


async def _is_available(context: Context, step: steps.UploadTool) -> bool:
    """Found out once in a run, however many hosts ask."""
    key, known = Key.of_artifact(step.artifact, step.architecture), context.optional_artifacts
    async with known.turn:
        if key not in known.is_available:
            known.is_available[key] = False
            with as_warning(context, f"the hosts go on without {step.artifact}, and the next `apply` tries again"):
                await _fetch(context, step, key)
                known.is_available[key] = True
    return known.is_available[key]


async def _fetch(context: Context, step: steps.UploadTool, key: Key) -> None:
    async def fetch() -> None:
        if context.bundle:
            await context.bundle.index(uploads.bundle_readers(context))
            await context.bundle.member(key)
        else:
            await (context.optional_artifacts.cache or context.artifacts).get(step.artifact, step.architecture)

    fetching, stopping = asyncio.ensure_future(fetch()), asyncio.ensure_future(context.stop.wait())
    try:
        with waiting(f"{step.artifact} is being downloaded"):
            done, _ = await asyncio.wait((fetching, stopping), timeout=SECONDS_TO_FETCH, return_when="FIRST_COMPLETED")
    finally:
        fetching.cancel()
        stopping.cancel()
        await asyncio.gather(fetching, stopping, return_exceptions=True)
    if fetching not in done:
        raise KeelwrightError("The run was stopped." if done else f"It had not arrived after {SECONDS_TO_FETCH} s.")
    fetching.result()


@contextmanager
def as_warning(context: Context, consequence: str) -> Iterator[None]:
    try:
        yield
    except KeelwrightError as error:
        if error.code == Code.LOCKED:
            raise
        log_handled(error)
        # A download's remedy is to raise `artifacts.deadline`, which does not apply here.
        remedy = "" if error.code == Code.FETCH_FAILED else error.remedy
        context.emit(Note(f"Warning: {consequence}. {error.message}\n{remedy}".rstrip()))
