"""Whether the programs that are about to be delivered can start on their hosts."""

import asyncio
import re
from collections.abc import Mapping

from keelwright.errors import RefusedError
from keelwright.model.artifacts import Artifact
from keelwright.model.shell import Shell

_Release = tuple[int, ...]


async def require_glibc(demands: Mapping[Shell, Mapping[Artifact, _Release]]) -> None:
    """What a program needs is read from its file, so the planner cannot know it."""
    found = await asyncio.gather(*(_shortcoming(shell, each) for shell, each in demands.items()))
    if lines := sorted(filter(None, found)):
        remedy = "Use a newer system there, or choose other releases with `artifacts.versions`."
        raise RefusedError("\n".join(lines), remedy, code="old-glibc")


async def _shortcoming(shell: Shell, demands: Mapping[Artifact, _Release]) -> str | None:
    said = re.search(r"(\d+)\.(\d+)", await shell.run("getconf GNU_LIBC_VERSION || true", "tell its glibc"))
    if said is None:
        return None
    present = int(said[1]), int(said[2])
    unmet = [f"{each} needs {'.'.join(map(str, least))}" for each, least in sorted(demands.items()) if least > present]
    return f"{shell.name}: it has glibc {said[0]}, and {', '.join(unmet)}." if unmet else None
