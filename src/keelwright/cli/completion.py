"""Names for a shell to complete. They come from the cluster file, and no host is contacted."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from keelwright.errors import KeelwrightError

if TYPE_CHECKING:
    from keelwright.model.spec.cluster import ClusterSpec


def host_names(ctx: typer.Context) -> list[str]:
    spec = _cluster_file(ctx)
    return sorted(host.name for host in spec.all_hosts) if spec else []


def pool_names(ctx: typer.Context) -> list[str]:
    spec = _cluster_file(ctx)
    return [pool.name for pool in spec.pools] if spec else []


def _cluster_file(ctx: typer.Context) -> "ClusterSpec | None":
    """A file that is missing or wrong completes nothing. An error would land in the middle of the command line."""
    from keelwright import config
    from keelwright.cli.options import DEFAULT_FILE

    try:
        # The shell has not expanded the words yet.
        return config.load(*(Path(each).expanduser() for each in ctx.params.get("files") or (DEFAULT_FILE,)))
    except (KeelwrightError, OSError, RuntimeError):
        return None
