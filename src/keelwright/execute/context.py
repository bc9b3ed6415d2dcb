"""What handlers work with."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from keelwright.artifacts import ArtifactCache
from keelwright.bundle.opened import Bundle
from keelwright.clients.etcd.mirror import Mirror
from keelwright.clients.kube import KubeClient
from keelwright.execute.host.relay import Relay
from keelwright.execute.siblings import Siblings
from keelwright.fleet import Fleet
from keelwright.hoststate.lock import Lock
from keelwright.model import paths
from keelwright.model.reports.events import Emit, ignore
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.record import Record, Sealed
from keelwright.model.timeouts import DRAIN_PATIENCE

# For a script that reads or writes the whole store. A host that dies meanwhile is found by SSH's keep-alives.
AS_LONG_AS_THE_DATA = 6 * 3600


@dataclass
class Context:
    fleet: Fleet
    lock: Lock
    artifacts: ArtifactCache
    # The newest record: as observed, or as a step has written it since.
    sealed: Sealed | None = None
    # What this run's baseline and backup found, by the journal's field, for the next records to hold.
    for_the_journal: dict[str, object] = field(default_factory=dict)
    # Whether an API server ran at the last look. If none did, bulk work has nobody to yield to.
    may_have_clients: bool = True
    emit: Emit = ignore
    drain_patience: float = DRAIN_PATIENCE
    # Set when the operator wants the run to end at its next safe point.
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    restoring: OpenBackup | None = None
    # With one, nothing is taken from `artifacts`.
    bundle: Bundle | None = None
    # A migration's copy, from its first pass to its comparison.
    mirror: Mirror | None = None
    # The add-ons that are being installed side by side.
    addons: Siblings = field(default_factory=Siblings)

    @cached_property
    def relay(self) -> Relay:
        return Relay(self.fleet, self.lock, self.emit)

    @property
    def record(self) -> Record:
        assert self.sealed, "the plan writes a record before anything that needs one"
        return self.sealed.record

    async def change(self, host: str, script: str, activity: str, *, timeout: float = 180) -> str:
        """Run a script that changes a host. It does nothing if this run has lost the lock."""
        return await self.fleet.shell(host).run(self.lock.fenced(script), activity, timeout=timeout)

    async def any_api_server(self) -> KubeClient:
        """That of a master that stays, if one is ready."""
        staying = [control_plane.name for control_plane in self.record.spec.control_planes]
        names = dict.fromkeys((*staying, *self.record.state_replicas))
        return await self.fleet.any_api_server(list(names))

    def reachable(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.fleet.shells and self.fleet.shells[name].is_open]


def require_identity(host_uid: str | None) -> str:
    """The start of a destructive script. None: the host must belong to no cluster."""
    check = f"grep -qs '\"{host_uid}\"' {paths.IDENTITY}" if host_uid else f"[ ! -e {paths.IDENTITY} ]"
    return f'{check} || {{ echo "it is not the machine that was planned for" >&2; exit 1; }}\n'


def require_room(size: str) -> str:
    """The start of a script that puts this many bytes, as shell arithmetic, beside a member's log."""
    return f"""\
needed=$(({size} + {paths.SPARE_BYTES}))
if [ $(($(stat -f -c '%a * %S' {paths.STATE}))) -lt $needed ]; then
  echo "less than $((needed / 1048576)) MiB are free in {paths.STATE}" >&2; exit 1
fi
"""


# `move_away PATH FOLDER`. A path that is a mount point stays, and is emptied.
MOVE_AWAY_FUNCTION = (
    f"""
new_place_aside() {{ mkdir -p {paths.SET_ASIDE}; mktemp -d {paths.SET_ASIDE}/$(date -u +%Y%m%dT%H%M%SZ)-XXX; }}
"""
    + """\
move_away() {
  if mountpoint -q "$1"; then
    mkdir -p "$2/${1##*/}"
    find "$1" -mindepth 1 -maxdepth 1 ! -name lost+found -exec mv -t "$2/${1##*/}" {} +
  else
    mkdir -p "$2"
    mv "$1" "$2/"
  fi
}
"""
)
