"""An etcd that Keelwright does not manage, on a lab control-plane node beside its own programs."""

import shlex
from datetime import UTC, datetime

from keelwright import pki
from keelwright.model.certificates import Leaf
from keelwright.model.state.record import Trust


def start_external_etcd(lab, host, port, *, tls):
    """Returns it as `etcd.external`. With `tls` it has an authority of its own, and wants client certificates."""
    address, folder = lab.address(host), f"/var/lib/external-{port}"
    url, peer = f"{'https' if tls else 'http'}://{address}:{port}", f"http://127.0.0.1:{port + 1}"
    flags = f"--data-dir {folder}/data --listen-client-urls {url} --advertise-client-urls {url} "
    flags += f"--listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
    script = f"mkdir {folder}; cp $(ls /opt/keelwright/etcd/3.*/etcd | tail -1) {folder}/\n"
    settings = {"endpoints": [url]}
    if tls:
        keys = pki.new_keys(datetime.now(UTC))
        server = pki.derive(Leaf("server", Trust.ETCD, "theirs", serves=(address,)), keys, "")
        client = pki.derive(Leaf("client", Trust.ETCD, "ours"), keys, "")
        settings |= {"ca": keys.bundle(Trust.ETCD), "cert": client.public, "key": client.private}
        for flag, text in (
            ("trusted-ca-file", settings["ca"]),
            ("cert-file", server.public),
            ("key-file", server.private),
        ):
            script += f"printf %s {shlex.quote(text)} >{folder}/{flag}\n"
            flags += f" --{flag} {folder}/{flag}"
    script += f"systemd-run --quiet --unit external-{port} -p Type=notify {folder}/etcd {flags}"
    lab.ssh(host, script)
    return settings
