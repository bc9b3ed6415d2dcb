"""A real S3 server on loopback: SeaweedFS from conda-forge, with its files in memory."""

import asyncio
import json
import platform
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from obstore.store import S3Store

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.sources.conda import CondaForge
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT

VERSION = "4.18"
BUCKET, KEY_ID, SECRET = "backups", "KEELWRIGHTTESTKEY", "s3cr3t/+'$(echo)\"`%(x)s"

# It leaves sockets in /tmp whatever it is told, so it gets a /tmp of its own.
_BOOT = 'mount -n -t tmpfs tmpfs /tmp; printf %s "$IDENTITIES" >/tmp/s3.json; exec ./weed "$@"'


@dataclass
class S3Server:
    endpoint: str

    @property
    def settings(self) -> dict[str, str]:
        """As `backup.s3` in a cluster file."""
        return {"endpoint": self.endpoint, "accessKeyId": KEY_ID, "secretAccessKey": SECRET}

    @property
    def store(self) -> S3Store:
        access = {"endpoint": self.endpoint, "region": "us-east-1", "access_key_id": KEY_ID}
        return S3Store(BUCKET, **access, secret_access_key=SECRET, client_options={"allow_http": True})

    def names(self, prefix: str) -> list[str]:
        return sorted(entry["path"].removeprefix(f"{prefix}/") for entry in self.store.list(prefix).collect())

    def put(self, path: str) -> bool:
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        command = ["curl", "-qfs", "--noproxy", "*", "-m", "5", *signing, "-X", "PUT", f"{self.endpoint}/{path}"]
        return subprocess.run(command, capture_output=True).returncode == 0


async def _installed() -> Path:
    folder = default_cache_folder() / "test-programs" / f"seaweedfs-{VERSION}"
    async with ScratchFolders(default_cache_folder()).exclusive("seaweedfs", lambda: None) as scratch:
        if not (folder / "weed").exists():
            arch = "arm64" if platform.machine() == "aarch64" else "amd64"
            binaries = await CondaForge(arch, scratch).install(["seaweedfs"], VERSION)
            folder.mkdir(parents=True, exist_ok=True)
            (binaries / "weed").rename(folder / "weed")
    return folder


@contextmanager
def running_s3(log: Path):
    flags = {
        **dict.fromkeys(("ip", "ip.bind"), "127.0.0.1"),
        **{f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")},
        "dir": "/tmp",
        "s3": "true",
        "s3.config": "/tmp/s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.electionTimeout": "200ms",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
    }
    user = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
    namespaces = ["unshare", "--mount", "--propagation=private", "--pid", "--kill-child"]
    command = ["setpriv", "--pdeathsig", "KILL", *namespaces, "sh", "-ec", _BOOT, "boot", "server"]
    server = S3Server(f"http://127.0.0.1:{flags['s3.port']}")
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, *(f"-{name}={value}" for name, value in flags.items())],
            cwd=asyncio.run(_installed()),
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "IDENTITIES": json.dumps({"identities": [user]})},
            stdout=output,
            stderr=output,
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 2 * TIMEOUT
            while not server.put(BUCKET):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
