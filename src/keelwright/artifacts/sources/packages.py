"""`source: packages`: which package of conda-forge or Debian each artifact comes from."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from keelwright.artifacts.formats.elf import read_binary
from keelwright.artifacts.formats.images import build_base_images, build_component_image, build_coredns_image
from keelwright.artifacts.source import Batch, Fetched, require_known_architecture
from keelwright.artifacts.sources.conda import CondaForge
from keelwright.artifacts.sources.debian import Debian
from keelwright.artifacts.sources.package_clients import ProgramError
from keelwright.clients.tasks import in_thread
from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.catalog.artifacts import COMPONENT_IMAGES, CONTENTS, Artifact, contents_of, images_in, revised
from keelwright.model.catalog.origins import KUBERNETES
from keelwright.model.catalog.releases import DEBIAN_BUILD, PACKAGED_ETCD, PACKAGED_RUNC
from keelwright.model.catalog.versions import KUBERNETES_SERIES, Version

_KUBERNETES_PACKAGES = ("kubernetes-server", "kubernetes-node", "kubernetes-client")
_KNOWN_KUBERNETES = [each for row in KUBERNETES_SERIES.values() if (each := row.hop_release.get("packages"))]
# What comes from one package of conda-forge, in any version that it has: a title, the package and its binary.
_CONDA_PACKAGES = {
    "coredns-image": ("CoreDNS", "coredns", "coredns"),
    "helm": ("Helm", "kubernetes-helm", "helm"),
    # Debian's is the default. It is years older than upstream's, and speaks to S3 through another library.
    "rclone": ("rclone", "rclone", "rclone"),
}
_RELEASE = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_BASE_IMAGES = Artifact("base-images", DEBIAN_BUILD)
_DEBIAN_PACKAGES = {
    "etcd": ("etcd-server", "etcd-client"),
    "containerd": ("containerd",),
    "runc": ("runc",),
    "cni-plugins": ("containernetworking-plugins",),
    "base-images": ("busybox-static",),
    "age": ("age",),
    "rclone": ("rclone",),
}
_DEBIAN_BINARY_FOLDERS = ("usr/sbin", "usr/bin", "usr/lib/cni")


class _DebianBatch(NamedTuple):
    release: int
    what: str
    artifacts: tuple[Artifact, ...]


def _etcd_of(release: int) -> tuple[Artifact, ...]:
    return tuple(Artifact("etcd", version) for version, found_in in PACKAGED_ETCD.items() if found_in == release)


def _builds(*names: str) -> tuple[Artifact, ...]:
    return tuple(revised(Artifact(name, DEBIAN_BUILD)) for name in names)


# What every cluster needs comes in two fetches; the rest only when it is asked for.
_DEBIAN_BATCHES = (
    _DebianBatch(12, "etcd", _etcd_of(12)),
    _DebianBatch(
        13,
        "etcd, containerd, CNI plugins and busybox",
        (*_etcd_of(13), *_builds("containerd", "cni-plugins", "base-images")),
    ),
    _DebianBatch(12, "runc", (Artifact("runc", PACKAGED_RUNC),)),
    _DebianBatch(13, "runc", _builds("runc")),
    _DebianBatch(13, "CNI plugins", (Artifact("cni-plugins", DEBIAN_BUILD),)),
    _DebianBatch(13, "age", _builds("age")),
    _DebianBatch(13, "rclone", _builds("rclone")),
)
_FROM_DEBIAN = {artifact: batch for batch in _DEBIAN_BATCHES for artifact in batch.artifacts}


class PackagesSource:
    name = "packages"

    def batch_of(self, artifact: Artifact, arch: str) -> Batch:
        require_known_architecture(self.name, arch)
        if artifact.name in KUBERNETES:
            if not _is_supported_kubernetes(artifact.version):
                raise _no_such_version(artifact, f"releases of Kubernetes such as {', '.join(_KNOWN_KUBERNETES)}")
            release = tuple(Artifact(name, artifact.version) for name in KUBERNETES)
            return Batch(f"Kubernetes {artifact.version} from conda-forge", release, arch)
        if artifact.name in _CONDA_PACKAGES and artifact not in _FROM_DEBIAN:
            if not _RELEASE.fullmatch(artifact.version):
                raise _no_such_version(artifact, "the releases that conda-forge has")
            return Batch(f"{_CONDA_PACKAGES[artifact.name][0]} {artifact.version} from conda-forge", (artifact,), arch)
        if component := COMPONENT_IMAGES.get(artifact.name):
            binary = Artifact(component, artifact.version)
            self.batch_of(binary, arch)
            return Batch(f"an image of {binary}", (artifact,), arch, made_of=(binary,))
        if debian := _FROM_DEBIAN.get(artifact):
            return Batch(f"{debian.what} from Debian {debian.release}", debian.artifacts, arch)
        versions = dict.fromkeys(each.release for each in _FROM_DEBIAN if each.name == artifact.name)
        raise _no_such_version(Artifact(artifact.name, artifact.release), ", ".join(versions or CONTENTS))

    async def fetch(self, batch: Batch, scratch: Path) -> Fetched:
        if debian := _FROM_DEBIAN.get(batch.artifacts[0]):
            return await _fetch_from_debian(debian.release, batch, scratch)
        if batch.artifacts[0].name in _CONDA_PACKAGES:
            return await _fetch_single(batch, scratch)
        if batch.made_of:
            return await _make_image(batch, scratch)
        return await _fetch_kubernetes(batch, scratch)


async def _fetch_kubernetes(batch: Batch, scratch: Path) -> Fetched:
    folder = await _install("Kubernetes", _KUBERNETES_PACKAGES, batch, scratch, _is_supported_kubernetes)
    return {artifact: _locate(contents_of(artifact), [folder]) for artifact in batch.artifacts}


async def _fetch_single(batch: Batch, scratch: Path) -> Fetched:
    (artifact,) = batch.artifacts
    title, package, binary = _CONDA_PACKAGES[artifact.name]
    files = _locate([binary], [await _install(title, [package], batch, scratch, _RELEASE.fullmatch)])
    if artifact.name == "coredns-image":
        image = await in_thread(build_coredns_image, files[binary], artifact.version, batch.arch, scratch)
        return {artifact: {"images.tar": image}}
    return {artifact: files}


async def _install(
    title: str, packages: Sequence[str], batch: Batch, scratch: Path, is_usable: Callable[[str], object]
) -> Path:
    conda = CondaForge(batch.arch, scratch)
    version = batch.artifacts[0].version
    try:
        return await conda.install(packages, version)
    except ProgramError as failure:
        offered = await conda.versions_of(packages[0])
        # A client that cannot reach the channel also returns an empty list.
        if not offered or version in offered:
            raise _not_fetched(batch.title, batch.arch, failure) from failure
        usable = sorted(filter(is_usable, offered), key=Version.parse)
        raise _no_such_version(
            f"{title} {version} for {batch.arch}", ", ".join(usable) or "no supported release"
        ) from failure


async def _make_image(batch: Batch, scratch: Path) -> Fetched:
    (image,), (binary,) = batch.artifacts, batch.made_of
    file, libc = scratch / binary.name / binary.name, None
    # Some builds of Kubernetes use no library, and still start through glibc's loader.
    if (elf := read_binary(file)) and elf.interpreter:
        libc = await Debian(13, batch.arch, scratch).extract(["libc6"])
    built = await in_thread(build_component_image, images_in(image)[0], file, libc, batch.arch, scratch)
    return {image: {"images.tar": built}}


async def _fetch_from_debian(release: int, batch: Batch, scratch: Path) -> Fetched:
    debian = Debian(release, batch.arch, scratch)
    root = await debian.extract([name for each in batch.artifacts for name in _DEBIAN_PACKAGES[each.name]])
    folders = [root / folder for folder in _DEBIAN_BINARY_FOLDERS]
    fetched = {}
    for artifact in batch.artifacts:
        if artifact == _BASE_IMAGES:
            busybox = _locate(["busybox"], folders)["busybox"]
            fetched[artifact] = {"images.tar": await in_thread(build_base_images, busybox, batch.arch, scratch)}
        elif artifact.name == "etcd":
            # Under the version that it really has, so that the cache notices if that is not the one asked for.
            etcd = Artifact("etcd", await debian.upstream_version("etcd-server"))
            fetched[etcd] = _locate(contents_of(etcd), folders)
        else:
            fetched[artifact] = _locate(contents_of(artifact), folders)
    return fetched


def _locate(binaries: Iterable[str], folders: Sequence[Path]) -> dict[str, Path]:
    found = {}
    for name in binaries:
        # An absolute link would lead to the workstation's own copy of the binary.
        paths = [path for folder in folders if (path := folder / name).is_file() and not path.is_symlink()]
        if not paths:
            raise KeelwrightError(f"The packages that were fetched lack {name}.", code=Code.FETCH_FAILED)
        found[name] = paths[0]
    return found


def _is_supported_kubernetes(version: str) -> bool:
    return bool(_RELEASE.fullmatch(version)) and Version.parse(version).series in KUBERNETES_SERIES


def _no_such_version(wanted: object, offered: str) -> InputError:
    return InputError(
        f"`source: packages` has no {wanted}; it has {offered}.",
        "Choose one of those.",
        code=Code.NO_SUCH_VERSION,
    )


def _not_fetched(title: str, arch: str, failure: ProgramError) -> ProgramError:
    remedy = failure.remedy
    if arch != "amd64":
        remedy = f"The channel may have no such build for {arch}; amd64 hosts have the widest choice. {remedy}"
    return ProgramError(f"Cannot fetch {title} for {arch}. {failure.message}", remedy)
