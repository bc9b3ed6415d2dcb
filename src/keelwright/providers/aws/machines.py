"""Interfaces, Elastic IPs, volumes and instances.

Volumes and instances have no unique names, so a client token prevents duplicates. It is derived from the host's
interface and from the last used token, which is a tag on that interface. So it is the same for every retry and every
operator, and new for each replacement.
"""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network

from keelwright.errors import InputError, KeelwrightError
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import groups_of
from keelwright.providers.aws.account import Account, CodedError, Json, tags_of
from keelwright.providers.aws.firewall import Groups
from keelwright.providers.aws.launch import image_of, launch_parameters, volume_settings
from keelwright.providers.aws.route_table import Routes
from keelwright.providers.cloud.api import HOST, InstanceRequest, Kind, Resource, State, Subnet, digest, is_ours
from keelwright.providers.cloud.retries import NotYetError, poll

_TOKEN = "keelwright-token"
_LAST_TOKEN = {Kind.DISK: "keelwright-last-disk", Kind.INSTANCE: "keelwright-last-instance"}
# Longer than a new resource takes to appear in listings.
_SECONDS_TO_SHOW = 300

_LISTINGS = {
    Kind.ADDRESS: ("DescribeNetworkInterfaces", "NetworkInterfaces"),
    Kind.EXTERNAL: ("DescribeAddresses", "Addresses"),
    Kind.DISK: ("DescribeVolumes", "Volumes"),
    Kind.INSTANCE: ("DescribeInstances", "Reservations"),
}
_STATES = {
    **dict.fromkeys(("creating", "pending"), State.MAKING),
    **dict.fromkeys(("stopping", "stopped"), State.OFF),
    **dict.fromkeys(("deleting", "shutting-down"), State.GOING),
    **dict.fromkeys(("deleted", "terminated")),
    "available": State.FREE,
    "error": State.BROKEN,
}


async def subnets_of(account: Account) -> list[Subnet]:
    found = await account.listed("DescribeSubnets", "Subnets", {"vpc-id": account.vpc})
    ranged = (each for each in found if each.get("CidrBlock"))
    return [Subnet(each["SubnetId"], IPv4Network(each["CidrBlock"]), each["AvailabilityZone"]) for each in ranged]


class Ec2Machines:
    def __init__(self, account: Account, groups: Groups, routes: Routes) -> None:
        self._account, self._groups, self._routes = account, groups, routes

    async def subnets(self) -> list[Subnet]:
        return await subnets_of(self._account)

    async def find(self, kind: Kind, host: str | None = None) -> list[Resource]:
        found = (_resource(kind, each) for each in await self._account.owned(*_LISTINGS[kind], host))
        return [each for each in found if each and HOST in each.labels]

    async def make_address(self, host: Host, subnet: Subnet) -> None:
        account = self._account
        place = {"subnet-id": subnet.id, "private-ip-address": str(host.address)}
        for holder in await account.listed("DescribeNetworkInterfaces", "NetworkInterfaces", place):
            if not (is_ours(account.spec, tags_of(holder)) and tags_of(holder).get(HOST) == host.name):
                name = holder["NetworkInterfaceId"]
                raise InputError(f"{host.name}: {name} already has {host.address}.", "Give the host a free address.")
        await account.ec2(
            "CreateNetworkInterface",
            SubnetId=subnet.id,
            PrivateIpAddress=str(host.address),
            Groups=await self._groups.ids(*sorted(groups_of(host))),
            # Across runs, the unique address prevents a duplicate.
            ClientToken=secrets.token_hex(16),
            TagSpecifications=[account.tagged("network-interface", host.name, {HOST: host.name})],
        )

    async def make_external(self, host: Host) -> None:
        tags = self._account.tagged("elastic-ip", host.name, {HOST: host.name})
        await self._account.ec2("AllocateAddress", Domain="vpc", TagSpecifications=[tags])

    async def make_disk(self, address: Resource, zone: str, settings: Provider) -> None:
        host, token = address.host, await self._token(address.host, Kind.DISK)
        tags = self._account.tagged("volume", f"{host}-state", {HOST: host, _TOKEN: token})
        # A volume that an earlier run created with other settings appears in the listing, and is used.
        made = await self._account.ec2(
            "CreateVolume",
            AvailabilityZone=zone,
            Size=settings.state_disk_size,
            ClientToken=token,
            TagSpecifications=[tags],
            **volume_settings(settings, settings.state_disk_size),
        )
        await self._wait_until_up(host, Kind.DISK, token, {"volume-id": made["VolumeId"]})

    async def make_instance(self, request: InstanceRequest) -> None:
        account, name, settings = self._account, request.host.name, request.settings
        image, token = await image_of(account, settings), await self._token(name, Kind.INSTANCE)
        labels = {**request.labels, _TOKEN: token}
        parameters = launch_parameters(account, request.host, settings, image, request.address.id, labels)
        try:
            made = await account.ec2("RunInstances", ClientToken=token, UserData=request.script, **parameters)
        except CodedError as error:
            # No second instance can come of it, since an interface serves one.
            if error.aws_code.startswith("Idempotent"):
                await self._mark_used(name, {Kind.INSTANCE: token})
            raise
        await self._wait_until_up(name, Kind.INSTANCE, token, {"instance-id": made["Instances"][0]["InstanceId"]})

    async def connect(self, instance: Resource, request: InstanceRequest) -> None:
        ec2, name, interface = self._account.ec2, request.host.name, request.address.id
        await self._mark_used(name, {each.kind: each.labels.get(_TOKEN, each.id) for each in (request.disk, instance)})
        # Pods send and receive with their own addresses.
        await ec2("ModifyNetworkInterfaceAttribute", NetworkInterfaceId=interface, SourceDestCheck={"Value": False})
        externals = await self.find(Kind.EXTERNAL, name)
        if request.external and all(each.state != State.IN_USE for each in externals):
            await ec2("AssociateAddress", AllocationId=request.external.id, NetworkInterfaceId=interface)
        disks = await self.find(Kind.DISK, name)
        links = {link["InstanceId"]: link["State"] for disk in disks for link in disk.raw.get("Attachments", ())}
        if links.get(instance.id) == "attached":
            return
        if instance.id not in links:
            await ec2("AttachVolume", VolumeId=request.disk.id, InstanceId=instance.id, Device="/dev/sdf")
        raise NotYetError(f"{name}: its {request.disk} is still being attached.")

    async def console(self, instance: Resource) -> str:
        answer = await self._account.ec2("GetConsoleOutput", InstanceId=instance.id, Latest=True)
        return str(answer.get("Output") or "")

    async def label(self, resource: Resource, key: str, value: str) -> None:
        await self._account.ec2("CreateTags", Resources=[resource.id], Tags=[{"Key": key, "Value": value}])

    async def delete(self, resource: Resource) -> None:
        ec2 = self._account.ec2
        match resource.kind:
            case Kind.INSTANCE:
                await ec2("TerminateInstances", InstanceIds=[resource.id])
            case Kind.DISK:
                await ec2("DeleteVolume", VolumeId=resource.id)
            case Kind.ADDRESS:
                await self._routes.remove_of(resource.host)
                await ec2("DeleteNetworkInterface", NetworkInterfaceId=resource.id)
            case Kind.EXTERNAL:
                if association := resource.raw.get("AssociationId"):
                    await ec2("DisassociateAddress", AssociationId=association)
                await ec2("ReleaseAddress", AllocationId=resource.id)

    def closed_zones(self, address: Resource | None = None) -> frozenset[str]:
        """EC2 lists a whole region, or fails."""
        return frozenset()

    def is_stopped(self, instance: Resource) -> bool:
        return bool(instance.raw["State"]["Name"] == "stopped")

    async def stop(self, instance: Resource) -> None:
        # A reboot would leave it on the same hardware, and wait four minutes for a system that hangs.
        await self._account.ec2("StopInstances", InstanceIds=[instance.id], Force=True)

    async def start(self, instance: Resource) -> None:
        await self._account.ec2("StartInstances", InstanceIds=[instance.id])

    def device_of(self, disk: Resource) -> str:
        return f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{disk.id.replace('-', '')}"

    async def _token(self, host: str, kind: Kind) -> str:
        interface = await self._account.interface(host)
        return digest(interface["NetworkInterfaceId"], kind, tags_of(interface).get(_LAST_TOKEN[kind]), length=32)

    async def _mark_used(self, host: str, tokens: Mapping[Kind, str]) -> None:
        tags = [{"Key": _LAST_TOKEN[kind], "Value": token} for kind, token in tokens.items()]
        interface = await self._account.interface(host)
        await self._account.ec2("CreateTags", Resources=[interface["NetworkInterfaceId"]], Tags=tags)

    async def _wait_until_up(self, host: str, kind: Kind, token: str, its_id: Mapping[str, str]) -> None:
        """Wait until the new resource is up. If it has died, or is an old one, mark its token as used."""
        described: Json = {}
        with suppress(NotYetError):
            described = await poll(partial(self._shown, kind, its_id), _SECONDS_TO_SHOW)
        if described:
            described = await poll(partial(self._shown, kind, its_id, other_than=State.MAKING))
        resource = _resource(kind, described) if described else None
        if resource and resource.state not in (State.GOING, State.BROKEN):
            return
        await self._mark_used(host, {kind: token})
        if resource and resource.state == State.BROKEN:
            return
        reason = described.get("StateReason", {})
        if reason and reason["Code"] != "Client.UserInitiatedShutdown":
            raise KeelwrightError(f"{host}: AWS ended its new instance: {reason['Message']}.", "Run this again.")
        raise NotYetError(f"{host}: its {kind} was made, and is gone.")

    async def _shown(self, kind: Kind, its_id: Mapping[str, str], other_than: State | None = None) -> Json:
        for each in await self._account.listed(*_LISTINGS[kind], its_id):
            described: Json = each["Instances"][0] if kind == Kind.INSTANCE else each
            if (resource := _resource(kind, described)) is None or resource.state != other_than:
                return described
        raise NotYetError(f"The new {kind} has not come up.")


def _resource(kind: Kind, described: Json) -> Resource | None:
    """None for what is listed a while after it has gone."""
    make = partial(Resource, kind=kind, labels=tags_of(described), raw=described)
    if kind == Kind.EXTERNAL:
        use = State.IN_USE if described.get("AssociationId") else State.FREE
        return make(id=described["AllocationId"], state=use, address=described["PublicIp"])
    word = described["State"]["Name"] if kind == Kind.INSTANCE else described.get("State") or described["Status"]
    if (state := _STATES.get(word, State.IN_USE)) is None:
        return None
    if kind == Kind.ADDRESS:
        return make(id=described["NetworkInterfaceId"], state=state, address=described["PrivateIpAddress"])
    if kind == Kind.DISK:
        return make(id=described["VolumeId"], state=state, zone=described["AvailabilityZone"])
    return make(
        id=described["InstanceId"],
        state=state,
        zone=described["Placement"]["AvailabilityZone"],
        image=described["ImageId"],
        machine_type=described["InstanceType"],
    )
