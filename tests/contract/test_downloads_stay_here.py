"""The guard in tests/offline. It takes every name for a stranger, so `localhost` can stand in for a public site."""

import subprocess
import sys

import pytest

from keelwright.model.catalog.artifacts import Artifact, extra_image
from tests.contract.downloader import Downloader
from tests.contract.release_server import serving_files

READ = """
import asyncio, sys
from keelwright.artifacts.retries import RetryPolicy
from keelwright.artifacts.web import Access, Server

async def read():
    async with Server(Access(), RetryPolicy(1, print)) as server:
        for url in sys.argv[1:]:
            await server.read(url)

asyncio.run(read())
"""


@pytest.fixture
def server(tmp_path):
    with serving_files(tmp_path / "served") as server:
        yield server


@pytest.fixture
def client(tmp_path, monkeypatch, server):
    digests = {"example.test/app:1": "0" * 64}
    return Downloader(tmp_path, monkeypatch, mirror=f"http://localhost:{server.server_port}", digests=digests)


@pytest.mark.parametrize("artifact", [Artifact("kubelet", "1.34.3"), extra_image("example.test/app:1")], ids=str)
def test_a_test_downloads_from_no_name_even_through_a_proxy(server, client, monkeypatch, artifact):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with pytest.raises(AssertionError, match="tried to download http://localhost"):
        client.files(artifact)
    assert server.requests == []


def test_nor_does_a_program_that_it_starts(server, client):
    server.put("here", b"")
    urls = (f"{server.url}/here", f"{client.artifacts['mirror']}/there")
    done = subprocess.run([sys.executable, "-c", READ, *urls], capture_output=True, text=True, check=False)
    assert f"tried to download {urls[1]}" in done.stderr
    assert [path for path, _ in server.requests] == ["here"]
