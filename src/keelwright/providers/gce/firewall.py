"""A network tag for each of the firewall's groups, and a rule for each opening."""

from dataclasses import dataclass, replace

from keelwright.errors import InputError
from keelwright.model.state.cloud_inventory import Group, Membership, Opening
from keelwright.providers.cloud.api import Kind, digest
from keelwright.providers.gce.machines import ComputeMachines, subnetworks_of
from keelwright.providers.gce.project import Json, Project, labels_of, path_of

_OPENING = "keelwright-opening"
_HEALTH_CHECKERS = ("35.191.0.0/16", "130.211.0.0/22")
_FOR_PROXIES = "REGIONAL_MANAGED_PROXY"
_LISTS = ("targetTags", "sourceTags", "sourceRanges", "destinationRanges")


async def require_proxy_subnet(project: Project) -> None:
    """The balancer's connections come from there."""
    if await subnetworks_of(project, _FOR_PROXIES):
        return
    settings = project.spec.provider
    raise InputError(
        f"The network {settings.network} has no proxy-only subnet in {settings.region}, and the balancer needs one.",
        "Make it with `gcloud compute networks subnets create NAME --purpose=REGIONAL_MANAGED_PROXY --role=ACTIVE "
        f"--network={settings.network} --region={settings.region} --range=RANGE`.",
    )


@dataclass(frozen=True)
class Rules:
    project: Project

    async def observe(self) -> set[Opening]:
        """A rule that somebody has edited or disabled counts as missing."""
        found = set()
        for opening, rule in (await self._rules()).items():
            wanted = await self._body(opening)
            is_as_made = all(set(rule.get(key, ())) == set(wanted.get(key, ())) for key in _LISTS)
            if is_as_made and rule.get("allowed") == wanted["allowed"] and not rule.get("disabled"):
                found.add(opening)
            else:
                found.add(replace(opening, is_edited=True))
        return found

    async def add(self, resource: Opening) -> None:
        body = await self._body(resource)
        if rule := (await self._rules()).get(resource):
            await self.project.change("PUT", path_of(rule), body)
        else:
            await self.project.insert(f"{self.project.root}/global/firewalls", body)

    async def remove(self, resource: Opening) -> None:
        if rule := (await self._rules()).get(replace(resource, is_edited=False)):
            await self.project.delete(rule)

    async def _rules(self) -> dict[Opening, Json]:
        found = {}
        for rule in await self.project.owned(f"{self.project.root}/global/firewalls"):
            if noted := labels_of(rule).get(_OPENING):
                found[Opening(Group(noted[0]), *noted[1:])] = rule
        return found

    async def _body(self, opening: Opening) -> Json:
        project, words = self.project, [opening.target, opening.source, opening.port, opening.destination]
        allowed = {"IPProtocol": "tcp", "ports": [str(opening.port)]} if opening.port else {"IPProtocol": "all"}
        body: Json = {
            "name": project.name(opening.target, digest(*words)),
            "description": project.description({_OPENING: words}),
            "network": project.network,
            "direction": "INGRESS",
            "disabled": False,
            "allowed": [allowed],
            "targetTags": [project.name(opening.target)],
        }
        if opening.destination:
            body["destinationRanges"] = [opening.destination]
        if opening.source == Group.BALANCER:
            subnets = await subnetworks_of(project, _FOR_PROXIES)
            return body | {"sourceRanges": [*_HEALTH_CHECKERS, *(str(each.range) for each in subnets)]}
        if opening.source in set(Group):
            return body | {"sourceTags": [project.name(opening.source)]}
        return body | {"sourceRanges": [opening.source]}


@dataclass(frozen=True)
class Memberships:
    project: Project
    machines: ComputeMachines

    async def observe(self) -> set[Membership]:
        return {
            Membership(instance.host, group)
            for instance in await self.machines.find(Kind.INSTANCE)
            for group in Group
            if self.project.name(group) in instance.raw.get("tags", {}).get("items", ())
        }

    async def add(self, resource: Membership) -> None:
        await self._set(resource, is_member=True)

    async def remove(self, resource: Membership) -> None:
        await self._set(resource, is_member=False)

    async def _set(self, membership: Membership, *, is_member: bool) -> None:
        instance = (await self.machines.one(Kind.INSTANCE, membership.host)).raw
        tags, changed = instance["tags"], self.project.name(membership.group)
        items = [tag for tag in tags.get("items", ()) if tag != changed] + [changed] * is_member
        body = {"items": items, "fingerprint": tags["fingerprint"]}
        await self.project.change("POST", f"{path_of(instance)}/setTags", body)
