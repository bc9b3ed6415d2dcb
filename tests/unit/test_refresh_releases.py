"""The maintainer's script, against small git repositories in a folder."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/refresh_releases.py"
ARCHITECTURES = ("amd64", "arm64")
RUNC = "github.com/opencontainers/runc/releases/download/v1.4.9/runc.amd64"
CHECKSUMS = "roles/kubespray_defaults/vars/main/checksums.yml"
IMAGES = "registry.k8s.io/images/k8s-staging-{}/images.yaml"
ONE, TWO = "1" * 64, "2" * 64


def calendar(*cycles):
    rows = "".join(f'  - {{releaseCycle: "{minor}", eol: {end}, latest: "{new}"}}\n' for minor, end, new in cycles)
    return f"---\nreleases:\n{rows}---\n\n> Prose: [no YAML\n"


def kubespray(digest):
    names = ("kubelet", "kubectl", "etcd_binary", "containerd_static_archive", "cni_binary", "helm_archive")
    lists = {f"{name}_checksums": {arch: {} for arch in ARCHITECTURES} for name in names}
    lists["containerd_archive_checksums"] = {arch: {"2.3.4": f"sha256:{TWO}"} for arch in ARCHITECTURES}
    lists["containerd_static_archive_checksums"]["arm64"]["2.3.4"] = f"sha256:{ONE}"
    lists["runc_checksums"] = {"amd64": {"1.4.9": f"sha256:{digest}", "1.0.0": f"sha256:{TWO}"}, "arm64": {}}
    return {CHECKSUMS: json.dumps(lists)}


class Sources:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "releases.json"
        defaults = {"etcd": "3.6.14", "containerd": "2.3.4", "runc": "1.4.3", "cni-plugins": "1.9.1", "helm": "4.2.0"}
        row = {"upstream": defaults | {"coredns-image": "1.14.6"}, "packages": {}}
        oldest = {"kubernetes": "1.34.3", "etcd": "3.6.14", "containerd": "2.3.4"}
        releases = {name: {each.rpartition(".")[0]: {"newest": each, "sources": []}} for name, each in oldest.items()}
        data = {"sources": {}, "releases": releases, "defaults": {"1.34": row, "1.40": row}, "digests": []}
        self.file.write_text(json.dumps(data))

    def commit(self, repository, files=None, tags=()):
        folder = self.folder / repository
        for path, text in {"README": "", **(files or {})}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
        for words in (["init"], ["add", "."], ["commit", "-mx"], *(["tag", tag] for tag in tags)):
            subprocess.run([*git, *words], check=True, capture_output=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    def refresh(self, *words):
        command = [sys.executable, SCRIPT, self.folder, "--file", self.file, *words]
        return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def sources(tmp_path):
    sources = Sources(tmp_path)
    for repository in ("containerd/containerd", "containernetworking/plugins", "helm/helm"):
        sources.commit(repository)
    sources.commit("etcd-io/etcd", tags=["v3.6.2", "v3.7.0"])
    sources.commit("opencontainers/runc", tags=["v1.4.9", "v1.4.10-rc.1", "v1.5.0"])
    products = {
        "kubernetes": calendar(
            ("1.41", "false", "1.41.0"), ("1.40", "2999-01-01", "1.40.2"), ("1.34", "2020-01-01", "1.34.9")
        ),
        "etcd": calendar(("3.6", "false", "3.6.13")),
        "containerd": calendar(("2.3", "2028-04-30", "2.3.4")),
    }
    sources.commit("endoflife-date/endoflife.date", {f"products/{name}.md": text for name, text in products.items()})
    sources.commit("kubernetes-sigs/kubespray", kubespray(ONE))
    base, _, name = RUNC.partition("v1.4.9")
    kops = {"filestores": [{"base": f"https://{base}"}], "files": [{"name": f"v1.4.9{name}", "sha256": ONE}]}
    sources.commit("kubernetes/kops", {"pkg/assets/assetdata/runc-1.4.yaml": json.dumps(kops)})
    images = {"kubernetes": ("kube-apiserver", "v1.40.2"), "coredns": ("coredns", "v1.14.6")}
    images["e2e-test-images"] = ("agnhost", "2.50")
    listing = '- name: {}\n  dmap:\n    "sha256:' + TWO + '": ["{}"]\n'
    sources.commit("kubernetes/k8s.io", {IMAGES.format(name): listing.format(*each) for name, each in images.items()})
    return sources


def test_a_refresh_raises_supported_rows_and_names_the_source_of_each_digest(sources):
    commit = sources.commit("kubernetes/kops", {"README": "newer"})
    done = sources.refresh()
    assert done.returncode == 0, done.stderr
    data = json.loads(text := sources.file.read_text())
    assert [row["upstream"]["runc"] for row in data["defaults"].values()] == ["1.4.3", "1.4.9"]
    assert data["releases"]["etcd"]["3.6"]["newest"] == data["defaults"]["1.40"]["upstream"]["etcd"] == "3.6.14"
    assert data["releases"]["kubernetes"]["1.40"]["endOfLife"] == "2999-01-01"
    assert {address: digest for group in data["digests"] for address, digest in group["sha256"].items()} == {
        RUNC: ONE,
        "github.com/containerd/containerd/releases/download/v2.3.4/containerd-static-2.3.4-linux-arm64.tar.gz": ONE,
        "registry.k8s.io/kube-apiserver:v1.40.2": TWO,
        "registry.k8s.io/coredns/coredns:v1.14.6": TWO,
    }
    (agreed,) = (group["sources"] for group in data["digests"] if RUNC in group["sha256"])
    first, second = (data["sources"][key] for key in agreed)
    assert (first["path"], second["repository"], second["commit"]) == (CHECKSUMS, "kubernetes/kops", commit)
    assert "Kubernetes 1.41 has no defaults" in done.stdout
    assert RUNC.replace("amd64", "arm64") in done.stdout and RUNC not in done.stdout
    assert (sources.refresh("--skip=kubernetes/kops").returncode, sources.file.read_text()) == (0, text)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (kubespray(TWO), f"{RUNC} is {ONE} in kubernetes/kops"),
        (kubespray("0"), "no SHA-256"),
        ({CHECKSUMS: "{"}, "is not YAML"),
        ({CHECKSUMS: "{}"}, "kubelet_checksums"),
    ],
)
def test_a_source_that_is_wrong_changes_nothing(sources, files, words):
    before = sources.file.read_text()
    sources.commit("kubernetes-sigs/kubespray", files)
    done = sources.refresh()
    assert (done.returncode, sources.file.read_text()) == (1, before)
    assert words in done.stderr and "Traceback" not in done.stderr
