"""A named lab: one switch, one login key and any number of machines, in one folder."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from itertools import chain, count
from pathlib import Path
from typing import Self

from keelwright.errors import Code, InputError, KeelwrightError, RefusedError
from keelwright.files import exclusively, write_atomically
from keelwright.model.catalog.versions import LAB_IMAGE
from keelwright.providers.lab import faults
from keelwright.providers.lab.guest import Guest, machine_in
from keelwright.providers.lab.machine import LOGIN_KEY, NAME_FILE, Machine
from keelwright.providers.lab.network import Switch, announce, workstation_routes
from keelwright.providers.lab.programs import load_modules, require_binaries, require_root, run

SUBNETS = IPv4Network("10.213.0.0/16")


def labs_folder() -> Path:
    """Not in the home folder: like real machines, a lab's are there for every operator."""
    return Path(os.environ.get("KEELWRIGHT_LABS", "/var/lib/keelwright-labs")).resolve()


def free_subnet() -> IPv4Network:
    taken = [*workstation_routes(), *(lab.subnet for lab in Lab.existing())]
    for subnet in SUBNETS.subnets(new_prefix=24):
        if not any(subnet.overlaps(other) for other in taken):
            return subnet
    raise KeelwrightError(
        f"This workstation already routes all of {SUBNETS}.",
        "Write a cluster file with `provider: {type: lab}` and hosts in a free /24, then run `lab up` on it.",
    )


@dataclass(frozen=True)
class Lab:
    name: str

    def __post_init__(self) -> None:
        require_root()

    @classmethod
    def existing(cls) -> list[Self]:
        return [cls(found.parent.name) for found in sorted(labs_folder().glob("*/lab.json"))]

    @property
    def folder(self) -> Path:
        return labs_folder() / self.name

    @property
    def exists(self) -> bool:
        return (self.folder / "lab.json").exists()

    @property
    def subnet(self) -> IPv4Network:
        return IPv4Network(self._described("subnet"))

    @property
    def cluster_file(self) -> str:
        """The file that `lab up` made it for, by which `lab down` finds it when that file is gone."""
        return self._described("clusterFile")

    @property
    def login_key(self) -> Path:
        return self.folder / LOGIN_KEY

    @property
    def switch(self) -> Switch:
        return Switch(self.folder / "switch", self.subnet)

    def machine(self, name: str) -> Machine:
        """It may be yet to be made."""
        folder = self.folder / "machines"
        for label in folder.glob(f"*/{NAME_FILE}"):
            if label.read_text() == name:
                return machine_in(label.parent)
        # A renamed machine keeps its folder, so the next of its old name gets another.
        names = chain([name], (f"{name}_{number}" for number in count(2)))
        return machine_in(next(folder / each for each in names if not (folder / each / NAME_FILE).exists()))

    def machine_at(self, address: IPv4Address) -> Machine | None:
        return next((machine for machine in self.machines() if address in machine.addresses), None)

    def machines(self) -> list[Machine]:
        return [machine_in(found.parent) for found in sorted(self.folder.glob("machines/*/machine.json"))]

    def existing_machine(self, name: str) -> Machine:
        known = {machine.name: machine for machine in self.machines()}
        if name not in known:
            remedy = f"It has {', '.join(known)}." if known else "Run `keelwright lab up` first."
            raise InputError(f"The lab {self.name} has no host {name}.", remedy)
        return known[name]

    def require_subnet(self, subnet: IPv4Network) -> None:
        if self.exists and self.subnet != subnet:
            raise InputError(
                f"The lab {self.name} is up on {self.subnet}, but the file's hosts are in {subnet}.",
                f"Use another name, or run `keelwright lab down --name {self.name}`.",
            )

    def prepare(self, subnet: IPv4Network, cluster_file: str = "") -> None:
        require_binaries()
        load_modules()
        self.require_subnet(subnet)
        # A run that was killed before it wrote lab.json can have left the lock and a temporary file.
        foreign = (each for each in self.folder.glob("*") if each.name != "lock" and not each.match(".lab.json.*"))
        if any(foreign) and not self.exists:
            raise InputError(f"{self.folder} exists and is not a lab.", "Choose another --name, or move it away.")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with exclusively(self.folder / "lock"):
            if not self.exists:
                description = {"format": 1, "subnet": str(subnet), "clusterFile": cluster_file}
                write_atomically(self.folder / "lab.json", json.dumps(description).encode(), 0o644)
            if not self.login_key.exists():
                draft = self.folder / "new_key"
                draft.unlink(missing_ok=True)
                run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", draft)
                draft.with_suffix(".pub").replace(self.login_key.with_suffix(".pub"))
                draft.replace(self.login_key)
            self.switch.start()

    def require_free(self, name: str, address: IPv4Address) -> None:
        if (other := self.machine_at(address)) and other.name != name:
            raise RefusedError(
                f"{name}: the machine at {address} is {other.name}.",
                f"Choose another address, or move {other.name} away first with `keelwright lab readdress`.",
                code=Code.WRONG_HOST,
            )

    def readdress(self, name: str, address: IPv4Address, *, keep_old: bool = False) -> None:
        """With `keep_old`, the machine also has its present addresses until its next boot."""
        machine, subnet = self.existing_machine(name), self.subnet
        # The gateway and the workstation have the first two.
        if not subnet[3] <= address <= subnet[-2]:
            raise InputError(f"{address} is not for this lab's hosts.", f"Choose one of {subnet[3]} to {subnet[-2]}.")
        self.require_free(name, address)
        with self.machine_lock(name):
            machine.readdress(address, keep_old=keep_old)
        self._announce(address)

    def _announce(self, address: IPv4Address) -> None:
        if self.switch.is_up():
            announce(address, self.switch, filter(None, (machine.init_process() for machine in self.machines())))

    def _free_link(self, machine: Machine, address: IPv4Address) -> IPv4Address:
        """The port that goes with the address, unless a machine that has moved away still has that."""
        taken = {other.link for other in self.machines() if other.folder != machine.folder}
        spare = (each for each in reversed(list(self.subnet.hosts())[2:]) if each not in taken)
        return address if address not in taken else next(spare)

    def create(
        self,
        name: str,
        address: IPv4Address,
        image: Path,
        image_name: str | None,
        share: float,
        machine_type: str | None = None,
    ) -> None:
        self.require_free(name, address)
        machine = (Guest if machine_type == Guest.type else Machine)(self.machine(name).folder)
        login_key = self.login_key.with_suffix(".pub").read_text()
        with self.machine_lock(name):
            # Until the machine is described, another that is being made could choose the same port.
            has_moves = any(other.link != other.address for other in self.machines())
            with exclusively(self.folder / "lock") if has_moves else nullcontext():
                if machine.name != name:
                    machine.folder.mkdir(parents=True, exist_ok=True)
                    machine.rename(name)
                link = self._free_link(machine, address)
                machine.install(address, link, image, image_name or LAB_IMAGE, share, login_key)
            if has_moves:
                self._announce(address)
            machine.power_on()

    def delete(self, name: str, *, keep_disk: bool) -> None:
        if self.exists:
            with self.machine_lock(name):
                # A lossy port would await the next machine at this address.
                faults.end_packet_loss(self.machine(name))
                self.machine(name).delete(keep_disk=keep_disk)

    def machine_lock(self, name: str) -> AbstractContextManager[None]:
        """A drill breaks and heals machines while another process makes and deletes them."""
        return exclusively(self.folder / "locks" / name)

    def start(self, name: str) -> None:
        machine = self.existing_machine(name)
        self.prepare(self.subnet)
        machine.power_on()

    def wipe(self, name: str) -> None:
        machine = self.existing_machine(name)
        self.prepare(self.subnet)
        described = machine.address, machine.image, machine.image_name, machine.share, machine.type
        self.delete(name, keep_disk=False)
        self.create(name, *described)

    def heal(self) -> None:
        for machine in self.machines():
            with self.machine_lock(machine.name):
                faults.heal(machine)

    def ssh_command(self, name: str, command: Sequence[str]) -> list[str]:
        return self.existing_machine(name).ssh_command(command)

    def remove(self) -> None:
        """The description goes last, so that a killed removal can be run again."""
        for machine in self.machines():
            machine.power_off()
        self.switch.remove()
        for entry in sorted(self.folder.iterdir(), key=lambda entry: entry.name == "lab.json"):
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self.folder.rmdir()
        if "KEELWRIGHT_LABS" not in os.environ:
            with suppress(OSError):
                labs_folder().rmdir()

    def _described(self, key: str) -> str:
        return str(json.loads((self.folder / "lab.json").read_text())[key])
