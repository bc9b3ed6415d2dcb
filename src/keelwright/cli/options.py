"""The options that many commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


DEFAULT_FILE = Path("cluster.yaml")

File = Annotated[Path, typer.Option("--file", "-f", metavar="FILE", help="The cluster file.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="The form of the result.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Required without a terminal.")]
TrustNewKeys = Annotated[
    bool,
    typer.Option("--trust-new-host-keys", help="Accept and remember the SSH keys of hosts not seen before."),
]
Fenced = Annotated[
    list[str] | None, typer.Option("--fenced", metavar="HOST", help="A host that is off for good. Repeatable.")
]
Retry = Annotated[bool, typer.Option("--retry", help="Accept a file that was rolled back before.")]
DropOldEndpoint = Annotated[
    bool, typer.Option("--drop-old-endpoint", help="Stop serving an earlier endpoint, whoever still uses it.")
]
AllowRemove = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-remove", metavar="NAME", help="Accept the removal of a host, or of what a refusal names. Repeatable."
    ),
]
AllowDowngrade = Annotated[
    list[str] | None,
    typer.Option("--allow-downgrade", metavar="NAME", help="Accept a lower version, as of kubernetes. Repeatable."),
]
Overwrite = Annotated[
    list[str] | None,
    typer.Option("--overwrite", metavar="NAME", help="Replace a hand edit, or a host's own file. Repeatable."),
]
ForceDrain = Annotated[bool, typer.Option("--force-drain", help="Also evict pods that no controller brings back.")]
DeleteEmptyDirData = Annotated[
    bool, typer.Option("--delete-emptydir-data", help="Also evict pods with emptyDir volumes, whose data is lost.")
]
AllowOutage = Annotated[bool, typer.Option("--allow-outage", help="Accept a planned API outage.")]
ImpliedOutage = Annotated[bool, typer.Option("--allow-outage", help="Not needed: this command implies it.")]
