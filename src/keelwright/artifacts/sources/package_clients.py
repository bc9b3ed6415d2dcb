"""Running package clients so that neither they nor their children outlive Keelwright."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

from keelwright.errors import Code, KeelwrightError

# The guard leads the program's process group and reads a pipe that only Keelwright holds. The pipe
# closes however Keelwright ends, SIGKILL included, and the guard then kills the whole group.
_GUARD = ("/bin/sh", "-c", "read -r _; kill -s KILL 0")
_QUOTED_LINES = 12


class ProgramError(KeelwrightError):
    """A package client ended with an error."""

    default_code = Code.FETCH_FAILED


def find_binary(names: Sequence[str], purpose: str, remedy: str) -> str:
    """The first of `names` that is on PATH."""
    for name in names:
        if found := shutil.which(name):
            return str(Path(found).absolute())
    raise KeelwrightError(
        f"{purpose} needs {' or '.join(names)}, which is not on PATH.", remedy, code=Code.MISSING_PROGRAM
    )


async def run(*argv: str | Path, scratch: Path, env: Mapping[str, str] | None = None, remedy: str = "") -> str:
    """Run in `scratch`, with `env` on top of our own environment, and return the standard output."""
    environment = {**os.environ, "LC_ALL": "C.UTF-8", "TMPDIR": str(scratch), **(env or {})}
    # Files and not pipes, which a surviving grandchild would hold open.
    with tempfile.TemporaryFile(dir=scratch) as out, tempfile.TemporaryFile(dir=scratch) as errors:
        guard = await asyncio.create_subprocess_exec(
            *_GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0
        )
        program = None
        try:
            program = await asyncio.create_subprocess_exec(
                *argv,
                stdin=DEVNULL,
                stdout=out,
                stderr=errors,
                cwd=scratch,
                env=environment,
                process_group=guard.pid,
            )
            await program.wait()
        finally:
            assert guard.stdin
            guard.stdin.close()
            await guard.wait()
            if program:
                await program.wait()
        out.seek(0)
        errors.seek(0)
        output, stderr = (each.read().decode(errors="replace").strip() for each in (out, errors))
    if program.returncode:
        tail = "".join(f"\n  {line}" for line in (stderr or output).splitlines()[-_QUOTED_LINES:])
        raise ProgramError(f"{Path(argv[0]).name} exited with {program.returncode}:{tail}", remedy)
    return output
