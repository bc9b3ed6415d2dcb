"""The images that Keelwright builds from binaries. Each builder returns an archive inside `folder`."""

import mmap
import re
from pathlib import Path, PurePosixPath

from keelwright.artifacts.formats.elf import read_binary
from keelwright.artifacts.formats.oci import Image, write_archive
from keelwright.artifacts.formats.tar import TarWriter
from keelwright.errors import Code, KeelwrightError
from keelwright.model.catalog.artifacts import IMAGE_BINARIES, PAUSE_IMAGE, PROBE_IMAGE, coredns_image

# The first process of a pod gets only the signals that it handles, and a host that shuts down waits 90 s for one that
# ignores SIGTERM. `wait` also reaps the orphans of a pod that shares its process namespace.
_PAUSE = "trap 'exit 0' TERM INT; while :; do sleep inf & wait; done"

# busybox holds its applets' names as one sorted run of C strings, of which `[` and `[[` come first.
_APPLET_TABLE = re.compile(rb"\[\0\[\[\0(?:[a-z][a-z0-9_.-]*\0)+")


def build_base_images(busybox: Path, arch: str, folder: Path) -> Path:
    layer = folder / "busybox-layer.tar"
    with layer.open("wb") as out, TarWriter(out) as tar:
        for name in ("bin", "etc", "root", "usr", "var"):
            tar.add_folder(name)
        _add_system_files(tar)
        tar.add_link("usr/bin", "../bin")
        tar.add_file("bin/busybox", busybox, 0o755)
        for applet in _applets_of(busybox):
            tar.add_link(f"bin/{applet}", "busybox")
    images = [
        Image(PAUSE_IMAGE, layer, entrypoint=("/bin/sh", "-c", _PAUSE), user="65535:65535"),
        Image(PROBE_IMAGE, layer, command=("sh",)),
    ]
    return write_archive(images, arch, folder / "base-images.tar")


def build_coredns_image(coredns: Path, version: str, arch: str, folder: Path) -> Path:
    layer = folder / "coredns-layer.tar"
    with layer.open("wb") as out, TarWriter(out) as tar:
        tar.add_file("coredns", coredns, 0o755)
    return write_archive([Image(coredns_image(version), layer, entrypoint=("/coredns",))], arch, folder / "coredns.tar")


def build_component_image(name: str, binary: Path, libc: Path | None, arch: str, folder: Path) -> Path:
    """`libc` is the root of Debian's libc6, for a binary that is not static."""
    place = f"{IMAGE_BINARIES}/{binary.name}"
    files = {place: binary} | (_libraries_of(binary, libc) if libc else {})
    layer = folder / "component-layer.tar"
    with layer.open("wb") as out, TarWriter(out) as tar:
        for parent in sorted({str(each)[1:] for path in files for each in PurePosixPath(path).parents[:-1]}):
            tar.add_folder(parent)
        tar.add_folder("etc")
        _add_system_files(tar)
        for path, source in sorted(files.items()):
            tar.add_file(path[1:], source, 0o755)
    return write_archive([Image(name, layer, command=(place,))], arch, folder / "component-image.tar")


def _add_system_files(tar: TarWriter) -> None:
    tar.add_folder("tmp", 0o1777)
    tar.add_bytes("etc/passwd", b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n")
    tar.add_bytes("etc/group", b"root:x:0:\nnogroup:x:65534:\n")


def _libraries_of(binary: Path, libc: Path) -> dict[str, Path]:
    """The loader and the libraries, by their paths in an image."""
    elf = read_binary(binary)
    if not (elf and elf.interpreter):
        return {}
    folder = next((path.parent for path in libc.glob("usr/lib/*-linux-gnu/libc.so.6")), libc)
    found = {elf.interpreter: folder / PurePosixPath(elf.interpreter).name}
    wanted = list(elf.needs.libraries)
    while wanted:
        name = wanted.pop()
        if (place := f"/lib/{folder.name}/{name}") not in found:
            if not ((folder / name).is_file() and (library := read_binary(folder / name))):
                raise KeelwrightError(f"{binary.name} needs {name}, which libc6 lacks.", code=Code.FETCH_FAILED)
            found[place] = folder / name
            wanted += library.needs.libraries
    return found


def _applets_of(busybox: Path) -> list[str]:
    """Read from the file, because `busybox --list` cannot run if it is built for another architecture."""
    with busybox.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        table = _APPLET_TABLE.search(content)
        names = table[0].decode().split("\0")[:-1] if table else []
    applets: list[str] = []
    for name in names:
        if applets and name <= applets[-1]:
            break  # Some other string follows the table.
        applets.append(name)
    if not {"sh", "sleep"} <= set(applets):
        raise KeelwrightError("Cannot find sh and sleep among the applets of busybox.", code=Code.FETCH_FAILED)
    return [applet for applet in applets if applet != "busybox"]
