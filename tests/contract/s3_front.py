"""A proxy before the real S3 server, which adds the rules of Amazon's service that SeaweedFS lacks.

Each rule is from the S3 API reference, unless its comment names another store. The proxy checks a request's key id,
token and region but not its signature, and signs it anew for the server.
"""

import base64
import hashlib
import http.client
import re
import threading
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.contract.s3_server import BUCKET, KEY_ID, SECRET, S3Server

Answer = tuple[int, dict[str, str], bytes]


class Handler(BaseHTTPRequestHandler):
    """Passes every request to the server's `respond`."""

    protocol_version = "HTTP/1.1"

    def serve(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        request = Request(self.command, unquote(url.path), query, headers, self.read_body())
        status, headers, body = self.server.respond(request)
        self.send_response(status)
        for name, value in ({"content-length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
            self.close_connection = len(body) < int(headers.get("content-length", 0))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve  # noqa: N815

    def read_body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes

    @property
    def key(self) -> str:
        return self.path.removeprefix(f"/{BUCKET}").removeprefix("/")

    @property
    def is_upload(self) -> bool:
        return self.method == "PUT" and "x-amz-copy-source" not in self.headers

    @property
    def action(self) -> str:
        """The permission that it needs."""
        if not self.key:
            if "delete" in self.query:
                return "s3:DeleteObject"
            named = {"uploads": "s3:ListBucketMultipartUploads", "location": "s3:GetBucketLocation"}
            plain = "s3:CreateBucket" if self.method == "PUT" else "s3:ListBucket"
            return next((action for word, action in named.items() if word in self.query), plain)
        if self.method == "DELETE" and "uploadId" in self.query:
            return "s3:AbortMultipartUpload"
        verb = {"GET": "Get", "HEAD": "Get", "DELETE": "Delete"}.get(self.method, "Put")
        return f"s3:{verb}Object{'Version' * ('versionId' in self.query)}"


@contextmanager
def serving(respond: Callable[[Request], Answer]):
    """Yields the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.respond = respond
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def refusal(status: int, code: str, more: str = "") -> Answer:
    return status, {}, f"<Error><Code>{code}</Code><Message>Refused.</Message>{more}</Error>".encode()


@dataclass
class Front:
    server: S3Server
    endpoint: str = ""
    region: str = "us-east-1"
    # The session token that goes with each key id.
    keys: dict[str, str | None] = field(default_factory=lambda: {KEY_ID: None})
    # The statements of an IAM policy. None allows everything.
    policy: list[dict] | None = None
    has_kms: bool = False
    is_versioned: bool = False
    has_default_retention: bool = False
    # As Backblaze B2 and Cloudflare R2 have done.
    refuses_new_checksums: bool = False
    # Google's XML API alters Accept-Encoding before it checks the signature, and rejects the parameter `x-id`.
    is_google: bool = False
    # Amazon's is 5 GB.
    copy_limit: int = 5 << 30
    archived: set[str] = field(default_factory=set)
    # Sees each request first, and may answer it.
    fault: Callable[[Request], Answer | None] = lambda _: None

    requests: list[Request] = field(default_factory=list)
    # The key of every version that was written. A delete only hides one.
    versions: list[str] = field(default_factory=list)
    # The key and the start of each multipart upload that is still open.
    uploads: dict[str, tuple[str, datetime]] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, str]:
        return self.server.settings | {"endpoint": self.endpoint}

    def respond(self, request: Request) -> Answer:
        self.requests.append(request)
        answer = self.fault(request) or self._unauthorized(request) or self._invalid(request)
        status, headers, body = answer or self._served(request)
        if not request.key:
            headers["x-amz-bucket-region"] = self.region
        return status, headers, body

    def forward(self, request: Request) -> Answer:
        query = {name: value for name, value in request.query.items() if name != "versionId"}
        path = f"{quote(request.path)}?{urlencode(query, quote_via=quote)}".rstrip("?")
        passed = re.compile("range|content-(md5|type)|x-amz-(meta.*|copy-source.*)")
        headers = {name: value for name, value in request.headers.items() if passed.fullmatch(name)}
        signed = AWSRequest(request.method, self.server.endpoint + path, headers, request.body)
        S3SigV4Auth(Credentials(KEY_ID, SECRET), "s3", "us-east-1").add_auth(signed)
        with closing(http.client.HTTPConnection(urlsplit(self.server.endpoint).netloc)) as connection:
            connection.request(request.method, path, request.body, dict(signed.headers))
            answer = connection.getresponse()
            kept = re.compile("etag|last-modified|content-(length|range|type)|x-amz-meta-.*", re.IGNORECASE)
            headers = {name.lower(): value for name, value in answer.getheaders() if kept.fullmatch(name)}
            return answer.status, headers, answer.read()

    def _allows(self, action: str, key: str = "", prefix: str | None = None) -> bool:
        def matches(statement: dict) -> bool:
            prefixes = statement.get("Condition", {}).get("StringLike", {}).get("s3:prefix")
            return (
                action in statement["Action"]
                and fnmatchcase(f"arn:aws:s3:::{BUCKET}/{key}".rstrip("/"), statement["Resource"])
                and (not prefixes or (prefix is not None and fnmatchcase(prefix, prefixes)))
            )

        return self.policy is None or any(map(matches, self.policy))

    def _unauthorized(self, request: Request) -> Answer | None:
        signature = request.headers.get("authorization", "")
        scope = re.search(r"Credential=(\w+)/\d+/([-\w]+)/", signature)
        if not scope or self.keys.get(scope[1], "unknown") != request.headers.get("x-amz-security-token"):
            return refusal(403, "InvalidAccessKeyId")
        if scope[2] != self.region:
            return refusal(400, "AuthorizationHeaderMalformed", f"<Region>{self.region}</Region>")
        if self.is_google and ("accept-encoding" in signature or "x-id" in request.query):
            return refusal(403, "SignatureDoesNotMatch")
        needed = [request.action, *["s3:PutObjectAcl"] * ("x-amz-acl" in request.headers)]
        key = (
            named[1].decode()
            if "delete" in request.query and (named := re.search(b"<Key>(.*?)<", request.body))
            else ""
        )
        if not all(self._allows(action, key or request.key, request.query.get("prefix")) for action in needed):
            return refusal(403, "AccessDenied")
        return None

    def _invalid(self, request: Request) -> Answer | None:
        has_new_checksum = any(re.match("x-amz-(sdk-)?checksum", name) for name in request.headers)
        md5 = request.headers.get("content-md5")
        if self.refuses_new_checksums and has_new_checksum:
            return refusal(400, "InvalidArgument")
        if self.has_default_retention and request.is_upload and not (md5 or has_new_checksum):
            return refusal(400, "InvalidRequest")
        if md5 and base64.b64decode(md5) != hashlib.md5(request.body).digest():
            return refusal(400, "BadDigest")
        if source := request.headers.get("x-amz-copy-source"):
            head = self.forward(Request("HEAD", "/" + unquote(source).lstrip("/"), {}, {}, b""))
            if "uploadId" not in request.query and int(head[1]["content-length"]) > self.copy_limit:
                return refusal(400, "InvalidRequest")
        if request.method == "GET" and request.key in self.archived:
            return refusal(403, "InvalidObjectState", "<StorageClass>DEEP_ARCHIVE</StorageClass>")
        return None

    def _served(self, request: Request) -> Answer:
        if request.action == "s3:ListBucketMultipartUploads":
            return 200, {}, self._open_uploads(request.query.get("prefix", ""))
        if request.action == "s3:ListBucket" and request.method == "GET":
            request.query["max-keys"] = str(min(1000, int(request.query.get("max-keys", 1000))))
        status, headers, body = self.forward(request)
        # Whether a key is missing is told only to those who may list the whole bucket.
        if status == 404 and request.action == "s3:GetObject" and not self._allows("s3:ListBucket"):
            return refusal(403, "AccessDenied")
        if status < 300 and request.key:
            self._note(request, body)
            if self.is_versioned:
                headers["x-amz-version-id"] = "3sL4kqtJlcpXroDTDmJ"
            # A part keeps its ETag, since the server wants it back.
            if self.has_kms and "partNumber" not in request.query:
                other = hashlib.md5(request.key.encode()).hexdigest()
                if "etag" in headers:
                    headers["etag"] = re.sub("[0-9a-f]{32}", other, headers["etag"])
                if request.method in ("PUT", "POST"):
                    body = re.sub(rb"(<ETag>[^<]*?)[0-9a-f]{32}(?![0-9a-f])", rb"\g<1>" + other.encode(), body)
        return status, headers, body

    def _note(self, request: Request, answer: bytes) -> None:
        upload = request.query.get("uploadId")
        if "uploads" in request.query:
            self.uploads[re.search(b"<UploadId>(.*?)<", answer)[1].decode()] = request.key, datetime.now(UTC)
        elif request.method == ("POST" if upload else "PUT"):
            self.versions.append(request.key)
        if upload and request.method in ("POST", "DELETE"):
            del self.uploads[upload]

    def _open_uploads(self, prefix: str) -> bytes:
        entries = "".join(
            f"<Upload><Key>{key}</Key><UploadId>{upload}</UploadId><Initiated>{start:%FT%T}.000Z</Initiated></Upload>"
            for upload, (key, start) in self.uploads.items()
            if key.startswith(prefix)
        )
        root = "ListMultipartUploadsResult"
        return f"<{root}><IsTruncated>false</IsTruncated>{entries}</{root}>".encode()

    def abandon_upload(self, key: str, start: datetime) -> None:
        answer = self.forward(Request("POST", f"/{BUCKET}/{key}", {"uploads": ""}, {}, b""))[2]
        self.uploads[re.search(b"<UploadId>(.*?)<", answer)[1].decode()] = key, start


@contextmanager
def running_front(server: S3Server, **rules):
    front = Front(server, **rules)
    with serving(front.respond) as front.endpoint:
        yield front
