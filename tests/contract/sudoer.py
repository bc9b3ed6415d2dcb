"""A host whose user `ops` has Debian's real sudo, with PAM, and a choice of login shells.

The programs are unpacked into the cache and appear only in the host's own mount namespace.
"""

import asyncio
import platform
import shutil
from contextlib import contextmanager
from pathlib import Path

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.sources.debian import Debian
from tests.contract.sshd import running_sshd

PASSWORD = "c0rrect 'horse' $(x) \\ é"
WITH_PASSWORD, WITHOUT_PASSWORD = "ops ALL=(root) ALL", "ops ALL=(root) NOPASSWD: ALL"
SHELLS = ("fish", "tcsh", "zsh")

_PREPARE = """
mount -n -t tmpfs -o mode=755 tmpfs /usr/libexec
cp -r {binaries}/libexec /usr/libexec/sudo
install -m 4755 {binaries}/sudo /usr/local/bin
ln -s /usr/libexec/sudo/tcsh /usr/libexec/sudo/zsh /usr/local/bin
printf '#!/bin/sh\\nLD_LIBRARY_PATH=/usr/libexec/sudo exec /usr/libexec/sudo/fish "$@"\\n' >/usr/local/bin/fish
chmod 755 /usr/local/bin/fish
printf 'root:x:0:\\nops:x:1000:\\n' >/etc/group
printf 'passwd: files\\ngroup: files\\nshadow: files\\nhosts: files\\n' >/etc/nsswitch.conf
sed -i 's/^ops:\\*/ops:x/' /etc/passwd
echo 'ops:{hashed}:20000::::::' >/etc/shadow
mkdir /etc/pam.d
printf 'auth required pam_unix.so nodelay\\naccount required pam_unix.so\\nsession required pam_permit.so\\n' \\
  | tee /etc/pam.d/sshd >/etc/pam.d/sudo
"""
# `openssl passwd -5 -salt keelwright` of PASSWORD.
_HASHED = "$5$keelwright$5p6Y3JFLrEAQn3uVdHOF9ba.MEDB6xk7a9vL1a4oXr6"


async def _unpacked() -> Path:
    folder = default_cache_folder() / "test-programs" / "sudo-and-shells-1"
    async with ScratchFolders(default_cache_folder()).exclusive("sudo", lambda: None) as scratch:
        if not folder.exists():
            arch = "arm64" if platform.machine() == "aarch64" else "amd64"
            root, kept = await Debian(12, arch, scratch).extract(["sudo", *SHELLS]), scratch / "kept"
            shutil.copytree(root / "usr/libexec/sudo", kept / "libexec")
            shutil.copyfile(root / "usr/bin/sudo", kept / "sudo")
            shutil.copy(next(root.glob("usr/lib/*/libpcre2-32.so.0")), kept / "libexec")
            for shell in SHELLS:
                found = next(path for path in (root / "usr/bin" / shell, root / "bin" / shell) if path.is_file())
                shutil.copy(found, kept / "libexec")
            folder.parent.mkdir(parents=True, exist_ok=True)
            kept.rename(folder)
    return folder


@contextmanager
def running_sudoer(folder: Path, sudoers: str, more_config: str = ""):
    # The cache may lie in a folder that the host covers.
    shutil.copytree(asyncio.run(_unpacked()), folder / "programs")
    with running_sshd(folder, more_config, _PREPARE.format(binaries=folder / "programs", hashed=_HASHED)) as server:
        server.put("/etc/sudoers", f"Defaults logfile=/run/sudo.log, loglinelen=0, !syslog, !fqdn\n{sudoers}\n", 0o440)
        yield server
