"""A control-plane node as far as backups need one: a real sshd with a record and the programs, and a real etcd."""

import asyncio
import base64
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nacl.secret import SecretBox

from keelwright import pki
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.cluster.facade import Cluster
from keelwright.hoststate import records
from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.releases import DEBIAN_BUILD
from keelwright.model.certificates import Leaf
from keelwright.model.spec.cluster import Host
from keelwright.model.state.backups import LAST_BACKUP, parse_last_backup
from keelwright.model.state.record import Record, Trust, seal
from keelwright.plan.recording import identity_of
from keelwright.render.components.backup import backup_now_script
from keelwright.render.components.backup_script import rclone_environment, storing_script
from keelwright.render.context import RenderContext
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT, Server
from tests.unit.samples import keys, record

AGE, RCLONE = Artifact("age", DEBIAN_BUILD), Artifact("rclone", DEBIAN_BUILD)
# conda-forge's nearest to upstream's default. Unlike Debian's, it has version 2 of Amazon's library.
NEW_RCLONE = Artifact("rclone", "1.73.3")
ETCD, OLD_ETCD = Artifact("etcd", "3.5.16"), Artifact("etcd", "3.4.23")

_SYSTEMCTL = "#!/bin/sh\nshift\nfor unit; do echo inactive; done\nexit 3\n"


def unpack_programs(folder: Path) -> Path:
    """Laid out as on a host."""

    async def unpack_all():
        cache = ArtifactCache(default_cache_folder())
        wanted = (ETCD, OLD_ETCD, AGE, RCLONE, NEW_RCLONE)
        await asyncio.gather(*(cache.unpack(each, folder / each.name / each.version) for each in wanted))

    asyncio.run(unpack_all())
    return folder


def stored_secret(secret: str | None = None) -> bytes:
    """As the API server's secretbox provider writes one."""
    (key,) = keys().encryption
    box = SecretBox(base64.b64decode(secret or key.secret)).encrypt(b"k8s\0\n\x0c\n\x02v1\x12\x06Secret")
    return f"k8s:enc:secretbox:v1:{key.name}:".encode() + box


def _tls_files() -> dict[str, str]:
    pair = pki.derive(Leaf("etcd/server", Trust.ETCD, "cp1", serves=("127.0.0.1",)), keys(), "host-1")
    return {"ca": keys().authorities[Trust.ETCD].public, "cert": pair.public, "key": pair.private}


@dataclass
class Etcd:
    binaries: Path
    folder: Path
    url: str

    @property
    def as_external(self) -> dict[str, object]:
        return {"endpoints": [self.url], **(_tls_files() if self.url.startswith("https") else {})}

    def ctl(self, *words: str, stdin: bytes = b"", check: bool = True) -> subprocess.CompletedProcess:
        tls = ["--cacert=ca", "--cert=cert", "--key=key"] if self.url.startswith("https") else []
        command = [self.binaries / "etcdctl", f"--endpoints={self.url}", *tls, *words]
        return subprocess.run(command, cwd=self.folder, env={}, input=stdin, capture_output=True, check=check)


@contextmanager
def running_etcd(binaries: Path, folder: Path, scheme: str, *more: str):
    etcd, peer = Etcd(binaries, folder, f"{scheme}://127.0.0.1:{free_port()}"), f"http://127.0.0.1:{free_port()}"
    flags = [f"--listen-client-urls={etcd.url}", f"--advertise-client-urls={etcd.url}", f"--listen-peer-urls={peer}"]
    flags += [f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}", "--data-dir=data"]
    flags += ["--heartbeat-interval=10", "--election-timeout=100", *more]
    if scheme == "https":
        flags += ["--cert-file=cert", "--key-file=key", "--trusted-ca-file=ca", "--client-cert-auth"]
        for name, pem in _tls_files().items():
            (folder / name).write_text(pem)
    with subprocess.Popen([binaries / "etcd", *flags], cwd=folder, env={}, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + TIMEOUT
            while etcd.ctl("--command-timeout=300ms", "get", "a", check=False).returncode:
                assert process.poll() is None and time.monotonic() < deadline, "etcd did not start"
            yield etcd
        finally:
            process.kill()


class BackupNode:
    def __init__(self, server: Server, binaries: Path, name: str = "cp1") -> None:
        self.server, self.name, self.events = server, name, []
        server.path("/run/systemd/system").mkdir(parents=True)
        server.put("/usr/local/bin/systemctl", _SYSTEMCTL, 0o755)
        for folder in binaries.glob("*/*"):
            link = server.path(f"{paths.BINARIES}/{folder.relative_to(binaries)}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(folder)

    @property
    def as_host(self) -> dict[str, object]:
        access = self.server.access
        ssh = {"host": "127.0.0.1", "port": access.port, "user": "root", "hostKey": access.host_key}
        ssh["identityFile"] = access.identity_file
        return {"name": self.name, "address": f"192.0.2.1{self.name[-1]}", "roles": ["control-plane"], "ssh": ssh}

    def found(self, etcd: Etcd, backup=None, *, others=(), endpoints=None, **sections) -> Record:
        """Makes it and `others` the control-plane nodes of a cluster whose data is in `etcd`."""
        external = etcd.as_external | ({"endpoints": endpoints} if endpoints else {})
        hosts = [control_plane.as_host for control_plane in (self, *others)]
        sealed = seal(record(hosts=hosts, etcd={"external": external}, backup=backup or {}, **sections), None, 1)
        # The record leaves out the workstation's SSH key.
        spec = sealed.record.spec.model_copy(update={"hosts": tuple(map(Host.model_validate, hosts))})
        for control_plane in (self, *others):
            control_plane.record, control_plane.spec = sealed.record, spec
            control_plane.server.put(paths.RECORD, records.encode(sealed), 0o600)
            control_plane.server.put(paths.IDENTITY, identity_of(sealed.record, control_plane.name).model_dump_json())
            access = RenderContext(sealed.record).etcd_access(control_plane.host)
            for part, path in {"ca": access.ca, "cert": access.cert, "key": access.key}.items():
                if path:
                    control_plane.server.put(path, external[part], 0o600)
        return sealed.record

    @property
    def host(self):
        return self.record.hosts[self.name].host

    @property
    def backups(self):
        return Cluster(self.spec, emit=self.events.append).backups

    def back_up(self, to: str | None = None, **how) -> str:
        """By the control-plane node alone. `to` may be what no cluster file is allowed to name, and keeps two."""
        render_context, s3 = RenderContext(self.record), self.spec.backup.s3
        if to:
            script = storing_script(render_context, self.host, to, 2, rclone_environment(s3) if s3 else "", **how)
        else:
            script = backup_now_script(render_context, self.host)
        (location,) = self.server.run(script).splitlines()
        return location

    def file_at(self, location: str) -> Path:
        return self.server.path(location.removeprefix(f"host://{self.name}"))

    @property
    def last_backup(self):
        return parse_last_backup(self.server.path(LAST_BACKUP).read_text())

    def wrap(self, binary: str, script: str) -> Path:
        """Puts `script`, in which "$real" is the program, in its place until the returned file is deleted."""
        self.server.put(f"/usr/local/bin/{binary}", f"#!/bin/sh\nreal={shutil.which(binary)}\n{script}\n", 0o755)
        return self.server.path(f"/usr/local/bin/{binary}")
