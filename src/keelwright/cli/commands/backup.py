"""Commands that take, list, verify, read and restore backups."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import Console, command
from keelwright.cli.options import (
    DEFAULT_FILE,
    AllowRemove,
    Fenced,
    ImpliedOutage,
    Yes,
)
from keelwright.cli.output import text
from keelwright.errors import InputError
from keelwright.model.listing import abridged

if TYPE_CHECKING:
    from keelwright.cluster.backups import Backups
    from keelwright.model.reports.backup_diff import BackupDiff
    from keelwright.model.state.backups import BackupList, VerifiedBackup

app = typer.Typer(help="Take, list, verify, read and restore backups.", no_args_is_help=True, rich_markup_mode=None)

BackupLocation = Annotated[str, typer.Argument(metavar="BACKUP", help="The location that `backup create` printed.")]
Identities = Annotated[
    list[Path] | None,
    typer.Option(
        "--identity", metavar="FILE", help="An age or SSH key. Repeatable. Default: $KEELWRIGHT_AGE_IDENTITY."
    ),
]
Kind = Annotated[str | None, typer.Argument(metavar="[KIND]", help="As for `kubectl get`, such as secret or deploy.")]
Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only the object of this name.")]
_PLACES = "A folder on this workstation, s3://BUCKET/PREFIX or host://NAME/PATH. Default: the backup destination."


@command(app)
def create(
    console: Console,
    to: Annotated[str | None, typer.Option(metavar="DIR_OR_URL", help=_PLACES)] = None,
    keep: Annotated[
        int | None, typer.Option(metavar="N", help="Then delete all but this cluster's newest N there.")
    ] = None,
    recipient: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY_OR_FILE",
            help="An age or SSH public key to encrypt for, in addition to the file's. Repeatable.",
        ),
    ] = None,
    unencrypted: Annotated[
        bool,
        typer.Option("--unencrypted", help="Allow an unencrypted backup outside the control plane's state folders."),
    ] = False,
) -> None:
    """Take a backup, and print its location."""
    backups = console.cluster.backups
    work = backups.create(to, keep=keep, recipients=recipient or (), unencrypted=unencrypted)
    console.result(console.run(work), lambda created: created.location)


@command(app, "list")
def list_backups(
    console: Console,
    place: Annotated[str | None, typer.Argument(metavar="[DIR_OR_URL]", help="The same as --from.")] = None,
    source: Annotated[str | None, typer.Option("--from", "--to", metavar="DIR_OR_URL", help=_PLACES)] = None,
) -> None:
    """List backups, the newest first."""
    if place is not None and source is not None:
        raise InputError("Two places were named.", "Give the argument or --from, not both.")
    source = source if place is None else place
    backups = _backups_for(source, console)
    console.result(console.run(backups.list(source)), _list_text)


@command(app)
def verify(console: Console, location: BackupLocation, identity: Identities = None) -> None:
    """Restore a backup into a scratch etcd on this workstation, and decrypt every Secret."""
    console.result(console.run(_with_binaries(location, console).verify(location, identity or ())), _verified_text)


@command(app)
def get(
    console: Console,
    location: BackupLocation,
    kind: Kind = None,
    name: Name = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace. Default: default.")] = None,
    whole: Annotated[bool, typer.Option("--all", help="The namespace and its objects of every kind.")] = False,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")] = False,
    identity: Identities = None,
) -> None:
    """Print objects from a backup as YAML for `kubectl apply`, with Secrets decrypted."""
    from keelwright.cli.output.objects import print_objects

    if not (kind or (whole and namespace)):
        raise InputError("Nothing was asked for.", "Name a kind of object, such as secret, or pass --all -n NAMESPACE.")
    if all_namespaces and namespace:
        raise InputError("--all-namespaces and --namespace contradict each other.", "Give one of them.")
    where = None if all_namespaces else namespace or "default"
    objects = _with_binaries(location, console).get(location, kind, name, namespace=where, identities=identity or ())
    print_objects(console, objects)


@command(app)
def diff(
    console: Console,
    location: BackupLocation,
    kind: Kind = None,
    name: Name = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Only this namespace.")] = None,
    identity: Identities = None,
) -> None:
    """List the objects that were added, changed or deleted since a backup."""
    work = console.cluster.backups.diff(location, kind, name, namespace=namespace, identities=identity or ())
    console.result(console.run(work), _diff_text)


@command(app)
def restore(
    console: Console,
    location: BackupLocation,
    yes: Yes = False,
    identity: Identities = None,
    fenced: Fenced = None,
    allow_remove: AllowRemove = None,
    allow_outage: ImpliedOutage = False,
) -> None:
    """Restore the cluster from a backup, in place or on blank machines."""
    work = console.cluster.restore(
        location,
        confirm=console.confirm_change(yes),
        identities=identity or (),
        fenced=fenced or (),
        allow_remove=allow_remove or (),
    )
    console.change(work)


def _backups_for(location: str | None, console: Console) -> "Backups":
    """The cluster file may be lost with the cluster, so it is read only where it is needed."""
    from keelwright.backup.folders import Location
    from keelwright.cluster.backups import Backups

    kind = "host" if location is None else Location.parse(location).kind
    if kind == "local" or (kind == "s3" and console.files == (DEFAULT_FILE,) and not DEFAULT_FILE.exists()):
        return Backups(emit=console.progress)
    return console.cluster.backups


def _with_binaries(location: str, console: Console) -> "Backups":
    """A file that can be read may name the bundle or the mirror that the scratch servers come from."""
    with suppress(InputError):
        return console.cluster.backups
    return _backups_for(location, console)


def _diff_text(found: "BackupDiff") -> str:
    rows = [
        (each.change, each.resource, each.namespace or "", each.name, abridged(each.fields, 4))
        for each in found.differences
    ]
    lines = text.table([("CHANGE", "KIND", "NAMESPACE", "NAME", "FIELDS"), *rows]) if rows else []
    counts = Counter(each.change for each in found.differences)
    summary = ", ".join(f"{counts[change]} {change}" for change in ("deleted", "changed", "added"))
    return "\n".join(
        (
            *lines,
            f"Since {found.taken:%Y-%m-%d %H:%M:%S} UTC: {summary}, {found.unchanged} unchanged.",
            *(f"{resource} were not compared: {cause}" for resource, cause in found.not_compared.items()),
        )
    )


def _list_text(listing: "BackupList") -> str:
    rows = [
        (f"{each.taken:%Y-%m-%d %H:%M:%S}", each.cluster, text.size(each.bytes), each.location)
        for each in listing.backups
    ]
    lines = text.table([("TAKEN (UTC)", "CLUSTER", "SIZE", "LOCATION"), *rows]) if rows else ["No backup was found."]
    return "\n".join((*lines, *(f"{each.host} was not listed: {each.reason}." for each in listing.unreachable)))


def _verified_text(backup: "VerifiedBackup") -> str:
    return f"""\
{backup.location} restores.
It is of {backup.cluster} at {backup.taken:%Y-%m-%d %H:%M:%S} UTC, \
with Kubernetes {backup.kubernetes_version} and etcd {backup.etcd_version}.
Revision: {backup.revision}. Size: {text.size(backup.snapshot_bytes)}. Keys: {backup.keys}. Secrets: {backup.secrets}.
{backup.caveat or f"The Secret {backup.decrypted_secret} was decrypted, as was every other."}"""
