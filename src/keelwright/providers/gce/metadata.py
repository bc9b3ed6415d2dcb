"""The instances' metadata that keeps the project's SSH keys and OS Login off them."""

from dataclasses import dataclass

from keelwright.model.state.cloud_inventory import LOGIN_BLOCKS, Metadata
from keelwright.providers.cloud.api import Kind
from keelwright.providers.gce.machines import ComputeMachines, as_items, metadata_of
from keelwright.providers.gce.project import Project, path_of

# As the guest agent reads them.
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), "TRUE"),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), "FALSE"),
}


@dataclass(frozen=True)
class InstanceMetadata:
    project: Project
    machines: ComputeMachines

    async def observe(self) -> set[Metadata]:
        return {
            Metadata(instance.host, key, value)
            for instance in await self.machines.find(Kind.INSTANCE)
            for key, value in LOGIN_BLOCKS.items()
            if _BOOLEANS.get(metadata_of(instance.raw).get(key, "")) == value
        }

    async def add(self, resource: Metadata) -> None:
        await self._set(resource, {resource.key: resource.value})

    async def remove(self, resource: Metadata) -> None:
        await self._set(resource, {})

    async def _set(self, resource: Metadata, entry: dict[str, str]) -> None:
        """The call replaces all entries, and the fingerprint keeps it from losing one that was added meanwhile."""
        instance = (await self.machines.one(Kind.INSTANCE, resource.host)).raw
        others = {key: value for key, value in metadata_of(instance).items() if key != resource.key}
        body = {"items": as_items(others | entry), "fingerprint": instance["metadata"]["fingerprint"]}
        await self.project.change("POST", f"{path_of(instance)}/setMetadata", body)
