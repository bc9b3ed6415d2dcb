"""The coreutils that Ubuntu has in place of GNU's, from Debian 13."""

import asyncio
import os
import platform
import shlex
import shutil
from functools import cache
from pathlib import Path

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.sources.debian import Debian


async def _unpacked() -> Path:
    folder = default_cache_folder() / "test-programs" / "rust-coreutils-13"
    async with ScratchFolders(default_cache_folder()).exclusive(folder.name, lambda: None) as scratch:
        if not folder.exists():
            arch = "arm64" if platform.machine() == "aarch64" else "amd64"
            root = await Debian(13, arch, scratch).extract(["rust-coreutils"])
            # With its own C library, which may be newer than this machine's.
            kept = Path(shutil.copytree(next(root.glob("usr/lib/*-linux-gnu")), scratch / "kept", symlinks=True))
            shutil.copy(root / "usr/bin/coreutils", kept)
            folder.parent.mkdir(parents=True, exist_ok=True)
            kept.rename(folder)
    return folder


@cache
def preparation() -> str:
    """Shell that puts them before GNU's on a host. $UUTILS may name another build of the one binary."""
    if binary := os.environ.get("UUTILS"):
        command = shlex.quote(binary)
    else:
        folder = asyncio.run(_unpacked())
        command = shlex.join(map(str, (next(folder.glob("ld-linux*")), "--library-path", folder, folder / "coreutils")))
    # Scripts and not links, since tests write their own over them.
    return f"""
for name in $({command} --list); do
  printf '#!/bin/sh\\nexec %s %s "$@"\\n' {shlex.quote(command)} "$name" >"/usr/local/bin/$name"
done
chmod 755 /usr/local/bin/*
"""
