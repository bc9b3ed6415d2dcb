"""What changes on a running instance: its profile, its metadata hop limit, and the cloud controller's tag.

A tag marks each option that the file has set. One without that mark was set by somebody else, and is left alone.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from keelwright.errors import InputError
from keelwright.model.instance_options import OWNED
from keelwright.model.state.cloud_inventory import InstanceOption, Option
from keelwright.providers.aws.account import Account, Json, tags_of
from keelwright.providers.cloud.api import HOST
from keelwright.providers.cloud.retries import NotYetError

# One hop keeps pods away from the metadata service, unless they use the host's network.
DEFAULT_HOP_LIMIT = 1
_MARKS = {
    Option.PROFILE: "keelwright-instance-profile",
    Option.HOP_LIMIT: "keelwright-hop-limit",
    Option.CLUSTER_TAG: "keelwright-cloud-controller",
}


def cluster_tag_key(account: Account) -> str:
    """The cloud controller sees no instance without it."""
    return f"kubernetes.io/cluster/{account.spec.name}"


def tags_for(account: Account, options: Iterable[Option]) -> dict[str, str]:
    tags = {_MARKS[option]: "managed" for option in options}
    return tags | ({cluster_tag_key(account): OWNED} if _MARKS[Option.CLUSTER_TAG] in tags else {})


@dataclass(frozen=True)
class InstanceOptions:
    account: Account

    async def observe(self) -> set[InstanceOption]:
        return {
            InstanceOption(tags_of(instance)[HOST], option, self._value(instance, option))
            for instance in await self._instances()
            for option, mark in _MARKS.items()
            if mark in tags_of(instance)
        }

    async def add(self, resource: InstanceOption) -> None:
        """The mark comes first and goes last, so that a killed run leaves nothing of ours without one."""
        if not (instances := await self._instances(resource.host)):
            raise NotYetError(f"{resource.host}: its instance is not visible yet.")
        for instance in instances:
            await self._tag("CreateTags", instance, resource.option)
            await self._set(instance, resource.option, resource.value)

    async def remove(self, resource: InstanceOption) -> None:
        for instance in await self._instances(resource.host):
            await self._set(instance, resource.option, "")
            await self._tag("DeleteTags", instance, resource.option)

    async def _instances(self, host: str | None = None) -> list[Json]:
        found = await self.account.owned("DescribeInstances", "Reservations", host)
        return [each for each in found if HOST in tags_of(each) and each["State"]["Name"] != "shutting-down"]

    def _value(self, instance: Json, option: Option) -> str:
        match option:
            case Option.PROFILE:
                return _profile_name(instance)
            case Option.HOP_LIMIT:
                return str(instance["MetadataOptions"]["HttpPutResponseHopLimit"])
            case Option.CLUSTER_TAG:
                return tags_of(instance).get(cluster_tag_key(self.account), "")

    async def _tag(self, action: str, instance: Json, option: Option) -> None:
        tags = tags_for(self.account, [option])
        # With a value, a tag is deleted only if it still has that value.
        named = [{"Key": key} | ({"Value": value} if action == "CreateTags" else {}) for key, value in tags.items()]
        await self.account.ec2(action, Resources=[instance["InstanceId"]], Tags=named)

    async def _set(self, instance: Json, option: Option, value: str) -> None:
        """An empty value stands for what an instance has if the file says nothing."""
        if option == Option.PROFILE:
            await self._set_profile(instance["InstanceId"], value)
        elif option == Option.HOP_LIMIT:
            await self.account.ec2(
                "ModifyInstanceMetadataOptions",
                InstanceId=instance["InstanceId"],
                HttpPutResponseHopLimit=int(value or DEFAULT_HOP_LIMIT),
            )

    async def _set_profile(self, instance: str, name: str) -> None:
        ec2, its_own = self.account.ec2, {"instance-id": instance}
        found = await self.account.listed(
            "DescribeIamInstanceProfileAssociations", "IamInstanceProfileAssociations", its_own
        )
        links = [each for each in found if each["State"] != "disassociated"]
        if any(each["State"] != "associated" for each in links):
            raise NotYetError(f"The profile of the instance {instance} is still being changed.")
        if not links and name:
            await ec2("AssociateIamInstanceProfile", InstanceId=instance, IamInstanceProfile={"Name": name})
        elif links and not name:
            await ec2("DisassociateIamInstanceProfile", AssociationId=links[0]["AssociationId"])
        elif links and (present := _profile_name(links[0])) != name:
            if present.lower() == name.lower():
                # IAM takes them for one name, so the instance would never show the file's.
                raise InputError(f"provider.instanceProfile: AWS spells {name} as {present}.", "Write it that way.")
            link = links[0]["AssociationId"]
            await ec2("ReplaceIamInstanceProfileAssociation", AssociationId=link, IamInstanceProfile={"Name": name})


def _profile_name(described: Json) -> str:
    """An ARN may have a path before the name."""
    return str(described.get("IamInstanceProfile", {}).get("Arn", "")).rpartition("/")[2]
