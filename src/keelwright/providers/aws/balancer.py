"""An internal Network Load Balancer, whose targets are the control-plane nodes' addresses."""

import asyncio
from ipaddress import IPv4Address

from keelwright.errors import Code, KeelwrightError
from keelwright.model.reports.events import Emit, Note
from keelwright.model.state.cloud_inventory import HALF_A_BALANCER, Backend, Balancer, Group
from keelwright.providers.aws.account import Account, CodedError, Json, tags_of
from keelwright.providers.aws.firewall import Groups
from keelwright.providers.aws.machines import subnets_of
from keelwright.providers.cloud.api import is_ours, subnet_with
from keelwright.providers.cloud.retries import NotYetError

# Which of its addresses is the endpoint. It has one in each zone.
_ADDRESS = "keelwright-address"
# A target is sent new connections for up to two minutes after its deregistration, whatever this says. It only decides
# how long the target is listed as draining, which is what we wait for.
_DELAY, _DRAIN_SECONDS = "deregistration_delay.timeout_seconds", 180
_TARGET_ATTRIBUTES = {
    # With the client's IP preserved, a node that the balancer routes to itself gets no answer.
    "preserve_client_ip.enabled": "false",
    _DELAY: str(_DRAIN_SECONDS),
    # The API server ends its connections itself, and gracefully.
    "deregistration_delay.connection_termination.enabled": "false",
    "target_health_state.unhealthy.connection_termination.enabled": "false",
}


class LoadBalancer:
    def __init__(self, account: Account, groups: Groups, emit: Emit) -> None:
        self.account, self._groups, self._emit = account, groups, emit

    async def balancer(self) -> Json | None:
        return await self._named("DescribeLoadBalancers", "LoadBalancers", "LoadBalancerArn")

    async def target_group(self) -> Json | None:
        return await self._named("DescribeTargetGroups", "TargetGroups", "TargetGroupArn")

    async def observe(self) -> set[Balancer]:
        balancer, targets = await self.balancer(), await self.target_group()
        if balancer and targets and (listeners := await self._listeners(balancer)):
            return {Balancer(tags_of(balancer).get(_ADDRESS, ""), listeners[0]["Port"], targets["Port"])}
        return {HALF_A_BALANCER} if balancer or targets else set()

    async def add(self, resource: Balancer) -> None:
        """The listener is created last, and marks the balancer as complete."""
        elb, balancer, targets = self.account.elb, await self.balancer(), await self.target_group()
        is_another = (balancer and tags_of(balancer).get(_ADDRESS, "") != resource.address) or (
            targets and targets["Port"] != resource.server_port
        )
        if is_another:
            await self.remove(resource)
            raise NotYetError("A half-made balancer with other settings is still being deleted.")
        targets = targets or await self._make_target_group(resource)
        balancer = balancer or await self._make_balancer(resource)
        if balancer["State"]["Code"] == "failed":
            await self.remove(resource)
            reason = balancer["State"].get("Reason", "it gave no reason")
            raise KeelwrightError(f"AWS could not make the balancer at {resource}: {reason}.", "Check the address.")
        arn, targets_arn = balancer["LoadBalancerArn"], targets["TargetGroupArn"]
        attributes = [{"Key": key, "Value": value} for key, value in _TARGET_ATTRIBUTES.items()]
        await elb("ModifyTargetGroupAttributes", TargetGroupArn=targets_arn, Attributes=attributes)
        across_zones = [{"Key": "load_balancing.cross_zone.enabled", "Value": "true"}]
        await elb("ModifyLoadBalancerAttributes", LoadBalancerArn=arn, Attributes=across_zones)
        if balancer["State"]["Code"] == "provisioning":
            raise NotYetError(f"The balancer at {resource} is still being provisioned.")
        forward = [{"Type": "forward", "TargetGroupArn": targets_arn}]
        await elb("CreateListener", LoadBalancerArn=arn, Protocol="TCP", Port=resource.port, DefaultActions=forward)
        self._emit(Note(f"The balancer's name in every zone is {balancer['DNSName']}. Add it to endpoint.names."))

    async def remove(self, resource: Balancer) -> None:
        if balancer := await self.balancer():
            await self.account.elb("DeleteLoadBalancer", LoadBalancerArn=balancer["LoadBalancerArn"])
        if targets := await self.target_group():
            await self.account.elb("DeleteTargetGroup", TargetGroupArn=targets["TargetGroupArn"])

    async def _make_target_group(self, wanted: Balancer) -> Json:
        made = await self.account.elb(
            "CreateTargetGroup",
            Name=self.account.prefix,
            Protocol="TCP",
            Port=wanted.server_port,
            VpcId=self.account.vpc,
            TargetType="ip",
            HealthCheckProtocol="HTTPS",
            HealthCheckPath="/readyz",
            HealthCheckIntervalSeconds=5,
            HealthCheckTimeoutSeconds=3,
            HealthyThresholdCount=2,
            UnhealthyThresholdCount=2,
            Tags=self.account.tags("api", {}),
        )
        return dict(made["TargetGroups"][0])

    async def _make_balancer(self, wanted: Balancer) -> Json:
        subnet = subnet_with(IPv4Address(wanted.address), await subnets_of(self.account), "endpoint.address")
        made = await self.account.elb(
            "CreateLoadBalancer",
            Name=self.account.prefix,
            Type="network",
            Scheme="internal",
            SubnetMappings=[{"SubnetId": subnet.id, "PrivateIPv4Address": wanted.address}],
            SecurityGroups=await self._groups.ids(Group.BALANCER),
            Tags=self.account.tags("api", {_ADDRESS: wanted.address}),
        )
        return dict(made["LoadBalancers"][0])

    async def _listeners(self, balancer: Json) -> list[Json]:
        answer = await self.account.elb("DescribeListeners", LoadBalancerArn=balancer["LoadBalancerArn"])
        return list(answer["Listeners"])

    async def _named(self, action: str, key: str, arn: str) -> Json | None:
        try:
            (found,) = (await self.account.elb(action, Names=[self.account.prefix]))[key]
            (tags,) = (await self.account.elb("DescribeTags", ResourceArns=[found[arn]]))["TagDescriptions"]
        except CodedError as error:
            if error.aws_code.endswith("NotFound"):
                return None
            raise
        if not is_ours(self.account.spec, tags_of(tags)):
            raise KeelwrightError(
                f"{found[arn]} has the name of this cluster's balancer, but not its labels.",
                "Put the labels back, or delete it.",
                code=Code.NOT_OURS,
            )
        return {**found, **tags}


class Targets:
    def __init__(self, balancer: LoadBalancer) -> None:
        self._balancer, self._account = balancer, balancer.account
        self._changing_zones = asyncio.Lock()

    async def observe(self) -> set[Backend]:
        return {backend for backend, state in (await self._states()).items() if state != "draining"}

    async def serving(self) -> set[Backend]:
        return {backend for backend, state in (await self._states()).items() if state == "healthy"}

    async def add(self, resource: Backend) -> None:
        interface = await self._account.interface(resource.host)
        async with self._changing_zones:
            await self._cover_zone(interface)
        await self._change("RegisterTargets", await self._group(), interface)

    async def remove(self, resource: Backend) -> None:
        group = await self._group()
        await self._lengthen_draining(group["TargetGroupArn"])
        await self._change("DeregisterTargets", group, await self._account.interface(resource.host))

    async def draining(self) -> set[Backend]:
        return {backend for backend, state in (await self._states()).items() if state == "draining"}

    async def _group(self) -> Json:
        if (group := await self._balancer.target_group()) is None:
            raise NotYetError("The balancer's target group is not visible yet.")
        return group

    async def _lengthen_draining(self, arn: str) -> None:
        """Keelwright 0.1.0 set 30 s. A longer delay is the user's, and stays."""
        try:
            attributes = (await self._account.elb("DescribeTargetGroupAttributes", TargetGroupArn=arn))["Attributes"]
        except KeelwrightError as error:
            # That version did not ask for this permission.
            if error.code != Code.PERMISSION:
                raise
            attributes = []
        if not any(each["Key"] == _DELAY and int(each["Value"]) >= _DRAIN_SECONDS for each in attributes):
            longer = [{"Key": _DELAY, "Value": str(_DRAIN_SECONDS)}]
            await self._account.elb("ModifyTargetGroupAttributes", TargetGroupArn=arn, Attributes=longer)

    async def _change(self, action: str, group: Json, interface: Json) -> None:
        target = {"Id": interface["PrivateIpAddress"], "Port": group["Port"]}
        await self._account.elb(action, TargetGroupArn=group["TargetGroupArn"], Targets=[target])

    async def _cover_zone(self, interface: Json) -> None:
        """A target gets no traffic unless the balancer has a subnet in its zone."""
        if (balancer := await self._balancer.balancer()) is None:
            raise NotYetError("The balancer is not visible yet.")
        zones = balancer["AvailabilityZones"]
        if all(zone["ZoneName"] != interface["AvailabilityZone"] for zone in zones):
            mappings = [{"SubnetId": zone["SubnetId"]} | _pin_of(zone) for zone in zones]
            mappings.append({"SubnetId": interface["SubnetId"]})
            await self._account.elb("SetSubnets", LoadBalancerArn=balancer["LoadBalancerArn"], SubnetMappings=mappings)

    async def _states(self) -> dict[Backend, str]:
        if (group := await self._balancer.target_group()) is None:
            return {}
        hosts = {each["PrivateIpAddress"]: host for host, each in (await self._account.interfaces()).items()}
        answer = await self._account.elb("DescribeTargetHealth", TargetGroupArn=group["TargetGroupArn"])
        return {
            Backend(hosts[each["Target"]["Id"]]): each["TargetHealth"]["State"]
            for each in answer["TargetHealthDescriptions"]
            if each["Target"]["Id"] in hosts and each["TargetHealth"].get("Reason") != "Target.NotRegistered"
        }


def _pin_of(zone: Json) -> dict[str, str]:
    key = "PrivateIPv4Address"
    return next(({key: each[key]} for each in zone.get("LoadBalancerAddresses", ()) if each.get(key)), {})
