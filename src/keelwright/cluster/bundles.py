"""Building and verifying bundles, and taking binaries for the workstation out of one."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from keelwright.artifacts import ArtifactCache, cache_for
from keelwright.bundle.building import Extent, gather_parts
from keelwright.bundle.checking import BAD_LOCAL_FILES, check_file, damaged, local_files_in
from keelwright.bundle.index import Key
from keelwright.bundle.layout import INDEX_PREFIX, write_bundle
from keelwright.bundle.local_addons import contents_with, read_unless_bundled
from keelwright.bundle.needs import bootstrap_record, keys_of_cluster
from keelwright.bundle.opened import Bundle, bundle_of, require_members
from keelwright.clients.tasks import in_thread
from keelwright.errors import InputError, KeelwrightError
from keelwright.model.reports.events import Emit, Note, ignore
from keelwright.model.spec.addons import addons_in
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.addons import Contents
from keelwright.model.state.record import Record


@dataclass(frozen=True)
class BundleReport:
    path: str
    sha256: str
    bytes: int
    format: int
    source: str
    kubernetes: list[str]
    architectures: list[str]
    distributions: list[str]
    # As the index has them.
    members: list[dict[str, object]]


async def build_bundle(spec: ClusterSpec, out: Path, extent: Extent, emit: Emit = ignore) -> BundleReport:
    """From the file's `artifacts.source`, whether or not it names a bundle. `out` is replaced only by a whole one."""
    _require_replaceable(out)
    record = bootstrap_record(spec)
    with tempfile.TemporaryDirectory() as scratch:
        parts = await gather_parts(record, spec, extent, Path(scratch), lambda line: emit(Note(line)))
        emit(Note(f"Writing {out}"))
        try:
            await in_thread(write_bundle, parts, record.spec.artifacts.source, out)
        except OSError as error:
            remedy = "Check that you can write there and that the disk has room."
            raise KeelwrightError(f"Cannot write {out}: {error.strerror}.", remedy) from None
    return await verify_bundle(out)


async def verify_bundle(
    path: Path, *, sha256: str | None = None, spec: ClusterSpec | None = None, emit: Emit = ignore
) -> BundleReport:
    """With `spec`, it must also hold all that a new cluster of that file gets."""
    index, reading = await in_thread(check_file, path, sha256)
    if index.outdated:
        emit(Note(index.outdated))
    if spec:
        require_members(index, keys_of_cluster(spec, index), str(path))
    return BundleReport(
        path=str(path),
        sha256=reading.sha256,
        bytes=reading.size,
        format=index.format,
        source=index.source,
        kubernetes=index.versions_of("kubelet"),
        architectures=index.architectures,
        distributions=index.distributions,
        members=[member.model_dump(mode="json") for member in index.members],
    )


def binaries_for(
    spec: ClusterSpec, emit: Emit, recorded: Callable[[], Record | None] = lambda: None
) -> Bundle | ArtifactCache:
    """Whichever of the two the workstation is to `unpack` binaries from."""

    def note(line: str) -> None:
        emit(Note(line))

    return bundle_of(spec, note) or cache_for(spec, note, recorded)


async def checked_binaries(spec: ClusterSpec, emit: Emit) -> Bundle | ArtifactCache:
    """For a caller that makes machines before there is a plan."""
    if isinstance(binaries := binaries_for(spec, emit), Bundle):
        index = await binaries.index()
        require_members(index, keys_of_cluster(spec, index), binaries.place)
    return binaries


async def addon_contents(spec: ClusterSpec, emit: Emit) -> dict[str, Contents]:
    """By name. A chart or manifests that are on the workstation win over the bundle's, which may be older."""
    found = read_unless_bundled(spec)
    absent = {Key.of_local_files(addon): addon for addon in addons_in(spec.addons) if addon.name not in found}
    if absent and (bundle := bundle_of(spec, lambda line: emit(Note(line)))):
        require_members(await bundle.index(), absent, bundle.place)
        for key, addon in absent.items():
            emit(Note(f"Taking {key} from the bundle, since the files are not on this workstation"))
            if (files := local_files_in(await bundle.read(key))) is None:
                raise damaged(bundle.place, f"its copy of {key} {BAD_LOCAL_FILES}")
            found[addon.name] = contents_with(spec, addon, files)
    return found


def _require_replaceable(out: Path) -> None:
    """A typing mistake, such as `--out cluster.yaml`, must not cost a file."""
    if not out.exists():
        return
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(INDEX_PREFIX)) in (INDEX_PREFIX.encode(), b""):
                return
    raise InputError(f"{out} exists, and is not a bundle.", "Name another file with --out.")
