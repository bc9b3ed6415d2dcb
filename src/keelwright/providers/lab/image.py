"""The Debian root file system that all lab hosts boot from, built once and cached."""

import hashlib
import shutil
from pathlib import Path

from keelwright import hostscripts
from keelwright.files import exclusively
from keelwright.model.catalog.versions import LAB_IMAGE
from keelwright.model.reports.events import Emit, Note
from keelwright.providers.lab.guest import Guest, require_qemu
from keelwright.providers.lab.programs import require_binaries, run

SUITES = {"debian12": "bookworm", "debian13": "trixie"}

BARE = "openssh-server sudo systemd systemd-sysv"
# What Keelwright would install, since a lab host reaches no mirror. Kubernetes, etcd and the runtime arrive over SSH.
PREPARED = (
    "ca-certificates conntrack curl dbus e2fsprogs haproxy iproute2 iptables keepalived libseccomp2 nftables "
    "openssh-server procps sudo systemd systemd-sysv zstd"
)

# These would touch the kernel that the hosts share with the workstation, or try the internet.
MASKED_UNITS = (
    "systemd-sysctl.service systemd-modules-load.service systemd-binfmt.service systemd-pstore.service "
    "systemd-random-seed.service proc-sys-fs-binfmt_misc.automount sys-kernel-debug.mount "
    "sys-kernel-tracing.mount sys-kernel-config.mount dev-hugepages.mount console-getty.service "
    "getty@tty1.service getty-static.service apt-daily.timer apt-daily-upgrade.timer fstrim.timer"
)

# NetworkManager is installed and left off, for whoever wants to rehearse with it.
GUEST = (
    "apparmor dbus e2fsprogs initramfs-tools kmod linux-image-cloud-amd64 needrestart network-manager "
    "systemd-resolved udev"
)


def ensure_image(cache: Path, emit: Emit, name: str | None = None, machine_type: str | None = None) -> Path:
    system, *labels = (name or LAB_IMAGE).split("-")
    suite, packages = SUITES[system], BARE if labels[:1] == ["bare"] else PREPARED
    setup, title = "lab-image.sh", name or LAB_IMAGE
    if machine_type == Guest.type:
        require_qemu()
        packages, setup, title = f"{packages} {GUEST}", "lab-guest-image.sh", f"{title} for guests"
    # The scripts' text is part of the cache key, so a change to it builds new images.
    finish = hostscripts.template(f"provision/{setup}", MASKED_UNITS=MASKED_UNITS)
    finish += hostscripts.call("provision/lab-anonymize.sh")
    recipe = hashlib.sha256(f"{suite} {packages} {finish}".encode()).hexdigest()[:12]
    image = cache / "lab-images" / f"{suite}-{recipe}"
    with exclusively(image.with_suffix(".lock")):
        if not image.exists():
            require_binaries({"mmdebstrap": "mmdebstrap"})
            emit(Note(f"Building the lab's image {title}. This happens once, and takes about a minute."))
            draft = image.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            # In namespaces of its own, a killed build takes its processes and mounts with it.
            run(
                *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
                *("mmdebstrap", "--quiet", "--variant=minbase", f"--include={packages}", suite, draft),
            )
            run("sh", "-s", draft, stdin=finish)
            draft.rename(image)
    return image
