"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
from typing import Annotated

import typer

from keelwright.cli.commands import (
    backup,
    bundle,
    changes,
    cluster,
    etcd,
    files,
    hosts,
    imports,
    lab,
    monitoring,
    reconcile,
    rehearse,
    rotate,
    status,
    witness,
)
from keelwright.cli.help import Commands, CommandsByTask

app = typer.Typer(
    help="Build highly available Kubernetes clusters over SSH, and change them while they run.",
    epilog="Exit codes: 0 done; 1 failed or unhealthy; 2 bad input; 3 refused as unsafe; 4 more to do.",
    no_args_is_help=True,
    cls=CommandsByTask,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(files.app)
app.add_typer(changes.app)
app.add_typer(changes.maintenance_app, name="maintenance", cls=Commands)
app.add_typer(reconcile.app)
app.add_typer(status.app)
app.add_typer(cluster.app)
app.add_typer(hosts.app)
app.add_typer(backup.app, name="backup", cls=Commands)
app.add_typer(bundle.app, name="bundle", cls=Commands)
app.add_typer(rotate.app, name="rotate", cls=Commands)
app.add_typer(monitoring.app, name="monitoring", cls=Commands)
app.add_typer(rehearse.app)
app.add_typer(witness.app)
app.add_typer(etcd.app, name="etcd", cls=Commands)
app.add_typer(imports.app, name="import", cls=Commands)
app.add_typer(lab.app, name="lab", cls=Commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"keelwright {version('keelwright')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def collect_garbage_rarely() -> None:
    """Imports and plans make many objects and little garbage. It spares a sixth of a start or of a large plan."""
    gc.set_threshold(100_000)


def main() -> None:
    collect_garbage_rarely()
    try:
        app(prog_name="keelwright")
    finally:
        # Nothing needs collecting at the end.
        gc.freeze()
