"""A rehearsal's private folder and its closed lab, which are erased at its end or by the next rehearsal."""

import fcntl
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from keelwright.clients.tasks import in_thread
from keelwright.errors import KeelwrightError
from keelwright.model.reports.events import Emit, Note, activity
from keelwright.providers.lab.lab import SUBNETS, Lab, labs_folder
from keelwright.providers.lab.network import workstation_routes
from keelwright.providers.lab.programs import DEBIAN_PACKAGE_OF, require_binaries, require_root, run

_PREFIX, _SUFFIX, _KEEP = "rehearsal-", ".work", "keep"
# For a cluster whose pod or Service range covers the lab's own. RFC 2544 keeps it for tests.
_SPARE_SUBNETS = IPv4Network("198.18.0.0/16")
# The hosts' default route already ends in the switch. This also keeps them from the workstation's own services.
_ONLY_ANSWERS = """\
table bridge closed {
  chain forward {
    type filter hook forward priority 0;
    oifname "workstation" tcp flags & (syn | ack) == syn drop
    oifname "workstation" meta l4proto { udp, sctp } drop
  }
}
"""


def require_workstation() -> None:
    require_root()
    require_binaries({**DEBIAN_PACKAGE_OF, "nft": "nftables"})


@dataclass(frozen=True)
class Workspace:
    name: str

    @property
    def folder(self) -> Path:
        """For the backup. No cluster's name has a dot, so it is never a lab's folder."""
        return labs_folder() / f"{self.name}{_SUFFIX}"

    @property
    def lab(self) -> Lab:
        return Lab(self.name)

    @property
    def cluster_file(self) -> Path:
        return self.lab.folder / "cluster.yaml"

    @property
    def is_kept(self) -> bool:
        """Before its file is written, a lab has no host that would be worth keeping."""
        return (self.folder / _KEEP).exists() and self.cluster_file.exists()

    def connect(self, avoid: Iterable[IPv4Network]) -> IPv4Network:
        """Start the lab's switch, on a subnet that overlaps none of `avoid`."""
        with _locked(labs_folder(), fcntl.LOCK_EX):
            taken = [*avoid, *workstation_routes(), *(lab.subnet for lab in Lab.existing())]
            subnets = (each for block in (SUBNETS, _SPARE_SUBNETS) for each in block.subnets(new_prefix=24))
            subnet = next((each for each in subnets if not any(map(each.overlaps, taken))), None)
            if subnet is None:
                raise KeelwrightError(f"No /24 of {SUBNETS} or {_SPARE_SUBNETS} is free for the copy.")
            self.lab.prepare(subnet, str(self.cluster_file))
        run("nsenter", f"--net={self.lab.switch.namespace}", "nft", "--file", "-", stdin=_ONLY_ANSWERS)
        return subnet

    def erase(self) -> None:
        """The folder goes last, since it tells the next run that there is something to erase."""
        if not self.is_kept:
            if self.lab.exists:
                self.lab.remove()
            elif self.lab.folder.exists():
                shutil.rmtree(self.lab.folder)
        # The mark must outlast the rest, or a kill just here would cost the lab that was to be kept.
        for entry in sorted(self.folder.iterdir(), key=lambda entry: entry.name == _KEEP):
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self.folder.rmdir()


@asynccontextmanager
async def workspace(emit: Emit, *, keep: bool) -> AsyncIterator[Workspace]:
    """With `keep` the lab stays, as an ordinary one. The backup is erased in any case."""
    await in_thread(_erase_abandoned, emit)
    own = Workspace(f"{_PREFIX}{secrets.token_hex(4)}")
    labs_folder().mkdir(parents=True, exist_ok=True)
    # Until the folder is locked, another rehearsal would take it for abandoned.
    with _locked(labs_folder(), fcntl.LOCK_EX):
        own.folder.mkdir(0o700)
        lock = os.open(own.folder, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        if keep:
            (own.folder / _KEEP).touch()
        yield own
    finally:
        try:
            with activity(emit, "Erase the backup" if keep else "Erase the copy"):
                await in_thread(own.erase)
        finally:
            os.close(lock)


def _erase_abandoned(emit: Emit) -> None:
    with suppress(FileNotFoundError), _locked(labs_folder(), fcntl.LOCK_EX):
        for folder in sorted(labs_folder().glob(f"{_PREFIX}*{_SUFFIX}")):
            with suppress(BlockingIOError, FileNotFoundError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                abandoned = Workspace(folder.name.removesuffix(_SUFFIX))
                emit(Note(f"Erasing what the killed {abandoned.name} has left."))
                abandoned.erase()


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    """The kernel drops the lock when its holder dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
