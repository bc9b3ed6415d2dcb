"""Addresses, disks and instances."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network
from typing import Any

from keelwright.clients.log import tolerating
from keelwright.errors import Code, KeelwrightError
from keelwright.model.machines import login_blocks, service_account_of
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import NAMED_AS_HOST, OS_LOGIN, groups_of, short_name
from keelwright.providers.cloud.api import (
    CLUSTER,
    HOST,
    USED,
    InstanceRequest,
    Kind,
    Resource,
    State,
    Subnet,
    owner_labels,
    unreachable_error,
)
from keelwright.providers.cloud.retries import NotYetError
from keelwright.providers.gce import series
from keelwright.providers.gce.project import (
    ConstraintError,
    Json,
    MissingError,
    Project,
    as_labels,
    labels_of,
    last_part,
    path_of,
    relative,
)
from keelwright.providers.gce.zones import Zones, zone_in

_NAMES = {Kind.ADDRESS: "ip", Kind.EXTERNAL: "ext", Kind.DISK: "state", Kind.INSTANCE: "vm"}
_DEVICE = "keelwright-state"
# As the file wrote it. An instance does not say which image it has.
_IMAGE = "keelwright-image"
# As the file wrote it, so that an account that was attached by hand is no reason for a replacement.
_ACCOUNT = "keelwright-service-account"
# On an internal address: the zones that were unreachable when it was made, which the host was therefore not put in.
_NOT_IN = "keelwright-not-in"
_STATES = {
    **dict.fromkeys(("RESERVING", "CREATING", "RESTORING", "PENDING", "PROVISIONING", "STAGING"), State.MAKING),
    **dict.fromkeys(("RESERVED", "READY"), State.FREE),
    **dict.fromkeys(("IN_USE", "RUNNING"), State.IN_USE),
    "FAILED": State.BROKEN,
    "DELETING": State.GOING,
}


async def subnetworks_of(project: Project, purpose: str) -> list[Subnet]:
    return [
        Subnet(path_of(each), IPv4Network(each["ipCidrRange"]))
        for each in await project.listed(f"{project.region}/subnetworks")
        if last_part(each["network"]) == project.spec.provider.network
        and each.get("purpose", "PRIVATE").removesuffix("_RFC_1918") == purpose
        and each.get("ipCidrRange")
    ]


class ComputeMachines:
    def __init__(self, project: Project) -> None:
        self._project, self.zones = project, Zones(project)
        # Where each host was last seen. Its disk is in no other zone, even once it has been deleted.
        self._seen_in: dict[str, str] = {}

    async def subnets(self) -> list[Subnet]:
        return await subnetworks_of(self._project, "PRIVATE")

    async def find(self, kind: Kind, host: str | None = None) -> list[Resource]:
        project = self._project
        name = project.name(_NAMES[kind], host) if host else f"{project.name(_NAMES[kind])}-.*"
        if kind == Kind.DISK:
            listing = await self.zones.owned("disks", f'name eq "{name}"')
        elif kind == Kind.INSTANCE:
            # By a label, since an instance has one of two names.
            matching = f'name eq "{name}|{short_name(host)}"' if host else f'labels.{CLUSTER} = "{project.spec.name}"'
            listing = await self.zones.owned("instances", matching)
        else:
            addresses = await project.owned(f"{project.region}/addresses", name)
            return [_resource(kind, each) for each in addresses if HOST in labels_of(each)]
        labelled = (_resource(kind, each) for each in listing.found if HOST in labels_of(each))
        found = [each for each in labelled if host in (None, each.host) and self._has_own_name(each)]
        self._seen_in |= {each.host: str(each.zone) for each in found}
        if not listing.unreachable:
            return found
        seen = {each.host for each in found}
        unlisted = [each for each in await self.find(Kind.ADDRESS, host) if each.host not in seen]
        unknown = list(self._unknown(kind, unlisted, listing.unreachable))
        if host and unknown:
            raise unreachable_error(unknown[0])
        return found + unknown

    def closed_zones(self, address: Resource | None = None) -> frozenset[str]:
        return self.zones.unreachable.union(address.labels.get(_NOT_IN, "").split() if address else ())

    def _has_own_name(self, resource: Resource) -> bool:
        """A copy of an instance has its labels too."""
        return resource.id in (self._project.name(_NAMES[resource.kind], resource.host), short_name(resource.host))

    def _unknown(self, kind: Kind, addresses: list[Resource], unreachable: frozenset[str]) -> Iterator[Resource]:
        """An address is regional, is made before the host's disk and instance, and names the instance that has it."""
        for address in addresses:
            user = next(map(zone_in, address.raw.get("users", ())), None)
            zone = user or (self._seen_in.get(address.host) if kind == Kind.DISK else None)
            if zone or kind == Kind.INSTANCE:
                is_unknown = zone in unreachable
            else:
                written = self._project.spec.host_named(address.host)
                excluded = set(address.labels.get(_NOT_IN, "").split()) - {written and written.zone}
                is_unknown = bool(unreachable - excluded)
            if is_unknown:
                yield Resource(
                    kind, self._project.name(_NAMES[kind], address.host), State.UNKNOWN, address.labels, zone
                )

    async def one(self, kind: Kind, host: str) -> Resource:
        for found in await self.find(kind, host):
            return found
        raise NotYetError(f"{host}: its {kind} is not visible yet.")

    async def make_address(self, host: Host, subnet: Subnet) -> None:
        place = {"addressType": "INTERNAL", "address": str(host.address), "subnetwork": subnet.id}
        await self._reserve(Kind.ADDRESS, host, place, not_in=self.zones.unreachable - {host.zone})

    async def make_external(self, host: Host) -> None:
        await self._reserve(Kind.EXTERNAL, host, {"addressType": "EXTERNAL"})

    async def make_disk(self, address: Resource, zone: str, settings: Provider) -> None:
        project, place = self._project, f"{self._project.root}/zones/{zone}"
        body = {
            "name": project.name(_NAMES[Kind.DISK], address.host),
            "sizeGb": str(settings.state_disk_size),
            "type": f"{place}/diskTypes/{series.disk_type_for(settings, str(settings.machine_type))}",
            "labels": as_labels(owner_labels(project.spec) | {HOST: address.host}),
        }
        await project.insert(f"{place}/disks", body)

    async def make_instance(self, request: InstanceRequest) -> None:
        name = request.host.name
        if request.external and (await self.one(Kind.EXTERNAL, name)).state != State.FREE:
            raise NotYetError(f"{name}: its {request.external} is still attached.")
        try:
            await self._insert_instance(request)
        except KeelwrightError as error:
            if error.code in (Code.QUOTA, Code.CLOUD) and USED not in request.disk.labels:
                # A blank disk would tie the host to this zone and this series, either of which may be the cause.
                with tolerating(KeelwrightError):
                    await self.delete(request.disk)
            raise

    async def _insert_instance(self, request: InstanceRequest) -> None:
        project = self._project
        collection = f"{project.root}/zones/{request.disk.zone}/instances"
        blocks = {
            key: value for key, value in login_blocks(project.spec, request.settings, request.host).items() if value
        }
        try:
            await project.insert(collection, self._instance(request, blocks))
        except ConstraintError as error:
            if not (error.requires_os_login and request.settings.os_login is None and OS_LOGIN in blocks):
                raise
            del blocks[OS_LOGIN]
            # A default must not keep a deleted machine from being replaced.
            await project.insert(collection, self._instance(request, blocks))

    def _instance(self, request: InstanceRequest, login_metadata: Mapping[str, str]) -> Json:
        project, settings, name = self._project, request.settings, request.host.name
        place = f"{project.root}/zones/{request.disk.zone}"
        interface: Json = {
            "subnetwork": relative(request.address.raw["subnetwork"]),
            "networkIP": request.address.address,
        }
        if request.external:
            interface["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", "natIP": request.external.address}]
        root = {
            "diskName": project.name(_NAMES[Kind.INSTANCE], name),
            "sourceImage": settings.image,
            "diskSizeGb": str(settings.root_disk_size),
            "diskType": f"{place}/diskTypes/{series.disk_type_for(settings, request.machine_type)}",
            "labels": owner_labels(project.spec),
        }
        metadata = {"startup-script": request.script, _IMAGE: str(settings.image), **login_metadata}
        tags = [project.name(group) for group in groups_of(request.host)]
        if settings.cloud_controller:
            # For the controller's `node-tags`, which the user has to write down.
            tags.append(f"keelwright-{project.spec.name}")
        body: Json = {
            "name": project.instance_name(name, settings),
            "machineType": f"{place}/machineTypes/{request.machine_type}",
            # Pods send and receive with their own addresses.
            "canIpForward": True,
            "networkInterfaces": [interface],
            "disks": [
                {"boot": True, "autoDelete": True, "initializeParams": root},
                {"source": path_of(request.disk.raw), "autoDelete": False, "deviceName": _DEVICE},
            ],
            "tags": {"items": sorted(tags)},
            "labels": as_labels({**owner_labels(project.spec), HOST: name, **request.labels}),
        }
        if account := service_account_of(settings, request.host):
            body["serviceAccounts"] = [{"email": account.email, "scopes": account.scope_urls}]
            metadata[_ACCOUNT] = str(account)
        if not series.can_migrate_live(request.machine_type):
            body["scheduling"] = {"onHostMaintenance": "TERMINATE"}
        return body | {"metadata": {"items": as_items(metadata)}}

    async def connect(self, instance: Resource, request: InstanceRequest) -> None:
        """Nothing to do: the instance is created with its disk and addresses."""

    async def console(self, instance: Resource) -> str:
        answer = await self._project.call("GET", f"{path_of(instance.raw)}/serialPort")
        return str(answer.get("contents", ""))

    async def label(self, resource: Resource, key: str, value: str) -> None:
        labels = {**resource.raw.get("labels", {}), key: value}
        body = {"labels": labels, "labelFingerprint": resource.raw["labelFingerprint"]}
        await self._project.change("POST", f"{path_of(resource.raw)}/setLabels", body)

    async def delete(self, resource: Resource) -> None:
        with suppress(MissingError):
            await self._project.delete(resource.raw)

    def is_stopped(self, instance: Resource) -> bool:
        return instance.raw["status"] in ("TERMINATED", "STOPPED")

    async def stop(self, instance: Resource) -> None:
        await self._project.change("POST", f"{path_of(instance.raw)}/stop")

    async def start(self, instance: Resource) -> None:
        await self._project.change("POST", f"{path_of(instance.raw)}/start")

    def device_of(self, disk: Resource) -> str:
        return f"/dev/disk/by-id/google-{_DEVICE}"

    async def _reserve(self, kind: Kind, host: Host, fields: Json, not_in: Collection[str] = ()) -> None:
        project, note = self._project, {_NOT_IN: " ".join(sorted(not_in))} if not_in else {}
        body = {
            "name": project.name(_NAMES[kind], host.name),
            "description": project.description({HOST: host.name, **note}),
        }
        await project.insert(f"{project.region}/addresses", body | fields)


def _resource(kind: Kind, described: Json) -> Resource:
    state = _STATES.get(described["status"], State.OFF)
    if state == State.FREE and described.get("users"):
        state = State.IN_USE
    zone = last_part(described["zone"]) if "zone" in described else None
    make = partial(Resource, kind, described["name"], state, labels_of(described), zone, raw=described)
    if kind != Kind.INSTANCE:
        return make(address=described.get("address"))
    metadata, extras = metadata_of(described), []
    if described["name"] == short_name(labels_of(described)[HOST]):
        extras.append(NAMED_AS_HOST)
    if _ACCOUNT in metadata:
        extras.append(metadata[_ACCOUNT])
    return make(image=metadata.get(_IMAGE, ""), machine_type=last_part(described["machineType"]), extras=tuple(extras))


def metadata_of(instance: Mapping[str, Any]) -> dict[str, str]:
    return {each["key"]: each.get("value", "") for each in instance.get("metadata", {}).get("items", ())}


def as_items(metadata: Mapping[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in metadata.items()]
