"""Backups to buckets as people really set them up, from a node's real rclone and from the workstation."""

import asyncio
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pyrage import x25519

from keelwright.cluster.backups import open_backup
from keelwright.errors import InputError, KeelwrightError
from keelwright.model import paths
from keelwright.model.reports.events import Note
from keelwright.model.state.backups import BackupName, series_of
from keelwright.render.components.backup import SCRIPT, backup_schedule
from keelwright.render.context import RenderContext
from tests.contract.backup_node import ETCD, NEW_RCLONE, RCLONE, BackupNode, running_etcd, unpack_programs
from tests.contract.instance_identity import ROLE_KEY_ID, TOKEN, CloudStorage, Metadata
from tests.contract.s3_front import refusal, running_front, serving
from tests.contract.s3_server import BUCKET, KEY_ID, SECRET, running_s3
from tests.contract.sshd import running_sshd

KEY = x25519.Identity.generate()
NODES = ["old-rclone", "new-rclone"]
by_nodes = pytest.mark.parametrize("route", NODES)
by_all = pytest.mark.parametrize("route", [*NODES, "workstation"])
by_workstation = pytest.mark.parametrize("route", ["workstation"])
with_large_data = pytest.mark.parametrize("etcd", [18], indirect=True)
with_either_size = pytest.mark.parametrize("etcd", [0, 18], indirect=True)


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    return unpack_programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3") / "log") as server:
        yield server


@pytest.fixture(scope="module")
def members(binaries, tmp_path_factory):
    """By the megabytes that they hold, which do not compress."""
    with ExitStack() as stack:
        made = {}
        for size in (0, 18):
            running = running_etcd(binaries / "etcd" / ETCD.version, tmp_path_factory.mktemp("etcd"), "http")
            made[size] = stack.enter_context(running)
            for number in range(size + 1):
                made[size].ctl(
                    "put", f"/registry/{number}", stdin=random.Random(number).randbytes(10**6 if size else 9)
                )
        yield made


@pytest.fixture
def etcd(members, request):
    return members[getattr(request, "param", 0)]


class Bucket:
    """A cluster whose backups go to a prefix of its own, by one route."""

    def __init__(self, node: BackupNode, etcd, front, route: str, folder: Path) -> None:
        self.node, self.etcd, self.front, self.route = node, etcd, front, route
        self.prefix, self.identity = f"{folder.name}/prod", folder / "key"
        self.identity.write_text(str(KEY))
        self.configure()

    def configure(self, access=None, **more) -> None:
        backup = {"to": f"s3://{BUCKET}/{self.prefix}", "keep": 1, "recipients": [str(KEY.to_public())]}
        self.series = series_of(self.node.found(self.etcd, backup | {"s3": (access or self.front.settings) | more}))

    def back_up(self) -> str:
        if self.route == "workstation":
            return asyncio.run(self.node.backups.create()).location
        # rclone uploads in parts from 200 MiB.
        return self.run_schedule("export RCLONE_S3_UPLOAD_CUTOFF=6M")

    def run_schedule(self, before: str, node: BackupNode | None = None) -> str:
        node = node or self.node
        for file in backup_schedule(RenderContext(node.record), node.host).files:
            node.server.put(file.path, file.content, file.mode)
        return node.server.run(f"{before}\nsh {SCRIPT}").strip()

    def earlier(self, days: int = 2) -> str:
        name = str(BackupName(self.series, datetime.now(UTC) - timedelta(days=days), encrypted=True))
        self.front.server.store.put(f"{self.prefix}/{name}", b"an earlier backup")
        return name

    @property
    def names(self) -> list[str]:
        return self.front.server.names(self.prefix)

    def open(self, location: str):
        return asyncio.run(open_backup(location, [self.identity], self.node.spec, None))

    def stores_and_prunes(self) -> str:
        self.earlier()
        location = self.back_up()
        assert self.names == [name_of(location)] and not self.front.uploads
        assert self.open(location).record == self.node.record
        return location

    def manuals_policy(self, without: str = "") -> list[dict]:
        page = (Path(__file__).parents[2] / "docs/how-to/back-up-and-restore.md").read_text()
        text = re.search(r"(?s)```json\n(.*?)```", page)[1].replace("keelwright/prod", self.prefix)
        statements = json.loads(text.replace(":::ops", f":::{BUCKET}"))["Statement"]
        return [each | {"Action": [action for action in each["Action"] if action != without]} for each in statements]


def name_of(location: str) -> str:
    return location.rpartition("/")[2]


@pytest.fixture
def bucket(s3, binaries, etcd, route, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "PROFILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server, running_front(s3) as front:
        node = BackupNode(server, binaries)
        if route == "new-rclone":
            (link := server.path(paths.unpacked(RCLONE))).unlink()
            link.symlink_to(binaries / "rclone" / NEW_RCLONE.version)
        yield Bucket(node, etcd, front, route, tmp_path)


@by_all
@with_either_size
def test_default_kms_encryption(bucket):
    bucket.front.has_kms = True
    bucket.stores_and_prunes()


@with_large_data
@pytest.mark.parametrize("route", ["new-rclone"])
def test_default_kms_encryption_where_rclone_takes_the_server_for_amazons(bucket):
    """Only then does it check the ETag of a multipart upload. Debian's would want a DNS name for the bucket."""
    bucket.front.has_kms = True
    link = bucket.node.server.path(paths.unpacked(RCLONE))
    real = link.readlink() / "rclone"
    link.unlink()
    wrapper = f'#!/bin/sh\nRCLONE_S3_PROVIDER=AWS exec {real} "$@"\n'
    bucket.node.server.put(f"{paths.unpacked(RCLONE)}/rclone", wrapper, 0o755)
    bucket.stores_and_prunes()


@by_all
@with_either_size
def test_object_lock_gets_a_checksum_and_one_copy(bucket):
    bucket.front.has_default_retention = bucket.front.is_versioned = True
    location = bucket.stores_and_prunes()
    assert bucket.front.versions == [f"{bucket.prefix}/{name_of(location)}"]
    assert not any(request.action == "s3:DeleteObjectVersion" for request in bucket.front.requests)


@by_all
@with_either_size
def test_the_manuals_policy_is_enough_for_a_versioned_bucket(bucket):
    bucket.front.is_versioned = True
    bucket.front.policy = bucket.manuals_policy(without="s3:PutObjectAcl" * (bucket.route != "old-rclone"))
    location = bucket.stores_and_prunes()
    with pytest.raises(InputError, match="There is no backup at"):
        bucket.open(f"{location}.gone")


@by_all
@with_large_data
def test_a_store_that_refuses_new_checksums_and_has_googles_quirks(bucket):
    # Debian's rclone always signs Accept-Encoding, as the manual says.
    bucket.front.refuses_new_checksums, bucket.front.is_google = True, bucket.route != "old-rclone"
    bucket.stores_and_prunes()


@by_all
@with_large_data
def test_uploads_name_the_kms_key_for_a_policy_that_wants_it(bucket):
    def wants_the_key(request):
        begins = request.action == "s3:PutObject" and "uploadId" not in request.query
        named = [request.headers.get(f"x-amz-server-side-encryption{more}") for more in ("", "-aws-kms-key-id")]
        return refusal(403, "AccessDenied") if begins and named != ["aws:kms", "alias/backups"] else None

    bucket.front.fault, bucket.front.has_kms = wants_the_key, True
    bucket.configure(kmsKeyId="alias/backups")
    bucket.stores_and_prunes()


@by_workstation
@with_large_data
def test_a_backup_larger_than_one_copy_may_be(bucket):
    bucket.front.copy_limit = 10**7
    bucket.stores_and_prunes()


@by_all
@pytest.mark.parametrize("fault", ["altered", "unreadable"])
def test_a_backup_that_does_not_read_back_displaces_nothing(bucket, fault):
    def spoil(request):
        if (request.method, request.action) != ("GET", "s3:GetObject"):
            return None
        status, headers, body = bucket.front.forward(request)
        return (status, headers, body[::-1]) if fault == "altered" else refusal(403, "AccessDenied")

    bucket.front.has_kms, bucket.front.fault, good = True, spoil, bucket.earlier()
    with pytest.raises(KeelwrightError, match="as it was written" if fault == "altered" else "AccessDenied"):
        bucket.back_up()
    assert bucket.names == [good]
    bucket.front.policy = bucket.manuals_policy(without="s3:DeleteObject")
    with pytest.raises(KeelwrightError, match="could not be deleted"):
        bucket.back_up()


@by_all
@with_large_data
@pytest.mark.parametrize("fault", ["archive", "part"])
def test_a_failed_upload_leaves_no_object_and_no_parts(bucket, fault):
    if fault == "archive":
        bucket.node.wrap("zstd", '$real "$@" | head -c 18000000; echo "zstd: no memory" >&2; exit 1')
    else:
        bucket.front.fault = lambda it: refusal(403, "AccessDenied") if it.query.get("partNumber") == "2" else None
    with pytest.raises(KeelwrightError, match=r"no memory|AccessDenied"):
        bucket.back_up()
    assert (bucket.front.versions, bucket.front.uploads) == ([], {})


@by_workstation
@with_large_data
def test_an_interrupted_upload_leaves_no_parts(bucket):
    async def interrupt():
        loop, creating = asyncio.get_running_loop(), asyncio.create_task(bucket.node.backups.create())

        def cancel_at_the_first_part(request):
            if request.query.get("partNumber") == "1":
                loop.call_soon_threadsafe(creating.cancel)

        bucket.front.fault = cancel_at_the_first_part
        await asyncio.wait([creating])
        return creating.cancelled()

    assert asyncio.run(interrupt())
    assert (bucket.names, bucket.front.uploads) == ([], {})


@by_all
def test_the_parts_that_a_killed_run_left_are_dropped_after_a_day(bucket):
    now, bucket.front.policy = datetime.now(UTC), bucket.manuals_policy()
    old = now - timedelta(hours=25)
    kept = {str(BackupName(bucket.series, now, True)): now, str(BackupName("prod-00000000", old, True)): old, "x": old}
    for name, start in (kept | {str(BackupName(bucket.series, old, True, partial=True)): old}).items():
        bucket.front.abandon_upload(f"{bucket.prefix}/{name}", start)
    bucket.back_up()
    assert [name_of(key) for key, _ in bucket.front.uploads.values()] == list(kept)
    bucket.front.policy = bucket.manuals_policy(without="s3:ListBucketMultipartUploads")
    assert [name_of(bucket.back_up())] == bucket.names


@by_all
def test_one_backup_that_cannot_be_deleted_keeps_no_other(bucket):
    held, _ = bucket.earlier(3), bucket.earlier(2)

    def holds(request):
        is_held = request.action == "s3:DeleteObject" and (held in request.key or held.encode() in request.body)
        return refusal(403, "AccessDenied") if is_held else None

    bucket.front.fault = holds
    with pytest.raises(KeelwrightError, match=f"delete {held}"):
        bucket.back_up()
    assert bucket.names == [held, name_of(bucket.node.last_backup.good.location)]


@by_nodes
def test_a_refused_delete_does_not_stop_an_upgrade(bucket):
    bucket.front.policy, held = bucket.manuals_policy(without="s3:DeleteObject"), bucket.earlier()
    location = bucket.node.back_up()
    assert bucket.names == [held, name_of(location)] and bucket.node.last_backup.good.location == location
    assert f"could not delete {held}" in bucket.node.last_backup.failure.cause


@by_all
def test_a_bucket_that_is_only_added_to(bucket):
    bucket.configure(prune=False)
    bucket.front.policy, held = bucket.manuals_policy(without="s3:DeleteObject"), bucket.earlier()
    assert [held, name_of(bucket.back_up())] == bucket.names and bucket.node.last_backup.failure is None


@by_all
def test_a_listing_of_more_than_one_page(bucket):
    store = bucket.front.server.store
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: store.put(f"{bucket.prefix}/a{number}", b""), range(1001)))
    bucket.earlier()
    assert [name_of(bucket.back_up())] == bucket.names[1001:]


@by_workstation
def test_the_workstation_follows_a_bucket_to_its_region_and_says_what_the_nodes_need(bucket):
    bucket.front.region = "eu-central-2"
    bucket.stores_and_prunes()
    assert any(isinstance(each, Note) and "region: eu-central-2" in each.text for each in bucket.node.events)


@by_workstation
def test_an_archived_backup_says_how_to_get_it_back_and_is_still_pruned(bucket):
    location = bucket.back_up()
    bucket.front.archived = {key := f"{bucket.prefix}/{name_of(location)}"}
    with pytest.raises(KeelwrightError, match="is archived") as raised:
        bucket.open(location)
    assert f"restore-object --bucket {BUCKET} --key {key}" in raised.value.remedy
    bucket.stores_and_prunes()


@by_workstation
def test_a_download_that_breaks_off_is_taken_up_again(bucket):
    def cut_once(request):
        if (request.method, request.action) != ("GET", "s3:GetObject"):
            return None
        bucket.front.fault = lambda _: None
        status, headers, body = bucket.front.forward(request)
        return status, headers, body[:100]

    bucket.front.fault = cut_once
    bucket.stores_and_prunes()


@pytest.mark.parametrize("route", ["old-rclone"])
def test_a_node_short_of_disk_needs_room_only_for_what_is_left_after_compression(bucket):
    def leave_free(at_first: int, then: int) -> None:
        free = f"[ -e snapshot.db ] && echo {paths.SPARE_BYTES + then} || echo {paths.SPARE_BYTES + at_first}"
        bucket.node.wrap("stat", f'if [ "$3" = "%a * %S" ]; then {free}; else exec $real "$@"; fi')

    leave_free(10**7, 100)
    with pytest.raises(KeelwrightError, match="MB free, and a backup needs"):
        bucket.back_up()
    leave_free(10**7, 15_000)
    bucket.stores_and_prunes()


@pytest.mark.parametrize("route", ["old-rclone"])
def test_a_node_does_not_count_on_a_backup_that_the_first_goes_on_to_drop(bucket):
    unchecked = BackupName(bucket.series, datetime.now(UTC) + timedelta(seconds=30), encrypted=True)
    bucket.front.server.store.put(key := f"{bucket.prefix}/{unchecked}", b"being read back")
    with serving(lambda _: bucket.front.server.store.delete(key) or (200, {}, b"")) as drop:
        bucket.node.wrap("sleep", f"curl -qs --noproxy '*' {drop}")
        location = bucket.node.back_up(f"s3://{BUCKET}/{bucket.prefix}", rank=1)
    assert bucket.names == [name_of(location)] != [str(unchecked)]


@by_nodes
@pytest.mark.parametrize("cloud", ["aws", "gce"])
def test_a_node_uses_its_instances_identity_and_nothing_else(bucket, cloud):
    metadata, bucket.front.keys = Metadata(), {ROLE_KEY_ID: TOKEN}
    bucket.front.policy = bucket.manuals_policy()
    bucket.node.server.put("/run/root/.aws/credentials", "[default]\naws_access_key_id=a\naws_secret_access_key=b\n")
    bucket.node.server.put("/run/root/.config/gcloud/application_default_credentials.json", "of a person")
    others = "export AWS_ACCESS_KEY_ID=c AWS_SECRET_ACCESS_KEY=d GOOGLE_APPLICATION_CREDENTIALS=/run/gone"
    with (
        serving(metadata.ec2 if cloud == "aws" else metadata.gce) as service,
        serving(CloudStorage(bucket.front.server).respond) as storage,
    ):
        endpoint = bucket.front.endpoint if cloud == "aws" else storage
        bucket.configure({"instanceIdentity": cloud, "metadataEndpoint": service, "endpoint": endpoint})
        bucket.earlier()
        location = bucket.run_schedule(others)
        assert bucket.names == [name_of(location)] and bucket.node.last_backup.good.location == location

        metadata.has_identity = False
        with pytest.raises(KeelwrightError, match=r"could not list .* with the instance's identity: \S"):
            bucket.node.back_up()
    bucket.front.keys = {KEY_ID: None}
    bucket.configure()
    assert bucket.open(location).record.spec.backup.s3.instance_identity == cloud


@by_all
def test_no_metadata_service_is_asked_unless_the_file_says_so(bucket, monkeypatch):
    metadata, bucket.front.keys = Metadata(), {}
    with serving(metadata.ec2) as service, suppress(KeelwrightError):
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service)
        monkeypatch.setenv("AWS_DEFAULTS_MODE", "auto")
        if bucket.route == "workstation":
            bucket.back_up()
        else:
            bucket.run_schedule(f"export AWS_EC2_METADATA_SERVICE_ENDPOINT={service} RCLONE_S3_ENV_AUTH=true")
    assert bucket.front.requests and not metadata.requests


@by_workstation
def test_the_workstation_brings_its_own_credentials_where_the_nodes_have_an_identity(bucket, monkeypatch, tmp_path):
    metadata = Metadata()
    (tmp_path / ".aws").mkdir()
    key = f"aws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n"
    (tmp_path / ".aws/config").write_text(f"[default]\n{key}[profile ops]\n{key}[profile empty]\n")
    with serving(metadata.ec2) as service:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service)
        bucket.configure({"instanceIdentity": "aws", "metadataEndpoint": service, "endpoint": bucket.front.endpoint})
        for profile in ("", "empty", "unknown"):
            monkeypatch.setenv("AWS_PROFILE", profile)
            with pytest.raises(InputError, match="no credentials"):
                bucket.back_up()
        monkeypatch.setenv("AWS_PROFILE", "ops")
        bucket.stores_and_prunes()
        bucket.front.keys = {"TEMPORARY": "session"}
        for name, value in {"ACCESS_KEY_ID": "TEMPORARY", "SECRET_ACCESS_KEY": "b", "SESSION_TOKEN": "session"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        assert bucket.open(bucket.back_up()).record == bucket.node.record
    assert not metadata.requests
