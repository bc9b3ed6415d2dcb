"""The requests that make volumes and instances. The check before a replacement sends the same ones as a dry run."""

from collections.abc import Mapping

from keelwright.errors import InputError
from keelwright.model.catalog import ebs
from keelwright.model.instance_options import instance_options
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import Option
from keelwright.providers.aws.account import Account, Json
from keelwright.providers.aws.instance_options import DEFAULT_HOP_LIMIT, tags_for
from keelwright.providers.cloud.api import HOST


async def image_of(account: Account, settings: Provider) -> Json:
    # A deprecated image still boots, and public ones are deprecated after two years.
    found = await account.listed(
        "DescribeImages", "Images", {"image-id": str(settings.image)}, IncludeDeprecated=True, IncludeDisabled=True
    )
    if not found:
        raise InputError(
            f"provider.image: {settings.region} has no image {settings.image} that this account may use.",
            "Name another. An image has a different id in each region, and its owner can withdraw it.",
        )
    if found[0]["State"] != "available":
        raise InputError(
            f"provider.image: {settings.image} is {found[0]['State']}, so no instance can boot it.", "Name another."
        )
    return found[0]


def volume_settings(settings: Provider, size: int) -> Json:
    kind = settings.disk_type or ebs.DEFAULT_TYPE
    iops = ebs.iops_for(kind, size, settings.disk_iops)
    return {"VolumeType": kind, "Encrypted": True} | ({"Iops": iops} if iops else {})


def launch_parameters(
    account: Account, host: Host, settings: Provider, image: Json, interface: str, labels: Mapping[str, str]
) -> Json:
    size, options = settings.root_disk_size, instance_options(settings, host)
    root = volume_settings(settings, size) | {"VolumeSize": size, "DeleteOnTermination": True}
    hop_limit = int(options.get(Option.HOP_LIMIT, DEFAULT_HOP_LIMIT))
    labels = {HOST: host.name, **labels, **tags_for(account, options)}
    return {
        "ImageId": settings.image,
        "InstanceType": host.machine_type or settings.machine_type,
        "MinCount": 1,
        "MaxCount": 1,
        "NetworkInterfaces": [{"DeviceIndex": 0, "NetworkInterfaceId": interface}],
        "BlockDeviceMappings": [{"DeviceName": image["RootDeviceName"], "Ebs": root}],
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": hop_limit},
        "TagSpecifications": [
            account.tagged("instance", host.name, labels),
            account.tagged("volume", f"{host.name}-root", {}),
        ],
    } | ({"IamInstanceProfile": {"Name": options[Option.PROFILE]}} if Option.PROFILE in options else {})
