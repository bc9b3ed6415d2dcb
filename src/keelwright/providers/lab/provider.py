"""`provider: {type: lab}`: machines that Keelwright makes on the workstation."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from ipaddress import IPv4Network
from pathlib import Path

from keelwright.errors import Code, RefusedError
from keelwright.model.access import Access, access_to
from keelwright.model.machines import NoAccess
from keelwright.model.reports.events import Emit
from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.providers.lab.image import ensure_image
from keelwright.providers.lab.lab import Lab
from keelwright.providers.lab.machine import Machine

_SHARES_OF_ALL_WORKERS = 3


def subnet_of(spec: ClusterSpec) -> IPv4Network:
    return IPv4Network((spec.hosts[0].address, 24), strict=False)


def processor_share(spec: ClusterSpec, host: Host) -> float:
    """The workers share the CPU weight of three hosts, or a large lab's control-plane nodes could not answer SSH."""
    workers = [each.name for each in spec.hosts if not (each.is_control_plane or each.is_etcd)]
    return min(1, _SHARES_OF_ALL_WORKERS / len(workers)) if host.name in workers else 1


class LabProvider:
    def __init__(self, spec: ClusterSpec, cache: Path, emit: Emit) -> None:
        self._spec, self._cache, self._emit = spec, cache, emit
        self._lab = Lab(spec.name)

    async def locate(self, hosts: Sequence[Host]) -> dict[str, Access | NoAccess]:
        self._lab.require_subnet(subnet_of(self._spec))
        # Without the switch a lab address would be dialled through the workstation's default route.
        wired = self._lab.exists and self._lab.switch.is_up()
        return {host.name: self._locate(host, wired) for host in hosts}

    async def others(self, hosts: Sequence[Host]) -> list[Host]:
        names = {host.name for host in hosts}
        found = (machine for machine in self._lab.machines() if machine.name not in names)
        return [Host(name=machine.name, address=machine.address, roles=(Role.WORKER,)) for machine in found]

    async def create(self, host: Host, image: str | None) -> None:
        await asyncio.to_thread(self._create, host, image)

    async def delete(self, host: Host, *, keep_disk: bool) -> None:
        await asyncio.to_thread(self._lab.delete, host.name, keep_disk=keep_disk)

    async def is_off(self, host: Host) -> bool:
        return not self._machine_of(host).is_on

    async def power_cycle(self, host: Host) -> None:
        await asyncio.to_thread(self._power_cycle, self._machine_of(host).name)

    def _power_cycle(self, name: str) -> None:
        with self._lab.machine_lock(name):
            self._lab.existing_machine(name).power_off()
            self._lab.start(name)

    async def rename(self, host: Host) -> None:
        machine = self._machine_of(host)
        if machine.name != host.name and machine.has_booted:
            machine.rename(host.name)

    def _machine_of(self, host: Host) -> Machine:
        """That of its name, or else whichever is at its address. The identity on its disk decides what that means."""
        machine = self._lab.machine(host.name)
        other = None if machine.is_described else self._lab.machine_at(host.address)
        return other if other and other.has_booted else machine

    def _locate(self, host: Host, wired: bool) -> Access | NoAccess:
        machine = self._machine_of(host)
        if not machine.has_booted:
            if host in self._spec.hosts:
                self._lab.require_free(host.name, host.address)
            return NoAccess.DETACHED if machine.has_used_disk else NoAccess.ABSENT
        if host.address not in machine.addresses:
            return NoAccess.ELSEWHERE
        if host in self._spec.hosts and machine.type != host.machine_type:
            raise RefusedError(
                f"{host.name}: the lab's machine is {'a' if machine.type else 'not a'} virtual one, unlike the file's.",
                "Put its `machineType` back, or give the new host a new name.",
                code=Code.WRONG_HOST,
            )
        if not (wired and machine.is_on):
            return NoAccess.OFF
        ssh = self._spec.ssh_for(host)
        return replace(
            access_to(self._spec, host),
            address=str(host.address),
            port=ssh.port or 22,
            user=ssh.user or "root",
            identity_file=ssh.identity_file or str(self._lab.login_key),
            host_key=machine.host_key,
            self_contained=True,
            image=machine.image_name,
        )

    def _create(self, host: Host, image: str | None) -> None:
        self._lab.prepare(subnet_of(self._spec))
        root = ensure_image(self._cache, self._emit, image, host.machine_type)
        self._lab.create(host.name, host.address, root, image, processor_share(self._spec, host), host.machine_type)
