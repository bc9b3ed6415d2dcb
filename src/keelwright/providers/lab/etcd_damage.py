"""Bytes of an etcd member's files overwritten in place, as a bad disk does. `member` is its open `member` folder."""

import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# From the description of each namespace's `kube-root-ca.crt`. Every cluster has it, and nothing depends on its words.
VALUE = b"Contains a CA bundle that can be used to verify"
# Each record of the log follows a word that holds its length, and in the top byte its padding.
_WORD = 8
# The records that open a file are shorter.
_SHORTEST_ENTRY = 64


def overwrite_value(member: int) -> bool:
    """Every copy, since some are in free pages. The object can still be decoded."""
    with _mapped(member, "snap", "db") as content:
        found = place = content.find(VALUE)
        while place >= 0:
            content[place] = ord("X")
            place = content.find(VALUE, place)
        return found >= 0


def overwrite_record(member: int) -> bool:
    """One that others follow, in the newest file: etcd repairs a damaged end, and may never read an older file."""
    with _mapped(member, "wal", None) as content:
        start = 0
        while word := int.from_bytes(content[start : start + _WORD], "little"):
            length, padding = word % (1 << 56), word >> 56 & 7
            end = start + _WORD + length
            start = end + padding
            if length >= _SHORTEST_ENTRY and any(content[start : start + _WORD]):
                content[end - 1] ^= 0xFF
                return True
        return False


@contextmanager
def _mapped(member: int, folder: str, name: str | None) -> Iterator[mmap.mmap]:
    """Without a name, the newest log."""
    with ExitStack() as stack:
        parent = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=member)
        stack.callback(os.close, parent)
        name = name or max((each.name for each in os.scandir(parent) if each.name.endswith(".wal")), default="")
        file = os.open(name, os.O_RDWR | os.O_NOFOLLOW, dir_fd=parent)
        stack.callback(os.close, file)
        if not os.fstat(file).st_size:
            raise FileNotFoundError(f"{name} is not written yet")
        content = stack.enter_context(mmap.mmap(file, 0))
        yield content
        content.flush()
