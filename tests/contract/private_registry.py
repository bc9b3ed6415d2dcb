"""Debian's docker-registry, behind TLS and a login."""

import hashlib
import json
import ssl
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.contract.chart_servers import _HTPASSWD as HTPASSWD
from tests.contract.chart_servers import LOGIN
from tests.contract.company_servers import Authority, serving, unused_port


@dataclass
class Registry:
    port: int
    client: httpx2.Client
    log: Path

    def push(self, archive: Path, image: str, repository: str) -> str:
        """Copies an image out of an OCI archive, under the tag 1. Returns its digest."""
        with tarfile.open(archive) as tar:
            (entry,) = (
                each
                for each in json.load(tar.extractfile("index.json"))["manifests"]
                if each["annotations"]["io.containerd.image.name"] == image
            )

            def blob(descriptor):
                return tar.extractfile(f"blobs/{descriptor['digest'].replace(':', '/')}").read()

            manifest = json.loads(blob(entry))
            for part in (manifest["config"], *manifest["layers"]):
                place = self.client.post(f"/v2/{repository}/blobs/uploads/").raise_for_status().headers["Location"]
                self.client.put(f"{place}&digest={part['digest']}", content=blob(part)).raise_for_status()
        # So that no node has this very image already.
        content = json.dumps(manifest | {"annotations": {"repository": repository}}).encode()
        kind = {"Content-Type": entry["mediaType"]}
        self.client.put(f"/v2/{repository}/manifests/1", content=content, headers=kind).raise_for_status()
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    def has_served(self, repository: str) -> bool:
        lines = self.log.read_text().splitlines()
        return any(f'"GET /v2/{repository}/manifests/' in line and '" 200 ' in line for line in lines)


@contextmanager
def running_registry(folder: Path, authority: Authority, address="127.0.0.1", *names, asks_for_certificate=False):
    folder.mkdir()
    port, pem = unused_port(address), str(authority.issue_into(folder / "server.pem", address, *names))
    (folder / "htpasswd").write_text(HTPASSWD)
    (folder / "ca.crt").write_text(authority.pem)
    tls = {"certificate": pem, "key": pem} | ({"clientcas": [str(folder / "ca.crt")]} if asks_for_certificate else {})
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"{address}:{port}", "tls": tls},
        "auth": {"htpasswd": {"realm": "company", "path": str(folder / "htpasswd")}},
    }
    (folder / "registry.json").write_text(json.dumps(settings))
    context = ssl.create_default_context(cadata=authority.pem)
    context.load_cert_chain(pem)
    access = {"verify": context, "auth": tuple(LOGIN.values()), "trust_env": False, "timeout": 30}
    with (
        serving(["docker-registry", "serve", folder / "registry.json"], folder / "log", address, port),
        httpx2.Client(base_url=f"https://{address}:{port}", **access) as client,
    ):
        yield Registry(port, client, folder / "log")
