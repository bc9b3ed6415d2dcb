"""`source: upstream` against a server with the projects' layout, in good health and in bad."""

import asyncio
import hashlib
import random
import shutil
from pathlib import Path

import pytest

from keelwright.model.catalog.artifacts import CONTENTS, Artifact, contents_of, revised
from tests.contract.downloader import Downloader
from tests.contract.ports import free_port
from tests.contract.release_server import BASIC, LOGIN, Answer, authority, serving_files
from tests.contract.sshd import until

KUBELET = Artifact("kubelet", "1.34.3")
PROGRAM = random.Random(1).randbytes(300_000)
PATH = "dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet"


@pytest.fixture
def server(tmp_path):
    with serving_files(tmp_path / "served") as server:
        assert server.publish("kubelet", KUBELET.version, {"kubelet": PROGRAM}) == PATH
        yield server


@pytest.fixture
def client(tmp_path, monkeypatch, server):
    return Downloader(tmp_path, monkeypatch, mirror=server.url, digests=server.digests)


@pytest.mark.parametrize("arch", ["amd64", "arm64"])
def test_every_program_comes_from_where_its_project_puts_it(server, client, arch):
    for name in (name for name, files in CONTENTS.items() if files != ("images.tar",) and name != "age"):
        binaries = {binary: f"{binary} for {arch}".encode() for binary in CONTENTS[name]}
        server.publish(name, "1.2.3", binaries, arch)
        assert client.files(Artifact(name, "1.2.3"), arch) == binaries
    assert not list(client.cache.glob("partial/*/*"))


@pytest.mark.parametrize(("release", "count"), [("1.1.1", 16), ("1.2.0", 17), ("1.9.1", 18)])
def test_all_cni_plugins_of_a_release_are_taken_though_the_cache_has_the_four_of_old(server, client, release, count):
    four, whole = Artifact("cni-plugins", release), revised(Artifact("cni-plugins", release))
    server.publish(four.name, release, dict.fromkeys(contents_of(whole), b"plugin"))
    assert (len(client.files(four)), len(client.files(whole))) == (4, count)


def test_a_warm_cache_asks_nobody(server, client):
    client.files(KUBELET)
    server.requests.clear()
    assert (client.files(KUBELET), server.requests) == ({"kubelet": PROGRAM}, [])


def test_a_download_goes_on_where_it_broke_off_and_shows_its_progress(server, client):
    client.pace(read_timeout=0.5, report_interval=0)
    server.script[PATH] = [Answer(cut_at=1000), Answer(503), Answer(cut_at=2000, stalls=True), Answer(429)]
    assert client.files(KUBELET) == {"kubelet": PROGRAM}
    assert server.headers_sent(PATH, "Range")[:5] == [None, *["bytes=1000-"] * 2, *["bytes=3000-"] * 2]
    assert all(server.headers_sent(PATH, "If-Range")[1:])
    for words in ("503 Service Unavailable. Trying again", "the request timed out", "0.3 of 0.3 MB"):
        assert any(words in line for line in client.lines), words


@pytest.mark.parametrize(
    "answers",
    [
        [Answer(cut_at=1000), Answer(knows_ranges=False)],
        [Answer(cut_at=1000), Answer(206, {"Content-Range": "bytes 7-9/300000"}, b"abc")],
        [Answer(cut_at=1000), Answer(416)],
        [Answer(cut_at=1000), Answer(206, {"Content-Range": "bytes 1000-1009/300000"}, PROGRAM[1000:1010])],
        [Answer(body=b"another file" * 999, cut_at=1000)],
        [Answer(body=b"another file" * 999, cut_at=1000, headers={"ETag": 'W/"weak"'})],
        [Answer(headers={"Content-Encoding": "gzip"})],
    ],
    ids=["no ranges", "another range", "no such range", "a short range", "replaced", "replaced unseen", "mislabelled"],
)
def test_what_a_server_makes_of_a_range_does_not_spoil_the_file(server, client, answers):
    server.script[PATH] = list(answers)
    assert client.files(KUBELET) == {"kubelet": PROGRAM}


def test_the_next_run_keeps_what_an_interrupted_one_got(server, client):
    server.script[PATH] = [Answer(cut_at=200_000), Answer(cut_at=0, stalls=True)]

    async def interrupt():
        run = asyncio.create_task(client.get(KUBELET))
        await until(lambda: not server.script[PATH])
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(interrupt())
    server.requests.clear()
    assert client.files(KUBELET) == {"kubelet": PROGRAM}
    assert server.headers_sent(PATH, "Range") == ["bytes=200000-"]


def test_forever_outlasts_a_long_outage(server, client):
    client.artifacts["deadline"] = "forever"
    client.pace(longest_wait=0.001)
    server.script[PATH] = [Answer(502)] * 100
    assert client.files(KUBELET) == {"kubelet": PROGRAM}


@pytest.mark.parametrize("trouble", ["nobody listens", "it always breaks off at one place"])
def test_the_deadline_ends_a_download_that_gets_nowhere(server, client, trouble):
    client.artifacts["deadline"] = "1s"
    server.script[PATH] = [Answer(cut_at=1000, knows_ranges=False)] * 100
    if trouble == "nobody listens":
        client.artifacts["mirror"] = f"http://127.0.0.1:{free_port()}"
    error = client.failure(KUBELET)
    assert "no progress for 1 s" in error.message and "artifacts.deadline" in error.remedy
    assert len(client.lines) < 20, "the pauses grow"


@pytest.mark.parametrize("status", [401, 403, 404, 410])
def test_a_refusal_is_not_retried(server, client, status):
    client.artifacts["deadline"] = "forever"
    server.script[PATH] = [Answer(status)]
    assert f"{PATH} answers {status}" in client.failure(KUBELET).message


def test_a_wrong_file_is_never_kept(server, client):
    server.put(PATH, PROGRAM[:-1] + b"!")
    error = client.failure(KUBELET)
    assert error.code == "wrong-digest" and hashlib.sha256(PROGRAM).hexdigest() in error.message
    assert not list(client.cache.glob("partial/*/*/*"))


def test_a_program_for_another_architecture(server, client):
    binary = bytearray(Path(shutil.which("true")).read_bytes())
    binary[18] = 183
    server.publish("kubelet", KUBELET.version, {"kubelet": bytes(binary)})
    assert "should be for amd64, and is for arm64" in client.failure(KUBELET).message


def test_an_archive_that_lacks_a_program(server, client):
    old, new = Artifact("etcd", "3.4.45"), Artifact("etcd", "3.5.33")
    for etcd in (old, new):
        server.publish("etcd", etcd.version, dict.fromkeys(contents_of(old), b"program"))
    assert sorted(client.files(old)) == ["etcd", "etcdctl"]
    assert "lacks etcd-v3.5.33-linux-amd64/etcdutl" in client.failure(new).message


@pytest.fixture
def guarded(tmp_path, server, client):
    with serving_files(server.root, tls=True, login=True) as guarded:
        client.artifacts["mirror"] = {"url": guarded.url, "ca": authority(), **LOGIN}
        yield guarded


def test_a_mirror_with_its_own_authority_and_login(guarded, client):
    mirror = client.artifacts["mirror"]
    mirror["password"] = "not the password"
    wrong = client.failure(KUBELET)
    assert "401" in wrong.message and "not the password" not in f"{wrong.message}{wrong.remedy}{client.lines}"
    mirror |= {**LOGIN, "ca": None}
    assert "is not trusted" in client.failure(KUBELET).message
    client.sections["trust"] = [authority()]
    assert client.files(KUBELET) == {"kubelet": PROGRAM}


def test_a_redirect_is_followed_without_the_login_and_never_out_of_tls(server, guarded, client):
    guarded.script[PATH] = [Answer(302, {"Location": f"{server.url}/{PATH}?signature=secret"})]
    error = client.failure(KUBELET)
    assert "without TLS" in error.message and "secret" not in error.message
    guarded.script[PATH] = [Answer(302, {"Location": f"/{PATH}"})] * 10
    assert "too many times" in client.failure(KUBELET).message
    with serving_files(server.root, tls=True) as store:
        guarded.script[PATH] = [Answer(302, {"Location": f"{store.url}/{PATH}"})]
        assert client.files(KUBELET) == {"kubelet": PROGRAM}
    assert (guarded.headers_sent(PATH, "Authorization")[-1], store.headers_sent(PATH, "Authorization")) == (
        BASIC,
        [None],
    )


def test_the_workstation_s_proxy_variables_apply(server, client, monkeypatch):
    behind = f"127.0.0.1:{free_port()}"
    client.artifacts["mirror"] = f"http://{behind}"
    monkeypatch.setenv("HTTP_PROXY", "gopher://user:secret@127.0.0.1")
    error = client.failure(KUBELET)
    assert "proxy variables" in error.message and "secret" not in error.message
    monkeypatch.setenv("HTTP_PROXY", server.url)
    assert client.files(KUBELET) == {"kubelet": PROGRAM}
    assert server.headers_sent(PATH, "Host") == [behind]


@pytest.mark.parametrize(
    "place", ["http://127.0.0.1:99999/", "http://127.0.0.1:-1/", "http://127.0.0.1:x/", "http://[::1", "file:///x"]
)
def test_a_redirect_to_what_is_no_url_is_not_retried(server, client, place):
    client.artifacts["deadline"] = "1s"
    server.script[PATH] = [Answer(302, {"Location": place})] * 100
    assert "an invalid one" in client.failure(KUBELET).message


def test_a_proxy_on_a_port_that_cannot_be(client, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:99999")
    assert "proxy variables" in client.failure(KUBELET).remedy


@pytest.mark.parametrize("content", [None, "no certificate"])
def test_an_unusable_ssl_cert_file_is_named(tmp_path, client, monkeypatch, content):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert "SSL_CERT_FILE" in client.failure(KUBELET).remedy
