"""Commands that change a cluster."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.changing import change
from keelwright.cli.cluster_commands import duration
from keelwright.cli.options import (
    DEFAULT_FILE,
    AllowDowngrade,
    AllowOutage,
    AllowRemove,
    DeleteEmptyDirData,
    DropOldEndpoint,
    Fenced,
    File,
    ForceDrain,
    Format,
    Output,
    Overwrite,
    Retry,
    TrustNewKeys,
    Yes,
)
from keelwright.model.timeouts import DRAIN_PATIENCE

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster, Confirm
    from keelwright.model.reports.results import Outcome

app = typer.Typer()

DRAIN_PATIENCE_TEXT = f"{DRAIN_PATIENCE}s"
DrainPatience = Annotated[
    str, typer.Option("--drain-patience", metavar="DURATION", help="How long a drain may go without a pod leaving.")
]


@app.command()
def apply(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_remove: AllowRemove = None,
    overwrite: Overwrite = None,
    allow_downgrade: AllowDowngrade = None,
    allow_outage: AllowOutage = False,
    fenced: Fenced = None,
    retry: Retry = False,
    drop_old_endpoint: DropOldEndpoint = False,
    pause_after_canary: Annotated[
        bool, typer.Option("--pause-after-canary", help="Stop an upgrade once its first host has passed the gate.")
    ] = False,
    pause_before_commit: Annotated[
        bool, typer.Option("--pause-before-commit", help="Stop an upgrade at the last point that it can go back from.")
    ] = False,
    allow_removed_apis: Annotated[
        bool, typer.Option("--allow-removed-apis", help="Upgrade although clients have used APIs that will be gone.")
    ] = False,
    drain_patience: DrainPatience = DRAIN_PATIENCE_TEXT,
    force_drain: ForceDrain = False,
    delete_emptydir_data: DeleteEmptyDirData = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Make the cluster what the file says. Safe to kill and run again."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        return cluster.apply(
            confirm=confirm,
            allow_remove=allow_remove or (),
            allow_downgrade=allow_downgrade or (),
            allow_outage=allow_outage,
            fenced=fenced or (),
            retry=retry,
            drop_old_endpoint=drop_old_endpoint,
            pause_after_canary=pause_after_canary,
            pause_before_commit=pause_before_commit,
            allow_removed_apis=allow_removed_apis,
            drain_patience=_seconds(drain_patience),
            overwrite=overwrite or (),
            force_drain=force_drain,
            delete_emptydir_data=delete_emptydir_data,
        )

    change(work, file, yes, output, trust_new_host_keys)


@app.command()
def replace(
    host: str,
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    discard_data: Annotated[bool, typer.Option("--discard-data", help="Start it with a blank state disk.")] = False,
    allow_outage: AllowOutage = False,
    drain_patience: DrainPatience = DRAIN_PATIENCE_TEXT,
    force_drain: ForceDrain = False,
    delete_emptydir_data: DeleteEmptyDirData = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Put a fresh machine under a host's name, address and state disk."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        patience = _seconds(drain_patience)
        return cluster.replace(
            host,
            confirm=confirm,
            discard_data=discard_data,
            allow_outage=allow_outage,
            drain_patience=patience,
            force_drain=force_drain,
            delete_emptydir_data=delete_emptydir_data,
        )

    change(work, file, yes, output, trust_new_host_keys)


@app.command()
def reboot(
    hosts: Annotated[list[str], typer.Argument(metavar="HOST...")],
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_outage: AllowOutage = False,
    drain_patience: DrainPatience = DRAIN_PATIENCE_TEXT,
    force_drain: ForceDrain = False,
    delete_emptydir_data: DeleteEmptyDirData = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Drain and reboot hosts, one at a time."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        patience = _seconds(drain_patience)
        return cluster.reboot(
            hosts,
            confirm=confirm,
            allow_outage=allow_outage,
            drain_patience=patience,
            force_drain=force_drain,
            delete_emptydir_data=delete_emptydir_data,
        )

    change(work, file, yes, output, trust_new_host_keys)


@app.command()
def rollback(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_remove: AllowRemove = None,
    overwrite: Overwrite = None,
    allow_outage: AllowOutage = False,
    fenced: Fenced = None,
    drain_patience: DrainPatience = DRAIN_PATIENCE_TEXT,
    force_drain: ForceDrain = False,
    delete_emptydir_data: DeleteEmptyDirData = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Undo the last or the unfinished change."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        return cluster.rollback(
            confirm=confirm,
            allow_remove=allow_remove or (),
            allow_outage=allow_outage,
            fenced=fenced or (),
            drain_patience=_seconds(drain_patience),
            overwrite=overwrite or (),
            force_drain=force_drain,
            delete_emptydir_data=delete_emptydir_data,
        )

    change(work, file, yes, output, trust_new_host_keys)


@app.command()
def destroy(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The cluster's name. Required with --yes.")
    ] = None,
    fenced: Fenced = None,
    discard_data: Annotated[
        bool, typer.Option("--discard-data", help="Delete etcd's data and the keys, instead of setting them aside.")
    ] = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Take the cluster off all its hosts."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        # Without --yes, the question is answered only by typing the name.
        given = cluster.name if name is None and not yes else name
        return cluster.destroy(name=given, confirm=confirm, fenced=fenced or (), discard_data=discard_data)

    change(work, file, yes, output, trust_new_host_keys, asks_for_name=True)


def _seconds(drain_patience: str) -> float:
    return duration("--drain-patience", drain_patience).total_seconds()
