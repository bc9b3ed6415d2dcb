"""The check that keeps an old member down, asking a real etcd over mutual TLS."""

import subprocess
from base64 import b64encode

from keelwright import hostscripts
from keelwright.render.components.etcd import STORE_KEY
from tests.contract.test_etcd import etcd, folder, silent_port  # noqa: F401


def test_a_member_stays_down_once_a_peer_has_shown_a_newer_etcd_cluster(etcd, silent_port, tmp_path):  # noqa: F811
    for name, source in {"ca.crt": "ca", "healthcheck-client.crt": "crt", "healthcheck-client.key": "key"}.items():
        (tmp_path / name).symlink_to(etcd.folder / source)
    (tmp_path / "script").write_text(hostscripts.script("files/newer-store.sh"))

    def may_start(token, *ports):
        settings = hostscripts.settings(
            PEERS=" ".join(f"https://127.0.0.1:{port}" for port in ports),
            PKI=tmp_path,
            KEY=b64encode(STORE_KEY.encode()).decode(),
            FIRST_REVISION=2000,
            TOKEN_FILE=tmp_path / "token",
            MARK=tmp_path / "mark",
        )
        (tmp_path / "settings").write_text(settings)
        (tmp_path / "token").write_text(f"{token}\n")
        return subprocess.run(["sh", tmp_path / "script", "check"], check=False).returncode == 0

    assert may_start("ours", silent_port, etcd.port)
    etcd.ctl("put", STORE_KEY, "older 1000")
    assert may_start("ours", etcd.port)
    etcd.ctl("put", STORE_KEY, "newer 3000")
    assert not may_start("ours", silent_port, etcd.port)
    assert not may_start("ours", silent_port)
    assert may_start("newer", etcd.port)
