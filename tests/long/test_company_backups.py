"""Backups to a bucket that lies behind a company's proxy and has a certificate of its authority."""

import asyncio
from contextlib import ExitStack

import pytest
from pyrage import x25519

from keelwright.errors import KeelwrightError
from tests.contract.backup_node import ETCD, BackupNode, running_etcd, unpack_programs
from tests.contract.company_servers import Authority, running_proxy, serving
from tests.contract.debian_programs import binary
from tests.contract.ports import free_port
from tests.contract.s3_server import BUCKET, running_s3
from tests.contract.sshd import running_sshd

NAME = "s3.company.test"


def test_a_control_plane_node_uses_the_files_proxy_and_both_ends_trust_its_authority(tmp_path, tmp_path_factory):
    authority, port, binaries = Authority(), free_port(), unpack_programs(tmp_path / "programs")
    with ExitStack() as stack:
        s3 = stack.enter_context(running_s3(tmp_path / "s3.log"))
        pem = authority.issue_into(tmp_path / "s3.pem", NAME, "127.0.0.1")
        (tmp_path / "tls.cfg").write_text(
            f"listen s3\n  bind 127.0.0.1:{port} ssl crt {pem}\n  server s3 {s3.endpoint.removeprefix('http://')}\n"
        )
        command = [binary("haproxy"), "-db", "-n", "100", "-f", tmp_path / "tls.cfg"]
        stack.enter_context(serving(command, tmp_path / "tls.log", "127.0.0.1", port))
        proxy = stack.enter_context(running_proxy(tmp_path, {NAME: "127.0.0.1"}))
        etcd = stack.enter_context(running_etcd(binaries / "etcd" / ETCD.version, tmp_path, "https"))
        etcd.ctl("put", "/registry/a", "b")
        control_plane = BackupNode(stack.enter_context(running_sshd(tmp_path_factory.mktemp("sshd"))), binaries)
        backup = {"to": f"s3://{BUCKET}/a", "recipients": [str(x25519.Identity.generate().to_public())]}

        def found(server, **sections):
            settings = s3.settings | {"endpoint": f"https://{server}:{port}"}
            control_plane.found(etcd, backup | {"s3": settings}, httpProxy={"https": proxy.url}, **sections)

        found(NAME)
        with pytest.raises(KeelwrightError, match="unknown authority"):
            control_plane.back_up()
        found(NAME, trust=[authority.pem])
        by_node = control_plane.back_up()
        assert proxy.tunnels_to(NAME)

        found("127.0.0.1")
        with pytest.raises(KeelwrightError, match="Cannot"):
            asyncio.run(control_plane.backups.create())
        found("127.0.0.1", trust=[authority.pem])
        by_workstation = asyncio.run(control_plane.backups.create()).location
        assert s3.names("a") == [location.rpartition("/")[2] for location in (by_node, by_workstation)]
