"""`keelwright etcd`: the data store."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli import etcd_key_commands, text
from keelwright.cli.changing import change
from keelwright.cli.cluster_commands import UNHEALTHY, load
from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, AllowRemove, File, Format, ImpliedOutage, Output, TrustNewKeys, Yes
from keelwright.errors import InputError

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster, Confirm
    from keelwright.model.reports.results import Outcome

app = typer.Typer(help="Look after the cluster's data store.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def members(
    file: File = DEFAULT_FILE,
    healthy: Annotated[bool, typer.Option("--healthy", help="Exit with 1 unless all members are healthy.")] = False,
    is_leader: Annotated[str | None, typer.Option(metavar="HOST", help="Exit with 1 unless this host leads.")] = None,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Show the members, their health and the leader."""
    with command(output) as console:
        cluster = load(file, console, trust_new_host_keys)
        report = console.run(cluster.etcd_members())
        known = {*cluster.host_names, *(member.name for member in report.members)}
        if is_leader is not None and is_leader not in known:
            raise InputError(f"--is-leader: there is no host {is_leader}.", f"Choose from {', '.join(sorted(known))}.")
        console.result(report, text.members_text)
    leads = any(member.leader and is_leader in (member.host, member.name) for member in report.members)
    if not report.members or (healthy and not report.healthy) or (is_leader is not None and not leads):
        raise typer.Exit(UNHEALTHY)


@app.command()
def migrate(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_remove: AllowRemove = None,
    allow_outage: ImpliedOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Copy the data into the separate etcd that the file names, and switch to it. Writes pause meanwhile."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        return cluster.migrate_etcd(confirm=confirm, allow_remove=allow_remove or ())

    change(work, file, yes, output, trust_new_host_keys)


@app.command()
def defrag(
    file: File = DEFAULT_FILE, yes: Yes = False, output: Output = Format.TEXT, trust_new_host_keys: TrustNewKeys = False
) -> None:
    """Defragment the members in turn, and clear NOSPACE."""
    change(lambda cluster, confirm: cluster.defragment_etcd(confirm=confirm), file, yes, output, trust_new_host_keys)


app.add_typer(etcd_key_commands.app)
