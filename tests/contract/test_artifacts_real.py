"""Real artifacts, through the workstation's own cache: a cold one fetches them."""

import asyncio
import io
import json
import re
import subprocess
import tarfile

import pytest

from keelwright.artifacts import ArtifactCache, Needs, default_cache_folder
from keelwright.model.catalog.artifacts import (
    CONTENTS,
    IMAGE_BINARIES,
    Artifact,
    contents_of,
    image_of,
    images_in,
    revised,
)
from keelwright.model.catalog.origins import KUBERNETES
from keelwright.model.catalog.releases import DEBIAN_BUILD, PACKAGED_COREDNS, PACKAGED_RUNC
from keelwright.model.catalog.version_rules import default_etcd, dependencies
from keelwright.model.catalog.versions import HELM, NEWEST_KUBERNETES

ETCD = default_etcd(NEWEST_KUBERNETES)


def unpack(artifact, into):
    asyncio.run(ArtifactCache(default_cache_folder()).unpack(artifact, into))
    assert sorted(each.name for each in into.iterdir()) == sorted(contents_of(artifact))


def output_of(*argv):
    return subprocess.check_output(argv, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, text=True)


def layer_of(artifact, folder):
    """The images' only one."""
    unpack(artifact, folder)
    with tarfile.open(folder / "images.tar") as archive:

        def blob(descriptor):
            return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/")).read()

        manifests = json.load(archive.extractfile("index.json"))["manifests"]
        assert tuple(each["annotations"]["io.containerd.image.name"] for each in manifests) == images_in(artifact)
        (descriptor,) = json.loads(blob(manifests[-1]))["layers"]
        return tarfile.open(fileobj=io.BytesIO(blob(descriptor)))


def program_in_images(artifact, name, folder):
    """Copies one program out of the images, and returns it with the names of all their files."""
    with layer_of(artifact, folder) as layer:
        binary = folder / name.rpartition("/")[2]
        binary.write_bytes(layer.extractfile(name).read())
        binary.chmod(0o755)
        return binary, layer.getnames()


@pytest.mark.parametrize("name", KUBERNETES)
def test_kubernetes(tmp_path, name):
    unpack(Artifact(name, NEWEST_KUBERNETES), tmp_path)
    arguments = ["version", "--client"] if name == "kubectl" else ["--version"]
    assert f"v{NEWEST_KUBERNETES}" in output_of(tmp_path / name, *arguments)


def test_etcd(tmp_path):
    unpack(Artifact("etcd", ETCD), tmp_path)
    for name, argument in [("etcd", "--version"), ("etcdctl", "version"), ("etcdutl", "version")]:
        assert ETCD in output_of(tmp_path / name, argument)


def test_the_older_etcd_comes_without_etcdutl(tmp_path):
    unpack(Artifact("etcd", "3.4.23"), tmp_path)
    assert not (tmp_path / "etcdutl").exists()
    for name, argument in [("etcd", "--version"), ("etcdctl", "version")]:
        assert "3.4.23" in output_of(tmp_path / name, argument)


@pytest.mark.parametrize(("name", "start"), [("age", "1."), ("rclone", "rclone v1.")])
def test_the_programs_for_backups(tmp_path, name, start):
    unpack(Artifact(name, DEBIAN_BUILD), tmp_path)
    assert output_of(tmp_path / name, "--version").startswith(start)


def test_containerd(tmp_path):
    unpack(Artifact("containerd", DEBIAN_BUILD), tmp_path)
    for name in CONTENTS["containerd"]:
        assert "containerd" in output_of(tmp_path / name, "-v")


def test_cni_plugins(tmp_path):
    unpack(plugins := revised(Artifact("cni-plugins", DEBIAN_BUILD)), tmp_path)
    for name in contents_of(plugins):
        assert f"CNI {name} plugin" in output_of(tmp_path / name)


def test_runc(tmp_path):
    unpack(Artifact("runc", PACKAGED_RUNC), tmp_path)
    assert output_of(tmp_path / "runc", "--version").startswith("runc version")


def test_helm(tmp_path):
    unpack(Artifact("helm", HELM), tmp_path)
    assert f"v{HELM}" in output_of(tmp_path / "helm", "version")


@pytest.mark.parametrize("name", ["runc", "cni-plugins", "containerd"])
def test_the_runtime_needs_what_readelf_says_and_suits_debian_12(tmp_path, name):
    artifact = revised(Artifact(name, dependencies(NEWEST_KUBERNETES)[name]))
    unpack(artifact, tmp_path)
    output = output_of("readelf", "--dynamic", "--version-info", *tmp_path.iterdir())
    glibc = max(tuple(map(int, each.split("."))) for each in re.findall(r"Name: GLIBC_([\d.]+)", output))
    libraries = tuple(sorted(set(re.findall(r"Shared library: \[(.*)\]", output))))
    assert asyncio.run(ArtifactCache(default_cache_folder()).get(artifact)).needs == Needs(glibc, libraries)
    assert glibc <= (2, 36)


@pytest.mark.parametrize("binary", [Artifact("etcd", ETCD), Artifact("kube-scheduler", NEWEST_KUBERNETES)], ids=str)
def test_an_image_for_a_static_pod_holds_all_that_its_program_needs(tmp_path, binary):
    with layer_of(image_of(binary), tmp_path) as layer:
        layer.extractall(tmp_path / "root")
    jail = ("unshare", "--map-root-user", f"--root={tmp_path / 'root'}")
    assert binary.version in output_of(*jail, f"{IMAGE_BINARIES}/{binary.name}", "--version")


def test_the_probe_image_links_every_applet(tmp_path):
    busybox, names = program_in_images(Artifact("base-images", DEBIAN_BUILD), "bin/busybox", tmp_path)
    linked = {name.removeprefix("bin/") for name in names if name.startswith("bin/")}
    assert linked == {"busybox", *output_of(busybox, "--list").split()}


def test_the_coredns_image(tmp_path):
    coredns, _ = program_in_images(Artifact("coredns-image", PACKAGED_COREDNS), "coredns", tmp_path)
    assert f"CoreDNS-{PACKAGED_COREDNS}" in output_of(coredns, "-version")


def test_the_programs_on_a_host_can_unpack_an_archive(tmp_path):
    archive = asyncio.run(ArtifactCache(default_cache_folder()).get(Artifact("etcd", ETCD)))
    with archive.path.open("rb") as stream:
        subprocess.run(["sh", "-c", "zstd -d | tar -x"], stdin=stream, cwd=tmp_path, check=True)
    assert ETCD in output_of(tmp_path / "etcd", "--version")
