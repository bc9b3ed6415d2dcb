"""Commands that bring a cluster back: `recover` and `backup restore`."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.backup_commands import BackupLocation, Identities
from keelwright.cli.backup_commands import app as backup_app
from keelwright.cli.changing import change
from keelwright.cli.options import (
    DEFAULT_FILE,
    AllowRemove,
    Fenced,
    File,
    Format,
    ImpliedOutage,
    Output,
    TrustNewKeys,
    Yes,
)

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster, Confirm
    from keelwright.model.reports.results import Outcome

app = typer.Typer()


@app.command()
def recover(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    fenced: Fenced = None,
    distrust: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A host whose etcd data is damaged. Repeatable.")
    ] = None,
    allow_remove: AllowRemove = None,
    allow_outage: ImpliedOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Regain etcd's quorum from the most advanced member that is left."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        return cluster.recover(
            confirm=confirm, fenced=fenced or (), distrust=distrust or (), allow_remove=allow_remove or ()
        )

    change(work, file, yes, output, trust_new_host_keys)


@backup_app.command()
def restore(
    location: BackupLocation,
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    identity: Identities = None,
    fenced: Fenced = None,
    allow_remove: AllowRemove = None,
    allow_outage: ImpliedOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Bring the cluster back to a backup, in place or on blank machines."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        return cluster.restore(
            location, confirm=confirm, identities=identity or (), fenced=fenced or (), allow_remove=allow_remove or ()
        )

    change(work, file, yes, output, trust_new_host_keys)
