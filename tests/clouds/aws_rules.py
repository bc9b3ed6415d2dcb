"""What AWS refuses and moto accepts: missing permissions, and volumes and instances that cannot exist.

The rules come from EC2's API description in botocore, and from the page "Elastic Load Balancing API permissions".
"""

from dataclasses import dataclass

_NETWORK = ("ec2:DescribeInternetGateways", "ec2:DescribeVpcs")
# The permissions that a call needs besides its own. That page lacks GetSecurityGroupsForVpc, which AWS's errors name.
_DEPENDENT = {
    "CreateLoadBalancer": (
        *_NETWORK,
        *("ec2:DescribeAccountAttributes", "ec2:DescribeAddresses", "ec2:DescribeSecurityGroups"),
        *("ec2:DescribeSubnets", "ec2:GetSecurityGroupsForVpc", "iam:CreateServiceLinkedRole"),
    ),
    "CreateTargetGroup": _NETWORK,
    "RegisterTargets": (*_NETWORK, "ec2:DescribeInstances", "ec2:DescribeSubnets"),
    "SetSubnets": ("ec2:DescribeSubnets",),
}
_IOPS_PER_GIB = {"io1": 50, "io2": 1000}


class RefusalError(Exception):
    def __init__(self, code, message="refused", status=400):
        self.status, self.code, self.message = status, code, message


def permissions_for(form, is_ec2):
    action = form["Action"]
    needed = [f"{'ec2' if is_ec2 else 'elasticloadbalancing'}:{action}", *_DEPENDENT.get(action, ())]
    if any(key.startswith("TagSpecification.") for key in form):
        needed.append("ec2:CreateTags")
    if any(key.startswith("Tags.member.") for key in form):
        needed.append("elasticloadbalancing:AddTags")
    return needed + ["iam:PassRole"] * ("IamInstanceProfile.Name" in form)


@dataclass
class Image:
    """A public one, of another owner."""

    architecture: str = "x86_64"
    state: str = "available"
    is_deprecated: bool = False
    size: int = 8
    has_ena: bool = True
    boot_mode: str = "uefi-preferred"

    def is_listed(self, form):
        if self.is_deprecated and form.get("IncludeDeprecated") != "true":
            return False
        return self.state != "disabled" or form.get("IncludeDisabled") == "true"

    def xml(self, name):
        root = f"<item><deviceName>/dev/xvda</deviceName><ebs><volumeSize>{self.size}</volumeSize></ebs></item>"
        fields = {"imageId": name, "imageState": self.state, "architecture": self.architecture}
        fields |= {"rootDeviceType": "ebs", "rootDeviceName": "/dev/xvda", "virtualizationType": "hvm"}
        fields |= {"enaSupport": str(self.has_ena).lower(), "bootMode": self.boot_mode, "blockDeviceMapping": root}
        return "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())


def require_volume(kind, size, iops):
    if kind in _IOPS_PER_GIB and iops is None:
        raise RefusalError("InvalidParameterCombination", f"The parameter iops must be specified for {kind} volumes.")
    if kind in ("gp2", "standard", "st1", "sc1") and iops:
        raise RefusalError("InvalidParameterCombination", f"The parameter iops is not supported for {kind} volumes.")
    if kind in _IOPS_PER_GIB and int(iops) > _IOPS_PER_GIB[kind] * int(size):
        raise RefusalError("InvalidParameterValue", "Iops to volume size ratio is too high")


def require_launch(form, image, zone):
    """moto carries AWS's own data on instance types."""
    from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES

    name, root = form["InstanceType"], "BlockDeviceMapping.1.Ebs."
    if image is None or image.state != "available":
        raise RefusalError("InvalidAMIID.NotFound", f"The image id '[{form['ImageId']}]' does not exist")
    if name not in INSTANCE_TYPES:
        raise RefusalError("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
    if image.architecture not in INSTANCE_TYPES[name]["ProcessorInfo"]["SupportedArchitectures"]:
        raise RefusalError("InvalidParameterValue", "The architectures of the instance type and the AMI do not match.")
    offers = INSTANCE_TYPE_OFFERINGS["availability-zone"][zone[:-1]]
    if not any(each["InstanceType"] == name and each["Location"] == zone for each in offers):
        raise RefusalError("Unsupported", f"Your requested instance type ({name}) is not supported in {zone}.")
    if int(form[root + "VolumeSize"]) < image.size:
        raise RefusalError("InvalidBlockDeviceMapping", "The volume is smaller than the snapshot")
    require_volume(form[root + "VolumeType"], form[root + "VolumeSize"], form.get(root + "Iops"))
