"""Commands that give Prometheus what it needs."""

from pathlib import Path
from typing import Annotated

import typer

from keelwright.cli.cluster_commands import duration, load
from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys

app = typer.Typer(help="Give Prometheus its configuration, credentials and alert rules.", no_args_is_help=True)


@app.command()
def rules(file: File = DEFAULT_FILE, output: Output = Format.TEXT, trust_new_host_keys: TrustNewKeys = False) -> None:
    """Print the alert rules."""
    from ruamel.yaml import YAML

    from keelwright.render.prometheus import alert_rules

    with command(output) as console:
        console.result(YAML(typ="safe").load(alert_rules()), lambda _: alert_rules().rstrip())


@app.command()
def export(
    to: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the files go. Those of the same names are replaced.")
    ],
    file: File = DEFAULT_FILE,
    ttl: Annotated[str, typer.Option(metavar="DURATION", help="The certificate's lifetime, such as 90d.")] = "365d",
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Write a scrape configuration, a client certificate for it, and the alert rules."""
    from keelwright.cluster.monitoring import write_files

    with command(output) as console:
        lifetime = duration("--ttl", ttl)
        written = write_files(to, console.run(load(file, console, trust_new_host_keys).prometheus_files(ttl=lifetime)))
        console.result({"files": written}, lambda _: f"Wrote {', '.join(written)}.")
