"""Commands that write or check the cluster file, and change no host."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import Console, command
from keelwright.errors import InputError
from keelwright.model.reports.events import Note

if TYPE_CHECKING:
    from keelwright.model.reports.results import Adoption

app = typer.Typer()


@command(app)
def init(console: Console, name: Annotated[str, typer.Option(help="The cluster's name.")] = "prod") -> None:
    """Write a commented cluster file to start from."""
    from keelwright.config import starter_file

    file, text = console.only_file("`init` writes one file"), starter_file(name)
    try:
        with file.open("x") as written:
            written.write(text)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.", "Name another file with -f.") from error
    console.result({"file": str(file)}, lambda _: f"Wrote {file}. Put your hosts in, then run `keelwright plan`.")


@command(app)
def validate(
    console: Console,
    print_it: Annotated[bool, typer.Option("--print", help="Print the merged file, with secrets hidden.")] = False,
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="With --print, also print the secrets that the files spell out.")
    ] = False,
) -> None:
    """Check the cluster file without touching a host."""
    from keelwright.bundle.local_addons import read_unless_bundled
    from keelwright.config import from_files
    from keelwright.config.addon_parsing import package_of
    from keelwright.config.printing import printed

    if show_secrets and not print_it:
        raise InputError("--show-secrets applies only to --print.", "Add --print, or leave it out.")
    loaded = from_files(*console.files, strict=True)
    spec, files = loaded.spec, list(map(str, loaded.files))
    for contents in read_unless_bundled(spec).values():
        package_of(contents)
    report = {"valid": True, "file": files[-1], "name": spec.name} | ({"files": files} if files[1:] else {})
    if not print_it:
        summary = f"{' + '.join(files)} is valid: cluster {spec.name}, Kubernetes {spec.kubernetes.version}."
        console.result(report, lambda _: summary)
        return
    merged = printed(loaded, show_secrets=show_secrets)
    console.result(
        report | {"cluster": merged.as_json, "hidden": merged.hidden}, lambda _: merged.yaml.removesuffix("\n")
    )
    if merged.hidden:
        count = len(merged.hidden)
        console.progress(
            Note(f"Possible secrets are hidden in {count} field{'s' * (count > 1)}. --show-secrets prints them.")
        )


@command(app)
def schema(console: Console) -> None:
    """Print the cluster file's JSON Schema."""
    from keelwright.config import json_schema

    typer.echo(json.dumps(json_schema(), indent=2))


@command(app)
def adopt(
    console: Console,
    host: Annotated[str, typer.Option(metavar="[USER@]ADDRESS", help="One of its control-plane nodes.")],
    identity_file: Annotated[Path | None, typer.Option(metavar="FILE", help="The SSH key for all its hosts.")] = None,
    name: Annotated[str | None, typer.Option(help="The cluster's name. [default: the one that kubeadm has]")] = None,
) -> None:
    """Write the cluster file of a running kubeadm cluster, and change nothing in it."""
    from keelwright.cluster import adoption

    reading = adoption.adopt(
        console.only_file("`adopt` writes one file"),
        host,
        identity_file=identity_file,
        name=name,
        emit=console.progress,
        trust_new_host_keys=console.trust_new_host_keys,
        ask=console.ask_sudo_password,
    )
    console.result(console.run(reading), _adoption_text)


def _adoption_text(adoption: "Adoption") -> str:
    lines = [f"Wrote {adoption.file}, with {len(adoption.hosts)} hosts.", *(f"- {note}" for note in adoption.notes)]
    lines += [f"- {path} came from a control-plane node, and may hold a secret." for path in adoption.files]
    return "\n".join([*lines, "`keelwright plan` shows the takeover."])
