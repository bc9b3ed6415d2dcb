"""What hosts need of their system, and the packages that bring it."""

from collections.abc import Iterable, Set

from keelwright.model import paths

# Holds a file for each optional package that was asked for, so that it is tried once for each boot.
TRIED = f"{paths.RUN}/tried-packages"

# By the name of a binary or a library: the packages for apt, and those for dnf.
_PACKAGES = {
    "apparmor_parser": ("apparmor", "apparmor-parser"),
    "conntrack": ("conntrack", "conntrack-tools"),
    # Debian's curl only recommends the CA certificates, and speaks no HTTPS without them.
    "curl": ("curl ca-certificates", "curl"),
    "flock": ("util-linux", "util-linux"),
    "haproxy": ("haproxy", "haproxy"),
    "ip": ("iproute2", "iproute"),
    "iptables": ("iptables", "iptables"),
    "keepalived": ("keepalived", "keepalived"),
    "libseccomp.so.2": ("libseccomp2", "libseccomp"),
    "modprobe": ("kmod", "kmod"),
    "nft": ("nftables", "nftables"),
    "ss": ("iproute2", "iproute"),
    "tar": ("tar", "tar"),
    # Under dnf the binary is called update-ca-trust.
    "update-ca-certificates": ("ca-certificates", "ca-certificates"),
    "zstd": ("zstd", "zstd"),
}
HOST_NEEDS = tuple(_PACKAGES)

# The distributions whose packages a bundle can hold, as ID and VERSION_ID of /etc/os-release.
BUNDLED_DISTRIBUTIONS = {"debian12": 12, "debian13": 13}


# Kernel modules that pods use, and that RHEL 10 and its derivatives ship in a separate package.
EXTRA_MODULES = ("br_netfilter", "ip_tables", "nft_compat", "xt_comment", "xt_conntrack")


def can_run_iptables(missing_modules: Set[str]) -> bool:
    """The rules need both match modules, and either the legacy or the nftables backend."""
    return not ({"xt_comment", "xt_conntrack"} & missing_modules or {"ip_tables", "nft_compat"} <= missing_modules)


def extra_modules_package(kernel: str) -> str:
    """For dnf, by `uname -r`. The bare name would bring the newest kernel's, which the running one cannot load."""
    release, _, flavour = kernel.partition("+")
    flavour = "uek" if "uek" in release else flavour
    return f"kernel{f'-{flavour}' if flavour else ''}-modules-extra-{release}"


def packages_for(needs: Iterable[str], manager: str) -> tuple[str, ...]:
    return tuple(sorted({package for need in needs for package in _PACKAGES[need][manager == "dnf"].split()}))
