"""Mocks on loopback of the metadata services of EC2 and GCE, and of the JSON API of Cloud Storage."""

import email
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from tests.contract.s3_front import Answer, Request
from tests.contract.s3_server import BUCKET, S3Server

ROLE_KEY_ID, TOKEN = "ASIAINSTANCEROLE", "token-of-the-instance"
_ROLES = "/latest/meta-data/iam/security-credentials/"


def _json(document: object, status: int = 200) -> Answer:
    return status, {"content-type": "application/json"}, json.dumps(document).encode()


@dataclass
class Metadata:
    has_identity: bool = True
    requests: list[Request] = field(default_factory=list)

    def ec2(self, request: Request) -> Answer:
        """IMDSv2 only."""
        self.requests.append(request)
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            lifetime = "x-aws-ec2-metadata-token-ttl-seconds"
            return 200, {lifetime: request.headers[lifetime]}, b"session"
        if request.headers.get("x-aws-ec2-metadata-token") != "session":
            return 401, {}, b""
        if not (self.has_identity and request.path.startswith(_ROLES)):
            return 404, {}, b""
        if request.path == _ROLES:
            return 200, {}, b"control-plane"
        key = {"AccessKeyId": ROLE_KEY_ID, "SecretAccessKey": "secret", "Token": TOKEN}
        return _json(key | {"Code": "Success", "Expiration": f"{datetime.now(UTC) + timedelta(hours=6):%FT%TZ}"})

    def gce(self, request: Request) -> Answer:
        self.requests.append(request)
        if request.headers.get("metadata-flavor") != "Google":
            return 403, {}, b""
        if self.has_identity and request.path == "/computeMetadata/v1/instance/service-accounts/default/token":
            return _json({"access_token": TOKEN, "expires_in": 3599, "token_type": "Bearer"})
        return 404, {}, b""


@dataclass
class CloudStorage:
    """A bucket with uniform access, for `roles/storage.objectUser`. Its objects are those of the S3 server."""

    server: S3Server

    def respond(self, request: Request) -> Answer:
        name = request.path.partition(f"/b/{BUCKET}/o")[2].removeprefix("/")
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return self._refusal(401, "Invalid Credentials")
        if f"/b/{BUCKET}/o" not in request.path:
            return self._refusal(403, "no storage.buckets access")
        if "predefinedAcl" in request.query:
            return self._refusal(400, "uniform bucket-level access is enabled")
        store = self.server.store
        if request.method == "POST":
            form = email.message_from_bytes(
                f"Content-Type: {request.headers['content-type']}\n\n".encode() + request.body
            )
            description = json.loads(form.get_payload(0).get_payload())
            content = request.body.split(f"\r\n--{form.get_boundary()}".encode())[1].partition(b"\r\n\r\n")[2]
            store.put(name := description["name"], content)
        if not name:
            found = store.list_with_delimiter(request.query.get("prefix"))["objects"]
            return _json({"items": [self._described(each, request) for each in found]})
        try:
            found = store.head(name)
        except FileNotFoundError:
            return self._refusal(404, "No such object")
        if request.method == "DELETE":
            store.delete(name)
            return 204, {}, b""
        if request.query.get("alt") == "media":
            return 200, {}, bytes(store.get(name).bytes())
        return _json(self._described(found, request))

    def _described(self, found: dict, request: Request) -> dict[str, str]:
        link = f"http://{request.headers['host']}/download/storage/v1/b/{BUCKET}/o/{quote(found['path'], safe='')}"
        updated = f"{found['last_modified']:%FT%TZ}"
        return {"name": found["path"], "size": str(found["size"]), "updated": updated, "mediaLink": f"{link}?alt=media"}

    def _refusal(self, status: int, message: str) -> Answer:
        return _json({"error": {"code": status, "message": message}}, status)
