"""Files out of Debian's packages, on any workstation that has mmdebstrap, and without root."""

import re
from collections.abc import Sequence
from pathlib import Path

from keelwright.artifacts.sources.package_clients import find_binary, run
from keelwright.errors import Code, KeelwrightError

_SUITES = {12: "bookworm", 13: "trixie"}
_INSTALL = "Run `apt-get install mmdebstrap debian-archive-keyring`"


class Debian:
    """mmdebstrap knows Debian's mirrors, which apt on Ubuntu does not.

    It runs apt with a private state, adds the updates and security suites, and checks their signatures
    against the Debian archive keyring.
    """

    def __init__(self, release: int, arch: str, scratch: Path) -> None:
        self._mmdebstrap, self._apt_config, self._dpkg_deb = (
            find_binary([name], f"Fetching from Debian {release}", f"{_INSTALL} and run again.")
            for name in ("mmdebstrap", "apt-config", "dpkg-deb")
        )
        self._suite = _SUITES[release]
        self._arch = arch
        self._scratch = scratch
        self._root = scratch / "root"

    async def extract(self, packages: Sequence[str]) -> Path:
        """Returns the root of the unpacked files."""
        # mmdebstrap ignores the workstation's apt settings, proxies among them. They go in a file
        # because they may hold a password.
        proxies = self._scratch / "proxies.conf"
        settings = await run(self._apt_config, "dump", "Acquire::http", "Acquire::https", scratch=self._scratch)
        proxies.write_text(f"{settings}\n")
        await run(
            self._mmdebstrap,
            # Together these mount nothing and run no package's scripts. The check, with which newer
            # releases refuse root, is there to keep such scripts away from the workstation.
            "--mode=chrootless",
            "--variant=extract",
            "--skip=check/chrootless",
            # Keep the package files, for their versions.
            "--skip=cleanup",
            f"--architectures={self._arch}",
            f"--aptopt={proxies}",
            f"--include={','.join(packages)}",
            self._suite,
            self._root,
            scratch=self._scratch,
            remedy=f"Check that Debian's mirrors can be reached. {_INSTALL} if a key is missing.",
        )
        return self._root

    async def upstream_version(self, package: str) -> str:
        """Of a package that `extract` has fetched: 3.5.16 for 1:3.5.16+dfsg-4."""
        for path in (self._root / "var/cache/apt/archives").glob(f"{package}_*.deb"):
            version = await run(self._dpkg_deb, "--field", path, "Version", scratch=self._scratch)
            if match := re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", version):
                return match[1]
        raise KeelwrightError(f"Cannot tell which version of {package} mmdebstrap fetched.", code=Code.FETCH_FAILED)
