"""What a program asks of a host's libraries, read from the file: it may be for another architecture."""

import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from keelwright.errors import Code, KeelwrightError

# 64 bits and little-endian, as both amd64 and arm64 are.
_MAGIC = b"\x7fELF\x02\x01"
_MACHINES = {62: "amd64", 183: "arm64"}
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_VERNEED, _DT_VERNEEDNUM = 1, 5, 0x6FFFFFFE, 0x6FFFFFFF


@dataclass(frozen=True)
class Needs:
    """`glibc` is the oldest release that will do, such as (2, 34). Static programs and images need nothing."""

    glibc: tuple[int, ...] | None = None
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Binary:
    arch: str
    interpreter: str | None
    needs: Needs


def needs_of(files: Iterable[Path]) -> Needs:
    each = [binary.needs for binary in map(read_binary, files) if binary]
    libraries = {library for needs in each for library in needs.libraries}
    return Needs(max((needs.glibc for needs in each if needs.glibc), default=None), tuple(sorted(libraries)))


def read_binary(path: Path) -> Binary | None:
    """None for any other kind of file."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                return _Elf(content).binary()
            except (struct.error, LookupError, ValueError, OverflowError):
                raise KeelwrightError(f"The program {path.name} is damaged.", code=Code.FETCH_FAILED) from None


class _Elf:
    """Read through the program headers, as the loader does, since a stripped file may lack its sections."""

    def __init__(self, content: mmap.mmap) -> None:
        self._content = content
        self._machine, start, size, count = struct.unpack_from("<18xH12xQ14xHH", content)
        # Each one's kind, offset in the file, address in memory and size in the file.
        self._segments = [struct.unpack_from("<I4xQQ8xQ", content, start + size * index) for index in range(count)]

    def binary(self) -> Binary:
        interpreter = next((self._text(offset) for kind, offset, _, _ in self._segments if kind == _PT_INTERP), None)
        return Binary(_MACHINES.get(self._machine, "another architecture"), interpreter, self._needs())

    def _needs(self) -> Needs:
        tables = (
            self._content[offset : offset + size] for kind, offset, _, size in self._segments if kind == _PT_DYNAMIC
        )
        entries = [entry for table in tables for entry in struct.iter_unpack("<qQ", table)]
        values = dict(entries)
        if _DT_NEEDED not in values:
            return Needs()
        strings = self._offset_of(values[_DT_STRTAB])
        libraries = sorted(self._text(strings + value) for tag, value in entries if tag == _DT_NEEDED)
        names = (self._text(strings + name) for name in self._versions(values))
        numbers = (found[1] for name in names if (found := re.fullmatch(r"GLIBC_(\d+(\.\d+)+)", name)))
        return Needs(max((tuple(map(int, each.split("."))) for each in numbers), default=None), tuple(libraries))

    def _versions(self, values: dict[int, int]) -> Iterator[int]:
        """Where the name of each symbol version is among the strings."""
        library = self._offset_of(values[_DT_VERNEED]) if _DT_VERNEED in values else 0
        for _ in range(values.get(_DT_VERNEEDNUM, 0)):
            count, first, next_library = struct.unpack_from("<2xH4xII", self._content, library)
            version = library + first
            for _ in range(count):
                name, next_version = struct.unpack_from("<8xII", self._content, version)
                yield name
                version += next_version
            if not next_library:
                return
            library += next_library

    def _offset_of(self, address: int) -> int:
        for kind, offset, start, size in self._segments:
            if kind == _PT_LOAD and start <= address < start + size:
                return int(offset + address - start)
        raise LookupError(address)

    def _text(self, offset: int) -> str:
        return self._content[offset : self._content.find(b"\0", offset)].decode()
