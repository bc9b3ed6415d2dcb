"""`keelwright rotate`: credentials."""

from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.changing import change
from keelwright.cli.options import DEFAULT_FILE, AllowOutage, File, Format, Output, TrustNewKeys, Yes

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster, Confirm
    from keelwright.model.reports.results import Outcome
    from keelwright.plan.request import Rotated

app = typer.Typer(help="Replace the cluster's credentials while it runs.", no_args_is_help=True, rich_markup_mode=None)

Finish = Annotated[bool, typer.Option("--finish", help="Retire the old one, once all clients have the new.")]


@app.command()
def certs(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_outage: AllowOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Give every component a new key and certificate, also when all have expired."""
    _rotate("certs", False, allow_outage, file, yes, output, trust_new_host_keys)


@app.command()
def ca(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    finish: Finish = False,
    allow_outage: AllowOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Replace the three authorities. It stops before the old ones are retired."""
    _rotate("ca", finish, allow_outage, file, yes, output, trust_new_host_keys)


@app.command("service-account-key")
def service_account_key(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    finish: Finish = False,
    allow_outage: AllowOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Replace the key that signs tokens. It stops before the old one is retired."""
    _rotate("service-account-key", finish, allow_outage, file, yes, output, trust_new_host_keys)


@app.command("encryption-key")
def encryption_key(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_outage: AllowOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Replace the key that encrypts Secrets, and encrypt all of them again."""
    _rotate("encryption-key", False, allow_outage, file, yes, output, trust_new_host_keys)


@app.command("all")
def everything(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    finish: Finish = False,
    allow_outage: AllowOutage = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Replace the CAs, every certificate, the token key and the encryption key. It stops before the old ones go."""
    _rotate("all", finish, allow_outage, file, yes, output, trust_new_host_keys)


def _rotate(what: "Rotated", finish: bool, outage: bool, file: Path, yes: bool, output: Format, trust: bool) -> None:
    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable["Outcome"]:
        return cluster.rotate(what, confirm=confirm, finish=finish, allow_outage=outage)

    change(work, file, yes, output, trust)
