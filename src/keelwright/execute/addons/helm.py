"""Runs helm on a control-plane node."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from keelwright import pki
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.scripts import step_script
from keelwright.model import paths
from keelwright.model.certificates import ADMIN_GROUP, Leaf
from keelwright.model.dual_stack import with_port
from keelwright.model.state.addons import Entry
from keelwright.model.state.record import Trust
from keelwright.render.addons.archive import tar_of
from keelwright.render.context import RenderContext
from keelwright.render.credentials import portable_kubeconfig

_USER = Leaf("helm", Trust.KUBERNETES, "keelwright:helm", (ADMIN_GROUP,))
# Helm grants the timeout anew to each hook.
_WAITS_IN_A_LIFETIME = 12


async def helm(
    context: Context, control_plane: str, entry: Entry, words: Sequence[str], files: Mapping[str, bytes] | None = None
) -> None:
    """`files` are put in helm's working folder. They and its credentials are kept in a tmpfs, only while it runs."""
    release = RenderContext(context.record).dependency("helm")
    words = _with_helm_3_behaviour(words, release.version)
    options = (f"--namespace={entry.namespace}", f"--timeout={entry.timeout_seconds}s")
    argv = (f"{paths.unpacked(release)}/helm", *words, *options)
    archive = tar_of({**(files or {}), "kubeconfig": _kubeconfig(context, control_plane, entry.timeout_seconds)})
    script = step_script(
        "run-helm.sh", *argv, WORK=f"{paths.RUN}/helm/{entry.name}", CHECK_LOCK=context.lock.with_token_check("")
    )
    async with context.fleet.shell(control_plane).converse(context.lock.with_token_check(script), "run helm") as host:
        await host.send(archive)
        status, _, output = (await host.finish()).partition("\n")
    if status != "0":
        cause = output.rpartition("Error: ")[2] if output.count("Error: ") == 1 else output
        raise KeelwrightError(f"helm {words[0]}: {' '.join(cause.split()) or f'exit status {status}'}")


def _with_helm_3_behaviour(words: Sequence[str], version: str) -> Sequence[str]:
    """An add-on must not begin to fail because an upgrade of Kubernetes brought Helm 4.

    Helm 4 applies server-side, where a field that was edited by hand blocks both the upgrade and its rollback,
    and it waits for the conditions of custom resources too.
    """
    if version.startswith("3."):
        return words
    on_the_client = ["--server-side=false"] if words[0] in ("upgrade", "rollback") else []
    return [*("--wait=legacy" if word == "--wait" else word for word in words), *on_the_client]


def _kubeconfig(context: Context, control_plane: str, timeout_seconds: int) -> bytes:
    record = context.record
    lifetime = timedelta(minutes=10, seconds=_WAITS_IN_A_LIFETIME * timeout_seconds)
    pair = pki.issue_fresh(_USER, record.keys, datetime.now(UTC), lifetime)
    address = str(record.hosts[control_plane].host.address)
    server = f"https://{with_port(address, record.spec.kubernetes.api_server.port)}"
    return json.dumps(portable_kubeconfig(record.spec.name, server, record.keys, _USER.user, pair)).encode()
