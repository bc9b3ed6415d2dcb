"""`bundle build` from real programs, Debian's packages and a chart repository."""

import asyncio
import json
import shutil
import subprocess
import tarfile
from io import BytesIO

import pytest

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.artifacts.sources.os_packages import LISTING, listed_in
from keelwright.bundle.index import Key
from keelwright.bundle.opened import LocalBundle
from keelwright.cluster.bundles import Extent, build_bundle
from keelwright.config.addon_files import read_addons
from keelwright.execute import Context, fetch_artifacts
from keelwright.fleet import Fleet
from keelwright.model.catalog.os_packages import HOST_NEEDS, packages_for
from keelwright.model.state.addons import HELM, Entry
from keelwright.model.steps.addons import ApplyAddon
from tests.contract.chart_servers import LOGIN, serving_repository
from tests.unit.addon_samples import config_map, spec_with, write_chart


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The chart's repository is gone by the time that the tests run."""
    folder = tmp_path_factory.mktemp("built")
    asyncio.run(ArtifactCache(default_cache_folder()).unpack(HELM, folder))
    write_chart(folder / "app", settings=config_map("said"))
    with serving_repository(folder / "helm", folder / "app") as (url, authority), pytest.MonkeyPatch.context() as patch:
        # The pulled chart is kept out of the workstation's cache, and all else is shared with it.
        (folder / "cache").mkdir()
        (default_cache_folder() / "os-packages").mkdir(exist_ok=True)
        (folder / "cache/os-packages").symlink_to(default_cache_folder() / "os-packages")
        patch.setattr("keelwright.bundle.building.default_cache_folder", lambda: folder / "cache")
        chart = {"repository": url, "name": "app", "version": "1.0.0", "ca": authority, **LOGIN}
        spec = spec_with(folder, [{"name": "app", "chart": chart}])
        report = asyncio.run(build_bundle(spec, folder / "bundle.tar", Extent(distributions=("debian13",))))
    yield spec, report, folder / "bundle.tar"
    shutil.rmtree(folder)


def test_the_index_says_what_each_member_is_and_needs(built):
    _, report, _ = built
    members = {each["name"]: each for each in report.members if each["kind"] == "artifact"}
    assert (report.kubernetes, report.architectures, report.distributions) == (["1.34.3"], ["amd64"], ["debian13"])
    assert (members["etcd"]["glibc"], members["kube-apiserver"]["glibc"]) == ("2.34", None)
    assert "libseccomp.so.2" in members["runc"]["libraries"]
    assert members["helm"]["source"] == "packages"
    assert LOGIN["password"] not in json.dumps(report.members)


def test_a_chart_comes_from_the_bundle_with_no_cache_and_no_repository(built):
    spec, _, path = built
    addon, bundle = spec.addons[0].items[0], LocalBundle(path, lambda line: None)
    entry = Entry(name="app", namespace="kube-system", is_chart=True)
    step = ApplyAddon(
        reason="",
        control_plane="cp1",
        helm=HELM,
        position=0,
        entry=entry,
        addon=addon,
        contents=read_addons(spec)["app"],
    )

    async def fetch():
        await fetch_artifacts(Context(Fleet(None), None, None, bundle=bundle), [step])
        return await bundle.read(Key.of_chart(addon.chart))

    with tarfile.open(fileobj=BytesIO(asyncio.run(fetch()))) as chart:
        assert "app/Chart.yaml" in chart.getnames()


def test_apt_can_install_all_that_hosts_need_on_an_empty_system(built, tmp_path):
    subprocess.run(["tar", "-xf", built[2], "--strip-components=3", "packages"], cwd=tmp_path, check=True)
    for folder in ("etc/apt/apt.conf.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "status").touch()
    (tmp_path / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{tmp_path} ./\n")
    settings = f'Dir "{tmp_path}"; Dir::State::status "{tmp_path}/status"; APT::Architecture "amd64";\n'
    (tmp_path / "apt.conf").write_text(f'{settings}APT::Sandbox::User "root";\n')

    def apt(*words):
        environment = {"APT_CONFIG": str(tmp_path / "apt.conf"), "PATH": "/usr/bin:/bin"}
        return subprocess.check_output(["apt-get", "-q", *words], env=environment, text=True)

    apt("update")
    output = apt("-s", "install", "--no-install-recommends", *packages_for(HOST_NEEDS, "apt"))
    installed = {line.split()[1] for line in output.splitlines() if line.startswith("Inst ")}
    listed = listed_in((tmp_path / LISTING).read_text())
    assert {"libc6", "haproxy", "keepalived"} <= installed <= {each.name for each in listed}
    assert all((tmp_path / each.file).is_file() for each in listed)
