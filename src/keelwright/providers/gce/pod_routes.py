"""The pods' routes. They name an address and not an instance, and so outlive a replacement."""

from dataclasses import dataclass

from keelwright.errors import Code, KeelwrightError
from keelwright.model.state.cloud_inventory import PodRoute
from keelwright.providers.cloud.api import HOST, Kind, digest, is_ours
from keelwright.providers.gce.machines import ComputeMachines
from keelwright.providers.gce.project import Json, Project, labels_of, last_part


@dataclass(frozen=True)
class Routes:
    project: Project
    machines: ComputeMachines

    async def observe(self) -> set[PodRoute]:
        return set(await self._routes())

    async def add(self, resource: PodRoute) -> None:
        project, collection = self.project, f"{self.project.root}/global/routes"
        # GCE would take a second route to the range, and share the traffic between the two.
        for other in await project.listed(collection, filter=f'destRange eq "{resource.pods}"'):
            if last_part(other["network"]) == project.spec.provider.network and not is_ours(
                project.spec, labels_of(other)
            ):
                raise KeelwrightError(
                    f"{resource.host}: the route {other['name']} already sends {resource.pods} elsewhere.",
                    "Delete that route, or give this cluster another network.pods.",
                    code=Code.ROUTE_TAKEN,
                )
        body = {
            "name": project.name("pods", digest(resource.host, resource.pods)),
            "description": project.description({HOST: resource.host}),
            "network": project.network,
            "destRange": resource.pods,
            "nextHopIp": (await self.machines.one(Kind.ADDRESS, resource.host)).address,
            "priority": 1000,
        }
        await project.insert(collection, body)

    async def remove(self, resource: PodRoute) -> None:
        if route := (await self._routes()).get(resource):
            await self.project.delete(route)

    async def _routes(self) -> dict[PodRoute, Json]:
        found = await self.project.owned(f"{self.project.root}/global/routes")
        return {PodRoute(labels_of(each)[HOST], each["destRange"]): each for each in found}
