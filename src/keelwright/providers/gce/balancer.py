"""A regional internal proxy Network Load Balancer, with a network endpoint group in each control-plane zone.

A passthrough balancer would deliver to the balancer's own address, which an API server does not bind, and would send a
control-plane node's own connections back to it.
"""

import asyncio
from ipaddress import IPv4Address

from keelwright.errors import Code, KeelwrightError
from keelwright.model.state.cloud_inventory import HALF_A_BALANCER, Backend, Balancer
from keelwright.providers.cloud.api import Kind, subnet_with
from keelwright.providers.cloud.retries import NotYetError, TransientError
from keelwright.providers.gce.firewall import require_proxy_subnet
from keelwright.providers.gce.machines import ComputeMachines
from keelwright.providers.gce.project import Json, Project, last_part, path_of, relative
from keelwright.providers.gce.zones import Listing, zone_in

# Each names the one before it.
_PIECES = ("addresses", "healthChecks", "backendServices", "targetTcpProxies", "forwardingRules")
_SCHEME = "INTERNAL_MANAGED"
_SECONDS_TO_DRAIN = 30
# A watch may be idle for hours.
_IDLE_SECONDS = 86400


class ProxyBalancer:
    def __init__(self, project: Project, machines: ComputeMachines) -> None:
        self.project, self.machines, self.name = project, machines, project.name("api")

    async def piece(self, collection: str) -> Json | None:
        return next(iter(await self.project.owned(f"{self.project.region}/{collection}", self.name)), None)

    async def groups(self) -> Listing:
        return await self.machines.zones.owned("networkEndpointGroups", f'name eq "{self.name}-.*"')

    async def observe(self) -> set[Balancer]:
        rule, check = await self.piece("forwardingRules"), await self.piece("healthChecks")
        if rule and check:
            port = int(rule["portRange"].partition("-")[0])
            return {Balancer(rule["IPAddress"], port, check["httpsHealthCheck"]["port"])}
        # The address is the first to come and the last to go.
        return {HALF_A_BALANCER} if rule or check or await self.piece("addresses") else set()

    async def add(self, resource: Balancer) -> None:
        await require_proxy_subnet(self.project)
        address, check = await self.piece("addresses"), await self.piece("healthChecks")
        if (address and address["address"] != resource.address) or (
            check and check["httpsHealthCheck"]["port"] != resource.server_port
        ):
            await self.remove(resource)
            raise NotYetError("A half-made balancer with other settings is still being deleted.")
        subnet = subnet_with(IPv4Address(resource.address), await self.machines.subnets(), "endpoint.address")
        common = {"name": self.name, "description": self.project.description()}
        for collection, body in zip(_PIECES, self._bodies(resource, subnet.id), strict=True):
            if await self.piece(collection) is None:
                await self.project.insert(f"{self.project.region}/{collection}", common | body)

    async def remove(self, resource: Balancer) -> None:
        unreachable = (await self.groups()).unreachable
        service = await self.piece("backendServices") if unreachable else None
        # Once the service is gone, nothing says that such a group is left.
        for zone in unreachable & {zone_in(each["group"]) for each in (service or {}).get("backends", ())}:
            raise KeelwrightError(
                f"GCE cannot reach {zone}, which holds a part of the balancer.", "Try again later.", code=Code.CLOUD
            )
        for collection in reversed(_PIECES):
            for group in (await self.groups()).found if collection == "healthChecks" else ():
                await self.project.delete(group)
            if piece := await self.piece(collection):
                await self.project.delete(piece)

    def _bodies(self, wanted: Balancer, subnet: str) -> list[Json]:
        _, check, service, proxy, _ = (f"{self.project.region}/{collection}/{self.name}" for collection in _PIECES)
        return [
            {"addressType": "INTERNAL", "address": wanted.address, "subnetwork": subnet},
            {
                "type": "HTTPS",
                "httpsHealthCheck": {"port": wanted.server_port, "requestPath": "/readyz"},
                "checkIntervalSec": 2,
                "timeoutSec": 2,
                "healthyThreshold": 1,
                "unhealthyThreshold": 2,
            },
            {
                "loadBalancingScheme": _SCHEME,
                "protocol": "TCP",
                "healthChecks": [check],
                "timeoutSec": _IDLE_SECONDS,
                "connectionDraining": {"drainingTimeoutSec": _SECONDS_TO_DRAIN},
            },
            {"service": service},
            {
                "loadBalancingScheme": _SCHEME,
                "IPProtocol": "TCP",
                "IPAddress": wanted.address,
                "portRange": f"{wanted.port}-{wanted.port}",
                "target": proxy,
                "network": self.project.network,
                "subnetwork": subnet,
                "allowGlobalAccess": True,
            },
        ]


class Endpoints:
    def __init__(self, balancer: ProxyBalancer) -> None:
        self._balancer, self._project = balancer, balancer.project
        self._changing_groups = asyncio.Lock()

    async def observe(self) -> set[Backend]:
        """One that is draining will go by itself. Attaching it again ends the drain."""
        return {backend for backend, (_, listed) in (await self._endpoints()).items() if _health(listed) != "DRAINING"}

    async def serving(self) -> set[Backend]:
        return {backend for backend, (_, listed) in (await self._endpoints()).items() if _health(listed) == "HEALTHY"}

    async def draining(self) -> set[Backend]:
        return {backend for backend, (_, listed) in (await self._endpoints()).items() if _health(listed) == "DRAINING"}

    async def add(self, resource: Backend) -> None:
        instance = await self._balancer.machines.one(Kind.INSTANCE, resource.host)
        interface = instance.raw["networkInterfaces"][0]
        async with self._changing_groups:
            group, port = await self._group(str(instance.zone), relative(interface["subnetwork"]))
        endpoint = {"instance": instance.id, "ipAddress": interface["networkIP"], "port": port}
        await self._project.change("POST", f"{group}/attachNetworkEndpoints", {"networkEndpoints": [endpoint]})

    async def remove(self, resource: Backend) -> None:
        if found := (await self._endpoints()).get(resource):
            group, listed = found
            body = {"networkEndpoints": [listed["networkEndpoint"]]}
            await self._project.change("POST", f"{group}/detachNetworkEndpoints", body)

    async def _group(self, zone: str, subnet: str) -> tuple[str, int]:
        """Its path, once it is a backend of the service, and the API servers' port."""
        project, balancer = self._project, self._balancer
        service, check = await balancer.piece("backendServices"), await balancer.piece("healthChecks")
        if not (service and check):
            raise NotYetError("The balancer's backend service is not visible yet.")
        collection, name = f"{project.root}/zones/{zone}/networkEndpointGroups", project.name("api", last_part(subnet))
        path, backends = f"{collection}/{name}", service.get("backends", [])
        if all(relative(each["group"]) != path for each in backends):
            place = {"network": project.network, "subnetwork": subnet, "networkEndpointType": "GCE_VM_IP_PORT"}
            await project.insert(collection, {"name": name, "description": project.description(), **place})
            added = {"group": path, "balancingMode": "CONNECTION", "maxConnectionsPerEndpoint": 100_000}
            body = {"backends": [*backends, added | {"capacityScaler": 1.0}], "fingerprint": service["fingerprint"]}
            await project.change("PATCH", path_of(service), body)
        return path, check["httpsHealthCheck"]["port"]

    async def _endpoints(self) -> dict[Backend, tuple[str, Json]]:
        """Each with the path of its group. Those in an unreachable zone are left out, so nothing relies on them."""
        groups = [path_of(each) for each in (await self._balancer.groups()).found]
        hosts = {each.id: each.host for each in await self._balancer.machines.find(Kind.INSTANCE)} if groups else {}
        found, failures = {}, []
        for group in groups:
            try:
                endpoints = await self._project.listed(f"{group}/listNetworkEndpoints", {"healthStatus": "SHOW"})
            except TransientError as error:
                # The aggregated list may still show a group whose zone is down.
                failures.append(error)
                continue
            for listed in endpoints:
                if host := hosts.get(last_part(listed["networkEndpoint"].get("instance", ""))):
                    found[Backend(host)] = group, listed
        if failures and len(failures) == len(groups):
            raise failures[0]
        return found


def _health(listed: Json) -> str | None:
    return next((each.get("healthState") for each in listed.get("healths", ())), None)
