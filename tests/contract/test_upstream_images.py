"""Images from a real registry, with either kind of login."""

import asyncio
import io
import json
import random
import subprocess
import tarfile

import pytest

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.execute.host.uploads import loading_script
from keelwright.model.catalog.artifacts import EXTRA_IMAGE, PROBE_IMAGE, Artifact, extra_image, images_in, revised
from keelwright.model.catalog.origins import addresses_of
from keelwright.model.catalog.releases import DEBIAN_BUILD
from tests.contract.bare_containerd import running_containerd
from tests.contract.downloader import Downloader
from tests.contract.ports import free_port
from tests.contract.registry_server import digest_of, running_registry, token_for
from tests.contract.release_server import LOGIN, Answer, authority, serving_files, tarred

# Read before a test points the variable at a cache of its own.
SHARED_CACHE = default_cache_folder()
PLATFORMS = ("amd64/v3", "amd64", "arm/v7", "arm64/v8")


def layers(text, platforms=("amd64",)):
    return {each: tarred({"file": random.Random(text + each).randbytes(9000)}) for each in platforms}


def layers_in(files):
    """By image, from an archive in which every blob is there and has its digest."""
    with tarfile.open(fileobj=io.BytesIO(files["images.tar"])) as archive:

        def blob(descriptor):
            content = archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/")).read()
            assert (digest_of(content), len(content)) == (descriptor["digest"], descriptor["size"])
            return content

        found = {}
        for entry in json.load(archive.extractfile("index.json"))["manifests"]:
            manifest = json.loads(blob(entry))
            assert manifest["mediaType"] == entry["mediaType"] and blob(manifest["config"])
            (found[entry["annotations"]["io.containerd.image.name"]],) = map(blob, manifest["layers"])
        return found


@pytest.fixture(scope="module")
def basic(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("basic")) as registry:
        yield registry


@pytest.fixture(scope="module")
def bearer(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("bearer"), tokens=True) as registry:
        yield registry


@pytest.fixture
def client(tmp_path, monkeypatch, basic, bearer):
    client = Downloader(tmp_path, monkeypatch)
    client.sections["registries"] = [{"name": each.address, "ca": authority(), **LOGIN} for each in (basic, bearer)]
    return client


@pytest.mark.parametrize("kind", ["oci", "docker"])
@pytest.mark.parametrize("login", ["basic", "bearer"])
def test_each_architecture_gets_its_own_image_of_an_index(request, client, login, kind):
    registry, pushed = request.getfixturevalue(login), layers(kind, PLATFORMS)
    digest, name = registry.push("team/app", kind, pushed, kind=kind), f"{registry.address}/team/app:{kind}"
    assert layers_in(client.files(extra_image(name))) == {name: pushed["amd64"]}
    assert layers_in(client.files(extra_image(name), "arm64")) == {name: pushed["arm64/v8"]}
    assert f"{name} is {digest}" in client.lines


def test_a_digest_outlives_its_tag_with_either_source(client, basic):
    first = layers("first")
    name = f"{basic.address}/moving@{basic.push('moving', 'latest', first)}"
    basic.push("moving", "latest", layers("second"))
    client.artifacts["source"] = "packages"
    assert layers_in(client.files(extra_image(name))) == {name: first["amd64"]}


@pytest.mark.parametrize(
    ("artifact", "origins"),
    [
        (
            Artifact("base-images", "3.10"),
            ["registry.k8s.io/pause:3.10", "registry.k8s.io/e2e-test-images/busybox:1.37.0-1"],
        ),
        (Artifact("coredns-image", "1.12.1"), ["registry.k8s.io/coredns/coredns:v1.12.1"]),
        (Artifact("kube-apiserver-image", "1.34.3"), ["registry.k8s.io/kube-apiserver:v1.34.3"]),
        (Artifact("etcd-image", "3.6.14"), ["quay.io/coreos/etcd:v3.6.14"]),
        (extra_image("example.test:5000/app:1"), ["example.test-5000/app:1"]),
    ],
    ids=str,
)
def test_a_mirror_has_each_image_below_its_registry_s_name(client, basic, artifact, origins):
    client.artifacts["mirror"] = {"url": f"{basic.url}/copies", "ca": authority(), **LOGIN}
    pushed = {origin: layers(origin) for origin in origins}
    digests = {origin: basic.push(*f"copies/{origin}".split(":"), each) for origin, each in pushed.items()}
    client.artifacts["digests"] = {} if artifact.name == EXTRA_IMAGE else digests
    wanted = dict(zip(images_in(artifact), (each["amd64"] for each in pushed.values()), strict=True))
    assert layers_in(client.files(artifact)) == wanted


def test_the_mirrors_of_a_registry_are_tried_in_turn_each_with_its_own_login(client, basic, bearer):
    origin, pushed = f"127.0.0.1:{free_port()}", layers("mirrored")
    mirrors = [f"https://127.0.0.1:{free_port()}", basic.url, f"{bearer.url}/v2/project"]
    client.sections["registries"].append({"name": origin, "mirrors": mirrors, "fallback": False})
    bearer.push("project/mirrored", "1", pushed, as_index=False)
    assert layers_in(client.files(extra_image(f"{origin}/mirrored:1"))) == {f"{origin}/mirrored:1": pushed["amd64"]}


def test_a_blob_resumes_at_the_store_that_the_registry_redirects_to(client, bearer):
    pushed = layers("resumed")
    bearer.push("resumed", "1", pushed)
    place = bearer.place_of(digest_of(pushed["amd64"]))
    bearer.beside.script[place] = [Answer(cut_at=4000)]
    assert list(layers_in(client.files(extra_image(f"{bearer.address}/resumed:1"))).values()) == [pushed["amd64"]]
    assert bearer.beside.headers_sent(place, "Range") == [None, "bytes=4000-"]
    assert bearer.beside.headers_sent(place, "Authorization") == [None, None]


def test_a_token_service_that_stumbles_or_spells_its_answer_otherwise(client, bearer):
    bearer.push("stumbling", "1", layers("stumbling"))
    answer = json.dumps({"access_token": token_for("repository:stumbling:pull")}).encode()
    bearer.beside.script["token"][:0] = [Answer(body=b"<html>"), Answer(503), Answer(body=answer)]
    image = extra_image(f"{bearer.address}/stumbling:1")
    assert "answers with no token" in client.failure(image).message
    assert client.files(image)


@pytest.mark.parametrize("damaged", ["layer", "index"])
def test_what_has_another_digest_is_refused(client, basic, damaged):
    pushed = layers(damaged)
    digests = {"index": basic.push(damaged, "1", pushed), "layer": digest_of(pushed["amd64"])}
    file = basic.storage / basic.place_of(digests[damaged])
    file.write_bytes(file.read_bytes().replace(b"amd64", b"arm64") if damaged == "index" else file.read_bytes()[::-1])
    assert client.failure(extra_image(f"{basic.address}/{damaged}@{digests['index']}")).code == "wrong-digest"


@pytest.mark.parametrize("as_index", [True, False])
def test_an_image_for_other_machines(client, basic, as_index):
    basic.push("other", "1", layers("other", ["s390x"]), as_index=as_index)
    assert (
        "not built for linux/amd64, but for linux/s390x"
        in client.failure(extra_image(f"{basic.address}/other:1")).message
    )


@pytest.mark.parametrize("login", ["basic", "bearer"])
def test_a_missing_image_and_a_wrong_login_are_not_retried(request, client, login):
    image = extra_image(f"{request.getfixturevalue(login).address}/missing:1")
    assert "404" in client.failure(image).message
    for entry in client.sections["registries"]:
        entry["password"] = "wrong"
    assert "401" in client.failure(image).message
    assert not any("Trying again" in line for line in client.lines)


@pytest.mark.parametrize(
    "body", [b"<html>", b"[]", b'{"schemaVersion": 1, "fsLayers": []}', b'{"config": {"digest": "../x", "size": 1}}']
)
def test_a_server_that_is_no_registry(tmp_path, client, body):
    with serving_files(tmp_path / "served", tls=True) as server:
        server.put("v2/example.test/app/manifests/1", body)
        client.artifacts["mirror"] = {"url": server.url, "ca": authority()}
        assert "is not an OCI or Docker" in client.failure(extra_image("example.test/app:1")).message


def test_containerd_imports_what_was_pulled_under_the_names_that_pods_use(tmp_path, basic, client):
    asyncio.run(ArtifactCache(SHARED_CACHE).unpack(Artifact("containerd", DEBIAN_BUILD), tmp_path))
    digest = basic.push("imported", "docker", layers("docker", PLATFORMS), kind="docker")
    basic.push("imported", "oci", layers("oci", PLATFORMS))
    names = {f"{basic.address}/imported@{digest}", f"{basic.address}/imported:oci"}
    with running_containerd(tmp_path) as ctr:
        for name in names:
            ctr("images", "import", "--snapshotter=native", "-", stdin=client.files(extra_image(name))["images.tar"])
        assert set(ctr("images", "check", "--snapshotter=native", "--quiet").split()) == names


def test_a_node_that_has_the_earlier_probe_takes_the_new_one_under_the_same_name(tmp_path, basic, client):
    earlier = Artifact("base-images", "3.10")
    client.artifacts |= {"mirror": {"url": basic.url, "ca": authority(), **LOGIN}, "digests": {}}
    for artifact in (earlier, revised(earlier)):
        for origin in addresses_of(artifact, "amd64"):
            pushed = layers(f"{origin} of {artifact}")
            client.artifacts["digests"][origin] = basic.push(*origin.split(":"), pushed)
        (tmp_path / artifact.version).write_bytes(client.files(artifact)["images.tar"])
    asyncio.run(ArtifactCache(SHARED_CACHE).unpack(Artifact("containerd", DEBIAN_BUILD), tmp_path))
    with running_containerd(tmp_path) as ctr:

        def pinned_after_loading(artifact):
            script = loading_script(f"./ctr --address={tmp_path}/socket", {artifact: artifact.version})
            subprocess.run(["sh", "-euc", script], cwd=tmp_path, env={"CONTAINERD_SNAPSHOTTER": "native"}, check=True)
            rows = map(str.split, ctr("-n", "k8s.io", "images", "list").splitlines())
            return {row[0]: row[2] for row in rows if row[-1].endswith("=pinned")}

        before, after = pinned_after_loading(earlier), pinned_after_loading(revised(earlier))
    assert before.keys() == {*images_in(earlier)} < after.keys() == {*images_in(revised(earlier))}
    assert before[PROBE_IMAGE] != after[PROBE_IMAGE]
