"""The control groups that hold one lab host, on cgroup v1 and v2."""

import errno
import math
import os
import secrets
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.providers.lab.programs import run

ROOT = Path("/sys/fs/cgroup")
KUBELET_NEEDS = {"cpu", "cpuset", "memory", "pids"}
_SLICE, _HOST = "machine.slice", "host"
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


def place(name: str, share: float) -> tuple[list[str], list[Path]]:
    """The command to run a new host's boot program under, if any, and the host's groups."""
    if not (is_unified() and Path("/run/systemd/system").is_dir()):
        return [], choose(name, Path("/proc/self/cgroup").read_text())
    # systemd owns the tree. It hands a controller down only where a unit asks for it, and takes it back otherwise.
    # The name is new at each boot, since systemd forgets the last one's scope in its own time.
    scope, weight = f"{name}-{secrets.token_hex(4)}.scope", math.ceil(_USUAL_WEIGHTS["cpu.weight"] * share)
    launcher = ["systemd-run", "--scope", "--quiet", "--collect", f"--unit={scope}", f"--slice={_SLICE}"]
    launcher += [f"--property={each}" for each in ("Delegate=yes", "TasksMax=infinity", f"CPUWeight={weight}")]
    return launcher, [ROOT / _SLICE / scope / _HOST]


def take_over_scope(groups: Iterable[Path]) -> None:
    """Only a group without processes hands controllers down, so the boot program moves to a child group."""
    for scope in _scopes(groups):
        (scope / "firmware").mkdir()
        (scope / "firmware/cgroup.procs").write_text("0")
        controllers = (scope / "cgroup.controllers").read_text().split()
        (scope / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in controllers))


def try_end_scope(groups: Iterable[Path]) -> bool:
    """systemd can miss that a scope is empty, and it tries only once to remove the scope's group."""
    scopes = [scope for scope in _scopes(groups) if scope.exists()]
    for scope in scopes:
        # It fails if systemd has just dropped the unit.
        with tolerating(KeelwrightError):
            run("systemctl", "stop", scope.name)
    return try_remove(scopes)


def _scopes(groups: Iterable[Path]) -> list[Path]:
    return [group.parent for group in groups if group.name == _HOST]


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
        "No cgroup above this process hands down the cpu, cpuset, memory and pids controllers, which kubelets need.",
        f"Enable them: echo '+cpu +cpuset +memory +pids' >{root}/cgroup.subtree_control",
    )


def enter(groups: Iterable[Path], share: float) -> None:
    """`share` is a fraction of the default CPU weight."""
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
