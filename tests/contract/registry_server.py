"""Debian's docker-registry on loopback, behind TLS and a login, and a client that fills it."""

import base64
import gzip
import hashlib
import json
import shutil
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx2
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from keelwright import pki
from tests.contract.ports import free_port
from tests.contract.release_server import BASIC, LOGIN, Answer, FileServer, authority, loopback_pair, serving_files
from tests.contract.sshd import TIMEOUT

# The password of `LOGIN`, by bcrypt.
_HTPASSWD = "reader:$2b$04$3bI.6/ie.zRZFXCqzl5nbeVLwAZsnehpXhWjim7VdM0Ov60URFkz.\n"
# Of an index, a manifest, a configuration and a layer.
_OCI = ("index.v1+json", "manifest.v1+json", "config.v1+json", "layer.v1.tar+gzip")
_DOCKER = ("distribution.manifest.list.v2+json", "distribution.manifest.v2+json", "container.image.v1+json")
MEDIA_TYPES = {
    "oci": [f"application/vnd.oci.image.{kind}" for kind in _OCI],
    "docker": [f"application/vnd.docker.{kind}" for kind in (*_DOCKER, "image.rootfs.diff.tar.gzip")],
}


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass
class Registry:
    address: str
    storage: Path
    client: httpx2.Client
    # With tokens: their issuer, which also serves the blobs, as the store that a public registry redirects to.
    beside: FileServer | None

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def url(self):
        return f"https://{self.address}"

    def push(self, repository, tag, layers, *, settings=None, kind="oci", as_index=True):
        """`layers` has a tar.gz file by platform, such as amd64 or arm64/v8. Returns the tag's digest."""
        index_type, manifest_type, config_type, layer_type = MEDIA_TYPES[kind]
        entries = []
        for name, layer in layers.items():
            platform = {"os": "linux", **dict(zip(("architecture", "variant"), name.split("/"), strict=False))}
            rootfs = {"type": "layers", "diff_ids": [digest_of(gzip.decompress(layer))]}
            config = json.dumps({**platform, "config": settings or {}, "rootfs": rootfs}).encode()
            manifest = {
                "config": self._put_blob(repository, config_type, config),
                "layers": [self._put_blob(repository, layer_type, layer)],
            }
            entry = self._put_manifest(repository, None if as_index else tag, manifest_type, manifest)
            entries.append(entry | {"platform": platform})
        top = self._put_manifest(repository, tag, index_type, {"manifests": entries}) if as_index else entries[0]
        return top["digest"]

    @staticmethod
    def place_of(digest):
        """Below `storage`."""
        return f"docker/registry/v2/blobs/sha256/{digest[7:9]}/{digest[7:]}/data"

    def _put_blob(self, repository, media_type, content):
        upload = httpx2.URL(self._call("POST", repository, f"/v2/{repository}/blobs/uploads/").headers["Location"])
        self._call("PUT", repository, upload.copy_merge_params({"digest": digest_of(content)}), content)
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def _put_manifest(self, repository, tag, media_type, document):
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **document}).encode()
        self._call("PUT", repository, f"/v2/{repository}/manifests/{tag or digest_of(content)}", content, media_type)
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def _call(self, method, repository, url, content=None, media_type="application/octet-stream"):
        login = f"Bearer {token_for(f'repository:{repository}:pull,push')}" if self.beside else BASIC
        headers = {"Authorization": login, "Content-Type": media_type}
        response = self.client.request(method, url, content=content, headers=headers)
        assert response.is_success, response.text
        return response


def token_for(scope, lifetime=600):
    def encoded(content):
        return base64.urlsafe_b64encode(content).decode().rstrip("=")

    pair, now = loopback_pair(), int(time.time())
    kind, name, actions = scope.split(":")
    header = {"typ": "JWT", "alg": "ES256", "x5c": [base64.b64encode(pki.as_der(pair.public)).decode()]}
    claims = {"iss": "tests", "aud": "registry", "sub": LOGIN["username"], "nbf": now - 900, "exp": now + lifetime}
    claims["access"] = [{"type": kind, "name": name, "actions": actions.split(",")}]
    signed = ".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
    key = serialization.load_pem_private_key(pair.private.encode(), None)
    numbers = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
    return f"{signed}.{encoded(b''.join(number.to_bytes(32) for number in numbers))}"


def _issue_token(request):
    request.server.script["token"].append(_issue_token)
    query = parse_qs(urlsplit(request.path).query)
    if request.headers["Authorization"] != BASIC or query["service"] != ["registry"]:
        return Answer(401)
    return Answer(body=json.dumps({"token": token_for(query["scope"][0])}).encode())


@contextmanager
def running_registry(folder, *, tokens=False, host="127.0.0.1", pair=None, ca=None, asks_for_certificate=False):
    """`pair` is its certificate, by the authority `ca`, which also signs for the clients if it asks them."""
    assert shutil.which("docker-registry"), "this test needs Debian's docker-registry"
    address, storage, pair = f"{host}:{free_port(host)}", folder / "storage", pair or loopback_pair()
    ca = ca or authority()
    storage.mkdir(parents=True)
    for name, text in {"server.pem": pair.public + pair.private, "ca.crt": ca, "htpasswd": _HTPASSWD}.items():
        (folder / name).write_text(text)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": address, "tls": dict.fromkeys(("certificate", "key"), "server.pem")},
        "auth": {"htpasswd": {"realm": "images", "path": "htpasswd"}},
    }
    if asks_for_certificate:
        settings["http"]["tls"]["clientcas"] = ["ca.crt"]
    with ExitStack() as running:
        beside = running.enter_context(serving_files(storage, tls=True)) if tokens else None
        if beside:
            beside.script["token"].append(_issue_token)
            issuer = {"realm": f"{beside.url}/token", "service": "registry", "issuer": "tests"}
            settings["auth"] = {"token": issuer | {"rootcertbundle": "ca.crt"}}
            settings["middleware"] = {"storage": [{"name": "redirect", "options": {"baseurl": beside.url}}]}
        (folder / "settings.json").write_text(json.dumps(settings))
        log = folder / "registry.log"
        output = running.enter_context(log.open("w"))
        command = ["setpriv", "--pdeathsig", "KILL", "docker-registry", "serve", "settings.json"]
        process = running.enter_context(subprocess.Popen(command, cwd=folder, stdout=output, stderr=output))
        running.callback(process.kill)
        deadline = time.monotonic() + TIMEOUT
        while "listening on" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        verify = ssl.create_default_context(cadata=ca)
        if asks_for_certificate:
            verify.load_cert_chain(folder / "server.pem")
        client = httpx2.Client(base_url=f"https://{address}", verify=verify, trust_env=False, timeout=TIMEOUT)
        yield Registry(address, storage, running.enter_context(client), beside)
