"""Three real etcd members on loopback, whose files a test can damage."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from keelwright.model.catalog.version_rules import etcd_version_flags
from tests.contract.plain_etcd import PlainEtcd, until
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT

VALUE = b"as it was written"


@dataclass
class RealMember:
    name: str
    folder: Path
    store: PlainEtcd = field(default_factory=lambda: PlainEtcd(f"http://127.0.0.1:{free_port()}"))
    peer_url: str = field(default_factory=lambda: f"http://127.0.0.1:{free_port()}")
    command: tuple[str, ...] = ()
    process: subprocess.Popen | None = None

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def database(self):
        return self.folder / "data/member/snap/db"

    @property
    def wal(self):
        return min((self.folder / "data/member/wal").glob("*.wal"))

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def fails_to_start(self):
        self.start()
        return self.process.wait(TIMEOUT) != 0

    def overwrite(self, path, replacement=b"AS"):
        """In place, as a bad disk would, at every copy of the value."""
        until(lambda: VALUE in path.read_bytes())
        content, at = path.read_bytes(), -1
        with path.open("r+b") as file:
            while (at := content.find(VALUE, at + 1)) >= 0:
                file.seek(at)
                file.write(replacement)


@contextmanager
def three_members(binaries, version, folder, *extra_flags):
    """With the flags that Keelwright gives this release."""
    members = [RealMember(name, folder / name) for name in ("cp1", "cp2", "cp3")]
    try:
        for member in members:
            member.folder.mkdir()
            flags = {
                "name": member.name,
                "data-dir": member.folder / "data",
                **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), member.store.url),
                **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), member.peer_url),
                "initial-cluster": ",".join(f"{each.name}={each.peer_url}" for each in members),
                **etcd_version_flags(version),
            }
            member.command = (binaries / "etcd", *(f"--{name}={value}" for name, value in flags.items()), *extra_flags)
            member.start()
        until(lambda: all(member.store.answers() for member in members))
        members[0].store.put(b"/registry/damaged", VALUE)
        members[0].store.put(b"/registry/later", b"the last write")
        # A commit that is still to come would move the value to another page.
        until(lambda: all(b"the last write" in member.database.read_bytes() for member in members))
        yield members
    finally:
        for member in members:
            if member.process:
                member.stop()
