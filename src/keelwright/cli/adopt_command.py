"""`adopt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys

if TYPE_CHECKING:
    from keelwright.model.reports.results import Adoption

app = typer.Typer()


@app.command()
def adopt(
    host: Annotated[str, typer.Option(metavar="[USER@]ADDRESS", help="One of its masters.")],
    identity_file: Annotated[Path | None, typer.Option(metavar="FILE", help="The SSH key for all its hosts.")] = None,
    name: Annotated[str | None, typer.Option(help="The cluster's name. [default: the one that kubeadm has]")] = None,
    file: File = DEFAULT_FILE,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Write the cluster file of a running kubeadm cluster, and change nothing in it."""
    from keelwright.cluster import adoption

    with command(output) as console:
        reading = adoption.adopt(
            file,
            host,
            identity_file=identity_file,
            name=name,
            emit=console.progress,
            trust_new_host_keys=trust_new_host_keys,
            ask=console.ask_sudo_password,
        )
        console.result(console.run(reading), _text)


def _text(adoption: "Adoption") -> str:
    lines = [f"Wrote {adoption.file}, with {len(adoption.hosts)} hosts.", *(f"- {note}" for note in adoption.notes)]
    lines += [f"- {path} came from a master, and may hold a secret." for path in adoption.files]
    return "\n".join([*lines, "`keelwright plan` shows the takeover."])
