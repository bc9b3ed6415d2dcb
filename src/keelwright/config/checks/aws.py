"""The provider's fields that only AWS has, and the limits of its volumes."""

from collections.abc import Iterator

from keelwright.config.draft import Draft, Mistake
from keelwright.model.catalog import ebs
from keelwright.model.spec.aws import iops
from keelwright.model.spec.provider import Provider, cloud_name, disk_size


def check(file: Draft, kind: str) -> Iterator[Mistake]:
    provider = file["provider"]
    if kind == "aws":
        yield from _disks(provider)
        return
    for field in (provider[name] for name in ("diskIops", "instanceProfile", "metadataHopLimit")):
        if field.given:
            yield field.mistake("Only the aws provider uses this field.", "Remove it.", provider["type"])


def _disks(provider: Draft) -> Iterator[Mistake]:
    kind, rate, defaults = provider["diskType"], provider["diskIops"], Provider()
    name = kind.read(cloud_name, ebs.DEFAULT_TYPE)
    if name in ebs.NOT_BOOTABLE:
        yield kind.mistake(f"No instance boots from a {name} volume.", "Use gp3, gp2, io1 or io2.")
    sizes = {
        key: size
        for key, default in (("rootDiskSize", defaults.root_disk_size), ("stateDiskSize", defaults.state_disk_size))
        if (size := provider[key].read(disk_size, default))
    }
    for key in (key for key, size in sizes.items() if name == "standard" and size > ebs.LARGEST_STANDARD_GIB):
        message = f"A standard volume has at most {ebs.LARGEST_STANDARD_GIB} GiB."
        yield provider[key].mistake(message, "Make it smaller, or use gp3.", kind)
    if (asked := rate.read(iops)) is None or not sizes:
        return
    if name in ebs.WITHOUT_IOPS:
        yield rate.mistake(f"A {name} volume takes no IOPS.", "Remove it, or use gp3, io1 or io2.", kind)
    elif limits := ebs.IOPS.get(str(name)):
        key = min(sizes, key=sizes.__getitem__)
        most = limits.most_at(sizes[key])
        if not limits.least <= asked <= most:
            larger = ", or make the disks larger" * (most < asked <= limits.most)
            message = f"At {sizes[key]} GiB ({key}), {name} takes from {limits.least} to {most} IOPS."
            yield rate.mistake(message, f"Give a number in that range{larger}.", kind, provider[key])
