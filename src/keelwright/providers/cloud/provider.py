"""A cloud as a provider. It keeps no state: each attempt observes, does what is missing, and observes again."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.model.access import Access, access_to
from keelwright.model.machines import CLOUD_USER, NoAccess, WantedMachine, build_name
from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import (
    Backend,
    Balancer,
    CloudInventory,
    CloudResource,
    ClusterTag,
    Instance,
    InstanceOption,
    LoginKeys,
    Membership,
    Metadata,
    Opening,
    PodRoute,
    SecurityGroup,
)
from keelwright.providers.cloud.api import (
    DELETING,
    HOST_KEY,
    LOGIN_KEYS,
    USED,
    Backends,
    Kind,
    Machines,
    Preflight,
    Resource,
    ResourceApi,
    State,
    unreachable_error,
)
from keelwright.providers.cloud.creation import MachineCreation, is_in_service, planned_machines, require_same_place
from keelwright.providers.cloud.first_boot import host_key_in
from keelwright.providers.cloud.retries import NotYetError, poll

# More would only be throttled.
_MACHINES_AT_ONCE = 16
_NO_KEYS = "none"
_HEALTH_REMEDY = "See the balancer's health checks in the cloud's console, and any firewall of your own."

_ByHost = Mapping[str, Mapping[Kind, Resource]]


class CloudProvider:
    def __init__(
        self,
        spec: ClusterSpec,
        api: Machines,
        apis: Mapping[type, ResourceApi[Any]],
        backends: Backends,
        preflight: Preflight,
    ) -> None:
        self._spec, self._api, self._backends, self._preflight = spec, api, backends, preflight
        self._apis = {**apis, Backend: backends, LoginKeys: _LoginKeyLabels(api)}
        self._creating = asyncio.Semaphore(_MACHINES_AT_ONCE)
        self._withdrawing = asyncio.Lock()
        # Those that this run has taken out, and of those the ones that a lagging listing may still show as healthy.
        self._withdrawn: set[Backend] = set()
        self._leaving: set[Backend] = set()

    async def locate(self, hosts: Sequence[Host]) -> dict[str, Access | NoAccess]:
        by_host = await self._by_host()
        owners = {held[Kind.ADDRESS].address: name for name, held in by_host.items() if Kind.ADDRESS in held}
        for host in hosts:
            if host in self._spec.hosts and (owner := owners.get(str(host.address), host.name)) != host.name:
                raise RefusedError(
                    f"{host.name}: the machine at {host.address} is {owner}.",
                    f"On a cloud a host keeps its name. Put it back, or give {host.name} a free address, so that it "
                    f"is a new machine, and pass --allow-remove {owner}.",
                    code=Code.WRONG_HOST,
                )
        return {host.name: self._access(host, by_host.get(host.name, {})) for host in hosts}

    async def others(self, hosts: Sequence[Host]) -> list[Host]:
        names = {host.name for host in hosts}
        found = (each for each in await self._api.find(Kind.ADDRESS) if each.host not in names and each.address)
        return [Host(name=each.host, address=each.address, roles=(Role.WORKER,)) for each in found]

    async def create(self, host: Host, image: str | None) -> None:
        await self.make(host, self._spec.provider.model_copy(update={"image": image or self._spec.provider.image}))

    async def check(self, machines: Sequence[WantedMachine]) -> None:
        if machines:
            await self._preflight(await planned_machines(self._api, self._spec, machines))

    async def make(self, host: Host, settings: Provider) -> None:
        async with self._creating:
            await MachineCreation(self._api, self._spec, host, settings).run()

    async def delete(self, host: Host, *, keep_disk: bool) -> None:
        """Its addresses stay, for the next machine."""
        await self.arrange(remove=[Backend(host.name)])
        await self._delete_all([Kind.INSTANCE, *[Kind.DISK] * (not keep_disk)], host.name)

    async def is_off(self, host: Host) -> bool:
        return all(map(self._api.is_stopped, await self._api.find(Kind.INSTANCE, host.name)))

    async def power_cycle(self, host: Host) -> None:
        async def stopped() -> list[Resource]:
            instances = list(filter(is_in_service, await self._api.find(Kind.INSTANCE, host.name)))
            await _all(self._api.stop(each) for each in instances if each.state == State.IN_USE)
            if not all(map(self._api.is_stopped, instances)):
                raise NotYetError(f"{host.name}: its instance has not stopped.")
            return instances

        for instance in await poll(stopped):
            await poll(partial(self._api.start, instance))

    async def release(self, name: str) -> None:
        await self.arrange(remove=[each for each in await self._apis[PodRoute].observe() if each.host == name])
        await self._delete_all([Kind.EXTERNAL, Kind.ADDRESS], name)

    async def inventory(self) -> CloudInventory:
        by_host, resources = await _all([self._by_host(), poll(partial(self._observe, self._apis))])
        return CloudInventory(
            machines=frozenset(name for name, held in by_host.items() if held.keys() - {Kind.DISK}),
            disks=frozenset(name for name, held in by_host.items() if Kind.DISK in held),
            resources=frozenset(resources),
            instances={
                name: Instance(each.id, each.zone, each.machine_type)
                for name, held in by_host.items()
                if (each := held.get(Kind.INSTANCE)) and each.zone and is_in_service(each)
            },
            unknown=frozenset(name for name, held in by_host.items() if _is_unknown(held)),
            unreachable_zones=self._unreachable_zones(),
        )

    async def arrange(self, add: Sequence[CloudResource] = (), remove: Sequence[CloudResource] = ()) -> None:
        self._withdrawn.difference_update(add)
        self._leaving.difference_update(add)
        # A range has one route at a time. An old firewall rule stays until the new one is there.
        await poll(partial(self._remove, [each for each in remove if isinstance(each, PodRoute)]))
        await poll(partial(self._add, add))
        await poll(partial(self._remove, [each for each in remove if not isinstance(each, PodRoute)]))
        if backends := {each for each in add if isinstance(each, Backend)}:
            await poll(partial(self._require_serving, backends))

    async def withdraw(self, name: str, peers: Sequence[str] = ()) -> bool:
        # Side by side, each would count on the others to stay.
        async with self._withdrawing:
            was_taken_out = await self._take_out(Backend(name), set(map(Backend, peers)))
        # A killed run may have taken it out a moment ago.
        await poll(partial(self._require_drained, Backend(name)))
        self._leaving.discard(Backend(name))
        return was_taken_out

    async def clear(self, *, keep_disks: bool) -> None:
        async def attempt() -> None:
            # Start from the top each time, since a resource that blocks a deletion may only now be visible.
            for kind in (Balancer, PodRoute):
                await self._remove(list(await self._observe([kind])))
            for held in (Kind.INSTANCE, Kind.EXTERNAL, Kind.ADDRESS, *[Kind.DISK] * (not keep_disks)):
                await self._delete(held, None)
            for rule in (Opening, SecurityGroup):
                await self._remove(list(await self._observe([rule])))

        await poll(attempt, 1800)
        if not keep_disks and (zones := self._unreachable_zones()):
            raise KeelwrightError(
                f"The cloud cannot reach {', '.join(sorted(zones))}, so state disks may be left there.",
                "Run this again when that zone is back.",
                code=Code.CLOUD,
            )

    def _unreachable_zones(self) -> frozenset[str]:
        return self._api.closed_zones() & {*self._spec.provider.zones, *(host.zone for host in self._spec.hosts)}

    def _access(self, host: Host, held: Mapping[Kind, Resource]) -> Access | NoAccess:
        instance, disk, external = held.get(Kind.INSTANCE), held.get(Kind.DISK), held.get(Kind.EXTERNAL)
        require_same_place(host, held.get(Kind.ADDRESS), disk)
        if _is_unknown(held):
            return NoAccess.UNKNOWN
        if instance is None or not is_in_service(instance):
            has_data = disk and USED in disk.labels and disk.state != State.GOING
            return NoAccess.DETACHED if has_data else NoAccess.ABSENT
        if instance.state != State.IN_USE:
            return NoAccess.OFF
        outside = external.address if external and external.state == State.IN_USE else None
        # A jump host reaches the internal address.
        access = access_to(self._spec, host, None if self._spec.ssh_for(host).jump else outside)
        return replace(
            access,
            user=access.user or CLOUD_USER,
            host_key=host.ssh.host_key or host_key_in(instance.labels.get(HOST_KEY)),
            image=build_name(
                instance.image, instance.machine_type, has_external_address=outside is not None, extras=instance.extras
            ),
        )

    async def _by_host(self) -> _ByHost:
        by_host: dict[str, dict[Kind, Resource]] = defaultdict(dict)
        for found in await _all(self._api.find(kind) for kind in Kind):
            for each in sorted(found, key=lambda each: (each.state == State.IN_USE, each.state != State.GOING)):
                by_host[each.host][each.kind] = each
        return dict(by_host)

    async def _observe(self, kinds: Iterable[type]) -> set[CloudResource]:
        return set().union(*await _all(self._apis[kind].observe() for kind in kinds if kind in self._apis))

    async def _add(self, resources: Sequence[CloudResource]) -> None:
        present = await self._observe({type(each) for each in resources})
        missing = [each for each in resources if each not in present]
        await _apply_each([(self._apis[type(each)].add, each) for each in missing], "is not visible yet")

    async def _remove(self, resources: Sequence[CloudResource]) -> None:
        present = await self._observe({type(each) for each in resources})
        # A balancer that is partly deleted no longer looks like itself.
        is_left = any(isinstance(each, Balancer) for each in present)
        left = [each for each in resources if each in present or (is_left and isinstance(each, Balancer))]
        await _apply_each([(self._apis[type(each)].remove, each) for each in left], "is still there")

    async def _take_out(self, backend: Backend, peers: set[Backend]) -> bool:
        present = await self._backends.observe()
        others = (present | peers) - {backend}
        if backend not in present or not (peers or others - self._leaving):
            return False
        if (missing := peers - present - self._withdrawn) and not await self._is_serving(others):
            await poll(partial(self._add, sorted(missing, key=str)))
        await poll(partial(self._require_serving, others))
        self._withdrawn.add(backend)
        self._leaving.add(backend)
        await self.arrange(remove=[backend])
        return True

    async def _is_serving(self, any_of: set[Backend]) -> bool:
        return bool((any_of & await self._backends.serving()) - self._leaving)

    async def _require_serving(self, any_of: set[Backend]) -> None:
        if not await self._is_serving(any_of):
            names = " or ".join(sorted(each.host for each in any_of))
            raise NotYetError(f"The cloud's balancer does not find {names} healthy.", _HEALTH_REMEDY)

    async def _require_drained(self, backend: Backend) -> None:
        if backend in await self._backends.draining():
            raise NotYetError(f"{backend}: the cloud's balancer is still draining it.")

    async def _delete_all(self, kinds: Sequence[Kind], host: str) -> None:
        for kind in kinds:
            await poll(partial(self._delete, kind, host))

    async def _delete(self, kind: Kind, host: str | None) -> None:
        found = await self._api.find(kind, host)
        for unknown in (each for each in found if each.state == State.UNKNOWN):
            raise unreachable_error(unknown)
        await _all(self._mark_and_delete(each) for each in found if each.state != State.GOING)
        if found:
            raise NotYetError(f"{found[0].host}: its {found[0]} is still being deleted.")

    async def _mark_and_delete(self, resource: Resource) -> None:
        if resource.kind == Kind.INSTANCE and resource.labels.get(HOST_KEY) != DELETING:
            # On GCE one that is being deleted looks like one that is off, which a later run would wait for.
            await self._api.label(resource, HOST_KEY, DELETING)
        await self._api.delete(resource)


def _is_unknown(held: Mapping[Kind, Resource]) -> bool:
    """An instance that is in service says all that its disk could."""
    if Kind.INSTANCE in held and is_in_service(held[Kind.INSTANCE]):
        return False
    return any(each.state == State.UNKNOWN for each in held.values())


class _LoginKeyLabels:
    def __init__(self, api: Machines) -> None:
        self._api = api

    async def observe(self) -> set[LoginKeys]:
        instances = filter(is_in_service, await self._api.find(Kind.INSTANCE))
        noted = (LoginKeys(each.host, each.labels.get(LOGIN_KEYS, _NO_KEYS)) for each in instances)
        return {each for each in noted if each.digest != _NO_KEYS}

    async def add(self, resource: LoginKeys) -> None:
        for instance in await self._api.find(Kind.INSTANCE, resource.host):
            await self._api.label(instance, LOGIN_KEYS, resource.digest)

    async def remove(self, resource: LoginKeys) -> None:
        await self.add(replace(resource, digest=_NO_KEYS))


async def _apply_each(changes: Sequence[tuple[Any, CloudResource]], unmet: str) -> None:
    """A change that must wait does not block the others. None counts as done before it is observed."""
    waits = []
    for change, resource in changes:
        try:
            await change(resource)
        except NotYetError as wait:
            waits.append(wait)
    if waits:
        raise waits[0]
    if changes:
        resource = changes[0][1]
        raise NotYetError(f"The cloud's {_NOUNS[type(resource)]} ({resource}) {unmet}.")


_NOUNS = {
    Opening: "firewall rule",
    Membership: "firewall group",
    SecurityGroup: "security group",
    PodRoute: "route",
    Balancer: "balancer",
    InstanceOption: "instance option",
    Backend: "backend",
    LoginKeys: "label",
    Metadata: "metadata",
    ClusterTag: "tag",
}


async def _all(calls: Iterable[Awaitable[Any]]) -> list[Any]:
    """Like `gather`, but raises only after every call has ended, so that no attempt overlaps the next."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    errors = [each for each in results if isinstance(each, BaseException)]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, NotYetError))
    return results
