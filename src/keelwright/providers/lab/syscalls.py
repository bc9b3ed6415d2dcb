"""The system calls for namespaces and mounts, which Python 3.11's `os` lacks."""

import ctypes
import os
from pathlib import Path

NEW_MOUNTS, NEW_CGROUP, NEW_UTS, NEW_IPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEW_PIDS, NEW_NETWORK = 0x20000000, 0x40000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = 0x1, 0x20, 0x1000, 0x4000, 0x40000, 0x100000
CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_TIME = 16, 17, 25

_DETACH, _DROP_CAPABILITY = 2, 24
_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: str | Path | int) -> None:
    encoded = [ctypes.c_ulong(each) if isinstance(each, int) else os.fsencode(each) for each in arguments]
    if getattr(_libc, name)(*encoded) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}({', '.join(map(str, arguments))}): {os.strerror(number)}")


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def leave_pid_namespace() -> None:
    """Let our next children live beside us again, after the namespace made for them has ended."""
    with Path("/proc/self/ns/pid").open() as own:
        _call("setns", own.fileno(), NEW_PIDS)


def mount(kind: str, target: Path, options: str = "", flags: int = 0) -> None:
    target.mkdir(parents=True, exist_ok=True)
    _call("mount", kind, target, kind, flags, options)


def bind(source: Path, target: Path, flags: int = 0) -> None:
    _call("mount", source, target, 0, BIND | flags, 0)


def change_mount(target: Path, flags: int) -> None:
    _call("mount", 0, target, 0, flags, 0)


def become_root(root: Path) -> None:
    os.chdir(root)
    _call("pivot_root", ".", ".")
    _call("umount2", ".", _DETACH)
    os.chdir("/")


def drop_capability(capability: int) -> None:
    _call("prctl", _DROP_CAPABILITY, capability, 0, 0, 0)
