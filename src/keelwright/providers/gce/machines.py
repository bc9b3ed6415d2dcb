"""Addresses, disks and instances."""

from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network

from keelwright.model.spec.cluster import Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import groups_of
from keelwright.providers.cloud.api import HOST, InstanceRequest, Kind, Resource, State, Subnet, owner_labels
from keelwright.providers.cloud.retries import NotYetError
from keelwright.providers.gce.project import (
    Json,
    MissingError,
    Project,
    as_labels,
    labels_of,
    last_part,
    path_of,
    relative,
)

_NAMES = {Kind.ADDRESS: "ip", Kind.EXTERNAL: "ext", Kind.DISK: "state", Kind.INSTANCE: "vm"}
_DEVICE = "keelwright-state"
_DISK_TYPE = "pd-ssd"
# As the file wrote it. An instance does not say which image it has.
_IMAGE = "keelwright-image"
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
        self._project = project

    async def subnets(self) -> list[Subnet]:
        return await subnetworks_of(self._project, "PRIVATE")

    async def find(self, kind: Kind, host: str | None = None) -> list[Resource]:
        project = self._project
        path = {Kind.DISK: f"{project.root}/aggregated/disks", Kind.INSTANCE: f"{project.root}/aggregated/instances"}
        name = project.name(_NAMES[kind], host) if host else f"{project.name(_NAMES[kind])}-.*"
        found = await project.owned(path.get(kind, f"{project.region}/addresses"), name)
        return [_resource(kind, each) for each in found if HOST in labels_of(each)]

    async def one(self, kind: Kind, host: str) -> Resource:
        for found in await self.find(kind, host):
            return found
        raise NotYetError(f"{host}: its {kind} is not visible yet.")

    async def make_address(self, host: Host, subnet: Subnet) -> None:
        await self._reserve(Kind.ADDRESS, host, addressType="INTERNAL", address=str(host.address), subnetwork=subnet.id)

    async def make_external(self, host: Host) -> None:
        await self._reserve(Kind.EXTERNAL, host, addressType="EXTERNAL")

    async def make_disk(self, address: Resource, zone: str, settings: Provider) -> None:
        project, place = self._project, f"{self._project.root}/zones/{zone}"
        body = {
            "name": project.name(_NAMES[Kind.DISK], address.host),
            "sizeGb": str(settings.state_disk_size),
            "type": f"{place}/diskTypes/{settings.disk_type or _DISK_TYPE}",
            "labels": as_labels(owner_labels(project.spec) | {HOST: address.host}),
        }
        await project.insert(f"{place}/disks", body)

    async def make_instance(self, request: InstanceRequest) -> None:
        project, settings, name = self._project, request.settings, request.host.name
        place = f"{project.root}/zones/{request.disk.zone}"
        interface: Json = {
            "subnetwork": relative(request.address.raw["subnetwork"]),
            "networkIP": request.address.address,
        }
        if request.external:
            interface["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", "natIP": request.external.address}]
            if (await self.one(Kind.EXTERNAL, name)).state != State.FREE:
                raise NotYetError(f"{name}: its {request.external} is still attached.")
        root = {
            "sourceImage": settings.image,
            "diskSizeGb": str(settings.root_disk_size),
            "diskType": f"{place}/diskTypes/{settings.disk_type or _DISK_TYPE}",
            "labels": owner_labels(project.spec),
        }
        metadata = {"startup-script": request.script, _IMAGE: settings.image}
        body = {
            "name": project.name(_NAMES[Kind.INSTANCE], name),
            "machineType": f"{place}/machineTypes/{request.machine_type}",
            # Pods send and receive with their own addresses.
            "canIpForward": True,
            "networkInterfaces": [interface],
            "disks": [
                {"boot": True, "autoDelete": True, "initializeParams": root},
                {"source": path_of(request.disk.raw), "autoDelete": False, "deviceName": _DEVICE},
            ],
            "tags": {"items": sorted(project.name(group) for group in groups_of(request.host))},
            "labels": as_labels({**owner_labels(project.spec), HOST: name, **request.labels}),
            "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        }
        await project.insert(f"{place}/instances", body)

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

    def device_of(self, disk: Resource) -> str:
        return f"/dev/disk/by-id/google-{_DEVICE}"

    async def _reserve(self, kind: Kind, host: Host, **fields: str) -> None:
        project = self._project
        body = {
            "name": project.name(_NAMES[kind], host.name),
            "description": project.description({HOST: host.name}),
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
    metadata = {each["key"]: each.get("value", "") for each in described.get("metadata", {}).get("items", ())}
    return make(image=metadata.get(_IMAGE, ""), machine_type=last_part(described["machineType"]))
