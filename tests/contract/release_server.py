"""A web server on loopback with the projects' layout, which misbehaves on request."""

import base64
import gzip
import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from keelwright import pki
from keelwright.model.certificates import Leaf
from keelwright.model.state.record import Trust
from tests.unit import samples

LOGIN = {"username": "reader", "password": "pa'ss word"}
BASIC = f"Basic {base64.b64encode(':'.join(LOGIN.values()).encode()).decode()}"


def authority():
    return samples.keys().bundle(Trust.KUBERNETES)


def loopback_pair():
    leaf = Leaf("mirror", Trust.KUBERNETES, "mirror", serves=("127.0.0.1",))
    return pki.issue_fresh(leaf, samples.keys(), samples.NOW, timedelta(days=1))


@dataclass
class Answer:
    """How to answer one request. The defaults are a sound server's."""

    status: int | None = None
    headers: dict = field(default_factory=dict)
    body: bytes | None = None
    # After this many bytes it hangs up, or with `stalls` falls silent.
    cut_at: int | None = None
    stalls: bool = False
    knows_ranges: bool = True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        """containerd tries OAuth first, and this answer sends it to a token service's GET."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(405)

    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path.lstrip("/")
        server.requests.append((path, self.headers))
        answer = server.script[path].pop(0) if server.script[path] else Answer()
        if callable(answer):
            answer = answer(self)
        status, headers, body = self._reply(server.root / path, answer)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers, **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: answer.cut_at])
        if answer.stalls:
            self.rfile.read(1)  # Until the client gives up.
        self.close_connection = answer.cut_at is not None

    def _reply(self, file, answer):
        if self.server.wants_login and self.headers["Authorization"] != BASIC:
            return 401, {"WWW-Authenticate": 'Basic realm="mirror"'}, b""
        if answer.status or (answer.body is None and not file.is_file()):
            return answer.status or 404, {}, answer.body or b""
        body = file.read_bytes() if answer.body is None else answer.body
        tag = f'"{len(body)}-{hashlib.sha256(body[:4096]).hexdigest()[:8]}"'
        if not (answer.knows_ranges and self.headers["Range"] and self.headers["If-Range"] in (None, tag)):
            return 200, {"ETag": tag}, body
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        if start >= len(body):
            return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
        return 206, {"ETag": tag, "Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}, body[start:]

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class FileServer(ThreadingHTTPServer):
    """`script` has, by path, the answers to the next requests. Each may be a function of the request."""

    request_queue_size = 32

    def __init__(self, root: Path, tls: bool, login: bool):
        super().__init__(("127.0.0.1", 0), _Handler)
        # Of all that it has published, as `artifacts.digests` names them.
        self.digests = {}
        self.root, self.wants_login, self.requests, self.script = root, login, [], defaultdict(list)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        root.mkdir(parents=True, exist_ok=True)
        if tls:
            pair, pem = loopback_pair(), root.with_suffix(".pem")
            pem.write_text(pair.public + pair.private)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def headers_sent(self, path, name):
        return [headers[name] for asked, headers in self.requests if asked == path]

    def put(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content)

    def publish(self, name, version, binaries, arch="amd64"):
        """As the project's release scripts do. `programs` are contents by name. Returns the file's path."""
        folder, file, content, checksums, form = _release(name, version, arch, binaries)
        self.put(f"{folder}/{file}", content)
        self.digests[f"{folder}/{file}"] = digest = hashlib.sha256(content).hexdigest()
        if checksums:
            listing = form.format(digest=digest, file=file)
            self.put(f"{folder}/{checksums.format(file)}", listing.encode())
        return f"{folder}/{file}"

    def publish_image(self, name, layer, settings=None):
        """As a registry at this URL would serve it, in Docker's formats. `layer` is a tar.gz file for amd64."""
        repository, _, tag = name.rpartition(":")

        def put(kind, media_type, content):
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
            self.put(f"v2/{repository}/{kind}/{digest}", content)
            return {"mediaType": f"application/vnd.docker.{media_type}", "digest": digest, "size": len(content)}

        def put_manifest(media_type, **fields):
            document = {"schemaVersion": 2, "mediaType": f"application/vnd.docker.{media_type}", **fields}
            return put("manifests", media_type, document)

        platform = {"os": "linux", "architecture": "amd64"}
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(gzip.decompress(layer)).hexdigest()}"]}
        manifest = put_manifest(
            "distribution.manifest.v2+json",
            config=put("blobs", "container.image.v1+json", {**platform, "config": settings or {}, "rootfs": rootfs}),
            layers=[put("blobs", "image.rootfs.diff.tar.gzip", layer)],
        )
        index = put_manifest("distribution.manifest.list.v2+json", manifests=[manifest | {"platform": platform}])
        manifests = f"v2/{repository}/manifests"
        self.put(f"{manifests}/{tag}", (self.root / manifests / index["digest"]).read_bytes())
        self.digests[name] = index["digest"]
        return index["digest"]


@contextmanager
def serving_files(root, *, tls=False, login=False):
    with FileServer(root, tls, login) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def tarred(files, inside=""):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(inside + name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return gzipped(out.getvalue())


def gzipped(content):
    """The same bytes each time, and at the speed of a copy."""
    return gzip.compress(content, 0, mtime=0)


def _zipped(files, inside):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(inside + name), content)
    return out.getvalue()


_LINE = "{digest}  {file}\n"
_LISTING = f"{'0' * 64}  another.tar.gz\n{_LINE}{'1' * 64}  {{file}}.asc\n"
_SIGNED = f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{_LISTING}-----BEGIN PGP SIGNATURE-----\n\niQ==\n"


def _release(name, version, arch, binaries):
    """The folder, the file, its content, and the name and the form of its checksums."""
    tag, files = f"releases/download/v{version}", {**binaries, "README.md": b"More than the programs."}
    stem = f"{name}-v{version}-linux-{arch}"
    match name:
        case "etcd":
            return f"github.com/etcd-io/etcd/{tag}", f"{stem}.tar.gz", tarred(files, f"{stem}/"), "SHA256SUMS", _LISTING
        case "containerd":
            file = f"containerd-static-{version}-linux-{arch}.tar.gz"
            return f"github.com/containerd/containerd/{tag}", file, tarred(files, "bin/"), "{}.sha256sum", _LINE
        case "runc":
            return f"github.com/opencontainers/runc/{tag}", f"runc.{arch}", binaries[name], "runc.sha256sum", _SIGNED
        case "cni-plugins":
            file = f"cni-plugins-linux-{arch}-v{version}.tgz"
            return f"github.com/containernetworking/plugins/{tag}", file, tarred(files, "./"), "{}.sha256", _LINE
        case "kube-router":
            file = f"kube-router_{version}_linux_{arch}.tar.gz"
            return f"github.com/cloudnativelabs/kube-router/{tag}", file, tarred(files, ""), "checksums.txt", _LISTING
        case "helm":
            return "get.helm.sh", f"{stem}.tar.gz", tarred(files, f"linux-{arch}/"), "{}.sha256", "{digest}\n"
        case "rclone":
            return f"downloads.rclone.org/v{version}", f"{stem}.zip", _zipped(files, f"{stem}/"), "SHA256SUMS", _SIGNED
        case "age":
            return f"github.com/FiloSottile/age/{tag}", f"{stem}.tar.gz", tarred(files, "age/"), None, None
    return f"dl.k8s.io/release/v{version}/bin/linux/{arch}", name, binaries[name], "{}.sha256", "{digest}"
