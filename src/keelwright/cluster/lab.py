"""`lab up` and `lab down`: the lab's machines and their cluster file together."""

import asyncio
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from keelwright import config
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.bundle.opened import Bundle
from keelwright.cluster.bundles import checked_binaries
from keelwright.cluster.kubeconfigs import as_yaml
from keelwright.errors import ClusterFileError, Code, InputError, KeelwrightError, RefusedError
from keelwright.files import write_atomically
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.reports.events import Emit, Note
from keelwright.model.reports.results import LabReport
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.providers.lab.cluster_file import Shape, cluster_file
from keelwright.providers.lab.image import ensure_image
from keelwright.providers.lab.lab import Lab, free_subnet
from keelwright.providers.lab.programs import require_binaries, require_root
from keelwright.providers.lab.provider import processor_share, subnet_of

_FLAG_OF_FIELD = {"name": "--name", "kubernetes.version": "--kubernetes", "provider.image": "--image"}


async def lab_up(paths: Sequence[Path], options: Mapping[str, Any], *, hosts_only: bool, emit: Emit) -> LabReport:
    """`options` are those fields of `Shape` that the user gave. Running it again resumes where it stopped."""
    require_root()
    require_binaries()
    path = paths[-1]
    spec = _merged(paths, options) if paths[1:] else _ensure_file(path, options)
    binaries = None if hosts_only else await checked_binaries(spec, emit)
    lab = Lab(spec.name)
    lab.prepare(subnet_of(spec), str(path.resolve()))
    images = {
        kind: await asyncio.to_thread(ensure_image, default_cache_folder(), emit, spec.provider.image, kind)
        for kind in {host.machine_type for host in spec.all_hosts}
    }
    emit(Note(f"Booting {len(spec.all_hosts)} hosts on {lab.subnet}."))

    def boot(host: Host) -> None:
        if lab.machine(host.name).has_booted:
            lab.start(host.name)
        elif (renamed := lab.machine_at(host.address)) and renamed.has_booted:
            lab.start(renamed.name)
        else:
            kind = host.machine_type
            lab.create(host.name, host.address, images[kind], spec.provider.image, processor_share(spec, host), kind)

    await asyncio.gather(*(asyncio.to_thread(boot, host) for host in spec.all_hosts))
    addresses = {host.name: str(host.address) for host in spec.all_hosts}
    report = LabReport(spec.name, str(path), addresses, spec.server_url, files=tuple(map(str, paths)))
    return await _with_cluster(lab, spec, report, binaries, emit) if binaries else report


def find_lab(paths: Sequence[Path], name: str | None = None) -> Lab | None:
    """By name; else the file's lab; else the lab that was made for the last file, which is gone or broken."""
    require_root()
    labs = Lab.existing()
    if name is not None:
        return next((lab for lab in labs if lab.name == name), None)
    with suppress(InputError):
        if (spec := config.load(*paths)).provider.type == "lab":
            return next((lab for lab in labs if lab.name == spec.name), None)
    return next((lab for lab in labs if lab.cluster_file == str(paths[-1].resolve())), None)


def require_made_for(lab: Lab, paths: Sequence[Path]) -> None:
    """Labs in two folders have the same name by default, and a stale file in one must not cost the other."""
    made_for, path = Path(lab.cluster_file), paths[-1]
    if made_for.is_file() and made_for.parent != path.resolve().parent:
        raise RefusedError(
            f"The lab {lab.name} was made for {made_for}, not for {path}.",
            f"If it is the one that you mean, pass --name {lab.name}.",
            code=Code.OTHER_LAB,
        )


def require_lab(paths: Sequence[Path], name: str | None) -> Lab:
    if lab := find_lab(paths, name):
        return lab
    names = ", ".join(lab.name for lab in Lab.existing())
    remedy = f"Pass --name with one of: {names}." if names else "Run `keelwright lab up` first."
    raise InputError(f"No lab is up for {name or paths[-1]}.", remedy)


def readdress_machine(lab: Lab, host: str, address: str, *, keep_old: bool) -> None:
    try:
        parsed = IPv4Address(address)
    except ValueError:
        raise InputError(f"{address!r} is not an IPv4 address.", f"Give one in {lab.subnet}.") from None
    lab.readdress(host, parsed, keep_old=keep_old)


async def _with_cluster(
    lab: Lab, spec: ClusterSpec, report: LabReport, binaries: Bundle | ArtifactCache, emit: Emit
) -> LabReport:
    from keelwright.cluster.facade import Cluster

    cluster = Cluster.load(*report.files, emit=emit)
    checks = (await cluster.apply()).checks
    if not checks:
        verdict = await cluster.verify()
        if not verdict.passed:
            raise KeelwrightError(f"The cluster does not work:\n{verdict.failures}", code=Code.VERIFY)
        checks = verdict.checks
    kubeconfig, kubectl = lab.folder / "kubeconfig", lab.folder / "bin/kubectl"
    write_atomically(kubeconfig, as_yaml(await cluster.kubeconfig()).encode())
    # The workstation may have no kubectl, or one too far from this version.
    shutil.rmtree(kubectl.parent, ignore_errors=True)
    await binaries.unpack(Artifact("kubectl", spec.kubernetes.version), kubectl.parent)
    return replace(report, kubeconfig=str(kubeconfig), kubectl=str(kubectl), checks=checks)


def _merged(paths: Sequence[Path], options: Mapping[str, Any]) -> ClusterSpec:
    """Several files are used as they are, and none is written."""
    spec = config.load(*paths)
    if spec.provider.type != "lab":
        raise InputError(f"The files describe {spec.name}, which is not a lab.", "Name other files with -f.")
    if replace(present := Shape.of(spec), **options) != present:
        raise InputError("The files describe another lab than the options ask for.", "Leave the options out.")
    return spec


def _ensure_file(path: Path, options: Mapping[str, Any]) -> ClusterSpec:
    if path.exists():
        spec = config.load(path)
        if spec.provider.type != "lab":
            raise InputError(f"{path} describes a cluster that is not a lab.", "Name another file with -f.")
        present, lab = Shape.of(spec), Lab(spec.name)
        is_stale = (
            not lab.exists and path.read_bytes() == cluster_file(present, subnet_of(spec), lab.login_key).encode()
        )
        agrees = replace(present, **options) == present
        if agrees and not (is_stale and any(other.subnet == subnet_of(spec) for other in Lab.existing())):
            _require_own(lab, path)
            return spec
        if not is_stale:
            raise InputError(
                f"{path} describes another lab than the options ask for.",
                "Leave the options out to use the file as it is, or name another file with -f.",
            )
    shape = Shape(**options)
    shape.check()
    lab = Lab(shape.name)
    subnet = free_subnet()
    _require_valid(cluster_file(shape, subnet, Path("/key")))
    _require_own(lab, path)
    try:
        write_atomically(path, cluster_file(shape, lab.subnet if lab.exists else subnet, lab.login_key).encode(), 0o644)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.", "Name another file with -f.") from error
    return config.load(path)


def _require_own(lab: Lab, path: Path) -> None:
    if lab.exists and not path.exists() and lab.cluster_file != str(path.resolve()):
        raise InputError(
            f"A lab named {lab.name} is already up.",
            f"Choose another --name, or run `keelwright lab down --name {lab.name}`.",
        )


def _require_valid(text: str) -> None:
    """Through the one reader of cluster files, but in the words of the options that the user typed."""
    with tempfile.NamedTemporaryFile("w") as draft:
        draft.write(text)
        draft.flush()
        try:
            config.load(Path(draft.name))
        except ClusterFileError as error:
            lines = (f"{_FLAG_OF_FIELD.get(p.field, p.field)}: {p.message} {p.remedy}" for p in error.problems)
            raise InputError("\n".join(lines)) from None
