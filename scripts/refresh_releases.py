"""Refreshes model/catalog/releases.json from public git repositories. docs/reference/versions.md says how to use it."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from keelwright.model.catalog.artifacts import COMPONENT_IMAGES, Artifact
from keelwright.model.catalog.origins import KUBERNETES, addresses_of, release_of
from keelwright.model.catalog.versions import Version, series_name

DATA = Path(__file__).parent.parent / "src/keelwright/model/catalog/releases.json"
ARCHITECTURES = ("amd64", "arm64")

# CoreDNS and pause are left to the maintainer, since their images can come weeks after their tags.
TAGGED = {
    "etcd": "etcd-io/etcd",
    "containerd": "containerd/containerd",
    "runc": "opencontainers/runc",
    "cni-plugins": "containernetworking/plugins",
    "helm": "helm/helm",
}
CALENDAR = "endoflife-date/endoflife.date"
KUBESPRAY = "kubernetes-sigs/kubespray"
KOPS = "kubernetes/kops"
PROMOTER = "kubernetes/k8s.io"
REPOSITORIES = (*TAGGED.values(), CALENDAR, KUBESPRAY, KOPS, PROMOTER)

KUBESPRAY_LISTS = {
    "kubelet": "kubelet_checksums",
    "kubectl": "kubectl_checksums",
    "etcd": "etcd_binary_checksums",
    "containerd": "containerd_static_archive_checksums",
    "runc": "runc_checksums",
    "cni-plugins": "cni_binary_checksums",
    "helm": "helm_archive_checksums",
}
# Each of the promoter's lists, with what its names lack of the registry's.
PROMOTED = {"kubernetes": "", "coredns": "coredns/", "e2e-test-images": "e2e-test-images/"}


class RefreshError(Exception):
    pass


def git(*words: object) -> str:
    done = subprocess.run(["git", *map(str, words)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise RefreshError(f"git {' '.join(map(str, words))} failed: {done.stderr.strip()}")
    return done.stdout


@dataclass
class Clone:
    repository: str
    folder: Path

    def git(self, *words: str) -> str:
        return git("-C", self.folder, *words)

    def read(self, path: str):
        """The first YAML document, which in Markdown is the front matter. Every scalar is text: 1.30 is no number."""
        try:
            return next(YAML(typ="base").load_all(self.git("show", f"HEAD:{path}")))
        except (YAMLError, StopIteration) as error:
            raise RefreshError(f"{path} in {self.repository} is not YAML: {error}") from None


class Catalog:
    """Nothing in it moves backwards, so a stale clone does no harm."""

    def __init__(self, data: dict) -> None:
        self.data = data
        self._digests = {
            address: (digest, group["sources"])
            for group in data["digests"]
            for address, digest in group["sha256"].items()
        }

    def source(self, clone: Clone, path: str) -> str:
        commit = clone.git("rev-parse", "HEAD").strip()
        key = f"{clone.repository}:{path}@{commit[:7]}"
        self.data["sources"][key] = {"repository": clone.repository, "path": path, "commit": commit}
        return key

    def note_release(self, project: str, version: str, source: str, end_of_life: str | None = None) -> None:
        minors, release = self.data["releases"].setdefault(project, {}), Version.parse(version)
        entry = minors.setdefault(series_name(release.series), {"newest": version, "sources": []})
        if release < Version.parse(entry["newest"]):
            return
        if release > Version.parse(entry["newest"]):
            entry.update(newest=version, sources=[])
        if end_of_life:
            entry["endOfLife"] = end_of_life
        entry["sources"] = _including(entry["sources"], source)

    def note_digest(self, address: str, digest: str, source: str) -> None:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise RefreshError(f"{source} has {digest!r} for {address}, which is no SHA-256.")
        known, sources = self._digests.get(address, (digest, []))
        if known != digest:
            raise RefreshError(f"{address} is {digest} in {source}, and {known} in {', '.join(sources)}.")
        self._digests[address] = digest, _including(sources, source)

    def oldest(self, name: str) -> Version:
        """Of the defaults. Nothing below its minor is listed."""
        return min(map(Version.parse, self.versions(name)))

    def versions(self, name: str) -> set[str]:
        """The defaults of an artifact. For Kubernetes, also the packaged releases, which the lab's files name."""
        rows = self.data["defaults"]
        if name != "kubernetes":
            return {row["upstream"][name] for row in rows.values()}
        packaged = {row["packages"]["kubernetes"] for row in rows.values() if "kubernetes" in row["packages"]}
        return packaged | {entry["newest"] for entry in self.data["releases"][name].values()}

    def raise_defaults(self, today: date) -> None:
        """To the newest patches. The row of a minor that is past its end of life stays as it is."""
        releases = self.data["releases"]
        for minor, row in self.data["defaults"].items():
            if releases["kubernetes"].get(minor, {}).get("endOfLife", "9999") >= today.isoformat():
                for name in TAGGED:
                    default = Version.parse(row["upstream"][name])
                    if entry := releases.get(name, {}).get(series_name(default.series)):
                        row["upstream"][name] = str(max(default, Version.parse(entry["newest"])))

    def addresses(self) -> set[str]:
        """Of all that a cluster with the defaults downloads."""
        of_kubernetes = (*KUBERNETES, *(image for image, binary in COMPONENT_IMAGES.items() if binary in KUBERNETES))
        artifacts = [Artifact(name, version) for version in self.versions("kubernetes") for name in of_kubernetes]
        artifacts += [Artifact(*each) for row in self.data["defaults"].values() for each in row["upstream"].items()]
        artifacts += [Artifact("etcd-image", version) for version in self.versions("etcd")]
        return {each for artifact in artifacts for arch in ARCHITECTURES for each in addresses_of(artifact, arch)}

    def text(self) -> str:
        groups = defaultdict(dict)
        for address, (digest, sources) in sorted(self._digests.items()):
            groups[tuple(sources)][address] = digest
        digests = [{"sources": list(sources), "sha256": group} for sources, group in sorted(groups.items())]
        releases = {
            project: dict(sorted(minors.items(), key=lambda item: Version.parse(item[1]["newest"])))
            for project, minors in self.data["releases"].items()
        }
        citing = [*digests, *(entry for minors in releases.values() for entry in minors.values())]
        sources = {
            key: self.data["sources"][key] for key in sorted({key for each in citing for key in each["sources"]})
        }
        return json.dumps(self.data | {"sources": sources, "releases": releases, "digests": digests}, indent=2) + "\n"


def _including(sources: list[str], source: str) -> list[str]:
    """It takes the place of another commit of the same file."""
    return sorted({source, *(each for each in sources if each.partition("@")[0] != source.partition("@")[0])})


def read_tags(catalog: Catalog, clone: Clone, project: str) -> None:
    source, oldest = catalog.source(clone, "refs/tags"), catalog.oldest(project)
    for version in re.findall(r"^v(\d+\.\d+\.\d+)$", clone.git("tag"), re.MULTILINE):
        if Version.parse(version).series >= oldest.series:
            catalog.note_release(project, version, source)


def read_calendar(catalog: Catalog, clone: Clone) -> None:
    for project in ("kubernetes", "etcd", "containerd"):
        path = f"products/{project}.md"
        source = catalog.source(clone, path)
        oldest = min(Version.parse(entry["newest"]) for entry in catalog.data["releases"][project].values())
        for cycle in clone.read(path)["releases"]:
            if Version.parse(f"{cycle['releaseCycle']}.0").series >= oldest.series:
                has_date = re.fullmatch(r"\d{4}-\d\d-\d\d", cycle["eol"])
                catalog.note_release(project, cycle["latest"], source, cycle["eol"] if has_date else None)


def kubespray_digests(clone: Clone):
    path = "roles/kubespray_defaults/vars/main/checksums.yml"
    lists = clone.read(path)
    for name, key in KUBESPRAY_LISTS.items():
        for arch in ARCHITECTURES:
            for version, checksum in lists[key][arch].items():
                if checksum.startswith("sha256:"):
                    yield path, release_of(Artifact(name, version), arch).address, checksum.removeprefix("sha256:")


def kops_digests(clone: Clone):
    folder = "pkg/assets/assetdata"
    for name in clone.git("ls-tree", "--name-only", f"HEAD:{folder}").split():
        if re.fullmatch(r"(k8s|cni|runc)-[\d.]+\.yaml", name):
            listed = clone.read(f"{folder}/{name}")
            base = listed["filestores"][0]["base"].removeprefix("https://")
            yield from ((folder, base + file["name"], file["sha256"]) for file in listed["files"])


def promoter_digests(clone: Clone):
    """What registry.k8s.io is filled from."""
    for project, prefix in PROMOTED.items():
        path = f"registry.k8s.io/images/k8s-staging-{project}/images.yaml"
        for image in clone.read(path):
            for digest, tags in image["dmap"].items():
                for tag in tags:
                    yield path, f"registry.k8s.io/{prefix}{image['name']}:{tag}", digest.removeprefix("sha256:")


DIGEST_READERS = {KUBESPRAY: kubespray_digests, KOPS: kops_digests, PROMOTER: promoter_digests}


def refresh(catalog: Catalog, clones: dict[str, Clone], today: date) -> None:
    for project, repository in TAGGED.items():
        if repository in clones:
            read_tags(catalog, clones[repository], project)
    if CALENDAR in clones:
        read_calendar(catalog, clones[CALENDAR])
    catalog.raise_defaults(today)
    wanted = catalog.addresses()
    for repository, reader in DIGEST_READERS.items():
        for path, address, digest in reader(clones[repository]) if repository in clones else ():
            if address in wanted:
                catalog.note_digest(address, digest, catalog.source(clones[repository], path))


def clone_of(base: str, repository: str, scratch: Path) -> Clone:
    """Only the files that are read are downloaded."""
    git("clone", "--bare", "--shared", "--filter=blob:none", "--", f"{base}/{repository}", scratch / repository)
    return Clone(repository, scratch / repository)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="https://github.com, a mirror of it, or a folder with clones as OWNER/NAME")
    parser.add_argument("--skip", action="append", default=[], choices=REPOSITORIES, metavar="OWNER/NAME")
    parser.add_argument("--file", type=Path, default=DATA, help="the data file")
    options = parser.parse_args()
    try:
        catalog = Catalog(json.loads(options.file.read_text()))
        with tempfile.TemporaryDirectory() as scratch:
            wanted = (each for each in REPOSITORIES if each not in options.skip)
            clones = {each: clone_of(options.base, each, Path(scratch)) for each in wanted}
            refresh(catalog, clones, datetime.now(UTC).date())
        text = catalog.text()
    except (RefreshError, OSError) as error:
        sys.exit(f"{error}\n{options.file} is unchanged. Check that source, or leave it out with --skip.")
    except (KeyError, TypeError, ValueError) as error:
        sys.exit(f"A source or {options.file} has another form than this script reads: {error!r}. Nothing is changed.")
    options.file.write_text(text)
    for address in sorted(address for address in catalog.addresses() if f'"{address}"' not in text):
        sys.stdout.write(f"No source has the digest of {address}\n")
    for minor in sorted(catalog.data["releases"]["kubernetes"].keys() - catalog.data["defaults"].keys()):
        sys.stdout.write(f"Kubernetes {minor} has no defaults yet\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
