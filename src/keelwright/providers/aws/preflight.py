"""Whether EC2 will make a machine, asked while the one that it replaces still runs."""

from collections.abc import Iterator, Sequence

from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.instance_options import instance_options
from keelwright.model.state.cloud_inventory import digest_of_keys
from keelwright.providers.aws.account import Account, CodedError, Json
from keelwright.providers.aws.launch import image_of, launch_parameters
from keelwright.providers.cloud.api import BOOTING, HOST_KEY, LOGIN_KEYS, PlannedMachine

_ARCHITECTURES = ("x86_64", "arm64")
# AWS keeps the first four addresses of a subnet, and the last.
_RESERVED = (0, 1, 2, 3, -1)


async def check_machines(account: Account, machines: Sequence[PlannedMachine]) -> None:
    images = {each.settings.image: each.settings for each in machines}
    described = {name: await image_of(account, settings) for name, settings in images.items()}
    disk_types = await account.allowed_values("VolumeType")
    for machine in machines:
        for error in _faults_in_file(machine, described[machine.settings.image], disk_types):
            raise error

    named: dict[str, str | list[str]] = {"instance-type": sorted({each.machine_type for each in machines})}
    types = {
        each["InstanceType"]: each for each in await account.listed("DescribeInstanceTypes", "InstanceTypes", named)
    }
    offers = await account.listed(
        "DescribeInstanceTypeOfferings", "InstanceTypeOfferings", named, LocationType="availability-zone"
    )
    for machine in machines:
        zones = sorted(each["Location"] for each in offers if each["InstanceType"] == machine.machine_type)
        image = described[machine.settings.image]
        for error in _faults_of_type(machine, types.get(machine.machine_type), zones, image):
            raise error

    # A dry run names the host's interface, which a new host does not have yet.
    interfaces = await account.interfaces()
    for machine in {_kind_of(each): each for each in machines if each.host.name in interfaces}.values():
        interface = interfaces[machine.host.name]["NetworkInterfaceId"]
        await _dry_run(account, machine, described[machine.settings.image], interface)


def _kind_of(machine: PlannedMachine) -> tuple[object, ...]:
    options = instance_options(machine.settings, machine.host)
    return machine.settings.image, machine.machine_type, machine.subnet.id, *options.items()


def _faults_in_file(machine: PlannedMachine, image: Json, disk_types: Sequence[str]) -> Iterator[InputError]:
    settings, host, span = machine.settings, machine.host, machine.subnet.range
    if host.address in (span[index] for index in _RESERVED):
        yield InputError(f"{host.name}: AWS reserves {host.address} in the subnet {span}.", "Give it another address.")
    if settings.disk_type not in (None, *disk_types):
        yield InputError(
            f"provider.diskType: AWS has no volume type {settings.disk_type}.",
            "Use gp3, gp2, io1 or io2. A type that is newer than the installed boto3 needs a newer boto3.",
        )
    is_linux = image.get("Platform", "").lower() != "windows" and image["Architecture"] in _ARCHITECTURES
    if not (is_linux and image["RootDeviceType"] == "ebs" and image["VirtualizationType"] == "hvm"):
        yield InputError(
            f"provider.image: {settings.image} is not a Linux image for x86_64 or arm64 that boots from EBS with HVM.",
            "Name another.",
        )
    roots = (each for each in image.get("BlockDeviceMappings", ()) if each["DeviceName"] == image["RootDeviceName"])
    size = max((each.get("Ebs", {}).get("VolumeSize", 0) for each in roots), default=0)
    if size > settings.root_disk_size:
        yield InputError(
            f"provider.rootDiskSize: {settings.image} needs {size} GiB, and this is {settings.root_disk_size}.",
            f"Make it {size} or more.",
        )


def _faults_of_type(machine: PlannedMachine, kind: Json | None, zones: list[str], image: Json) -> Iterator[InputError]:
    field, name, image_id = machine.type_field, machine.machine_type, machine.settings.image
    if kind is None:
        yield InputError(f"{field}: {machine.settings.region} has no instance type {name}.", "Correct it.")
        return
    if machine.zone not in zones:
        yield InputError(
            f"{field}: {name} is not offered in {machine.zone}, where {machine.host.name} is.",
            f"Choose another type for that host. This one is offered in {', '.join(zones) or 'no zone'}.",
        )
    if kind.get("Hypervisor") != "nitro" and not kind.get("BareMetal"):
        yield InputError(
            f"{field}: {name} is not built on Nitro, so it would not find its state disk.",
            "Choose a newer family, such as m6i or t3.",
        )
    either = "Change the image or the machine type."
    if image["Architecture"] not in (supported := kind["ProcessorInfo"]["SupportedArchitectures"]):
        has = " or ".join(supported)
        yield InputError(f"{field}: {name} is {has}, but the image {image_id} is {image['Architecture']}.", either)
    if kind["NetworkInfo"].get("EnaSupport") == "required" and not image.get("EnaSupport"):
        yield InputError(f"{field}: {name} needs an image with ENA support, which {image_id} lacks.", either)
    # An image that names no mode has its architecture's.
    mode = image.get("BootMode") or ("uefi" if image["Architecture"] == "arm64" else "legacy-bios")
    if mode != "uefi-preferred" and mode not in kind.get("SupportedBootModes", [mode]):
        yield InputError(f"{field}: {name} cannot boot with {mode}, as the image {image_id} does.", either)


async def _dry_run(account: Account, machine: PlannedMachine, image: Json, interface: str) -> None:
    """Finds what the account's policies forbid, such as this image, this type, or passing this profile's role."""
    labels = {HOST_KEY: BOOTING, LOGIN_KEYS: digest_of_keys(machine.settings.ssh_keys)}
    parameters = launch_parameters(account, machine.host, machine.settings, image, interface, labels)
    try:
        await account.ec2("RunInstances", DryRun=True, **parameters)
    except CodedError as error:
        # The old instance still has the interface.
        if "InUse" not in error.aws_code:
            raise
    except KeelwrightError as error:
        if error.code != Code.CLOUD:
            raise
        raise InputError(f"{machine.host.name}: in a dry run, {error.message}", error.remedy) from None
