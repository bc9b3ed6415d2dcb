"""The workstation's own programs, as the lab runs them."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from keelwright.errors import InputError, KeelwrightError

DEBIAN_PACKAGE_OF = {
    "ip": "iproute2",
    "mkfs.ext4": "e2fsprogs",
    "mount": "mount",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "unshare": "util-linux",
}


def require_root() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise InputError("The lab needs root on Linux to make its hosts: run this command with sudo.")


def require_binaries(packages: Mapping[str, str] = DEBIAN_PACKAGE_OF) -> None:
    missing = sorted({package for binary, package in packages.items() if not shutil.which(binary)})
    if missing:
        raise InputError("The lab lacks programs on this workstation.", f"Install {', '.join(missing)}.")


def load_modules() -> None:
    """The hosts can load none, and the kernel loads the others that they need when they first use them."""
    for module, sign in (("br_netfilter", "net/bridge"), ("nf_conntrack", "net/netfilter/nf_conntrack_max")):
        if not Path("/proc/sys", sign).exists():
            run("modprobe", module)


def run(*command: str | Path, stdin: str = "") -> str:
    """Run a program that dies with us, so that nothing is still being built when `lab down` looks."""
    words = [str(word) for word in command]
    done = subprocess.run(
        ["setpriv", "--pdeathsig", "KILL", *words], input=stdin, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        output = "\n".join(done.stderr.strip().splitlines()[-8:])
        raise KeelwrightError(f"The lab could not run `{' '.join(words)[:200]}`: {output}")
    return done.stdout


def wait_until(condition: Callable[[], bool], what: str, timeout: float = 60) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise KeelwrightError(f"The lab gave up waiting for {what}.", "Run the command again.")
        time.sleep(0.02)
