"""Which digest a download is held to, and what the cache makes of that."""

import asyncio
import json
import subprocess
import sys

import pytest

from keelwright.artifacts.sources import digests as releases
from keelwright.errors import RefusedError
from keelwright.model.catalog.artifacts import Artifact, extra_image, revised
from keelwright.model.catalog.origins import addresses_of
from tests.contract.downloader import Downloader
from tests.contract.release_server import authority, serving_files, tarred

# Releases that never were, so that the tests alone say what is known of them.
RUNC, COREDNS = Artifact("runc", "9.9.9"), Artifact("coredns-image", "9.9.9")
either = pytest.mark.parametrize("artifact", [RUNC, COREDNS], ids=["file", "image"])


@pytest.fixture
def server(tmp_path):
    with serving_files(tmp_path / "served", tls=True) as server:
        yield server


@pytest.fixture
def client(tmp_path, monkeypatch, server):
    return Downloader(tmp_path, monkeypatch, mirror={"url": server.url, "ca": authority()})


@pytest.fixture
def known(monkeypatch):
    monkeypatch.setattr(releases, "known_digest", (known := {}).get)
    return known


def publish(server, artifact, build):
    """With a checksum or a tag that agrees. Returns the address with the digest."""
    (address,) = addresses_of(artifact, "amd64")
    if artifact == RUNC:
        server.publish(artifact.name, artifact.version, {"runc": build})
    else:
        server.publish_image(address, tarred({"file": build}))
    return {address: server.digests[address].removeprefix("sha256:")}


def has(client, artifact, build):
    (content,) = client.files(artifact).values()
    return build in content


@either
def test_a_known_digest_wins_over_the_server_and_the_file_wins_over_both(tmp_path, server, client, known, artifact):
    with serving_files(tmp_path / "original") as original:
        known |= publish(original, artifact, b"official")
    own = publish(server, artifact, b"our own")
    ((address, digest),) = own.items()
    error = client.failure(artifact)
    assert error.code == "wrong-digest"
    assert f"digest {digest}, and should have {known[address]} according to Keelwright's list" in error.message
    assert f"add `{address}: DIGEST` to `artifacts.digests`" in error.remedy
    client.artifacts["digests"] = {address: "0" * 64}
    assert "according to `artifacts.digests`" in client.failure(artifact).message
    client.artifacts["digests"] = own
    assert has(client, artifact, b"our own")


def test_an_image_is_pulled_by_its_digest_wherever_its_tag_has_gone(server, client, known):
    known |= publish(server, COREDNS, b"official")
    publish(server, COREDNS, b"another")
    assert has(client, COREDNS, b"official")
    assert not any(path.endswith("v9.9.9") for path, _ in server.requests)


@either
def test_the_cache_serves_only_what_was_held_to_the_same_digest(server, client, known, artifact):
    publish(server, artifact, b"unvouched")
    assert has(client, artifact, b"unvouched")
    known |= publish(server, artifact, b"official")
    assert has(client, artifact, b"official")
    own = client.artifacts["digests"] = publish(server, artifact, b"our own")
    assert has(client, artifact, b"our own")
    server.requests.clear()
    for digests, build in (({}, b"official"), (own, b"our own")):
        client.artifacts["digests"] = digests
        assert has(client, artifact, build)
    assert server.requests == []


@either
def test_plain_http_needs_a_digest_even_for_what_is_cached(server, client, known, artifact):
    digests = publish(server, artifact, b"build")
    client.files(artifact)
    with serving_files(server.root) as plain:
        client.artifacts["mirror"] = plain.url
        error = client.failure(artifact)
        assert (type(error), error.code, plain.requests) == (RefusedError, "no-digest", [])
        known |= digests
        assert has(client, artifact, b"build")


def test_a_registry_s_plain_mirror_is_asked_only_with_a_digest(server, client):
    name = "example.test/app:1"
    digest = server.publish_image("app:1", tarred({"file": b"build"}))
    del client.artifacts["mirror"]
    with serving_files(server.root) as plain:
        client.sections["registries"] = [{"name": "example.test", "mirrors": [plain.url], "fallback": False}]
        assert client.failure(extra_image(name)).code == "no-digest"
        client.sections |= {"trust": [authority()]}
        client.sections["registries"][0]["mirrors"].append(server.url)
        assert has(client, extra_image(name), b"build")
        assert plain.requests == [] and any("Not asking plain-HTTP" in line for line in client.lines)
        client.artifacts |= {"digests": {name: digest}, "extraImages": [name]}
        assert has(client, extra_image(name), b"build") and plain.requests


def test_without_a_digest_the_checksum_beside_the_file_counts(server, client):
    (address,) = publish(server, RUNC, b"build")
    server.put(address, b"damaged")
    assert "according to https://127.0.0.1" in client.failure(RUNC).message
    server.put(f"{address.rpartition('/')[0]}/runc.sha256sum", b"<html>Please log in</html>")
    assert "does not give one digest for runc.amd64" in client.failure(RUNC).message


def test_age_publishes_no_checksum_so_it_needs_a_digest(server, client):
    age = Artifact("age", "9.9.9")
    server.publish(age.name, age.version, {"age": b"build"})
    assert client.failure(age).code == "no-such-version"
    client.artifacts["digests"] = server.digests
    assert has(client, age, b"build")


@either
def test_a_digest_under_a_mistyped_version_is_pointed_out(server, client, artifact):
    ((address, digest),) = publish(server, artifact, b"build").items()
    client.artifacts["digests"] = {address.replace("9.9.9", "9.9.99"): digest}
    asyncio.run(client.get(artifact))
    assert any("9.9.99" in line and f"but not {address}" in line for line in client.lines)


def test_the_probe_is_pinned(server, client):
    images = revised(Artifact("base-images", "9.9"))
    pause, probe = addresses_of(images, "amd64")
    for name in (pause, probe):
        server.publish_image(name, tarred({"file": b"not the official one"}))
    assert f"add `{probe}: DIGEST`" in client.failure(images).remedy


def test_one_refusal_names_every_address_that_lacks_a_digest(tmp_path, client):
    with serving_files(tmp_path / "plain") as plain:
        (tmp_path / "cluster.yaml").write_text(f"""\
apiVersion: keelwright/v1
kind: Cluster
name: prod
kubernetes: {{version: 1.34.99}}
hosts: [{{name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}}]
artifacts: {{mirror: "{plain.url}", extraImages: [example.test/app:1]}}
""")
        command = [sys.executable, "-m", "keelwright", "bundle", "build", "--out", "b.tar", "-o", "json"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, plain.requests) == (3, [])
    listed = json.loads(done.stdout)["error"]["message"].split("\n  ")
    assert sum(each.startswith("dl.k8s.io/release/v1.34.99/") for each in listed) == 6
    assert "example.test/app:1" in listed
