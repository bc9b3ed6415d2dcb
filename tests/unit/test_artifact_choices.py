"""What a file's `artifacts` mean: for the record, for the plan, and for the servers that would be asked."""

import asyncio

import pytest

from keelwright.artifacts import cache_for
from keelwright.artifacts.sources.digests import published_digest
from keelwright.artifacts.sources.servers import Routes
from keelwright.config import load
from keelwright.errors import ClusterFileError, InputError, RefusedError
from keelwright.model.catalog.artifacts import CONTENTS, EXTRA_IMAGE, Artifact, extra_image, images_in
from keelwright.model.catalog.image_names import ImageName, image_name
from keelwright.model.catalog.origins import origins_of, own_addresses, release_of
from keelwright.model.catalog.version_rules import dependencies
from keelwright.model.catalog.versions import KUBERNETES_SERIES
from keelwright.plan import worker_files
from keelwright.plan.recording import resolved, todays_defaults
from keelwright.render import context
from tests.simulation.cluster_files import cluster
from tests.simulation.scenarios import succeed
from tests.simulation.world import World
from tests.unit import samples

DIGEST = "ab" * 32
HEAD = """\
apiVersion: keelwright/v1
kind: Cluster
name: prod
kubernetes: {version: 1.34.3}
hosts: [{name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}]
"""
BY_SSH = {"provider": {"type": "ssh"}}


@pytest.mark.parametrize(
    ("sections", "source", "etcd"),
    [
        (BY_SSH, "upstream", "3.6.14"),
        ({}, "packages", "3.5.16"),
        ({"artifacts": {"source": "upstream"}}, "upstream", "3.6.14"),
        ({"artifacts": {"source": "packages"}, **BY_SSH}, "packages", "3.5.16"),
    ],
)
def test_a_file_that_leaves_the_source_out_means_that_of_the_bootstrap(sections, source, etcd):
    defaults = todays_defaults(cluster("cp1", **sections))
    for later in (cluster("cp1"), cluster("cp1", **BY_SSH)):
        spec = resolved(later, defaults)
        assert (spec.artifacts.source, spec.etcd.version) == (source, etcd)
    other = {"upstream": "packages", "packages": "upstream"}[source]
    with pytest.raises(RefusedError, match=f"created with {source}"):
        resolved(cluster("cp1", artifacts={"source": other}), defaults)


def test_the_cache_takes_its_source_from_the_record(tmp_path, monkeypatch):
    monkeypatch.setenv("KEELWRIGHT_CACHE", str(tmp_path))
    known = []
    cache = cache_for(cluster("cp1", **BY_SSH), print, lambda: known[0] if known else None)
    for source in ("upstream", "packages"):
        with pytest.raises(InputError, match=f"`source: {source}` has no runc newest"):
            asyncio.run(cache.get(Artifact("runc", "newest")))
        known.append(samples.record())


def test_a_mirror_and_a_deadline_are_no_change_and_images_and_versions_are():
    def titles(**artifacts):
        return [step.title for step in succeed(world, cluster("cp1 w1", artifacts=artifacts)).steps]

    world = World()
    assert "w1: upload containerd 2.3.4" in titles(source="upstream")
    assert not titles(mirror={"url": "https://mirror.test", "username": "me", "password": "mine"}, deadline="forever")
    added = titles(extraImages=["nginx:1.29", "quay.io/team/app"])
    assert {"w1: upload the image docker.io/library/nginx:1.29", "cp1: load-images"} <= set(added)
    assert not any("restart" in title for title in added)
    assert not titles(extraImages=["quay.io/team/app:latest", "docker.io/nginx:1.29", "nginx:1.29"])
    changed = titles(versions={"containerd": "v2.1.9", "coredns": "1.13.1"})
    assert {"w1: upload containerd 2.1.9", "w1: restart containerd", "w1: upload coredns-image 1.13.1"} <= set(changed)
    assert "w1: restart containerd" in titles()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("team/app:V1.2_b", "docker.io/team/app:V1.2_b"),
        ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
        ("localhost/app", "localhost/app:latest"),
        ("registry:5000/a/b__c.d", "registry:5000/a/b__c.d:latest"),
        (f"quay.io/app:1@sha256:{DIGEST}", f"quay.io/app@sha256:{DIGEST}"),
    ],
)
def test_an_image_has_the_name_that_the_kubelet_looks_for(written, meant):
    assert image_name(written) == image_name(meant) == meant
    assert images_in(extra_image(meant)) == (meant,)
    assert "/" not in extra_image(meant).version


@pytest.mark.parametrize(
    ("written", "field"),
    [
        *(
            (f"extraImages: ['{name}']", "extraImages[0]")
            for name in (
                "Nginx",
                "https://quay.io/a",
                "a/../b",
                "a:$(id)",
                "a@sha256:12",
                "a" * 190,
                "keelwright.local/a",
            )
        ),
        ("mirror: ftp://mirror.test", "mirror"),
        ("mirror: 'https://me:hunter2@mirror.test'", "mirror"),
        ("mirror: 'https://mirror.test:99999'", "mirror"),
        ("mirror: {url: 'https://mirror.test', password: hunter2}", "mirror"),
        ("mirror: {url: 'https://mirror.test', images: mirror.test}", "mirror.images"),
        ("deadline: 600", "deadline"),
        ("deadline: 0s", "deadline"),
        ("versions: {containerd: 2.1}", "versions.containerd"),
        ("source: github", "source"),
    ],
)
def test_a_mistake_is_named(tmp_path, written, field):
    (tmp_path / "cluster.yaml").write_text(f"{HEAD}artifacts: {{{written}}}\n")
    with pytest.raises(ClusterFileError) as caught:
        load(tmp_path / "cluster.yaml")
    assert [problem.field for problem in caught.value.problems] == [f"artifacts.{field}"]
    assert "hunter2" not in caught.value.message


def test_upstream_has_a_place_for_every_artifact_and_a_version_for_every_companion():
    for name in CONTENTS.keys() - {EXTRA_IMAGE}:
        assert release_of(Artifact(name, "1.2.3"), "arm64") or origins_of(Artifact(name, "1.2.3"))
    for series in KUBERNETES_SERIES:
        versions = dependencies(f"1.{series[1]}.0", "upstream")
        assert versions.keys() == {*dependencies("1.34.3"), "age", "rclone", "helm"}


def test_without_a_mirror_the_projects_own_servers_are_named():
    assert Routes().to_folder("get.helm.sh").url == "https://get.helm.sh"
    urls = [route.url for name in ("nginx", "quay.io/a/b") for route in Routes().to_repository(ImageName.parse(name))]
    assert urls == ["https://registry-1.docker.io/v2/library/nginx", "https://quay.io/v2/a/b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("text", "digest"),
    [
        (f"{DIGEST.upper()}\r\n", DIGEST),
        (f"{'0' * 64}  a.tgz.asc\r\n{DIGEST} *./release/a.tgz\r\n", DIGEST),
        (f"{DIGEST}  b.tgz\n", None),
        (f"{DIGEST}  a.tgz\n{'0' * 64}  a.tgz\n", None),
        (DIGEST * 2, None),
        ("", None),
    ],
)
def test_checksums(text, digest, encoding):
    assert published_digest(text.encode(encoding), "a.tgz") == digest


KUBELET = "dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet"


def with_digests(tmp_path, *entries):
    lines = "".join(f"    {entry}\n" for entry in entries)
    (tmp_path / "cluster.yaml").write_text(f"{HEAD}artifacts:\n  extraImages: [nginx:1.29]\n  digests:\n{lines}")
    return load(tmp_path / "cluster.yaml")


def test_digests_are_read_in_the_forms_that_people_paste_and_are_not_recorded(tmp_path):
    entries = (f"https://{KUBELET}: {DIGEST.upper()}", f"nginx:1.29: sha256:{DIGEST}", f"{KUBELET}: SHA256:{DIGEST}")
    spec = with_digests(tmp_path, *entries, f"registry.k8s.io/pause:3.10: {'1' * 64}")
    assert spec.artifacts.digests == {
        KUBELET: DIGEST,
        "docker.io/library/nginx:1.29": DIGEST,
        "registry.k8s.io/pause:3.10": "1" * 64,
    }
    assert resolved(spec, todays_defaults(spec)).artifacts.digests == {}
    assert with_digests(tmp_path).artifacts.digests == {}


def test_with_packages_only_the_users_own_images_take_a_digest(tmp_path):
    chart = "{repository: 'oci://example.test', name: app, version: 1.0.0}"
    (tmp_path / "cluster.yaml").write_text(f"""{HEAD}\
addons: [{{name: all, items: [{{name: app, chart: {chart}, images: [example.test/app:1]}}]}}]
artifacts: {{source: packages, digests: {{"example.test/app:1": {DIGEST}, {KUBELET}: {DIGEST}}}}}
""")
    with pytest.raises(ClusterFileError) as caught:
        load(tmp_path / "cluster.yaml")
    assert [(each.field, each.remedy) for each in caught.value.problems] == [
        (f"artifacts.digests.{KUBELET}", "Remove the entry.")
    ]


def test_every_address_of_ours_may_be_named(tmp_path):
    addresses = own_addresses("1.2.3")
    assert with_digests(tmp_path, *(f"{each}: {DIGEST}" for each in addresses)).artifacts.digests.keys() == {*addresses}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (f"{KUBELET.replace('linux', 'linx')}: {DIGEST}", f"Did you mean `{KUBELET}`"),
        (f"https://mirror.test/a/rather/long/path/of/its/own/{KUBELET}: {DIGEST}", f"Did you mean `{KUBELET}`"),
        (f"registry.k8s.io/coredns/coredns:1.12.1: {DIGEST}", "Did you mean `registry.k8s.io/coredns/coredns:v1.12.1`"),
        (f"nginx:1.28: {DIGEST}", "Did you mean `docker.io/library/nginx:1.29`"),
        (f"kubelet: {DIGEST}", "at its project's own site"),
        (f"nginx@sha256:{DIGEST}: {DIGEST}", "holds a digest already"),
        (f"https://{KUBELET}: {'0' * 64}", "another digest"),
        (f"nginx:1.29: {DIGEST[1:]}", "not a SHA-256"),
        ("nginx:1.29:", "missing"),
    ],
)
def test_a_mistake_in_a_digest_or_its_address_is_named_with_its_line(tmp_path, entry, words):
    with pytest.raises(ClusterFileError) as caught:
        with_digests(tmp_path, f"{KUBELET}: {DIGEST}", entry)
    (problem,) = caught.value.problems
    assert (problem.line, words in str(problem)) == (10, True), problem


@pytest.mark.parametrize("source", ["upstream", "packages"])
def test_hosts_that_an_earlier_keelwright_filled_get_the_revised_archives(monkeypatch, source):
    world, spec = World(), cluster("cp1 w1", artifacts={"source": source})
    with monkeypatch.context() as earlier:
        earlier.setattr(context, "revised", lambda artifact: artifact)
        earlier.setattr(worker_files, "_RECENT", [])
        succeed(world, spec)
    titles = [step.title for step in succeed(world, spec).steps]
    delivered = {title.split()[2] for title in titles if title.startswith("w1: upload")}
    assert delivered == ({"cni-plugins", "base-images"} if source == "upstream" else {"cni-plugins"})
    assert ("w1: load-images" in titles) == (source == "upstream")
    assert not succeed(world, spec).steps
