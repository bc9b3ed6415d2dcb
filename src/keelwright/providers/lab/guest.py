"""A lab host that is a QEMU guest, and so has a kernel of its own."""

import os
import platform
import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import ClassVar

from keelwright.clients.log import tolerating
from keelwright.errors import InputError, KeelwrightError
from keelwright.model import paths
from keelwright.model.dual_stack import lab_ipv6_address
from keelwright.model.spec.provider import LAB_VM
from keelwright.providers.lab.machine import Machine
from keelwright.providers.lab.network import hardware_address, port_of
from keelwright.providers.lab.programs import require_binaries, run

QEMU = "qemu-system-x86_64"
_ROOT_DISK_BYTES = 16 << 30
_MOST_PROCESSORS, _MEMORY_MIB = 4, 3072
# Without AVX, which Go's libraries would use and which is slow to emulate.
_EMULATED_PROCESSOR = "qemu64,+aes,+pclmulqdq,+ssse3,+sse4.1,+sse4.2,+popcnt"


def require_qemu() -> None:
    if platform.machine() != "x86_64":
        raise InputError("The lab runs virtual machines only on an amd64 workstation.", "Use ordinary workers.")
    require_binaries({QEMU: "qemu-system-x86"})


def accelerator(cpuinfo: str, kvm: Path = Path("/dev/kvm")) -> tuple[str, ...]:
    """QEMU's options for hardware virtualisation, where the processor advertises it, and else for emulation."""
    if re.search(r"^flags\s*:.*\b(vmx|svm)\b", cpuinfo, re.MULTILINE) and kvm.exists():
        return "-accel", "kvm", "-cpu", "host"
    return "-accel", "tcg,tb-size=1024", "-cpu", _EMULATED_PROCESSOR


class Guest(Machine):
    type: ClassVar[str | None] = LAB_VM
    boot_seconds: ClassVar[int] = 600

    @property
    def _root_image(self) -> Path:
        return self.root_disk / "root.ext4"

    def qemu_command(self) -> list[str]:
        """It runs in the switch's namespace, where its port is a tap device."""
        (kernel,), (initrd,) = self.image.glob("boot/vmlinuz-*"), self.image.glob("boot/initrd.img-*")
        processors = min(max((os.cpu_count() or 1) // 2, 2), _MOST_PROCESSORS)
        machine = accelerator(Path("/proc/cpuinfo").read_text())
        # QEMU translates a program anew for each address that it is loaded at, which makes every fork slow.
        for_emulation = "" if "kvm" in machine else " mitigations=off norandmaps"
        return [
            *("nsenter", f"--net={self.switch.namespace}", QEMU, "-nodefaults", "-display", "none"),
            *machine,
            *("-smp", str(processors), "-m", str(_MEMORY_MIB), "-device", "virtio-rng-pci"),
            *("-serial", f"file:{self.folder / 'console.log'}", "-kernel", str(kernel), "-initrd", str(initrd)),
            *("-append", f"root=/dev/vda rw console=ttyS0 quiet net.ifnames=0{for_emulation}"),
            *("-drive", _drive(self._root_image), "-drive", _drive(self.state_disk.path)),
            *("-netdev", f"tap,id=lab,ifname={port_of(self.link)},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=lab,romfile=,mac={hardware_address(self.link)}"),
        ]

    def init_process(self) -> None:
        """The workstation sees none of its processes."""

    def readdress(self, address: IPv4Address, *, keep_old: bool) -> None:
        raise InputError(f"{self.name} is a virtual machine, whose address the lab cannot change.", "Use another host.")

    def set_isolated(self, isolated: bool) -> None:
        super().set_isolated(isolated)
        if self.is_on:
            self.switch.route_to(self.address, self.link if isolated else None)

    def _finish_root_disk(self, changes: Path) -> None:
        gateway = self.switch.gateway
        (changes / "etc/systemd/network").mkdir(parents=True)
        for folder in ("etc/systemd", "etc/systemd/network"):
            (changes / folder).chmod(0o755)
        # It names no DNS server, as in an air gap.
        self._write_etc(
            "systemd/network/10-lab.network",
            f"[Match]\nName=eth0\n\n[Network]\nAddress={self.address}/24\nGateway={gateway}\n"
            f"Address={lab_ipv6_address(self.address)}/64\nGateway={lab_ipv6_address(gateway)}\nIPv6AcceptRA=no\n",
        )
        (changes / "etc/resolv.conf").symlink_to("../run/systemd/resolve/stub-resolv.conf")
        self._write_etc("fstab", f"/dev/vdb {paths.STATE} ext4 noinit_itable 0 2\n")
        with self._root_image.open("wb") as file:
            file.truncate(_ROOT_DISK_BYTES)
        # In a namespace of its own, so that a kill leaves no mount.
        script = """
            mount -t overlay -o "lowerdir=$1/changes:$2" overlay "$1/work"
            mkfs.ext4 -q -m0 -E lazy_itable_init=1,lazy_journal_init=1,nodiscard -d "$1/work" "$3"
        """
        run("unshare", "--mount", "sh", "-es", self.root_disk, self.image, self._root_image, stdin=script)

    def _ssh_launcher(self) -> list[str]:
        self.switch.route_to(self.address, self.link if self.isolated else None)
        return ["nsenter", f"--net={self.switch.namespace}"]

    def _sync_state_disk(self) -> None:
        # A guest that hangs loses unsynced data, as a real machine would.
        with tolerating(KeelwrightError):
            run("timeout", "60", *self.ssh_command(["sync"]))


def start_qemu(guest: Guest) -> None:
    """Becomes QEMU."""
    guest.switch.add_tap(guest.link)
    (guest.switch.disconnect if guest.isolated else guest.switch.connect)(guest.link)
    command = guest.qemu_command()
    os.dup2(0, 1)
    os.execvp(command[0], command)


def machine_in(folder: Path) -> Machine:
    machine = Machine(folder)
    return Guest(folder) if machine.described_type == Guest.type else machine


def _drive(path: Path) -> str:
    return f"file={str(path).replace(',', ',,')},format=raw,if=virtio"
