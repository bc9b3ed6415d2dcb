"""Commands for the lab. They need root, and never ask."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli import text
from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys, Yes

if TYPE_CHECKING:
    from keelwright.providers.lab.lab import Lab

app = typer.Typer(help="Real clusters on hosts that live on this workstation.", no_args_is_help=True)

HostName = Annotated[str, typer.Argument(metavar="HOST")]
LabName = Annotated[str | None, typer.Option("--name", help="The lab, if not the one of the cluster file.")]


@app.command()
def up(
    file: File = DEFAULT_FILE,
    name: Annotated[str | None, typer.Option(help="The lab's and the cluster's name. [default: lab]")] = None,
    control_planes: Annotated[int | None, typer.Option(help="Masters. [default: 3]")] = None,
    workers: Annotated[int | None, typer.Option(help="Workers. [default: 1]")] = None,
    vm_workers: Annotated[int | None, typer.Option(help="More workers, as QEMU guests. [default: 0]")] = None,
    etcd: Annotated[int | None, typer.Option(help="Dedicated etcd hosts. [default: 0]")] = None,
    kubernetes: Annotated[str | None, typer.Option(metavar="VERSION", help="[default: the newest to be had]")] = None,
    image: Annotated[str | None, typer.Option(help="debian12 or debian13, perhaps -bare. [default: debian13]")] = None,
    hosts_only: Annotated[bool, typer.Option("--hosts-only", help="Boot the machines and apply nothing.")] = False,
    output: Output = Format.TEXT,
    yes: Yes = False,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Write the cluster file, boot its hosts and apply it."""
    from keelwright.cluster.lab import lab_up

    version = kubernetes and kubernetes.removeprefix("v")
    shape = {
        "name": name,
        "control_planes": control_planes,
        "workers": workers,
        "vm_workers": vm_workers,
        "etcd": etcd,
        "kubernetes": version,
        "image": image,
    }
    given = {field: value for field, value in shape.items() if value is not None}
    with command(output) as console:
        report = console.run(lab_up(file, given, hosts_only=hosts_only, emit=console.progress))
        console.result(report, lambda _: text.lab_text(report, _as_the_user_runs_us()))


@app.command()
def down(
    file: File = DEFAULT_FILE,
    name: LabName = None,
    output: Output = Format.TEXT,
    yes: Yes = False,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Remove the lab's hosts, disks and network. The cluster file stays."""
    from keelwright.cluster.lab import find_lab, require_made_for

    with command(output) as console:
        if lab := find_lab(file, name):
            if name is None:
                require_made_for(lab, file)
            lab.remove()
        text = f"The lab {lab.name} is gone." if lab else f"No lab is up for {name or file}."
        console.result({"removed": lab.name if lab else None}, lambda _: text)


@app.command()
def ssh(
    host: HostName,
    words: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND")] = None,
    file: File = DEFAULT_FILE,
    name: LabName = None,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """A root shell on a host. One word is a shell command; several are a program and its arguments."""
    from keelwright.cluster.lab import require_lab

    with command(output) as console:
        remote = [shlex.join(words)] if words and len(words) > 1 else words or []
        binary = require_lab(file, name).ssh_command(host, remote)
        if output == Format.TEXT:
            os.execvp(binary[0], binary)
        done = subprocess.run(binary, capture_output=True, text=True, errors="replace", check=False)
        console.result({"exitCode": done.returncode, "stdout": done.stdout, "stderr": done.stderr}, str)
    raise typer.Exit(done.returncode)


def _host_command(verb: str, description: str, state: str, act: Callable[["Lab", str], None]) -> None:
    @app.command(verb, help=description)
    def run(
        host: HostName,
        file: File = DEFAULT_FILE,
        name: LabName = None,
        output: Output = Format.TEXT,
        yes: Yes = False,
        trust_new_host_keys: TrustNewKeys = False,
    ) -> None:
        from keelwright.cluster.lab import require_lab

        with command(output) as console:
            act(require_lab(file, name), host)
            console.result({"host": host, "state": state}, lambda _: f"{host} is {state}.")


_host_command("kill", "Cut a host's power.", "off", lambda lab, host: lab.existing_machine(host).power_off())
_host_command("start", "Power a host on.", "on", lambda lab, host: lab.start(host))
_host_command("wipe", "Blank all of a host's disks and boot it.", "blank", lambda lab, host: lab.wipe(host))
_host_command(
    "isolate",
    "Cut a host off from the others and from the workstation.",
    "isolated",
    lambda lab, host: lab.existing_machine(host).set_isolated(True),
)


@app.command()
def heal(
    file: File = DEFAULT_FILE,
    name: LabName = None,
    output: Output = Format.TEXT,
    yes: Yes = False,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Undo every isolation, and every fault that a drill has left."""
    from keelwright.cluster.lab import require_lab

    with command(output) as console:
        require_lab(file, name).heal()
        console.result({"healed": True}, lambda _: "No host is isolated, and no fault of a drill is left.")


def _as_the_user_runs_us() -> str:
    """For lines that are meant to be pasted."""
    found = shutil.which("keelwright")
    is_script = Path(sys.argv[0]).name == "keelwright"
    return sys.argv[0] if is_script and not (found and Path(found).samefile(sys.argv[0])) else "keelwright"
