"""Commands about the cluster file, which touch no host."""

import json
from typing import Annotated

import typer

from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys
from keelwright.errors import InputError

app = typer.Typer()


@app.command()
def init(
    file: File = DEFAULT_FILE,
    name: Annotated[str, typer.Option(help="The cluster's name.")] = "prod",
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Write a commented cluster file to start from."""
    from keelwright.config import starter_file

    with command(output) as console:
        text = starter_file(name)
        try:
            with file.open("x") as written:
                written.write(text)
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}.", "Name another file with -f.") from error
        console.result({"file": str(file)}, lambda _: f"Wrote {file}. Put your hosts in, then run `keelwright plan`.")


@app.command()
def validate(
    file: File = DEFAULT_FILE, output: Output = Format.TEXT, trust_new_host_keys: TrustNewKeys = False
) -> None:
    """Check the cluster file without touching a host."""
    from keelwright.bundle.local_addons import read_unless_bundled
    from keelwright.config import load
    from keelwright.config.addon_parsing import package_of

    with command(output) as console:
        spec = load(file)
        for contents in read_unless_bundled(spec).values():
            package_of(contents)
        summary = f"{file} is valid: cluster {spec.name}, Kubernetes {spec.kubernetes.version}"
        console.result({"valid": True, "file": str(file), "name": spec.name}, lambda _: f"{summary}.")


@app.command()
def schema(file: File = DEFAULT_FILE, output: Output = Format.TEXT, trust_new_host_keys: TrustNewKeys = False) -> None:
    """Print the cluster file's JSON Schema."""
    from keelwright.config import json_schema

    typer.echo(json.dumps(json_schema(), indent=2))
