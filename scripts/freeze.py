"""Writes this release's folder in tests/unit/frozen: `python -m scripts.freeze`, as root. The keys are throwaways."""

import json
import re
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from pyrage import x25519

from keelwright import config
from keelwright.clients.etcd.key_file import KeyFileWriter, LeaseRecord
from keelwright.clients.etcd.keyspace import Entry as Key
from keelwright.hoststate import records
from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.state.addons import Entry, Package
from keelwright.model.state.backups import LAST_BACKUP
from keelwright.model.state.record import Stage, seal
from keelwright.plan.operations.apply import ApplyRequest, desired_record
from keelwright.plan.recording import at_stage, identity_of
from keelwright.render.addons.storage import entry_object, package_objects
from scripts.surface import surface
from tests.contract.backup_node import ETCD, BackupNode, running_etcd, stored_secret, unpack_programs
from tests.contract.sshd import running_sshd
from tests.unit import bundle_samples, samples


def write_file_and_record(folder: Path) -> None:
    # The starter file, with every option in use.
    (folder / "cluster.yaml").write_text(re.sub(r"(?m)^( *)# (?![A-Z])", r"\1", config.starter_file()))
    request = ApplyRequest(config.load(folder / "cluster.yaml"), "frozen", "ann@example", keys=samples.keys())
    record = at_stage(desired_record(request, None), Stage.SETTLED)
    (folder / "record").write_text(records.encode(seal(record, None, 1)))
    (folder / "identity.json").write_text(identity_of(record, "cp1").model_dump_json())


def write_what_a_control_plane_node_makes(folder: Path, scratch: Path) -> None:
    """By the real scripts, beside a real etcd."""
    for name in ("programs", "etcd", "sshd"):
        (scratch / name).mkdir()
    binaries, identity = unpack_programs(scratch / "programs"), x25519.Identity.generate()
    with (
        running_etcd(binaries / "etcd" / ETCD.version, scratch / "etcd", "https") as etcd,
        running_sshd(scratch / "sshd") as server,
    ):
        etcd.ctl("put", "/registry/secrets/shop/password", stdin=stored_secret())
        control_plane = BackupNode(server, binaries)
        record = control_plane.found(etcd, {"recipients": [str(identity.to_public())]})
        shutil.copyfile(control_plane.file_at(control_plane.back_up()), folder / "backup.tar.zst.age")
        server.run(records.state_replicas_script(record.spec.control_planes))
        for path in (LAST_BACKUP, paths.STATE_REPLICAS):
            shutil.copyfile(server.path(path), folder / Path(path).name)
    (folder / "age-identity.txt").write_text(f"{identity}\n")


def write_export(folder: Path) -> None:
    with (folder / "registry.keys").open("wb") as out:
        writer = KeyFileWriter(out, b"/registry/", revision=7)
        writer.add_lease(LeaseRecord(5, 60))
        writer.add_key(Key(b"/registry/events/a", b"\0leased", 5))
        writer.add_key(Key(b"/registry/pods/b", b"plain", 0))
        writer.end()


def write_addon(folder: Path) -> None:
    entry = Entry(name="app", namespace="shop", is_chart=True, digest="0" * 16, revision=2)
    package = Package(chart_files={"Chart.yaml": "bmFtZTogYXBw"}, values_texts=("a: 1",), values={"a": 1})
    objects = [entry_object(entry), *package_objects("app", "0" * 16, package)]
    (folder / "addon.json").write_text(json.dumps(objects, indent=2) + "\n")


def main() -> None:
    folder = Path(__file__).parents[1] / "tests/unit/frozen" / version("keelwright")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(surface())))
    write_file_and_record(folder)
    write_export(folder)
    write_addon(folder)
    with tempfile.TemporaryDirectory() as scratch:
        write_what_a_control_plane_node_makes(folder, Path(scratch))
        part = bundle_samples.artifact_part(Path(scratch), Artifact("kubectl", "1.34.3"), size=100)
        bundle_samples.bundle_with(folder, [part])


if __name__ == "__main__":
    main()
