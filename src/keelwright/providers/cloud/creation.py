"""Creating one machine. What a killed run left of it is found and reused."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from keelwright.errors import Code, InputError, KeelwrightError, RefusedError
from keelwright.model.machines import WantedMachine, build_extras
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import digest_of_keys
from keelwright.providers.cloud import first_boot
from keelwright.providers.cloud.api import (
    BOOTING,
    DELETING,
    HOST_KEY,
    LOGIN_KEYS,
    USED,
    InstanceRequest,
    Kind,
    Machines,
    PlannedMachine,
    Resource,
    State,
    Subnet,
    subnet_with,
)
from keelwright.providers.cloud.retries import NotYetError, poll

# The console of an AWS instance can be minutes behind.
BOOT_TIMEOUT = 900


def is_in_service(instance: Resource) -> bool:
    """Until its host key is stored in a label, an instance is half made and counts as absent."""
    return instance.state not in (State.GOING, State.UNKNOWN) and instance.labels.get(HOST_KEY) not in (
        BOOTING,
        DELETING,
    )


def require_same_place(host: Host, address: Resource | None, disk: Resource | None) -> None:
    if address and address.address != str(host.address):
        raise RefusedError(
            f"{host.name}: its {address} is {address.address}, not {host.address}.",
            "On a cloud a host keeps its address. Put it back, or give the host a new name too, so that it is a new "
            f"machine, and pass --allow-remove {host.name}.",
            code=Code.ADDRESS_CHANGED,
        )
    if disk and disk.zone and host.zone and disk.zone != host.zone:
        raise RefusedError(
            f"{host.name}: its {disk} is in {disk.zone}, and cannot move to {host.zone}.",
            "Put the zone back, or give the new host a new name.",
            code=Code.ZONE_CHANGED,
        )


def subnet_of(host: Host, subnets: Sequence[Subnet]) -> Subnet:
    subnet = subnet_with(host.address, subnets, host.name)
    if subnet.zone and host.zone not in (None, subnet.zone):
        raise InputError(f"{host.name}: its address is in {subnet.zone}, but its zone is {host.zone}.", "Change one.")
    return subnet


async def planned_machines(api: Machines, spec: ClusterSpec, wanted: Sequence[WantedMachine]) -> list[PlannedMachine]:
    """Each in the place that `MachineCreation` will choose for it."""
    subnets = await api.subnets()
    disks = {disk.host: disk for disk in await api.find(Kind.DISK) if disk.state != State.GOING}
    for discarded in (each for each in wanted if not each.keeps_disk):
        disks.pop(discarded.host.name, None)
    hosts = {host.name: host for host in (*spec.hosts, *(each.host for each in wanted))}
    placed = {name: disk.zone for name, disk in disks.items() if disk.zone}
    zones = spread(list(hosts.values()), _open_zones(wanted[0].settings, api.closed_zones()), placed)
    planned = []
    for each in wanted:
        name, subnet = each.host.name, subnet_of(each.host, subnets)
        planned.append(PlannedMachine(each.host, each.settings, subnet, subnet.zone or zones[name], disks.get(name)))
    return planned


def _open_zones(settings: Provider, closed: frozenset[str]) -> Sequence[str]:
    """All of them if none is open, so that the cloud says what is wrong."""
    return [zone for zone in settings.zones if zone not in closed] or settings.zones


class MachineCreation:
    def __init__(self, api: Machines, spec: ClusterSpec, host: Host, settings: Provider) -> None:
        self._api, self._spec, self._host, self._settings = api, spec, host, settings
        self._name = host.name
        # What has been requested, and may not be visible yet.
        self._requested: set[Kind] = set()

    async def run(self) -> None:
        subnet = subnet_of(self._host, await self._api.subnets())
        if await poll(self._delete_leftovers):
            return
        request = await self._request(subnet)
        instance = await self._ensure(Kind.INSTANCE, partial(self._launch, request))
        await poll(partial(self._api.connect, instance, request))
        key_label = await self._wait_for_boot(instance, request.disk)
        await poll(self._drop_spare_externals)
        # The disk first: nothing is written to it before the host key is stored.
        await self._label(request.disk, USED, "yes")
        await self._label(instance, HOST_KEY, key_label)

    async def _delete_leftovers(self) -> bool:
        """Returns whether the machine is there already."""
        wanted = self._settings.image, self._host.machine_type or self._settings.machine_type
        for instance in await self._api.find(Kind.INSTANCE, self._name):
            if is_in_service(instance):
                return True
            can_go_on = instance.labels.get(HOST_KEY) == BOOTING and instance.state in (State.MAKING, State.IN_USE)
            can_go_on &= instance.extras == build_extras(self._settings, self._host)
            if not can_go_on or (instance.image, instance.machine_type) != wanted:
                await self._deleting(instance)
        return False

    async def _request(self, subnet: Subnet) -> InstanceRequest:
        api, host, settings = self._api, self._host, self._settings
        address = await self._ensure(Kind.ADDRESS, partial(api.make_address, host, subnet))
        zone = subnet.zone or await self._zone(address)
        # The default disk type depends on the machine type.
        for_disk = settings.model_copy(update={"machine_type": host.machine_type or settings.machine_type})
        disk = await self._ensure(Kind.DISK, partial(api.make_disk, address, zone, for_disk))
        require_same_place(host.model_copy(update={"zone": host.zone or subnet.zone}), address, disk)
        external = None
        if settings.external_addresses:
            external = await self._ensure(Kind.EXTERNAL, partial(api.make_external, host))
        keys = settings.ssh_keys
        script = first_boot.script(
            self._spec.name, host.name, api.device_of(disk), keys, may_format=USED not in disk.labels
        )
        labels = {HOST_KEY: BOOTING, LOGIN_KEYS: digest_of_keys(keys)}
        return InstanceRequest(host, settings, address, external, disk, script, labels)

    async def _zone(self, address: Resource) -> str:
        disks = await self._api.find(Kind.DISK)
        placed = {disk.host: disk.zone for disk in disks if disk.zone and disk.state != State.GOING}
        hosts = [self._host, *(each for each in self._spec.hosts if each.name != self._name)]
        return spread(hosts, _open_zones(self._settings, self._api.closed_zones(address)), placed)[self._name]

    async def _ensure(self, kind: Kind, make: Callable[[], Awaitable[None]]) -> Resource:
        async def attempt() -> Resource:
            found = await self._found(kind)
            if not found and kind not in self._requested:
                await make()
                self._requested.add(kind)
                found = await self._found(kind)
            if not found:
                raise NotYetError(f"{self._name}: its {kind} was created, and is not visible yet.")
            if len(found) > 1 and kind != Kind.EXTERNAL:
                raise RefusedError(
                    f"{self._name}: both the {found[0]} and the {found[1]} carry its labels.",
                    "Take the labels off the one that is not its own.",
                    code=Code.AMBIGUOUS,
                )
            if found[0].state == State.BROKEN:
                await self._give_up(found[0])
            if found[0].state in (State.MAKING, State.GOING, State.OFF):
                raise NotYetError(f"{self._name}: its {found[0]} is not ready.")
            return found[0]

        return await poll(attempt)

    async def _found(self, kind: Kind) -> list[Resource]:
        found = await self._api.find(kind, self._name)
        return sorted(found, key=lambda each: (each.state != State.IN_USE, each.id))

    async def _give_up(self, broken: Resource) -> None:
        if USED in broken.labels:
            raise KeelwrightError(
                f"{self._name}: the cloud reports its {broken} as failed.", "Delete it, and the host starts blank."
            )
        await poll(partial(self._deleted, broken))
        raise KeelwrightError(f"{self._name}: the cloud could not make its {broken}.", "Run the command again.")

    async def _launch(self, request: InstanceRequest) -> None:
        for kind in (Kind.ADDRESS, Kind.DISK):
            for each in await self._api.find(kind, self._name):
                if each.state != State.FREE:
                    raise NotYetError(f"{self._name}: its {each} is still attached.", "Detach it, and run this again.")
        await self._api.make_instance(request)

    async def _wait_for_boot(self, instance: Resource, disk: Resource) -> str:
        """Returns the label for its host key. An instance that is of no use is deleted."""

        async def attempt() -> first_boot.Report:
            console = await self._api.console(instance)
            if report := first_boot.report_in(console):
                return report
            last = " | ".join(ascii(line)[1:-1][:160] for line in console.splitlines()[-3:]) or "nothing"
            raise NotYetError(f"has not reported within {BOOT_TIMEOUT // 60} minutes. Its console ends: {last}")

        try:
            report = await poll(attempt, BOOT_TIMEOUT)
        except NotYetError as error:
            report = first_boot.Report(failure=error.message)
        if report.key_label:
            return report.key_label
        await poll(partial(self._deleted, instance))
        if report.refusal:
            raise RefusedError(
                f"{self._name}: its {disk} is refused: {report.refusal}. It was not changed.",
                "Correct its labels if it is another's. If it is of no use, delete it, and the host starts blank.",
                code=Code.FOREIGN_DISK,
            )
        raise KeelwrightError(
            f"{self._name}: its new machine {report.failure}.",
            "The machine was deleted. See docs/how-to/clouds.md for what provider.image needs.",
            code=Code.BOOT,
        )

    async def _drop_spare_externals(self) -> None:
        """AWS takes no client token for an Elastic IP, so a lost response can leave a duplicate."""
        for spare in (await self._found(Kind.EXTERNAL))[self._settings.external_addresses :]:
            await self._deleting(spare)

    async def _label(self, resource: Resource, key: str, value: str) -> None:
        async def attempt() -> None:
            shown = [each for each in await self._api.find(resource.kind, self._name) if each.id == resource.id]
            if not shown or shown[0].labels.get(key) != value:
                await self._api.label(shown[0] if shown else resource, key, value)
                raise NotYetError(f"{self._name}: its {resource} does not have the label {key} yet.")

        await poll(attempt)

    async def _deleted(self, resource: Resource) -> None:
        for each in await self._api.find(resource.kind, self._name):
            if each.id == resource.id:
                await self._deleting(each)

    async def _deleting(self, resource: Resource) -> None:
        if resource.state != State.GOING:
            await self._api.delete(resource)
        raise NotYetError(f"{self._name}: its {resource} is still being deleted.")


def spread(hosts: Sequence[Host], zones: Sequence[str], placed: Mapping[str, str]) -> dict[str, str]:
    """Give each host the zone with the fewest hosts of its kind. A resumed run makes the same choice."""
    chosen = {host.name: host.zone for host in hosts if host.zone} | dict(placed)

    def crowding(zone: str, new: Host) -> tuple[int, int, int, str]:
        there = [host for host in hosts if chosen.get(host.name) == zone]
        count = Counter(role for host in there for role in host.roles)
        members = sum(host.is_etcd for host in there) * new.is_etcd
        control_planes = sum(host.is_control_plane for host in there) * new.is_control_plane
        return members, control_planes, sum(count[role] for role in new.roles), zone

    for host in sorted(hosts, key=lambda host: (not host.is_etcd, not host.is_control_plane, host.name)):
        if host.name not in chosen and zones:
            chosen[host.name] = min(crowding(zone, host) for zone in zones)[-1]
    return chosen
