"""Binaries from conda-forge, through whichever conda client the workstation has."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from keelwright.artifacts.sources.package_clients import ProgramError, find_binary, run

PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64"}

_CLIENTS = ("micromamba", "mamba", "conda")
_ONLY_CONDA_FORGE = ("--override-channels", "--channel", "conda-forge")


class CondaForge:
    """Everything that the client writes stays below `scratch`."""

    def __init__(self, arch: str, scratch: Path) -> None:
        remedy = "Install micromamba, which is a single file, and run again."
        self._client = find_binary(_CLIENTS, "Fetching from conda-forge", remedy)
        self._scratch = scratch
        self._env = _environment(arch, scratch)

    async def install(self, packages: Sequence[str], version: str) -> Path:
        """Returns the folder with the packages' binaries."""
        prefix = self._scratch / "prefix"
        # The packages depend on libgcc, but their binaries are written in Go and do not load it.
        specs = [f"{package}=={version}" for package in packages]
        await self._run("create", "--yes", "--no-deps", "--prefix", str(prefix), *_ONLY_CONDA_FORGE, *specs)
        return prefix / "bin"

    async def versions_of(self, package: str) -> set[str] | None:
        """None if the client cannot tell."""
        try:
            answer = json.loads(await self._run("search", "--json", *_ONLY_CONDA_FORGE, package))
            # conda and mamba 1 answer in the first form, micromamba and mamba 2 in the second.
            builds = answer[package] if package in answer else answer["result"]["pkgs"]
            return {build["version"] for build in builds}
        except (ProgramError, ValueError, KeyError, TypeError):
            return None

    async def _run(self, *arguments: str) -> str:
        remedy = "Check that the conda client can reach conda-forge, and run again."
        return await run(self._client, *arguments, scratch=self._scratch, env=self._env, remedy=remedy)


def _environment(arch: str, scratch: Path) -> dict[str, str]:
    # Clients list every prefix in ~/.conda/environments.txt, so they get a home of their own.
    home = scratch / "home"
    home.mkdir()
    environment = {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "MAMBA_ROOT_PREFIX": str(scratch / "root"),
        "CONDA_PKGS_DIRS": str(scratch / "root" / "pkgs"),
        "CONDA_SUBDIR": PLATFORMS[arch],
        # The binaries will run on the hosts, so the workstation's own libc must not decide.
        "CONDA_OVERRIDE_GLIBC": "2.38",
    }
    # The user's mirror, proxy and login still apply.
    if real_home := os.environ.get("HOME"):
        for name in (".condarc", ".mambarc", ".netrc"):
            if (settings := Path(real_home, name).absolute()).is_file():
                (home / name).symlink_to(settings)
    return environment
