"""A security group for each of the firewall's groups."""

from contextlib import suppress
from dataclasses import dataclass

from keelwright.model.state.cloud_inventory import Group, Membership, Opening, SecurityGroup
from keelwright.providers.aws.account import Account, CodedError, Json, tags_of
from keelwright.providers.cloud.retries import NotYetError

_GROUP = "keelwright-group"
# Rules with another description are the user's.
_OURS = "keelwright"


@dataclass(frozen=True)
class Groups:
    account: Account

    async def described(self) -> dict[Group, Json]:
        found = await self.account.owned("DescribeSecurityGroups", "SecurityGroups")
        return {Group(tags_of(each)[_GROUP]): each for each in found if tags_of(each).get(_GROUP) in set(Group)}

    async def by_id(self) -> dict[str, Group]:
        return {each["GroupId"]: group for group, each in (await self.described()).items()}

    async def ids(self, *wanted: Group) -> list[str]:
        """The groups' ids. Missing groups are created."""
        present = await self.described()
        if missing := [group for group in dict.fromkeys(wanted) if group not in present]:
            for group in missing:
                with suppress(CodedError):
                    await self.add(SecurityGroup(group))
            present = await self.described()
        for group in (group for group in missing if group not in present):
            raise NotYetError(f"The security group {self.account.prefix}-{group} is not visible with its labels yet.")
        return [present[group]["GroupId"] for group in wanted]

    async def observe(self) -> set[SecurityGroup]:
        return set(map(SecurityGroup, await self.described()))

    async def add(self, resource: SecurityGroup) -> None:
        account, group = self.account, resource.group
        await account.ec2(
            "CreateSecurityGroup",
            GroupName=f"{account.prefix}-{group}",
            Description=f"The {group} of the cluster {account.spec.name}",
            VpcId=account.vpc,
            TagSpecifications=[account.tagged("security-group", group, {_GROUP: group})],
        )

    async def remove(self, resource: SecurityGroup) -> None:
        if described := (await self.described()).get(resource.group):
            await self.account.ec2("DeleteSecurityGroup", GroupId=described["GroupId"])


@dataclass(frozen=True)
class Rules:
    groups: Groups

    async def observe(self) -> set[Opening]:
        described = await self.groups.described()
        names = {each["GroupId"]: group for group, each in described.items()}
        found = set()
        for target, group in described.items():
            for rule in group["IpPermissions"]:
                port = None if rule["IpProtocol"] == "-1" else rule.get("FromPort")
                for source in (*rule.get("IpRanges", ()), *rule.get("UserIdGroupPairs", ())):
                    name = source.get("CidrIp") or names.get(source["GroupId"])
                    if name and source.get("Description") == _OURS:
                        found.add(Opening(target, name, port))
        return found

    async def add(self, resource: Opening) -> None:
        await self._change("AuthorizeSecurityGroupIngress", resource)

    async def remove(self, resource: Opening) -> None:
        await self._change("RevokeSecurityGroupIngress", resource)

    async def _change(self, action: str, opening: Opening) -> None:
        named = [Group(opening.source)] if opening.source in set(Group) else []
        target, *sources = await self.groups.ids(opening.target, *named)
        rule: Json = {"IpProtocol": "-1"}
        if opening.port:
            rule = {"IpProtocol": "tcp", "FromPort": opening.port, "ToPort": opening.port}
        if sources:
            rule["UserIdGroupPairs"] = [{"GroupId": sources[0], "Description": _OURS}]
        else:
            rule["IpRanges"] = [{"CidrIp": opening.source, "Description": _OURS}]
        await self.groups.account.ec2(action, GroupId=target, IpPermissions=[rule])


@dataclass(frozen=True)
class Memberships:
    """They belong to the network interface, and so outlive an instance."""

    groups: Groups

    async def observe(self) -> set[Membership]:
        names = await self.groups.by_id()
        return {
            Membership(host, names[group["GroupId"]])
            for host, interface in (await self.groups.account.interfaces()).items()
            for group in interface["Groups"]
            if group["GroupId"] in names
        }

    async def add(self, resource: Membership) -> None:
        await self._set(resource, is_member=True)

    async def remove(self, resource: Membership) -> None:
        await self._set(resource, is_member=False)

    async def _set(self, membership: Membership, *, is_member: bool) -> None:
        account, (changed,) = self.groups.account, await self.groups.ids(membership.group)
        interface = await account.interface(membership.host)
        others = [group["GroupId"] for group in interface["Groups"] if group["GroupId"] != changed]
        await account.ec2(
            "ModifyNetworkInterfaceAttribute",
            NetworkInterfaceId=interface["NetworkInterfaceId"],
            Groups=others + [changed] * is_member,
        )
