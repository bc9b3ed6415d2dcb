"""The limits of AWS's volume types, from EC2's API reference. A type that is not listed has none that we check."""

from dataclasses import dataclass

DEFAULT_TYPE = "gp3"
# No instance boots from these.
NOT_BOOTABLE = ("st1", "sc1")
WITHOUT_IOPS = ("gp2", "standard")
LARGEST_STANDARD_GIB = 1024
# What gp3 gives at any size.
BASELINE_IOPS = 3000


@dataclass(frozen=True)
class IopsLimits:
    least: int
    most: int
    per_gib: int | None = None
    # Whether AWS has no default, and refuses a request that names no rate.
    is_required: bool = False

    def most_at(self, size: int) -> int:
        return max(self.least, min(self.most, self.per_gib * size)) if self.per_gib else self.most


IOPS = {
    "gp3": IopsLimits(BASELINE_IOPS, 80_000, 500),
    "gp3a": IopsLimits(1000, 80_000),
    "io1": IopsLimits(100, 64_000, 50, is_required=True),
    "io2": IopsLimits(100, 256_000, 1000, is_required=True),
    "io2a": IopsLimits(100, 256_000, is_required=True),
}


def iops_for(disk_type: str, size: int, asked: int | None) -> int | None:
    """None leaves the rate to AWS."""
    limits = IOPS.get(disk_type)
    return asked or (min(BASELINE_IOPS, limits.most_at(size)) if limits and limits.is_required else None)
