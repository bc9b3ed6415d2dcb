"""What the GCE stand-in offers, and what Compute Engine and its guest agent make of an instance."""

ROOT, REGION = "projects/shop-test", "europe-west1"
ZONES = tuple(f"{REGION}-{letter}" for letter in "bcd")
_PUBLIC = "projects/debian-cloud/global/images"
IMAGES = tuple(f"{_PUBLIC}/debian-13-v{number}" for number in (1, 2))
ARM_IMAGE, FAMILY = f"{_PUBLIC}/debian-13-arm64-v1", f"{_PUBLIC}/family/debian-13"
ACCOUNT = "nodes@shop-test.iam.gserviceaccount.com"

_PERSISTENT, _HYPERDISK = ("pd-standard", "pd-balanced", "pd-ssd"), ("hyperdisk-balanced",)
# By series: the architecture, the disks that it attaches, and its quota.
SERIES = {
    "e2": ("X86_64", _PERSISTENT, "CPUS"),
    "n2": ("X86_64", _PERSISTENT, "N2_CPUS"),
    "g2": ("X86_64", _PERSISTENT[1:], None),
    "c3": ("X86_64", _PERSISTENT[1:] + _HYPERDISK, "C3_CPUS"),
    "n4": ("X86_64", _HYPERDISK, None),
    "t2a": ("ARM64", _PERSISTENT, "T2A_CPUS"),
    "c4a": ("ARM64", _HYPERDISK, None),
}


def offered():
    """By path. The last zone has no Arm machines."""
    found = {path: {"status": "READY", "architecture": "X86_64", "diskSizeGb": "10"} for path in (*IMAGES, FAMILY)}
    found[ARM_IMAGE] = found[FAMILY] | {"architecture": "ARM64"}
    for zone in ZONES:
        found |= {f"{ROOT}/zones/{zone}/diskTypes/{name}": {} for name in (*_PERSISTENT, *_HYPERDISK)}
        for series, (architecture, _, _) in SERIES.items():
            for cpus in (2, 4, 8) if (zone, architecture) != (ZONES[-1], "ARM64") else ():
                described = {"architecture": architecture, "guestCpus": cpus}
                found[f"{ROOT}/zones/{zone}/machineTypes/{series}-standard-{cpus}"] = described
    return found


def series_of(instance):
    return instance["machineType"].rpartition("/")[2].partition("-")[0]


def metadata_of(instance):
    return {each["key"]: each["value"] for each in instance["metadata"]["items"]}


def ways_in(project_metadata, instance):
    """Who gets a login with sudo, beside the keys that the startup script has written."""
    own = metadata_of(instance)
    if own.get("enable-oslogin", project_metadata.get("enable-oslogin", "")).lower() == "true":
        return {"OS Login"}
    is_blocked = own.get("block-project-ssh-keys", "").lower() == "true"
    return {line.partition(":")[0] for line in project_metadata.get("ssh-keys", "").splitlines() if not is_blocked}
