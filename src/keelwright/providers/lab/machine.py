"""One lab host, as a folder: its description, its two disks and its power switch."""

import fcntl
import json
import shutil
import socket
import subprocess
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import ClassVar

from keelwright.errors import KeelwrightError
from keelwright.files import is_locked, write_atomically
from keelwright.providers.lab import cgroups
from keelwright.providers.lab.disk import StateDisk
from keelwright.providers.lab.network import Switch, change_addresses
from keelwright.providers.lab.programs import run, wait_until

LOGIN_KEY = "id_ed25519"
NAME_FILE = "name"


@dataclass(frozen=True)
class Machine:
    """A host made of namespaces, on the workstation's kernel."""

    folder: Path
    # Its `machineType` in a cluster file.
    type: ClassVar[str | None] = None
    boot_seconds: ClassVar[int] = 60

    @property
    def name(self) -> str:
        """That of its folder, until its host is renamed. A running machine's folder cannot move."""
        label = self.folder / NAME_FILE
        return label.read_text() if label.exists() else self.folder.name

    @property
    def lab_folder(self) -> Path:
        return self.folder.parent.parent

    @property
    def root_disk(self) -> Path:
        return self.folder / "root"

    @property
    def state_disk(self) -> StateDisk:
        return StateDisk(self.folder / "state.ext4")

    @property
    def is_described(self) -> bool:
        return (self.folder / "machine.json").exists()

    @property
    def described_type(self) -> str | None:
        return json.loads((self.folder / "machine.json").read_text()).get("type") if self.is_described else None

    @property
    def address(self) -> IPv4Address:
        return IPv4Address(self._described("address"))

    @property
    def addresses(self) -> set[IPv4Address]:
        """With those that it keeps until its next boot."""
        kept = self.kept_addresses.read_text().split() if self.kept_addresses.exists() else ()
        return {self.address, *map(IPv4Address, kept)}

    @property
    def kept_addresses(self) -> Path:
        return self.folder / "kept-addresses"

    @property
    def link(self) -> IPv4Address:
        """Names its port on the switch and its hardware address, which stay when its address changes."""
        description = json.loads((self.folder / "machine.json").read_text())
        return IPv4Address(description.get("link", description["address"]))

    @property
    def image(self) -> Path:
        return Path(self._described("image"))

    @property
    def image_name(self) -> str:
        return self._described("imageName")

    @property
    def share(self) -> float:
        """A fraction of the default CPU weight."""
        return float(self._described("share"))

    @property
    def has_used_disk(self) -> bool:
        return (self.folder / "disk-used").exists()

    @property
    def switch(self) -> Switch:
        return Switch(self.lab_folder / "switch", IPv4Network((self.address, 24), strict=False))

    @property
    def cgroups(self) -> list[Path]:
        listing = self.folder / "cgroups"
        return [Path(line) for line in listing.read_text().splitlines()] if listing.exists() else []

    @property
    def host_key(self) -> str:
        return " ".join((self.folder / "host_key.pub").read_text().split()[:2])

    @property
    def has_booted(self) -> bool:
        """Until then it is half made, and counts as absent."""
        return (self.folder / "booted").exists()

    @property
    def is_on(self) -> bool:
        """The boot program holds this lock for as long as the host lives."""
        return is_locked(self.folder / "power")

    @property
    def isolated(self) -> bool:
        return (self.folder / "isolated").exists()

    def install(
        self, address: IPv4Address, link: IPv4Address, image: Path, image_name: str, share: float, login_key: str
    ) -> None:
        """Give it a fresh root file system, and a blank state disk unless it has one."""
        self.power_off()
        self.folder.mkdir(parents=True, exist_ok=True)
        for stale in ("booted", "host_key", "host_key.pub"):
            (self.folder / stale).unlink(missing_ok=True)
        description = {"format": 1, "address": str(address), "image": str(image), "imageName": image_name}
        document = json.dumps(description | {"share": share, "type": self.type, "link": str(link)})
        write_atomically(self.folder / "machine.json", document.encode(), 0o644)
        shutil.rmtree(self.root_disk, ignore_errors=True)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.folder / "host_key")
        changes = self.root_disk / "changes"
        for folder in (self.root_disk / "work", changes, changes / "etc", changes / "etc/apt", changes / "etc/ssh"):
            folder.mkdir(parents=True)
            folder.chmod(0o755)
        for folder in (changes / "root", changes / "root/.ssh"):
            folder.mkdir(0o700)
        write_atomically(changes / "root/.ssh/authorized_keys", login_key.encode())
        write_atomically(changes / "etc/ssh/ssh_host_ed25519_key", (self.folder / "host_key").read_bytes())
        self._write_etc("lab-image", f"{image_name}\n")
        self._write_etc("apt/sources.list", "# A lab host reaches no mirror.\n")
        self._write_etc("hostname", f"{self.name}\n")
        self._write_etc("hosts", f"127.0.0.1 localhost\n{address} {self.name}\n")
        self._write_etc("machine-id", f"{uuid.uuid4().hex}\n")
        self._finish_root_disk(changes)
        self.state_disk.ensure()

    def rename(self, name: str) -> None:
        write_atomically(self.folder / NAME_FILE, name.encode(), 0o644)

    def readdress(self, address: IPv4Address, *, keep_old: bool) -> None:
        """At once if it runs, and for every later boot."""
        init = self.init_process()
        before = self.addresses
        kept = before - {address} if keep_old and init else set()
        write_atomically(self.kept_addresses, " ".join(map(str, sorted(kept))).encode(), 0o644)
        description = json.loads((self.folder / "machine.json").read_text())
        document = json.dumps(description | {"address": str(address), "link": str(self.link)})
        write_atomically(self.folder / "machine.json", document.encode(), 0o644)
        if init:
            change_addresses(init, self.switch, {address, *kept})

    def power_on(self) -> None:
        if not self.is_on:
            self.power_off()
            self._boot()
        if not self.isolated:
            wait_until(self._takes_logins, f"{self.name}'s sshd", self.boot_seconds)
        for mark in ("disk-used", "booted"):
            (self.folder / mark).touch()

    def delete(self, *, keep_disk: bool) -> None:
        if keep_disk and self.is_on:
            # Detaching a disk is no power cut.
            self._sync_state_disk()
        # From here on it counts as absent, so that a killed run makes it anew and does not wait for it.
        (self.folder / "booted").unlink(missing_ok=True)
        self.power_off()
        if keep_disk:
            shutil.rmtree(self.root_disk, ignore_errors=True)
        elif self.folder.exists():
            self.state_disk.path.unlink(missing_ok=True)
            shutil.rmtree(self.folder)

    def power_off(self) -> None:
        """A power cut: peers hear nothing more, and the state disk keeps only what was synced."""
        if not self.is_described:
            return
        self.switch.disconnect(self.link)
        if mounted_at := self.state_folder():
            self.state_disk.lose_power(mounted_at)

        def is_dead() -> bool:
            cgroups.kill_members(self.cgroups)
            return not self.is_on and self.released() and cgroups.try_end_scope(self.cgroups)

        wait_until(is_dead, f"{self.name}'s processes to end")
        self.switch.unplug(self.link)
        self.kept_addresses.unlink(missing_ok=True)

    def released(self) -> bool:
        return cgroups.try_remove(self.cgroups) and not self.state_disk.devices()

    def set_isolated(self, isolated: bool) -> None:
        if isolated:
            (self.folder / "isolated").touch()
            self.switch.disconnect(self.link)
        else:
            (self.folder / "isolated").unlink(missing_ok=True)
            self.switch.connect(self.link)

    def init_process(self) -> int | None:
        """The host's systemd, by its id on the workstation."""
        depth = len(_process_ids("self")) + 1
        for process in sorted(cgroups.members(self.cgroups)):
            ids = _process_ids(str(process))
            if len(ids) == depth and ids[-1] == "1":
                return process
        return None

    def state_folder(self) -> Path | None:
        """Where the workstation sees the state disk while the host runs."""
        init = self.init_process()
        return Path(f"/proc/{init}/root/var/lib/keelwright") if init else None

    def ssh_command(self, command: Sequence[str]) -> list[str]:
        """It dials from behind the switch, and so reaches an isolated host too."""
        if not self.is_on:
            raise KeelwrightError(f"{self.name} is powered off.", f"Run `keelwright lab start {self.name}`.")
        known_hosts = self.folder / "known_hosts"
        entry = f"{self.address} {self.host_key}\n"
        if not known_hosts.exists() or known_hosts.read_text() != entry:
            write_atomically(known_hosts, entry.encode(), 0o644)
        return [
            *(*self._ssh_launcher(), "ssh", "-F", "/dev/null", "-i", str(self.lab_folder / LOGIN_KEY)),
            *("-o", f'UserKnownHostsFile="{known_hosts}"', "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes"),
            *("-o", "LogLevel=ERROR", "--", f"root@{self.address}", *command),
        ]

    def _ssh_launcher(self) -> list[str]:
        """The command prefix that runs ssh in the right network namespace."""
        if (init := self.init_process()) is None:
            raise KeelwrightError(f"{self.name} is rebooting.", "Run the command again.")
        return ["nsenter", f"--target={init}", "--net"]

    def _finish_root_disk(self, changes: Path) -> None:
        # As on a host whose resolver is down: nothing answers there.
        self._write_etc("resolv.conf", f"nameserver {self.switch.gateway}\n")

    def _write_etc(self, name: str, text: str) -> None:
        write_atomically(self.root_disk / "changes/etc" / name, text.encode(), 0o644)

    def _sync_state_disk(self) -> None:
        if mounted_at := self.state_folder():
            run("sync", "--file-system", mounted_at)

    def _boot(self) -> None:
        name = f"keelwright-{self.lab_folder.name}.{self.folder.name}.host"
        launcher, groups = cgroups.place(name, self.share)
        write_atomically(self.folder / "cgroups", "".join(f"{group}\n" for group in groups).encode(), 0o644)
        with (self.folder / "power").open("a") as power, (self.folder / "boot.log").open("w") as log:
            # Taken before the fork and inherited, so that a host never runs without the lock.
            fcntl.flock(power, fcntl.LOCK_EX)
            boot = subprocess.run(
                ["setsid", "--fork", *launcher, sys.executable, "-m", "keelwright.providers.lab.boot", self.folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[power.fileno()],
                cwd="/",
                text=True,
                check=False,
            )
        self._require_running(boot.stdout)

    def _require_running(self, error_text: str = "") -> None:
        if error_text or not self.is_on:
            cause = error_text or (self.folder / "boot.log").read_text().strip()[-500:]
            raise KeelwrightError(
                f"{self.name} did not boot: {cause}", "See docs/how-to/rehearse.md for what the lab needs."
            )

    def _takes_logins(self) -> bool:
        self._require_running()
        with suppress(OSError), socket.create_connection((str(self.address), 22), timeout=2) as sshd:
            return sshd.recv(4) == b"SSH-"
        return False

    def _described(self, key: str) -> str:
        return str(json.loads((self.folder / "machine.json").read_text())[key])


def _process_ids(process: str) -> list[str]:
    """A process's id in each namespace that can see it, outermost first."""
    with suppress(OSError):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith("NSpid:"):
                return line.split()[1:]
    return []
