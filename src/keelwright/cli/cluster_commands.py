"""Commands that look at a cluster."""

import re
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli import text
from keelwright.cli.console import Console, command
from keelwright.cli.options import (
    DEFAULT_FILE,
    DropOldEndpoint,
    Fenced,
    File,
    Format,
    Output,
    Overwrite,
    Retry,
    TrustNewKeys,
)
from keelwright.errors import InputError

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster

app = typer.Typer()
UNHEALTHY, MORE_TO_DO = 1, 4


def load(file: Path, console: Console, trust_new_host_keys: bool) -> "Cluster":
    from keelwright.cluster.facade import Cluster

    return Cluster.load(
        file,
        emit=console.progress,
        trust_new_host_keys=trust_new_host_keys,
        ask_sudo_password=console.ask_sudo_password,
    )


@app.command()
def plan(
    file: File = DEFAULT_FILE,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 4 when there is something to do.")] = False,
    fenced: Fenced = None,
    retry: Retry = False,
    drop_old_endpoint: DropOldEndpoint = False,
    overwrite: Overwrite = None,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Show what apply would do, and why."""
    with command(output) as console:
        cluster = load(file, console, trust_new_host_keys)
        report = console.run(
            cluster.plan(
                fenced=fenced or (), retry=retry, drop_old_endpoint=drop_old_endpoint, overwrite=overwrite or ()
            )
        )
        console.result(report, text.plan_text)
    if exit_code and (report.steps or report.unreachable or report.pause):
        raise typer.Exit(MORE_TO_DO)


@app.command()
def status(file: File = DEFAULT_FILE, output: Output = Format.TEXT, trust_new_host_keys: TrustNewKeys = False) -> None:
    """Show the cluster's health on one screen."""
    with command(output) as console:
        report = console.run(load(file, console, trust_new_host_keys).status())
        console.result(report, text.status_text)
    if not report.healthy:
        raise typer.Exit(UNHEALTHY)


@app.command()
def verify(
    file: File = DEFAULT_FILE,
    patience: Annotated[str, typer.Option(metavar="DURATION", help="How long a check may stall.")] = "30s",
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Prove by behaviour that the cluster works."""
    with command(output) as console:
        seconds = duration("--patience", patience).total_seconds()
        verdict = console.run(load(file, console, trust_new_host_keys).verify(patience=seconds))
        console.result(verdict, text.verdict_text)
    if not verdict.passed:
        raise typer.Exit(UNHEALTHY)


@app.command()
def kubeconfig(
    file: File = DEFAULT_FILE,
    user: Annotated[str | None, typer.Option(help="Whom it is for. Default: an administrator.")] = None,
    group: Annotated[list[str] | None, typer.Option(help="A group of that user. Repeatable.")] = None,
    ttl: Annotated[str, typer.Option(metavar="DURATION", help="Its lifetime, such as 8h or 30d.")] = "365d",
    merge: Annotated[bool, typer.Option("--merge", help="Add it to $KUBECONFIG or ~/.kube/config.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="With --merge, replace another cluster's entries of the same name.")
    ] = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Print a self-contained kubeconfig."""
    from keelwright.cluster.kubeconfigs import as_yaml, default_kubeconfig, merge_into

    with command(output) as console:
        lifetime = duration("--ttl", ttl)
        document = console.run(
            load(file, console, trust_new_host_keys).kubeconfig(user=user, groups=group, ttl=lifetime)
        )
        if not merge:
            console.result(document, lambda _: as_yaml(document).rstrip())
            return
        target, context = default_kubeconfig(), document["current-context"]
        merge_into(target, document, overwrite=overwrite)
        console.result({"file": str(target), "context": context}, lambda _: f"{context} is now current in {target}.")


@app.command()
def audit(file: File = DEFAULT_FILE, output: Output = Format.TEXT, trust_new_host_keys: TrustNewKeys = False) -> None:
    """List the cluster's files that a fresh machine would lack."""
    with command(output) as console:
        report = console.run(load(file, console, trust_new_host_keys).audit())
        console.result(report, text.audit_text)
    if report.files or report.unreachable:
        raise typer.Exit(UNHEALTHY)


@app.command()
def history(file: File = DEFAULT_FILE, output: Output = Format.TEXT, trust_new_host_keys: TrustNewKeys = False) -> None:
    """List the runs that changed the cluster."""
    with command(output) as console:
        console.result(console.run(load(file, console, trust_new_host_keys).history()), text.history_text)


@app.command()
def diagnose(
    file: File = DEFAULT_FILE,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .tar.gz to write, or a folder for it.")] = Path(),
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Write a support archive with no secret in it."""
    with command(output) as console:
        report = console.run(load(file, console, trust_new_host_keys).diagnose(out))
        lines = (f"Wrote {report.file}.", *(f"Missing {gap.part}: {gap.reason}" for gap in report.gaps))
        console.result(report, lambda _: "\n".join(lines))


def duration(flag: str, written: str) -> timedelta:
    from keelwright.model.spec.syntax.values import seconds_in

    if re.fullmatch(r"([0-9]{1,6}[smhd]){1,4}", written):
        seconds = seconds_in(written)
        if 0 < seconds <= seconds_in("36500d"):
            return timedelta(seconds=seconds)
    raise InputError(f"{flag}: {written!r} is not a length of time.", "Write it like 90s, 1h30m or 30d.")
