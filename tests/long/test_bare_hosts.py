"""Hosts as an operator brings them: bare, hardened, behind a jump host, and with a user who needs sudo."""

import asyncio
import os
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from ruamel.yaml import YAML

from keelwright.artifacts.sources.os_packages import fetch_repository
from tests.lab.harness import Lab, running_lab

PASSWORD = "it's a $ecret"
# Only the jump host may log in as ops, and nothing about that login is plain.
HARDEN = """\
set -e
useradd -m -s /bin/bash ops
printf 'ops:%s\\n' "$(cat /root/password)" | chpasswd
echo 'ops ALL=(ALL) ALL
Defaults umask=027, secure_path=/usr/bin' >/etc/sudoers.d/ops
install -d -o ops -m 700 ~ops/.ssh
echo 'from="{jump}" {key}' >~ops/.ssh/authorized_keys
echo 'echo welcome; echo beware >&2; umask 077; export LC_ALL=tr_TR HTTPS_PROXY=http://127.0.0.1:9' >~ops/.bashrc
mount -t tmpfs -o noexec none /tmp
hostname Machine-$(hostname | tr -d a-z)$$
echo "127.0.1.1 $(hostname)" >>/etc/hosts
rm -f /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*prox*
. /etc/os-release
echo "deb [trusted=yes] {mirror}/$ID$VERSION_ID ./" >/etc/apt/sources.list
"""


class Operated(Lab):
    def environment(self):
        proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"), "http://127.0.0.1:9")
        return (
            os.environ
            | proxies
            | {"KEELWRIGHT_PROGRESS": self.progress}
            | {"HOME": str(self.folder), "OPS_PASSWORD": PASSWORD, "KEELWRIGHT_CACHE": str(self.cache)}
        )


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def debian_mirror(lab, folder):
    folder.mkdir()
    for name in ("debian12", "debian13"):
        (folder / name).symlink_to(asyncio.run(fetch_repository(lab.cache, name, "amd64", lambda _: None)))
    with ThreadingHTTPServer((lab.address(2), 0), partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield "http://{}:{}".format(*server.server_address)
        finally:
            server.shutdown()


def boot(lab, image, **hosts):
    with lab.editing() as spec:
        spec["provider"]["image"] = image
    for name, (last_byte, roles) in hosts.items():
        if name not in lab.hosts():
            lab.add_host(name, last_byte, roles)
    lab.up("--hosts-only")


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


def test_a_cluster_is_created_on_bare_hosts_through_a_jump_host_as_a_sudo_user(tmp_path):
    control_plane, shape = (
        ("control-plane", "etcd"),
        ("--control-planes", "2", "--workers", "1", "--image", "debian12-bare"),
    )
    with running_lab("test-bare", "--hosts-only", *shape) as lab, debian_mirror(lab, tmp_path / "mirror") as mirror:
        boot(lab, "debian13-bare", cp3=(13, control_plane), bastion=(100, ["worker"]))
        boot(lab, "debian13", w2=(32, ["worker"]))
        hosts = [host for host in lab.hosts() if host != "bastion"]
        for host in ("cp1", "cp3"):
            assert lab.ssh(host, "for each in curl ip zstd nft haproxy; do command -v $each; done; true") == ""

        jump_key, key = new_key(tmp_path / "bastion"), new_key(tmp_path / "ops")
        lab.ssh(
            "bastion",
            f"useradd -m -p '*' guest; install -d -o guest ~guest/.ssh; echo {jump_key} >~guest/.ssh/authorized_keys",
        )
        for host in hosts:
            script = HARDEN.format(jump=lab.address("bastion"), key=key, mirror=mirror)
            lab.ssh(host, f"cat >/root/password <<'END'\n{PASSWORD}\nEND\n{script}")
        lab.ssh("w2", "mount --bind /usr /usr; mount -o remount,bind,ro /usr")

        operator, spec = Operated(lab.name, tmp_path), lab.spec()
        jump = {"host": lab.address("bastion"), "user": "guest", "identityFile": "bastion"}
        spec["ssh"] = {"user": "ops", "identityFile": "ops", "jump": jump, "sudoPassword": {"env": "OPS_PASSWORD"}}
        spec["hosts"] = [host for host in spec["hosts"] if host["name"] in hosts]
        del spec["provider"]
        YAML(typ="safe").dump(spec, operator.file)

        assert operator.apply(code=3)["error"]["code"] == "host-key-unknown"
        outcome = operator.apply("--trust-new-host-keys")
        assert {check["outcome"] for check in outcome["checks"]} == {"passed"}
        installed = sorted(step["host"] for step in outcome["steps"] if step["action"] == "install-packages")
        assert (installed, operator.json("plan")["steps"]) == (["cp1", "cp2", "cp3", "w1"], [])
        assert lab.ssh("cp1", "systemctl is-enabled haproxy; true") == "disabled"
        assert lab.ssh("cp3", 'grep -rlF "$(cat /root/password)" /var/lib/keelwright /etc/keelwright; true') == ""

        # The handover of a VIP, with Debian 12's haproxy, keepalived and nft on one end at least.
        (holder,) = operator.status()["endpoint"]["holders"]
        operator.witnessed("reboot of a bare host", "reboot", holder)
