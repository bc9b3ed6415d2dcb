# ruff: noqa: N802
"""moto's server, behind what AWS does and moto does not.

That is: client tokens, resources that are in use or in another zone, pages, listings that lag, a balancer's own
address, its draining, an instance's profile, and the console. `aws_rules` has more.
"""

import base64
import copy
import os
import re
from functools import cache
from ipaddress import IPv4Network
from urllib.parse import parse_qsl
from xml.etree import ElementTree

from tests.clouds.aws_rules import Image, RefusalError, permissions_for, require_launch, require_volume
from tests.clouds.weather import Server

REGION = "eu-central-1"
ZONES = tuple(REGION + letter for letter in "abc")
PAGE = 3
_ACCOUNT = "123456789012"
# The balancer's clock moves on whenever the targets' health is asked for. A deregistered target is still sent new
# connections for two minutes, however short the target group's delay is.
_SECONDS_PER_QUESTION, _SECONDS_TO_PROPAGATE = 40, 120
DELAY = "deregistration_delay.timeout_seconds"
# The element that holds each listing, and the one that identifies an item in it.
_LISTINGS = {
    "DescribeInstances": ("reservationSet", "instanceId"),
    "DescribeVolumes": ("volumeSet", "volumeId"),
    "DescribeNetworkInterfaces": ("networkInterfaceSet", "networkInterfaceId"),
    "DescribeAddresses": ("addressesSet", "allocationId"),
    "DescribeSecurityGroups": ("securityGroupInfo", "groupId"),
    "DescribeSubnets": ("subnetSet", "subnetId"),
}
_MADE = {
    "RunInstances": "instanceId",
    "CreateVolume": "volumeId",
    "CreateNetworkInterface": "networkInterfaceId",
    "AllocateAddress": "allocationId",
    "CreateSecurityGroup": "groupId",
}
_TROUBLES = {
    "throttled": (503, "RequestLimitExceeded", "Request limit exceeded."),
    "broken": (500, "InternalError", "An internal error has occurred"),
    "failed": (503, "Unavailable", "The server is overloaded"),
    "denied": (403, "UnauthorizedOperation", "You are not authorized. Encoded authorization failure message: xyz"),
    "quota": (400, "VcpuLimitExceeded", "You have requested more vCPU capacity than your current vCPU limit of 8"),
}


@cache
def _moto(service):
    os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
    from moto.core import responses
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.test import Client

    # To find the service and its method anew for each request took a fifth of moto's time.
    responses.method_names_from_class = cache(responses.method_names_from_class)
    return Client(create_backend_app(service), use_cookies=False)


def _value(xml, tag):
    return re.search(f"<{tag}>([^<]*)<", xml)[1]


class Aws(Server):
    content_type, machine_types = "text/xml", ("m6i.large", "m6i.xlarge")

    def __init__(self, backing, subnet=IPv4Network("10.0.0.0/24")):  # noqa: B008
        super().__init__()
        _moto("ec2")
        from moto.ec2.models import ec2_backends
        from moto.ec2.models.amis import Ami
        from moto.elbv2.models import elbv2_backends

        for backends in (ec2_backends, elbv2_backends):
            backends[_ACCOUNT].reset()
        self.ec2, self.elb = ec2_backends[_ACCOUNT][REGION], elbv2_backends[_ACCOUNT][REGION]
        self.backing, self.vpc = backing, self.ec2.create_vpc(str(subnet)).id
        for zone, span in zip(ZONES, subnet.subnets(2), strict=False):
            self.ec2.create_subnet(self.vpc, str(span), availability_zone=zone)
        self.images = ("ami-0aaaaaaaaaaaaaaaa", "ami-0bbbbbbbbbbbbbbbb")
        self.ec2.amis.update({name: Ami(self.ec2, name, name=name, owner_id=_ACCOUNT) for name in self.images})
        self.catalog = {name: Image() for name in self.images}
        self._tokens, self._hidden_until, self._pins, self._due, self._listings = {}, {}, {}, [], {}
        self._seconds, self._deregistered = 0, {}
        # The permissions that the caller has, or None for all, and those that its calls have needed.
        self.policy, self.needed = None, set()
        # The account's instance profiles, and by instance its profile and its metadata hop limit.
        self.profiles, self.profile_of, self.hop_limit_of = {"Masters", "nodes"}, {}, {}
        # Whether instances are ended as soon as they are made, as when a zone has no room.
        self.ends_instances = False
        self._given = set()
        self._given = set(self.inventory())

    def settings(self):
        place = {"type": "aws", "region": REGION, "network": self.vpc}
        return place | {"image": self.images[0], "machineType": self.machine_types[0]}

    def environment(self, folder):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
        }

    def inventory(self):
        with self.lock:
            self._finish(everything=True)
            found = [(kind, name) for kind, things in self._things().items() for name in things]
            found += [("groups", name) for name in self.ec2.groups[self.vpc]]
            found += [("routes", f"{table} {pods}") for table, pods, _ in self._routes()]
            found += [("balancers", arn) for arn in self.elb.load_balancers]
            found += [("target groups", arn) for arn in self.elb.target_groups]
            return sorted(set(found) - self._given)

    def forget_the_past(self):
        self.ec2.reservations.clear()
        self.ec2.tags.clear()
        self._listings.clear()

    def of_host(self, host):
        kinds = {"instances": "instance", "disks": "disk", "interfaces": "internal", "externals": "external"}
        return {
            kinds[kind]: name
            for kind, things in self._things().items()
            for name in things
            if self.ec2.tags.get(name, {}).get("keelwright-host") == host
        }

    def zone_of(self, host):
        return self.ec2.volumes[self.of_host(host)["disk"]].zone.name

    def terminate(self, host):
        self._end(self.ec2.get_instance(self.of_host(host)["instance"]))

    def stop(self, host):
        self.ec2.get_instance(self.of_host(host)["instance"]).stop()

    def _things(self):
        return {
            "instances": [each.id for each in self.ec2.all_instances() if each.state != "terminated"],
            "disks": list(self.ec2.volumes),
            "interfaces": list(self.ec2.enis),
            "externals": [each.allocation_id for each in self.ec2.addresses],
        }

    def _routes(self):
        tables = self.ec2.route_tables.values()
        return [(t.id, r.destination_cidr_block, r.interface) for t in tables for r in t.routes if r.interface]

    def answer(self, verb, target, headers, raw):
        form = dict(parse_qsl(raw.decode(), keep_blank_values=True))
        action, is_ec2 = form["Action"], "/ec2/" in headers["Authorization"]
        trouble = self.weather.trouble(action, not action.startswith(("Describe", "Get")))
        if trouble == "dead":
            return None
        self._finish()
        try:
            if trouble in _TROUBLES:
                status, code, message = _TROUBLES[trouble]
                raise RefusalError(code, message, status)
            self._authorize(form, is_ec2)
            status, xml = self._idempotent(form, lambda: self._serve(form, headers, raw))
        except RefusalError as no:
            error = f"<Error><Code>{no.code}</Code><Message>{no.message}</Message></Error>"
            status = no.status
            xml = f"<Response><Errors>{error}</Errors></Response>" if is_ec2 else f"<Failure>{error}</Failure>"
        if not action.startswith(("Describe", "Get")):
            self._listings.clear()
        self._wire()
        return None if trouble == "lost" else (status, xml.encode())

    def _authorize(self, form, is_ec2):
        for permission in permissions_for(form, is_ec2):
            self.needed.add(permission)
            if self.policy is not None and permission not in self.policy:
                code = "UnauthorizedOperation" if is_ec2 else "AccessDenied"
                raise RefusalError(code, f"User: ann is not authorized to perform: {permission}", 403)
        if form.get("DryRun") == "true":
            # Only permissions are promised to be checked. A missing profile has no role to pass.
            self._require_profile(form)
            raise RefusalError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)

    def _idempotent(self, form, serve):
        """A token outlives what it made."""
        if form["Action"] not in ("RunInstances", "CreateVolume", "CreateNetworkInterface"):
            return serve()
        assert len(form["ClientToken"]) <= 64
        if (key := (form["Action"], form["ClientToken"])) not in self._tokens:
            if (answer := serve())[0] != 200:
                return answer
            self._tokens[key] = form, answer
        if self._tokens[key][0] != form:
            raise RefusalError("IdempotentParameterMismatch")
        return self._tokens[key][1]

    def _serve(self, form, headers, raw):
        action = form["Action"]
        if early := getattr(self, f"_before_{action}", lambda _: None)(form):
            return 200, early
        # Pages and profiles are handled here. moto overlooks a root volume's IOPS, and then misses them.
        raw = re.sub(rb"&(NextToken|IamInstanceProfile\.Name|BlockDeviceMapping\.1\.Ebs\.VolumeType)=[^&]*", b"", raw)
        status, xml = self._ask_moto(headers, raw)
        if status != 200:
            return status, xml
        if action in _MADE:
            self._hidden_until[_value(xml, _MADE[action])] = self.weather.delay()
        if action in _LISTINGS:
            xml = self._page(xml, form, *_LISTINGS[action])
        return 200, getattr(self, f"_after_{action}", lambda *_: None)(form, xml) or xml

    def _ask_moto(self, headers, raw):
        if not (self.changes_only_by_calls and raw in self._listings):
            kept = {name: headers[name] for name in ("Authorization", "Content-Type")}
            response = _moto("ec2" if "/ec2/" in kept["Authorization"] else "elbv2").post("/", data=raw, headers=kept)
            assert response.status_code < 500, response.text
            self._listings[raw] = response.status_code, response.text
        return self._listings[raw]

    def _page(self, xml, form, holder, key):
        root = ElementTree.fromstring(re.sub(' xmlns="[^"]*"', "", xml))
        if (listing := root.find(holder)) is None:
            return xml
        items = sorted(((item.findtext(f".//{key}"), item) for item in listing), key=lambda pair: pair[0])
        after = form.get("NextToken", "")
        rest = [(n, item) for n, item in items if n > after and self._hidden_until.get(n, 0) <= self.weather.now]
        size = len(rest) if form["Action"] == "DescribeAddresses" else PAGE
        listing[:] = [item for _, item in rest[:size]]
        for token in root.findall("nextToken"):
            root.remove(token)
        if len(rest) > size:
            ElementTree.SubElement(root, "nextToken").text = rest[size - 1][0]
        return ElementTree.tostring(root, encoding="unicode")

    def _finish(self, everything=False):
        while self._due and (everything or self._due[0][0] <= self.weather.now):
            self._due.pop(0)[1]()
            self._listings.clear()

    def _interface(self, name):
        if name not in self.ec2.enis:
            raise RefusalError("InvalidNetworkInterfaceID.NotFound")
        return self.ec2.enis[name]

    def _require_free(self, address, code):
        if address in (*self._pins.values(), *(each.private_ip_address for each in self.ec2.enis.values())):
            raise RefusalError(code, f"The address {address} is in use.")

    def _end(self, instance):
        self.backing.terminate(instance.id)
        interfaces = list(instance.nics.values())
        instance.terminate()
        # moto leaves the interfaces attached, and cannot describe an instance without one.
        instance.nics = {0: copy.copy(interfaces[0])}
        for interface in interfaces:
            interface.instance, interface.attachment_id, interface.status = None, None, "available"

    def _wire(self):
        routes = {pods: interface.private_ip_address for _, pods, interface in self._routes()}
        listeners = {}
        for arn, balancer in self.elb.load_balancers.items():
            for listener in balancer.listeners.values():
                group = self.elb.target_groups[listener.default_actions[0].data["TargetGroupArn"]]
                behind = [(each["Id"], int(each["Port"])) for each in group.targets.values()]
                behind += [(each, int(group.port)) for each in self._left_within(group.arn, _SECONDS_TO_PROPAGATE)]
                zones = {subnet.availability_zone for subnet in balancer.subnets}
                served = {e.private_ip_address for e in self.ec2.enis.values() if e.subnet.availability_zone in zones}
                pinned = next(address for (owner, _), address in self._pins.items() if owner == arn)
                listeners[pinned, int(listener.port)] = sorted(each for each in behind if each[0] in served)
        self.backing.wire(routes, listeners)

    def _left_within(self, group, seconds):
        return [at[1] for at, when in self._deregistered.items() if at[0] == group and self._seconds < when + seconds]

    def _require_profile(self, form):
        if (name := form.get("IamInstanceProfile.Name")) not in (None, *self.profiles):
            raise RefusalError("InvalidParameterValue", f"Value ({name}) for iamInstanceProfile.name is invalid.")

    def _profile_xml(self, instance):
        arn = f"arn:aws:iam::{_ACCOUNT}:instance-profile/teams/{self.profile_of[instance]}"
        return f"<iamInstanceProfile><arn>{arn}</arn></iamInstanceProfile>"

    def _after_DescribeInstances(self, form, xml):
        root = ElementTree.fromstring(xml)
        for item in root.findall("reservationSet/item/instancesSet/item"):
            name = item.findtext("instanceId")
            item[:] = [each for each in item if each.tag not in ("metadataOptions", "iamInstanceProfile")]
            hops = f"<httpPutResponseHopLimit>{self.hop_limit_of[name]}</httpPutResponseHopLimit>"
            item.append(ElementTree.fromstring(f"<metadataOptions>{hops}</metadataOptions>"))
            item.extend([ElementTree.fromstring(self._profile_xml(name))] if self.profile_of[name] else [])
        return ElementTree.tostring(root, encoding="unicode")

    def _before_DescribeIamInstanceProfileAssociations(self, form):
        name, item = form["Filter.1.Value.1"], ""
        if self.profile_of[name]:
            link = f"<associationId>{name}/{self.profile_of[name]}</associationId><state>associated</state>"
            item = f"<item>{link}{self._profile_xml(name)}</item>"
        return f"<Response><iamInstanceProfileAssociationSet>{item}</iamInstanceProfileAssociationSet></Response>"

    def _before_AssociateIamInstanceProfile(self, form):
        self._require_profile(form)
        if self.profile_of[form["InstanceId"]]:
            raise RefusalError("IncorrectState", "There is an existing association")
        self.profile_of[form["InstanceId"]] = form["IamInstanceProfile.Name"]
        return "<Response/>"

    def _before_ReplaceIamInstanceProfileAssociation(self, form):
        self._require_profile(form)
        instance, _, profile = form["AssociationId"].partition("/")
        if self.profile_of[instance] != profile:
            raise RefusalError("InvalidAssociationID.NotFound")
        self.profile_of[instance] = form.get("IamInstanceProfile.Name")
        return "<Response/>"

    def _before_DisassociateIamInstanceProfile(self, form):
        return self._before_ReplaceIamInstanceProfileAssociation(form)

    def _before_ModifyInstanceMetadataOptions(self, form):
        self.hop_limit_of[form["InstanceId"]] = int(form["HttpPutResponseHopLimit"])
        return "<Response/>"

    def _before_DescribeImages(self, form):
        image = self.catalog.get(name := form["Filter.1.Value.1"])
        item = f"<item>{image.xml(name)}</item>" if image and image.is_listed(form) else ""
        return f"<Response><imagesSet>{item}</imagesSet></Response>"

    def _before_CreateVolume(self, form):
        require_volume(form["VolumeType"], form["Size"], form.get("Iops"))

    def _before_CreateNetworkInterface(self, form):
        self._require_free(form["PrivateIpAddress"], "InvalidIPAddress.InUse")

    def _before_DeleteNetworkInterface(self, form):
        interface = self._interface(form["NetworkInterfaceId"])
        if interface.instance:
            raise RefusalError("InvalidNetworkInterface.InUse")

    def _before_RunInstances(self, form):
        interface = self._interface(form["NetworkInterface.1.NetworkInterfaceId"])
        if interface.instance:
            raise RefusalError("InvalidNetworkInterface.InUse")
        require_launch(form, self.catalog.get(form["ImageId"]), interface.subnet.availability_zone)
        self._require_profile(form)
        assert len(base64.b64decode(form["UserData"])) <= 16384
        # moto would claim the interface's address a second time.
        interface.subnet._subnet_ips.pop(interface.private_ip_address, None)

    def _after_RunInstances(self, form, xml):
        instance = self.ec2.get_instance(_value(xml, "instanceId"))
        address = self._interface(form["NetworkInterface.1.NetworkInterfaceId"]).private_ip_address
        script = base64.b64decode(form["UserData"]).decode()
        self.backing.launch(instance.id, self.ec2.tags[instance.id]["keelwright-host"], address, script)
        self.profile_of[instance.id] = form.get("IamInstanceProfile.Name")
        self.hop_limit_of[instance.id] = int(form["MetadataOptions.HttpPutResponseHopLimit"])
        instance._state.name = "pending"
        self._due.append((self.weather.delay(), lambda: self._come_up(instance)))

    def _come_up(self, instance):
        if self.ends_instances:
            self._end(instance)
            instance.state_reason = type(instance.state_reason)("Internal error on launch", "Server.InternalError")
        elif instance.state == "pending":
            instance._state.name = "running"

    def _before_TerminateInstances(self, form):
        instance = self.ec2.get_instance(form["InstanceId.1"])
        if instance.state not in ("shutting-down", "terminated"):
            instance._state.name = "shutting-down"
            self._due.append((self.weather.delay(), lambda: self._end(instance)))
        return "<TerminateInstancesResponse/>"

    def _before_AttachVolume(self, form):
        volume, instance = self.ec2.volumes[form["VolumeId"]], self.ec2.get_instance(form["InstanceId"])
        if volume.attachment:
            raise RefusalError("VolumeInUse")
        if instance.state != "running":
            raise RefusalError("IncorrectState")
        if volume.zone.name != instance.nics[0].subnet.availability_zone:
            raise RefusalError("InvalidVolume.ZoneMismatch")

    def _after_AttachVolume(self, form, xml):
        serial = form["VolumeId"].replace("-", "")
        device = f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{serial}"
        self.backing.attach(form["InstanceId"], form["VolumeId"], device)

    def _after_DeleteVolume(self, form, xml):
        self.backing.delete_disk(form["VolumeId"])

    def _before_GetConsoleOutput(self, form):
        output = base64.b64encode(self.backing.console(form["InstanceId"]).encode()).decode()
        return f"<GetConsoleOutputResponse><output>{output}</output></GetConsoleOutputResponse>"

    def _before_ReleaseAddress(self, form):
        if any(each.association_id and each.allocation_id == form["AllocationId"] for each in self.ec2.addresses):
            raise RefusalError("InvalidIPAddress.InUse")

    def _before_DeleteSecurityGroup(self, form):
        name, groups = form["GroupId"], self.ec2.groups[self.vpc].values()
        users = [group.id for each in self.ec2.enis.values() for group in each.group_set]
        users += [group for each in self.elb.load_balancers.values() for group in each.security_groups]
        users += [(r.source_group or {}).get("GroupId") for g in groups if g.id != name for r in g.ingress_rules]
        if name in users:
            raise RefusalError("DependencyViolation")

    def _before_CreateLoadBalancer(self, form):
        if any(each.name == form["Name"] for each in self.elb.load_balancers.values()):
            raise RefusalError("DuplicateLoadBalancerName")
        assert len(form["Name"]) <= 32
        self._require_free(form["SubnetMappings.member.1.PrivateIPv4Address"], "InvalidConfigurationRequest")

    def _after_CreateLoadBalancer(self, form, xml):
        place = _value(xml, "LoadBalancerArn"), form["SubnetMappings.member.1.SubnetId"]
        self._pins[place] = form["SubnetMappings.member.1.PrivateIPv4Address"]
        return self._after_DescribeLoadBalancers(form, xml)

    def _after_DescribeLoadBalancers(self, form, xml):
        xml = re.sub("<LoadBalancerAddresses/>|<LoadBalancerAddresses>.*?</LoadBalancerAddresses>", "", xml)
        for (arn, subnet), address in self._pins.items():
            pin = f"<LoadBalancerAddresses><member><PrivateIPv4Address>{address}</PrivateIPv4Address></member>"
            named = f"<SubnetId>{subnet}</SubnetId>"
            xml = xml.replace(named, f"{named}{pin}</LoadBalancerAddresses>") if arn in xml else xml
        return xml

    def _before_SetSubnets(self, form):
        mappings = {
            (form["LoadBalancerArn"], value): form.get(key.replace("SubnetId", "PrivateIPv4Address"))
            for key, value in form.items()
            if key.endswith("SubnetId")
        }
        if any(mappings.get(at) != pin for at, pin in self._pins.items() if at[0] == form["LoadBalancerArn"]):
            raise RefusalError("InvalidConfigurationRequest", "A subnet's address cannot be changed")

    def _after_DeleteLoadBalancer(self, form, xml):
        self._pins = {place: pin for place, pin in self._pins.items() if place[0] != form["LoadBalancerArn"]}

    def _before_DeregisterTargets(self, form):
        address = form["Targets.member.1.Id"]
        if self.elb.target_groups[form["TargetGroupArn"]].targets.pop(address, None):
            self._deregistered[form["TargetGroupArn"], address] = self._seconds
        return "<DeregisterTargetsResponse><DeregisterTargetsResult/></DeregisterTargetsResponse>"

    def _after_RegisterTargets(self, form, xml):
        self._deregistered.pop((form["TargetGroupArn"], form["Targets.member.1.Id"]), None)

    def _before_DescribeTargetHealth(self, form):
        if (arn := form["TargetGroupArn"]) not in self.elb.target_groups:
            raise RefusalError("TargetGroupNotFound")
        self._seconds += _SECONDS_PER_QUESTION
        self._wire()
        served = {target for behind in self.backing.listeners.values() for target in behind}
        states = dict.fromkeys(self._left_within(arn, int(self.elb.target_groups[arn].attributes[DELAY])), "draining")
        for each in self.elb.target_groups[arn].targets.values():
            target = each["Id"], int(each["Port"])
            is_healthy = target in served and self.backing.is_healthy(*target)
            states[each["Id"]] = "healthy" if is_healthy else "unhealthy" if target in served else "unused"
        members = "".join(
            f"<member><Target><Id>{name}</Id></Target><TargetHealth><State>{state}</State></TargetHealth></member>"
            for name, state in states.items()
        )
        result = f"<TargetHealthDescriptions>{members}</TargetHealthDescriptions>"
        return f"<Response><DescribeTargetHealthResult>{result}</DescribeTargetHealthResult></Response>"
