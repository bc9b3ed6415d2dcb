"""The pods' routes, in the tables of the subnets that have a host. One that leads to a host's interface is ours."""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network

from keelwright.errors import Code, KeelwrightError
from keelwright.model.state.cloud_inventory import PodRoute
from keelwright.providers.aws.account import Account, Json


@dataclass(frozen=True)
class Routes:
    account: Account

    async def observe(self) -> set[PodRoute]:
        interfaces = await self.account.interfaces()
        tables = _serving(await self._tables(), interfaces)
        return set.intersection(*(self._ours(table, interfaces) for table in tables)) if tables else set()

    async def add(self, resource: PodRoute) -> None:
        interfaces, hop = await self.account.interfaces(), await self.account.interface(resource.host)
        for table in _serving(await self._tables(), interfaces):
            ours, name = self._ours(table, interfaces), table["RouteTableId"]
            is_taken = any(route.get("DestinationCidrBlock") == resource.pods for route in table["Routes"])
            if is_taken and all(each.pods != resource.pods for each in ours):
                raise KeelwrightError(
                    f"{resource.host}: the route table {name} already sends {resource.pods} elsewhere.",
                    "Delete that route, or give this cluster another network.pods.",
                    code=Code.ROUTE_TAKEN,
                )
            if resource not in ours:
                await self.account.ec2(
                    "ReplaceRoute" if is_taken else "CreateRoute",
                    RouteTableId=name,
                    DestinationCidrBlock=resource.pods,
                    NetworkInterfaceId=hop["NetworkInterfaceId"],
                )

    async def remove(self, resource: PodRoute) -> None:
        await self.remove_of(resource.host, resource.pods)

    async def remove_of(self, host: str, pods: str | None = None) -> None:
        """Remove them from every table, since their owner cannot be told once the interface is gone."""
        interfaces = await self.account.interfaces(host)
        for table in await self._tables():
            for route in self._ours(table, interfaces):
                if pods in (None, route.pods):
                    name = table["RouteTableId"]
                    await self.account.ec2("DeleteRoute", RouteTableId=name, DestinationCidrBlock=route.pods)

    async def _tables(self) -> list[Json]:
        return await self.account.listed("DescribeRouteTables", "RouteTables", {"vpc-id": self.account.vpc})

    def _ours(self, table: Json, interfaces: Mapping[str, Json]) -> set[PodRoute]:
        hosts = {each["NetworkInterfaceId"]: host for host, each in interfaces.items()}
        routes = (
            PodRoute(hosts[route["NetworkInterfaceId"]], route["DestinationCidrBlock"])
            for route in table["Routes"]
            if route.get("NetworkInterfaceId") in hosts and "DestinationCidrBlock" in route
        )
        return {each for each in routes if IPv4Network(each.pods).subnet_of(self.account.spec.network.pods)}


def _serving(tables: list[Json], interfaces: Mapping[str, Json]) -> list[Json]:
    """A subnet that names no table has the main one."""
    by_subnet = {
        "main" if link.get("Main") else link.get("SubnetId"): table
        for table in tables
        for link in table["Associations"]
    }
    used = (by_subnet.get(each["SubnetId"]) or by_subnet["main"] for each in interfaces.values())
    return list({table["RouteTableId"]: table for table in used}.values())
