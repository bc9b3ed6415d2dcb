"""What a machine series can and cannot do. The API does not say, until it refuses an instance."""

import re

from keelwright.model.spec.provider import Provider

_WITHOUT_HYPERDISK = ("a2", "c2", "c2d", "e2", "f1", "g1", "g2", "n1", "n2", "n2d", "t2a", "t2d")
_WITHOUT_STANDARD_DISKS = ("a3", "c3", "c3d", "g2", "h3", "m3", "z3")
_NOT_BOOTABLE = ("hyperdisk-extreme", "hyperdisk-ml", "hyperdisk-throughput", "local-ssd")
_WITH_GPUS = ("a2", "a3", "a4", "a4x", "g2", "g4")
_IN_COMMON_QUOTA = ("e2", "f1", "g1", "n1")


def series_of(machine_type: str) -> str:
    series = machine_type.partition("-")[0]
    return "n1" if series == "custom" else series


def takes_only_hyperdisk(machine_type: str) -> bool:
    """The fourth generation, such as N4 and C4A, and presumably those after it."""
    is_recent = re.fullmatch("[a-z][4-9][a-z]?", series_of(machine_type))
    return bool(is_recent) or machine_type.endswith("-metal") or machine_type.startswith("a3-ultra")


def default_disk_type(machine_type: str) -> str:
    return "hyperdisk-balanced" if takes_only_hyperdisk(machine_type) else "pd-ssd"


def disk_type_for(settings: Provider, machine_type: str) -> str:
    return settings.disk_type or default_disk_type(machine_type)


def can_attach(machine_type: str, disk_type: str) -> bool:
    """False only for what is known not to work."""
    if disk_type.startswith("hyperdisk-balanced"):
        return series_of(machine_type) not in _WITHOUT_HYPERDISK
    if disk_type == "pd-standard" and series_of(machine_type) in _WITHOUT_STANDARD_DISKS:
        return False
    return not (disk_type.startswith("pd-") and takes_only_hyperdisk(machine_type))


def can_boot_from(disk_type: str) -> bool:
    return disk_type not in _NOT_BOOTABLE


def can_migrate_live(machine_type: str) -> bool:
    return not (series_of(machine_type) in _WITH_GPUS or machine_type.endswith("-metal"))


def cpu_quota_of(machine_type: str) -> str:
    series = series_of(machine_type)
    return "CPUS" if series in _IN_COMMON_QUOTA else f"{series.upper()}_CPUS"
