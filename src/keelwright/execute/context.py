"""What handlers work with."""

from collections.abc import Iterable
from dataclasses import dataclass

from keelwright.artifacts import ArtifactCache
from keelwright.fleet import Fleet
from keelwright.kube import KubeClient
from keelwright.model import paths
from keelwright.model.events import Emit, ignore
from keelwright.model.record import Record, Sealed
from keelwright.store.lock import Lock


@dataclass
class Context:
    fleet: Fleet
    lock: Lock
    artifacts: ArtifactCache
    # The newest record: as observed, or as a step has written it since.
    sealed: Sealed | None = None
    # What this run's baseline found, for the next record to hold.
    failed_before: tuple[str, ...] | None = None
    emit: Emit = ignore
    # How long a drain may go without any pod leaving, in seconds.
    drain_patience: float = 120

    @property
    def record(self) -> Record:
        assert self.sealed, "the plan writes a record before anything that needs one"
        return self.sealed.record

    async def change(self, host: str, script: str, activity: str) -> str:
        """Run a script that changes a host. It does nothing if this run has lost the lock."""
        return await self.fleet.shell(host).run(self.lock.fenced(script), activity)

    async def any_api_server(self) -> KubeClient:
        """That of a master that stays, if one is ready."""
        staying = [master.name for master in self.record.spec.masters]
        names = dict.fromkeys((*staying, *self.record.keepers))
        return await self.fleet.any_api_server(list(names))

    def reachable(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.fleet.shells and self.fleet.shells[name].is_open]


def require_identity(host_uid: str | None) -> str:
    """The start of a destructive script. None: the host must belong to no cluster."""
    check = f"grep -qs '\"{host_uid}\"' {paths.IDENTITY}" if host_uid else f"[ ! -e {paths.IDENTITY} ]"
    return f'{check} || {{ echo "it is not the machine that was planned for" >&2; exit 1; }}\n'


# `move_away PATH FOLDER`. A path that is a mount point stays, and is emptied.
MOVE_AWAY_FUNCTION = """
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
