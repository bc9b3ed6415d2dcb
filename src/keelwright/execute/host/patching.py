"""Steps that patch a host, or stop it for its maintenance."""

import asyncio
import time

from keelwright import hostscripts
from keelwright.clients.log import log_handled
from keelwright.clients.waits import report_wait
from keelwright.errors import Code, KeelwrightError, UnreachableError
from keelwright.execute.context import Context, handler
from keelwright.execute.scripts import FUNCTIONS, step_script
from keelwright.model import steps
from keelwright.model.reports.events import Note
from keelwright.model.reports.patches import PatchedHost
from keelwright.model.reports.terminal import last_line
from keelwright.model.secret_patterns import without_patterns
from keelwright.model.services import COMPONENTS
from keelwright.model.state.host_operations import PatchRun
from keelwright.model.state.snapshot import Unobserved
from keelwright.render import patching
from keelwright.render.components.containerd import CTR
from keelwright.render.outbound import proxy_environment

SECONDS_TO_PATCH = 2 * 3600
# A package may restart the host's network.
SECONDS_TO_RECONNECT = 300
# How often a patch says what it is doing.
NOTE_SECONDS = 20
_TAIL_LINES = 20
# Kubernetes' own default for a pod.
_GRACE_SECONDS = 30


@handler
async def stop_host(context: Context, step: steps.StopHost) -> None:
    script = hostscripts.call("steps/end-pods.sh") + step_script(
        "stop-host.sh", *reversed(COMPONENTS), HOST_UID=step.host_uid or "", CTR=CTR, GRACE_SECONDS=_GRACE_SECONDS
    )
    await context.change(step.host, script, "stop its components", timeout=600)


@handler
async def patch_host(context: Context, step: steps.PatchHost) -> None:
    async with context.patches.joined():
        if not step.is_running:
            proxy = proxy_environment(context.record.spec)
            script = FUNCTIONS + patching.start_script(step.token, step.manager, step.command, proxy)
            try:
                await context.change(step.host, script, "start its patch")
            except UnreachableError as error:
                # If the patch has not started, the next plan has this step again.
                await _reconnect(context, step.host, error)
        run, output = await _await_end(context, step.host)
        if run is None or run.token != step.token:
            return
        if run.status == "failed":
            raise _failure(step.host, run, output)
        report = await context.fleet.shell(step.host).run(patching.REPORT_SCRIPT, "list what its patch changed")
        patched = PatchedHost.parse(step.host, report)
        context.emit(Note(f"{step.host}: {patched.summary}."))
        for warning in patched.warnings:
            context.emit(Note(f"Warning: {step.host}: {without_patterns(warning)}."))


async def _await_end(context: Context, host: str) -> tuple[PatchRun | None, str]:
    """The patch's result, and the end of its output."""
    deadline = time.monotonic() + SECONDS_TO_PATCH
    report_wait("its patch is running")
    while time.monotonic() < deadline:
        try:
            script = patching.follow_script(NOTE_SECONDS)
            answer = await context.fleet.shell(host).run(script, "follow its patch", timeout=NOTE_SECONDS + 60)
        except UnreachableError as error:
            await _reconnect(context, host, error)
            continue
        state, _, output = without_patterns(answer).partition("\n")
        if (run := PatchRun.parse(state)) is None or run.status != "running":
            return run, output
        report_wait(f"its patch is running: {last_line(output)}".rstrip(": "))
    raise KeelwrightError(
        f"{host}: its patch is still running after {SECONDS_TO_PATCH // 3600} hours. Its output is in {patching.LOG}.",
        f"Run this again to wait for it. If it hangs, end it there with `systemctl kill {patching.UNIT}`.",
        code=Code.PATCH,
    )


async def _reconnect(context: Context, host: str, error: UnreachableError) -> None:
    """The next observation takes the host's lock again."""
    fleet, deadline = context.fleet.of(host), time.monotonic() + SECONDS_TO_RECONNECT
    context.emit(Note(f"{error.message} The patch does not depend on it. Connecting again."))
    while time.monotonic() < deadline:
        report_wait(error.message)
        fleet.lose(host, Unobserved("its connection was lost"))
        await asyncio.sleep(1)
        await fleet.reach([fleet.hosts[host]])
        try:
            await fleet.shell(host).run("true", "log in again", timeout=30)
        except UnreachableError as latest:
            log_handled(error := latest)
        else:
            return
    raise UnreachableError(error.message, "Its patch may still be running. Run this again once the host answers.")


def _failure(host: str, run: PatchRun, output: str) -> KeelwrightError:
    what = "was cut short, by a signal or a reboot" if run.was_cut_short else "failed"
    tail = "".join(f"\n  {line}" for line in output.strip().splitlines()[-_TAIL_LINES:])
    return KeelwrightError(
        f"{host}: its patch {what}. Its output, which is in {patching.LOG} there, ends with:{tail or ' nothing.'}",
        "The host stays out of service, and no later batch was begun. Fix the cause and run the same `patch` to go on, "
        f"or run `keelwright rollback` to put it back into service, or `keelwright maintenance start {host}`.",
        code=Code.PATCH,
    )
