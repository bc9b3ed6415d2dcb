"""A lab host's state disk: a sparse file with a real file system, behind a loop device."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from keelwright.providers.lab.programs import run

SIZE = 16 << 30
EXT4_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2
BALLAST = "lab-ballast"


@dataclass(frozen=True)
class StateDisk:
    path: Path

    def ensure(self) -> None:
        if self.path.exists():
            return
        draft = self.path.with_suffix(".new")
        with draft.open("wb") as file:
            file.truncate(SIZE)
        run("mkfs.ext4", "-q", "-m0", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", draft)
        draft.rename(self.path)

    def mount(self, target: Path) -> None:
        """The loop device frees itself when the mount ends, however that happens."""
        target.mkdir(exist_ok=True)
        run("mount", "--no-mtab", "-t", "ext4", "-o", "loop,noinit_itable", self.path, target)

    def devices(self) -> set[str]:
        """The loop devices that hold this disk, as `major:minor`."""
        found = set()
        for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
            with suppress(OSError):
                if backing.read_text().strip() == str(self.path):
                    found.add((backing.parent.parent / "dev").read_text().strip())
        return found

    def lose_power(self, mounted_at: Path) -> None:
        """Drop what was written and not synced, as a power cut does."""
        with suppress(OSError), self.opened(mounted_at) as folder:
            fcntl.ioctl(folder, EXT4_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))

    def fill(self, mounted_at: Path) -> bool:
        """Whether it is full now. The blocks are only reserved, so the workstation's own disk loses no room."""
        with suppress(OSError), self.opened(mounted_at) as folder:
            ballast = os.open(BALLAST, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=folder)
            try:
                # It fails, and keeps what it got.
                os.posix_fallocate(ballast, 0, SIZE)
            except OSError as error:
                return error.errno == errno.ENOSPC
            finally:
                os.close(ballast)
        return False

    def make_room(self, mounted_at: Path) -> None:
        with suppress(OSError), self.opened(mounted_at) as folder:
            os.unlink(BALLAST, dir_fd=folder)
            # Until the journal is written, the blocks are not free for others.
            os.fsync(folder)

    @contextmanager
    def opened(self, mounted_at: Path, *below: str) -> Iterator[int]:
        """A folder of this disk. No link is followed, since it would lead to the workstation's own files."""
        folder = os.open(mounted_at, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for name in below:
                parent, folder = folder, os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                os.close(parent)
            # Whatever else the host may have mounted there could be a disk of the workstation's.
            device = os.fstat(folder).st_dev
            if f"{os.major(device)}:{os.minor(device)}" not in self.devices():
                raise OSError(errno.ENODEV, "This is not the state disk", str(mounted_at))
            yield folder
        finally:
            os.close(folder)
