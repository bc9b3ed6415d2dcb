"""Commands that print a cluster file from another tool's files, and touch no host."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import Console, command
from keelwright.model.reports.terminal import printable

if TYPE_CHECKING:
    from keelwright.importers import Imported

app = typer.Typer(help="Print a cluster file from another tool's files.", no_args_is_help=True)


class Mode(StrEnum):
    VIP = "vip"
    EXTERNAL = "external"


Name = Annotated[str | None, typer.Option(help="The cluster's name.")]
Kubernetes = Annotated[str | None, typer.Option(metavar="VERSION", help="The Kubernetes release, as x.y.z.")]
Endpoint = Annotated[
    str | None, typer.Option(metavar="HOST[:PORT]", help="Where clients connect: a VIP, or your load balancer's name.")
]
EndpointMode = Annotated[Mode | None, typer.Option(help="Whether a VIP or your own load balancer serves the endpoint.")]
UnusedFiles = Annotated[list[Path] | None, typer.Option("--file", "-f", hidden=True)]


@command(app)
def ansible(
    console: Console,
    inventory: Annotated[Path, typer.Argument(metavar="INVENTORY", help="An INI or YAML file, or a folder of them.")],
    name: Name = None,
    kubernetes: Kubernetes = None,
    endpoint: Endpoint = None,
    endpoint_mode: EndpointMode = None,
    address: Annotated[
        list[str] | None, typer.Option(metavar="HOST=ADDRESS", help="A host's IPv4 address. Repeatable.")
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ROLES", help="The roles of a group or a host, such as worker, or none. Repeatable."),
    ] = None,
    files: UnusedFiles = None,
) -> None:
    """Print a cluster file from an Ansible inventory."""
    from keelwright.importers import Choices, from_ansible

    choices = Choices.parse(name, kubernetes, endpoint, endpoint_mode)
    _show(console, from_ansible(inventory, choices, address or (), role or ()))


@command(app)
def kubeadm(
    console: Console,
    configuration: Annotated[Path, typer.Argument(metavar="CONFIG", help="A file for kubeadm, or its ConfigMap.")],
    name: Name = None,
    kubernetes: Kubernetes = None,
    endpoint: Endpoint = None,
    endpoint_mode: EndpointMode = None,
    host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ADDRESS[:ROLES]", help="A host, with roles such as control-plane,etcd. Repeatable."),
    ] = None,
    files: UnusedFiles = None,
) -> None:
    """Print a cluster file from a kubeadm configuration file."""
    from keelwright.importers import Choices, from_kubeadm

    choices = Choices.parse(name, kubernetes, endpoint, endpoint_mode)
    _show(console, from_kubeadm(configuration, choices, host or ()))


def _show(console: Console, imported: "Imported") -> None:
    console.result(imported, lambda _: imported.text.removesuffix("\n"))
    for warning in imported.warnings:
        typer.echo(printable(f"Warning: {warning}"), err=True)
    if imported.missing:
        lines = "".join(f"\n  {each}" for each in imported.missing)
        typer.echo(printable(f"The cluster file is not valid yet:{lines}"), err=True)
