"""What goes into a bundle, what a plan takes from one, and how the cluster file names one."""

import json

import pytest
from typer.testing import CliRunner

from keelwright.bundle.building import Extent, artifacts_for
from keelwright.bundle.checking import check_file
from keelwright.bundle.index import Key
from keelwright.bundle.layout import Part
from keelwright.bundle.needs import artifacts_of, keys_of_plan, takes_anything
from keelwright.bundle.opened import bundle_of, require_members
from keelwright.cli import app
from keelwright.config import load
from keelwright.errors import ClusterFileError, InputError, RefusedError
from keelwright.model import steps
from keelwright.model.catalog.artifacts import Artifact, extra_image
from keelwright.model.state.record import Stage
from keelwright.plan.recording import at_stage, resolved, todays_defaults
from keelwright.render.context import RenderContext
from tests.unit.bundle_samples import artifact_part, bundle_with, digest_of
from tests.unit.samples import record

DIGEST = "ab" * 32
RUNC = RenderContext(record()).dependency("runc")
HOSTS = [
    {"name": "cp1", "address": "192.0.2.11", "roles": ["control-plane"]},
    {"name": "etcd1", "address": "192.0.2.12", "roles": ["etcd"]},
]


def cluster_file(folder, artifacts="source: packages", more=""):
    (folder / "cluster.yaml").write_text(f"""\
apiVersion: keelwright/v1
kind: Cluster
name: prod
kubernetes: {{version: 1.34.3}}
hosts: [{{name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}}]
artifacts:
  {artifacts}
{more}""")
    return folder / "cluster.yaml"


def names(artifacts):
    return {each.name for each in artifacts}


def index_with(folder, artifacts, arch="amd64", more=()):
    return check_file(bundle_with(folder, [*(artifact_part(folder, each, arch) for each in artifacts), *more]))[0]


def test_the_files_settings_decide_what_is_needed():
    plain = artifacts_of(record())
    assert names(plain) == {
        *("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"),
        *("etcd", "containerd", "runc", "cni-plugins", "base-images", "coredns-image"),
    }
    chart = {"repository": "https://charts.example", "name": "web", "version": "1.0.0"}
    other = artifacts_of(
        record(
            network={"dns": {"enabled": False}},
            backup={"to": "s3://bucket/x", "s3": {"accessKeyId": "a", "secretAccessKey": "b"}},
            artifacts={"source": "packages", "extraImages": ["registry.example/web:1"]},
            addons=[{"name": "g", "items": [{"name": "web", "chart": chart}]}],
        )
    )
    assert names(plain - other) == {"coredns-image"}
    assert names(other - plain) == {"rclone", "helm", "extra-image"}
    assert extra_image("registry.example/web:1") in other


def test_an_upgrade_brings_its_start_and_its_stepping_stones():
    goal = record()

    def versions(name, **extent):
        return sorted(each.version for each in artifacts_for(goal, goal.spec, Extent(**extent)) if each.name == name)

    assert versions("kubelet") == ["1.34.3"]
    assert versions("kubelet", from_kubernetes="1.31.2") == ["1.31.2", "1.32.3", "1.33.4", "1.34.3"]
    assert versions("kube-proxy", more_kubernetes=("1.32.3",)) == ["1.32.3", "1.34.3"]
    assert versions("etcd", from_etcd="3.4.23") == ["3.4.23", "3.5.16"]
    with pytest.raises(InputError, match=r"No upgrade leads from 1\.35\.1"):
        versions("kubelet", from_kubernetes="1.35.1")


def test_all_that_a_plan_lacks_is_told_at_once(tmp_path):
    (tmp_path / "list").write_text("\n")
    index = index_with(tmp_path, [RUNC], more=[Part(Key.of_listing("debian13", "amd64"), tmp_path / "list")])
    install = {"reason": "", "packages": ("zstd",), "manager": "apt", "architecture": "amd64"}
    planned = [
        steps.Upload(host="cp1", reason="", artifact=RUNC, architecture="amd64"),
        steps.Upload(host="cp2", reason="", artifact=RUNC, architecture="arm64"),
        steps.Upload(host="cp1", reason="", artifact=Artifact("kubelet", "1.34.3"), architecture="amd64"),
        steps.InstallPackages(host="cp1", distribution="debian13", **install),
        steps.InstallPackages(host="cp2", distribution="ubuntu24.04", **install),
    ]
    with pytest.raises(RefusedError) as refusal:
        require_members(index, keys_of_plan(planned, None, index), "b")
    assert refusal.value.message.split("\n  ") == [
        "The bundle b lacks:",
        "kubelet 1.34.3 for amd64",
        f"{RUNC} for arm64",
        "the packages of ubuntu24.04 for amd64",
        "the package zstd of debian13 for amd64",
    ]
    assert keys_of_plan(planned[3:], None, index_with(tmp_path, [RUNC])) == set()
    assert not takes_anything([steps.Verify(reason="")])


def test_a_machine_that_is_yet_to_be_made_may_have_any_architecture(tmp_path):
    planned = [
        steps.CreateMachine(host="cp1", reason="", machine=record().spec.hosts[0], settings=record().spec.provider),
        steps.Upload(host="cp1", reason="", artifact=RUNC, architecture="amd64"),
    ]
    assert keys_of_plan(planned, None, index_with(tmp_path, [RUNC], "arm64")) == {Key.of_artifact(RUNC, "arm64")}


def test_a_replacement_needs_all_that_the_host_has_before_it_is_deleted(tmp_path):
    settled, index = at_stage(record(hosts=HOSTS), Stage.SETTLED), index_with(tmp_path, [RUNC])
    control_plane, member = (
        names(
            keys_of_plan(
                [steps.CreateMachine(host=host.name, reason="", machine=host, settings=settled.spec.provider)],
                settled,
                index,
            )
        )
        for host in settled.spec.hosts
    )
    assert (control_plane, member) == (names(artifacts_of(settled)) - {"kubectl"}, {"etcd"})


def test_naming_a_bundle_is_no_change_of_the_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("LINK", "https://me:hunter2@files.example:8443/b.tar?signature=hunter2\n")
    url = f"bundle: {{url: {{env: LINK}}, sha256: {DIGEST.upper()}}}"
    plain, local, served = (load(cluster_file(tmp_path, each)) for each in ("", "bundle: air/b.tar", url))
    assert len({resolved(each, todays_defaults(plain)).model_dump_json() for each in (plain, local, served)}) == 1
    assert resolved(served, todays_defaults(plain)) == resolved(plain, todays_defaults(plain))
    assert bundle_of(plain, print) is None
    assert bundle_of(local, print).place == str(tmp_path / "air/b.tar")
    assert (bundle_of(served, print).place, served.artifacts.bundle.sha256) == (
        "https://files.example:8443/b.tar",
        DIGEST,
    )
    assert "hunter2" not in repr(served)


@pytest.mark.parametrize(
    ("written", "field", "words"),
    [
        ("https://files.example/b.tar", "", "A URL needs the bundle's digest"),
        ("[a]", "", "Expected a single value"),
        ("{url: 'https://files.example/b'}", ".sha256", "This field is required"),
        ("{url: 'https://files.example/b', sha256: abc}", ".sha256", "not a SHA-256 digest"),
        (f"{{url: 'https://files.example/b', sha265: {DIGEST}}}", ".sha265", "Did you mean `sha256`"),
        (f"{{url: 'file:///b', sha256: {DIGEST}}}", ".url", "not the URL of a bundle"),
        (f"{{url: 'https://files.example/a\"b', sha256: {DIGEST}}}", ".url", "not the URL of a bundle"),
        (f"{{url: 'https://files.example:99999/b', sha256: {DIGEST}}}", ".url", "65535"),
    ],
)
def test_a_mistake_in_naming_it_is_explained(tmp_path, written, field, words):
    with pytest.raises(ClusterFileError) as error:
        load(cluster_file(tmp_path, f"bundle: {written}"))
    (problem,) = error.value.problems
    assert (problem.field, problem.line, words in str(problem)) == (f"artifacts.bundle{field}", 7, True)


def keelwright(*words):
    return CliRunner().invoke(app, ["bundle", *map(str, words)])


def test_verify_lists_a_bundle_and_holds_it_against_a_file(tmp_path):
    bundle = bundle_with(tmp_path, [artifact_part(tmp_path, RUNC)])
    assert keelwright("verify", bundle).stdout.endswith(f"sha256: {digest_of(bundle)}\n")
    report = json.loads(keelwright("verify", bundle, "--sha256", digest_of(bundle), "-o", "json").stdout)
    assert (report["architectures"], [each["name"] for each in report["members"]]) == (["amd64"], ["runc"])
    assert keelwright("verify", bundle, "--sha256", DIGEST).exit_code == 3
    lacking = keelwright("verify", bundle, "-f", cluster_file(tmp_path))
    assert (lacking.exit_code, "  kubelet 1.34.3 for amd64" in lacking.stderr, "  runc" in lacking.stderr) == (
        3,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--from", "1.33"), "--from: "),
        (("--kubernetes", "latest"), "--kubernetes: "),
        (("--distribution", "rocky9"), "cannot hold the packages of 'rocky9'"),
        (("--arch", "s390x"), "amd64"),
        (("--out", "cluster.yaml"), "exists, and is not a bundle"),
        (("--out", "."), "exists, and is not a bundle"),
    ],
)
def test_build_refuses_bad_options_before_it_fetches(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEELWRIGHT_CACHE", str(tmp_path / "cache"))
    before = cluster_file(tmp_path).read_text()
    done = keelwright("build", "--out", "b.tar", *options)
    assert (done.exit_code, words in done.stderr) == (2, True)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"cluster.yaml": before}
