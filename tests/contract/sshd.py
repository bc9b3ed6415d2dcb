"""A real sshd on loopback, in mount and process namespaces of its own.

Scripts write to fixed paths such as /run/keelwright. Here those lie on empty file systems that go with the
server, as do all the processes that it started.
"""

import asyncio
import json
import os
import shutil
import subprocess
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from keelwright.clients.ssh import Dialer
from keelwright.model.access import Access
from tests.contract import uutils
from tests.contract.ports import free_port

SSHD = "/usr/sbin/sshd"
TIMEOUT = 30

# Debian's awk is a link through /etc, which is empty here.
_BOOT = f"""
for folder in /etc /opt /run /usr/local/bin /var/lib /var/log; do mount -n -t tmpfs -o mode=755 tmpfs $folder; done
mkdir -m 755 /run/sshd /run/root /run/keys
cat >/etc/passwd <<END
root:*:0:0::/run/root:/bin/bash
ops:*:1000:1000::/run/ops:/bin/bash
sshd:*:100:100::/run/sshd:/bin/false
END
ln -s {os.path.realpath(shutil.which("awk") or "awk")} /usr/local/bin/awk
install -d -o 1000 /run/ops
. "$1/prepare"
install -m 644 "$1/login.pub" /run/keys/authorized
exec {SSHD} -D -e -f "$1/sshd_config"
"""


def new_key(path: Path, kind: str = "ed25519") -> str:
    """Returns the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


async def until(condition) -> None:
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.01)


@dataclass
class Server:
    access: Access
    process: subprocess.Popen
    log: Path

    def path(self, on_host: str) -> Path:
        """Where the test finds one of the host's files."""
        return Path(f"/proc/{self.process.pid}/root{on_host}")

    def put(self, on_host: str, content: str, mode: int = 0o644) -> None:
        self.path(on_host).parent.mkdir(parents=True, exist_ok=True)
        self.path(on_host).write_text(content)
        self.path(on_host).chmod(mode)

    @asynccontextmanager
    async def login(self, name="cp1", *, trust_new_key=False, **access):
        with (
            closing(Dialer(trust_new_keys=trust_new_key)) as dialer,
            closing(await dialer.dial(name, replace(self.access, **access))) as connection,
        ):
            yield connection

    def run(self, script: str, **how) -> str:
        async def once():
            async with self.login(**how) as shell:
                return await shell.run(script, "do the job")

        return asyncio.run(once())

    def cluster_file(self, sections=None, **ssh) -> str:
        """Of a cluster whose one host this is."""
        access = self.access
        login = {"host": access.address, "port": access.port, "user": access.user, "hostKey": access.host_key}
        written = {
            "apiVersion": "keelwright/v1",
            "kind": "Cluster",
            "name": "prod",
            "kubernetes": {"version": "1.34.3"},
        }
        written["hosts"] = [{"name": "cp1", "address": "192.0.2.11", "roles": ["control-plane", "etcd"]}]
        return json.dumps(written | {"ssh": login | {"identityFile": access.identity_file} | ssh} | (sections or {}))

    def logins(self) -> int:
        return self.log.read_text().count("Accepted publickey")

    def power_off(self) -> None:
        self.process.kill()
        self.process.wait()


def coreutils() -> str:
    """With COREUTILS=uutils, any test runs its scripts as on Ubuntu."""
    return uutils.preparation() if os.environ.get("COREUTILS") == "uutils" else ""


@contextmanager
def running_sshd(folder: Path, more_config: str = "", prepare: str = ""):
    """`more_config` wins over the usual settings. `prepare` is sh that runs on the host before sshd."""
    assert os.geteuid() == 0, "these tests need root, for a mount namespace"
    assert Path(SSHD).exists(), "these tests need Debian's openssh-server"
    host_key, port = new_key(folder / "host"), free_port()
    new_key(folder / "login")
    (folder / "prepare").write_text(coreutils() + prepare)
    (folder / "sshd_config").write_text(f"""\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
{more_config}
AuthorizedKeysFile /run/keys/authorized
AuthenticationMethods publickey
PidFile none
StrictModes no
MaxSessions 10
""")
    namespaces = ["unshare", "--mount", "--propagation=private", "--pid", "--mount-proc", "--kill-child"]
    log = folder / "log"
    with log.open("w") as output:
        command = ["setpriv", "--pdeathsig", "KILL", *namespaces, "sh", "-ec", _BOOT, "boot", folder]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    server = Server(Access("127.0.0.1", port, "root", str(folder / "login"), host_key), process, log)
    try:
        deadline = time.monotonic() + TIMEOUT
        while "Server listening" not in log.read_text():
            assert time.monotonic() < deadline, f"sshd did not start: {log.read_text()}"
            with suppress(subprocess.TimeoutExpired):
                raise AssertionError(f"sshd exited with {process.wait(0.01)}: {log.read_text()}")
        yield server
    finally:
        server.power_off()
