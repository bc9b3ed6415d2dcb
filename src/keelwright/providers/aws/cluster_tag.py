"""The tag by which AWS's cloud controller finds the security group in which it opens a Service's ports."""

from dataclasses import dataclass

from keelwright.model.state.cloud_inventory import ClusterTag, Group
from keelwright.providers.aws.account import tags_of
from keelwright.providers.aws.firewall import Groups
from keelwright.providers.aws.instance_options import cluster_tag_key

# The controller deletes groups that are `owned`.
_VALUE = "shared"
_MARK = "keelwright-cloud-controller"


@dataclass(frozen=True)
class ClusterTags:
    """Only the nodes' group has it: the controller refuses an instance with two such groups, or with none."""

    groups: Groups

    async def observe(self) -> set[ClusterTag]:
        tags = tags_of((await self.groups.described()).get(Group.NODES, {}))
        return {ClusterTag()} if self._tags.keys() <= tags.keys() else set()

    async def add(self, resource: ClusterTag) -> None:
        await self._change("CreateTags")

    async def remove(self, resource: ClusterTag) -> None:
        await self._change("DeleteTags")

    @property
    def _tags(self) -> dict[str, str]:
        """The second tells ours from one that the user has set, which stays."""
        return {cluster_tag_key(self.groups.account): _VALUE, _MARK: "external"}

    async def _change(self, action: str) -> None:
        tags = [{"Key": key, "Value": value} for key, value in self._tags.items()]
        await self.groups.account.ec2(action, Resources=await self.groups.ids(Group.NODES), Tags=tags)
