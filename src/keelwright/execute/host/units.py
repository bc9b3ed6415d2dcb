"""Steps that write a component's files and run its systemd unit."""

import re
import shlex
from collections.abc import Collection, Iterable
from functools import partial

from keelwright import pki
from keelwright.clients.waits import retry_as_wait, waiting_and_asking
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.endpoint import diversion
from keelwright.execute.endpoint.withdrawal import withdrawn
from keelwright.execute.kubernetes.leadership import give_up_leadership
from keelwright.execute.scripts import step_script
from keelwright.model import paths, steps
from keelwright.model.reports.probes import probe_failure
from keelwright.model.services import API_SERVER, KUBE_ROUTER, Effect, File
from keelwright.model.shell import PUT_FUNCTIONS, Shell
from keelwright.render import originals
from keelwright.render.components import kube_router

SECONDS_TO_BE_READY = 150
# What a component logged before that may be from before its restart.
_RECENT_SECONDS = 8

# Kinds of log line, from the most informative to the least.
_ERRORS = tuple(
    re.compile(pattern)
    for pattern in (
        r"^(Error|error|containerd): |^flag provided but|^invalid value|"
        r'"command failed"|"level":"fatal"|^F\d{4} |\[ALERT\]',
        r'^E\d{4} |"level":"error"|level=(error|fatal)',
        r"\S",
    )
)


@handler
async def write_files(context: Context, step: steps.WriteFiles) -> None:
    await context.change(step.host, _rewriting(context, step.rewrites), "write its files")


async def start(context: Context, step: steps.Start) -> None:
    await act(context, step, "", "start")


@handler
async def restart(context: Context, step: steps.Restart) -> None:
    await restart_component(context, step.host, step.component, _rewriting(context, [step.rewrite]))


async def restart_component(context: Context, host: str, component: str, preparation: str = "") -> None:
    await give_up_leadership(context, host, component)
    if component == API_SERVER:
        preparation += f"systemctl stop {API_SERVER}\n{diversion.BEFORE_THE_START}"
    async with diversion.diverted(context, host, component), withdrawn(context, host, component):
        await act(context, steps.ComponentStep(host=host, component=component, reason=""), preparation, "restart")


@handler
async def reload(context: Context, step: steps.Reload) -> None:
    await act(context, step, _rewriting(context, [step.rewrite]), "reload")
    if step.component == API_SERVER:
        (served,) = (file for file in step.rewrite.service.files if file.effect == Effect.RELOAD and not file.secret)
        await _await_certificate(context, step.host, pki.as_der(served.content))


@handler
async def stop(context: Context, step: steps.Stop) -> None:
    unlink = f"rm -f {paths.boot_link(step.component)}\n" if step.for_good else ""
    await give_up_leadership(context, step.host, step.component)
    async with diversion.diverted(context, step.host, step.component), withdrawn(context, step.host, step.component):
        await context.change(step.host, f"{unlink}systemctl stop {step.component}", f"stop {step.component}")
    for peer in await diversion.peers_with_relayed_clients(context, step.host) if step.component == API_SERVER else ():
        await restart_component(context, peer, API_SERVER)


# The API server reads the file when it changes, and once a minute in any case.
@retry_as_wait(KeelwrightError, timeout=90, wait_max=1, wait_jitter=0.1)
async def _await_certificate(context: Context, host: str, wanted: bytes) -> None:
    if await context.fleet.served_certificate(host, context.record.spec.kubernetes.api_server.port) != wanted:
        raise KeelwrightError(f"{host}: the API server still serves its old certificate.", code=Code.NOT_READY)


@handler
async def remove_component(context: Context, step: steps.RemoveComponent) -> None:
    script = step_script(
        "remove-component.sh",
        paths.boot_link(step.component),
        *step.delete,
        COMPONENT=step.component,
        DELETE_RULES=kube_router.DELETE_RULES if step.component == KUBE_ROUTER else "",
        OWN_CONFIG=paths.config(step.component, ""),
        FINGERPRINTS=paths.loaded_files(step.component),
    )
    await context.change(step.host, originals.FUNCTIONS + script, f"remove {step.component}")


def _rewriting(context: Context, rewrites: Iterable[steps.Rewrite]) -> str:
    record = context.sealed.record if context.sealed else None
    # In a takeover, the entries of `files` are the hosts' own files.
    if record is None or record.shares_hosts_with_kubeadm:
        return rewrite_script(rewrites)
    return rewrite_script(rewrites, set(originals.extra_paths(record.spec)))


def rewrite_script(rewrites: Iterable[steps.Rewrite], extra_paths: Collection[str] = ()) -> str:
    """A host's own file at one of `extra_paths` is kept, and restored when ours is deleted."""
    files: dict[str, File] = {}
    manifests: list[File] = []
    gone: list[str] = []
    for rewrite in rewrites:
        files |= {file.path: file for file in rewrite.write}
        listing = "".join(f"{path}\n" for path in sorted(rewrite.service.manifest))
        manifests.append(File(paths.manifest(rewrite.service.name), listing))
        gone += rewrite.delete
    written = shlex.join([*files, *(manifest.path for manifest in manifests)])
    lines = [PUT_FUNCTIONS, originals.FUNCTIONS, f"make_folders {written}", *map(_draft, (*files.values(), *manifests))]
    extras = [path for path in files if path in extra_paths]
    lines += ("undo_unlisted", *(shlex.join(("keep_original", path)) for path in extras))
    lines += (shlex.join(("remove_file", path)) for path in dict.fromkeys(gone))
    lines += (f"publish {written}", *(shlex.join(("forget_intent", path)) for path in extras))
    lines += (shlex.join(("forget_original", path)) for path in dict.fromkeys(gone))
    if any(path.startswith(paths.UNITS) for path in files):
        lines.append("systemctl daemon-reload")
    return "\n".join(lines) + "\n"


def _draft(file: File) -> str:
    if file.is_link:
        return shlex.join(("draft_link", file.path, file.content))
    return shlex.join(("draft", file.path, f"{file.mode:o}", file.content))


async def act(context: Context, step: steps.ComponentStep, preparation: str, verb: str) -> None:
    """Runs `preparation` and `systemctl <verb>`, and waits until the component is ready."""
    name = step.component
    wait = step_script("start-unit.sh", COMPONENT=name, VERB=verb, PROBE=paths.probe(name), TIMEOUT=SECONDS_TO_BE_READY)
    script = context.lock.with_token_check(f"{preparation}\n{wait}")
    shell = context.fleet.shell(step.host)
    with waiting_and_asking(f"{name} is not ready yet", partial(why_not_ready, shell, name)):
        verdict, *log = (await shell.run(script, f"{verb} {name}", timeout=3 * SECONDS_TO_BE_READY)).splitlines()
    if verdict != "ready":
        raise KeelwrightError(
            f"{step.host}: {name} {verdict}. It said: {error_text(log)}",
            f"`keelwright logs {step.host} {name}` prints its full log.",
            code=Code.NOT_READY,
        )


async def why_not_ready(shell: Shell, component: str) -> str:
    """What its probe says, and the error that it has just logged."""
    script = step_script("why-not-ready.sh", COMPONENT=component, PROBE=paths.probe(component), RECENT=_RECENT_SECONDS)
    probe, _, log = (await shell.run(script, f"ask why {component} is not ready", timeout=30)).partition("\n")
    errors = [line for line in log.splitlines() if any(pattern.search(line) for pattern in _ERRORS[:-1])]
    causes = [f"its probe says: {probe_failure(component, probe)}"] * bool(probe)
    causes += [f"its log says: {error_text(errors)}"] * bool(errors)
    return "; ".join(causes)


def error_text(log: list[str]) -> str:
    """The line of a component's log that best says why it does not run."""
    for pattern in _ERRORS:
        for line in reversed(log):
            if pattern.search(line):
                return line.strip()[:500]
    return "nothing"
