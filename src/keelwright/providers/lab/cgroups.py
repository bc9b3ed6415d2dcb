"""The control groups that hold one lab host, on cgroup v1 and v2."""

import errno
import math
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from keelwright.errors import KeelwrightError

ROOT = Path("/sys/fs/cgroup")
KUBELET_NEEDS = {"cpu", "memory", "pids"}
_USUAL_WEIGHTS = {"cpu.shares": 1024, "cpu.weight": 100}


def is_unified(root: Path = ROOT) -> bool:
    return (root / "cgroup.controllers").exists()


def hierarchies(membership: str, root: Path = ROOT) -> dict[str, tuple[Path, str]]:
    """From /proc/self/cgroup: each mounted hierarchy's controllers, its folder and our group in it."""
    found = {}
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        folder = root if is_unified(root) else root / (controllers.removeprefix("name=") or "unified")
        if (folder / "cgroup.procs").exists() and not (controllers and is_unified(root)):
            found[controllers] = (folder, group.lstrip("/"))
    return found


def choose(name: str, membership: str, root: Path = ROOT) -> list[Path]:
    """Groups for a new host, as deep below the caller's own as can be, so that its limits still hold."""
    parents = [folder / group for folder, group in hierarchies(membership, root).values()]
    if not is_unified(root):
        return [parent / name for parent in parents]
    # On v2 a group with processes of its own hands no controllers down, and we enable none ourselves.
    for parent in (parents[0], *parents[0].parents):
        if parent.is_relative_to(root):
            handed_down = set((parent / "cgroup.subtree_control").read_text().split())
            if handed_down >= KUBELET_NEEDS:
                return [parent / name]
    raise KeelwrightError(
        "No cgroup above this process hands down the cpu, memory and pids controllers, which kubelets need.",
        f"Enable them: echo '+cpu +cpuset +memory +pids' >{root}/cgroup.subtree_control",
    )


def enter(groups: Iterable[Path], share: float) -> None:
    """`share` is of the usual claim on the processors."""
    for group in groups:
        group.mkdir(exist_ok=True)
        if not is_unified() and (group / "cpuset.cpus").exists():
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (group / setting).write_text((group.parent / setting).read_text())
        for setting, usual in _USUAL_WEIGHTS.items():
            if (group / setting).exists():
                (group / setting).write_text(str(math.ceil(usual * share)))
        (group / "cgroup.procs").write_text("0")


def _deepest_first(groups: Iterable[Path]) -> list[Path]:
    return [Path(folder) for group in groups for folder, _, _ in os.walk(group, topdown=False)]


def members(groups: Iterable[Path]) -> set[int]:
    found: set[int] = set()
    for folder in _deepest_first(groups):
        with suppress(OSError):
            found.update(map(int, (folder / "cgroup.procs").read_text().split()))
    return found - {0}


def kill_members(groups: list[Path]) -> None:
    for process in members(groups):
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    # On v1 a frozen process does not die until it is thawed.
    for folder in _deepest_first(groups):
        with suppress(OSError), (folder / "freezer.state").open("r+") as state:
            state.write("THAWED")


def try_remove(groups: Iterable[Path]) -> bool:
    try:
        for folder in _deepest_first(groups):
            with suppress(FileNotFoundError):
                folder.rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True
