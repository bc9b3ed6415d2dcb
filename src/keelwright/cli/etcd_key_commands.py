"""Commands that copy etcd's keys to and from a file."""

import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.cluster_commands import load
from keelwright.cli.console import Console, command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys, Yes
from keelwright.errors import Code, InputError, RefusedError
from keelwright.model.reports.results import Tally

if TYPE_CHECKING:
    from keelwright.clients.etcd import EtcdClient

app = typer.Typer()

Endpoint = Annotated[
    str | None, typer.Option(metavar="URL", help="A member of any etcd, in place of the cluster file's own.")
]
Authority = Annotated[Path | None, typer.Option(metavar="FILE", help="The authority of that member's certificate.")]
Certificate = Annotated[Path | None, typer.Option(metavar="FILE", help="The client certificate for that member.")]
Key = Annotated[Path | None, typer.Option(metavar="FILE", help="That certificate's private key.")]


@app.command()
def export(
    to: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    prefix: Annotated[str, typer.Option(help="The folder of keys.")] = "/registry",
    endpoint: Endpoint = None,
    cacert: Authority = None,
    cert: Certificate = None,
    key: Key = None,
    file: File = DEFAULT_FILE,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Write the keys under a prefix, with their leases, to a file."""
    from keelwright.clients.etcd.exporting import export_keys

    async def work(console: Console) -> Tally:
        async with _store(console, file, trust_new_host_keys, endpoint, cacert, cert, key) as client:
            return await export_keys(client, os.fsencode(prefix), to, console.progress)

    with command(output) as console:
        console.result(console.run(work(console)), lambda tally: f"Exported {_amount(tally)} to {to}.")


@app.command("import")
def import_(
    from_file: Annotated[Path, typer.Argument(metavar="FROM_FILE", help="What `etcd export` wrote.")],
    prefix: Annotated[str | None, typer.Option(help="Only this folder of the file's keys.")] = None,
    yes: Yes = False,
    endpoint: Endpoint = None,
    cacert: Authority = None,
    cert: Certificate = None,
    key: Key = None,
    file: File = DEFAULT_FILE,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Put exported keys into an etcd that has none under their prefix. Safe to kill and run again."""
    from keelwright.clients.etcd.importing import import_keys
    from keelwright.clients.etcd.keyspace import shown
    from keelwright.model.reports.results import PlanReport, StepReport

    async def work(console: Console) -> Tally:
        async with _store(console, file, trust_new_host_keys, endpoint, cacert, cert, key) as client:

            async def approve(folder: bytes, tally: Tally) -> None:
                step = StepReport("import", client.host, shown(folder), _amount(tally))
                if not await console.confirmation(yes)(PlanReport((step,))):
                    raise RefusedError("The plan was declined.", code=Code.DECLINED)

            part = None if prefix is None else os.fsencode(prefix)
            return await import_keys(client, from_file, console.progress, part, approve=approve)

    with command(output) as console:
        console.result(console.run(work(console)), lambda tally: f"Imported and compared {_amount(tally)}.")


def _store(
    console: Console,
    file: Path,
    trust_new_host_keys: bool,
    endpoint: str | None,
    cacert: Path | None,
    cert: Path | None,
    key: Path | None,
) -> AbstractAsyncContextManager["EtcdClient"]:
    from keelwright.clients.etcd.direct import direct_client

    if endpoint is not None:
        return direct_client(endpoint, cacert, cert, key)
    if cacert or cert or key:
        raise InputError("--cacert, --cert and --key belong to --endpoint.", "Add it, or leave them out.")
    return load(file, console, trust_new_host_keys).etcd_client()


def _amount(tally: Tally) -> str:
    return f"{tally.keys} keys ({tally.bytes / 1e6:.1f} MB, {tally.leases} leases) as of revision {tally.revision}"
