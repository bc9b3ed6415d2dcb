"""What `source: packages` says when it cannot deliver."""

import asyncio
import json

import pytest

from keelwright.artifacts import ArtifactCache
from keelwright.artifacts.sources.packages import PackagesSource
from keelwright.errors import InputError, KeelwrightError
from keelwright.model.catalog.artifacts import COMPONENT_IMAGES, CONTENTS, EXTRA_IMAGE, Artifact
from keelwright.model.catalog.releases import DEBIAN_BUILD, PACKAGED_COREDNS, PACKAGED_ETCD, PACKAGED_RUNC
from keelwright.model.catalog.versions import NEWEST_KUBERNETES

BUILDS = [{"version": version} for version in ("1.33.10", "1.33.4", "1.29.4")]


@pytest.fixture
def failure_of(tmp_path, monkeypatch):
    """Asks for an artifact with nothing on PATH but what the test put in `tmp_path`."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def ask(name, version, arch="amd64"):
        with pytest.raises(KeelwrightError) as caught:
            asyncio.run(ArtifactCache(tmp_path / "cache").get(Artifact(name, version), arch))
        return caught.value

    return ask


def install_failing_client(path, search_answer):
    search = f"[ $1 = search ] && echo '{json.dumps(search_answer)}' && exit"
    path.write_text(f"#!/bin/sh\n{search}\necho it broke >&2\nexit 1\n")
    path.chmod(0o755)


def test_four_batches_hold_what_every_cluster_needs_and_no_more():
    asked = [
        Artifact("kubelet", NEWEST_KUBERNETES),
        Artifact("containerd", DEBIAN_BUILD),
        Artifact("runc", PACKAGED_RUNC),
        Artifact("coredns-image", PACKAGED_COREDNS),
    ]
    held = [each.name for artifact in asked for each in PackagesSource().batch_of(artifact, "amd64").artifacts]
    others = {"age", "rclone", "helm", "kube-router", EXTRA_IMAGE, *COMPONENT_IMAGES}
    assert sorted(held) == sorted(CONTENTS.keys() - others)


@pytest.mark.parametrize(
    "artifact", [Artifact("age", DEBIAN_BUILD), Artifact("rclone", DEBIAN_BUILD), Artifact("etcd", "3.4.23")], ids=str
)
def test_what_few_clusters_need_is_fetched_alone(artifact):
    assert PackagesSource().batch_of(artifact, "amd64").artifacts == (artifact,)


@pytest.mark.parametrize(
    ("name", "version", "offered"),
    [
        ("kubelet", "1.30.3", NEWEST_KUBERNETES),
        ("kubelet", "1.34", NEWEST_KUBERNETES),
        ("kubelet", "1.34.*", NEWEST_KUBERNETES),
        ("etcd", "3.6.0", ", ".join(PACKAGED_ETCD)),
        ("runc", "1.4.1", DEBIAN_BUILD),
        ("etcd-image", "3.6.0", ", ".join(PACKAGED_ETCD)),
        ("helm", "3.*", "conda-forge"),
        ("kubeadm", "1.34.3", "kubectl"),
    ],
)
def test_an_unknown_version_names_what_there_is(failure_of, name, version, offered):
    error = failure_of(name, version)
    assert isinstance(error, InputError)
    assert offered in error.message


def test_an_unknown_architecture(failure_of):
    error = failure_of("runc", DEBIAN_BUILD, "s390x")
    assert isinstance(error, InputError)
    assert "s390x" in error.message
    assert "amd64" in error.remedy


def test_a_missing_client_names_what_to_install(failure_of):
    assert "micromamba" in failure_of("kubelet", NEWEST_KUBERNETES).remedy
    assert "apt-get install mmdebstrap" in failure_of("runc", DEBIAN_BUILD).remedy


@pytest.mark.parametrize(
    ("client", "answer"),
    [("micromamba", {"result": {"pkgs": BUILDS}}), ("conda", {"kubernetes-server": BUILDS})],
)
@pytest.mark.parametrize("version", ["1.33.1", "1.36.3"])
def test_a_release_that_the_channel_lacks_names_those_it_has(failure_of, tmp_path, client, answer, version):
    install_failing_client(tmp_path / client, answer)
    error = failure_of("kubelet", version)
    assert isinstance(error, InputError)
    assert error.message.endswith("it has 1.33.4, 1.33.10.")


@pytest.mark.parametrize("answer", [{"result": {"pkgs": BUILDS}}, {"result": {"pkgs": []}}, "nonsense"])
def test_a_failing_client_is_quoted_and_not_blamed_on_the_version(failure_of, tmp_path, answer):
    install_failing_client(tmp_path / "micromamba", answer)
    error = failure_of("kubelet", "1.33.4")
    assert not isinstance(error, InputError)
    assert "it broke" in error.message
