"""Programs that only tests need, unpacked from Debian 12 into the cache."""

import asyncio
import platform
import shlex
import shutil
from functools import cache
from pathlib import Path

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.sources.debian import Debian

# By program, its package.
_PACKAGES = {"haproxy": "haproxy", "tinyproxy": "tinyproxy-bin", "prometheus": "prometheus", "promtool": "prometheus"}
# Those that a plain system may lack.
_LIBRARIES = ("liblua5.3", "libopentracing")


async def _unpacked() -> Path:
    folder = default_cache_folder() / "test-programs" / "-".join(_PACKAGES)
    async with ScratchFolders(default_cache_folder()).exclusive(folder.name, lambda: None) as scratch:
        if not folder.exists():
            arch = "arm64" if platform.machine() == "aarch64" else "amd64"
            root, kept = await Debian(12, arch, scratch).extract(sorted(set(_PACKAGES.values()))), scratch / "kept"
            (kept / "real").mkdir(parents=True)
            for library in _LIBRARIES:
                for path in root.glob(f"usr/lib/*/{library}*"):
                    shutil.copy(path, kept / "real")
            for name in _PACKAGES:
                shutil.copy(next(root.glob(f"usr/*bin/{name}")), kept / "real")
                real = shlex.quote(str(folder / "real"))
                (kept / name).write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={real} exec {real}/{name} "$@"\n')
                (kept / name).chmod(0o755)
            folder.parent.mkdir(parents=True, exist_ok=True)
            kept.rename(folder)
    return folder


@cache
def binary(name: str) -> Path:
    return asyncio.run(_unpacked()) / name
