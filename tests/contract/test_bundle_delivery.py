"""Members of a bundle on their way to a host: a real sshd, sh, curl and apt."""

import asyncio
import random
import ssl
import subprocess
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from keelwright import pki
from keelwright.artifacts.retries import RetryPolicy
from keelwright.artifacts.sources.os_packages import make_repository
from keelwright.bundle import opened
from keelwright.bundle.building import package_parts
from keelwright.bundle.checking import check_file
from keelwright.bundle.index import Key
from keelwright.bundle.opened import bundle_of
from keelwright.errors import KeelwrightError, RefusedError, UnreachableError
from keelwright.execute import Context
from keelwright.execute.host.os_packages import OFFERED_PACKAGES, offer_packages
from keelwright.execute.host.uploads import fetch_artifacts, upload
from keelwright.fleet import Fleet
from keelwright.hoststate.lock import Lock
from keelwright.model import paths, steps
from keelwright.model.catalog.artifacts import Artifact, contents_of, revised
from keelwright.model.certificates import Leaf
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Trust
from tests.contract.bundle_server import serving
from tests.unit.bundle_samples import artifact_part, bundle_with, digest_of, hostile_part, program_text
from tests.unit.samples import keys, record

pytestmark = pytest.mark.timeout(90)

ETCD, RUNC = Artifact("etcd", "3.5.16"), Artifact("runc", "debian13")
SIZE = 200_000
# What each depends on.
PACKAGES = {"tool": "libc++ (>= 1), present", "libc++": "", "present": "", "unrelated": ""}
WITHOUT_CURL = "mount -n --bind /dev/null /usr/bin/curl"
APT_WITH_ONE_PACKAGE = """
mount -n -t tmpfs tmpfs /var/cache/apt
mkdir -p /var/cache/apt/archives/partial /var/lib/dpkg/info /var/lib/dpkg/updates /var/lib/apt/lists /var/log/apt
mkdir -p /etc/apt/apt.conf.d /etc/apt/preferences.d /etc/apt/sources.list.d
echo 'root:x:0:' >/etc/group
echo 'deb file:/its/own/mirror ./' >/etc/apt/sources.list.d/own.list
echo 'APT::Default-Release "stable";' >/etc/apt/apt.conf.d/release
echo kept >/var/lib/apt/lists/own
printf 'Package: present\nStatus: install ok installed\nVersion: 1:1.0~a\nArchitecture: all\n' >/var/lib/dpkg/status
"""


@pytest.fixture(autouse=True)
def _short_pauses_and_no_proxy(monkeypatch):
    monkeypatch.setattr(opened, "RetryPolicy", partial(RetryPolicy, first_wait=0.01))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    for name, depends in PACKAGES.items():
        for inner in ("DEBIAN", "opt"):
            (folder / name / inner).mkdir(parents=True, mode=0o755)
        (folder / name / "opt" / name).write_bytes(random.Random(name).randbytes(20_000))
        control = f"Package: {name}\nVersion: 1:1.0~a\nArchitecture: all\nMaintainer: m\nDescription: d\n more\n"
        (folder / name / "DEBIAN/control").write_text(control + f"Depends: {depends}\n" * bool(depends))
        subprocess.run(["dpkg-deb", "-Znone", "--build", name, "."], cwd=folder, check=True, capture_output=True)
    asyncio.run(make_repository(folder, folder / "repository"))
    parts = [artifact_part(folder, each, size=SIZE) for each in (ETCD, RUNC)]
    return bundle_with(folder, parts + package_parts(folder / "repository", "debian13", "amd64"))


@pytest.fixture
def server(sound):
    with serving(sound) as served:
        yield served


def url_of(server, url=None):
    return {"url": url or server.url, "sha256": digest_of(server.file)}


@asynccontextmanager
async def running(host, place, note=lambda line: None, deadline="1m", **sections):
    """The context has no cache at all."""
    written = record().spec.model_dump(mode="json") | sections
    spec = ClusterSpec.model_validate(written | {"artifacts": {"bundle": place, "deadline": deadline}})
    fleet, lock = Fleet(None), Lock("a test")
    async with host.login() as shell:
        fleet.shells["cp1"], fleet.hosts["cp1"] = shell, spec.hosts[0]
        await lock.cover([shell], least_token=1)
        try:
            yield Context(fleet, lock, None, bundle=bundle_of(spec, note))
        finally:
            await lock.release()


def bring(host, place, artifact=ETCD, meanwhile=lambda: None, **options):
    async def run():
        step = steps.Upload(host="cp1", reason="", artifact=artifact, architecture="amd64")
        async with running(host, place, **options) as context:
            await fetch_artifacts(context, [step])
            meanwhile()
            await upload(context, step)

    asyncio.run(run())


def programs_on(host):
    root = host.path(paths.BINARIES)
    files = (each for each in root.rglob("*") if not each.is_dir() and each.name != ".unpacked")
    return {str(each.relative_to(root)): (each.read_bytes(), each.stat().st_mode & 0o7777) for each in files}


ONLY_ETCD = {f"etcd/3.5.16/{name}": (program_text(ETCD, name, SIZE), 0o755) for name in contents_of(ETCD)}


def range_of(bundle, key):
    member = check_file(bundle)[0].by_key[key]
    return f"bytes={member.offset}-{member.offset + member.size - 1}"


def test_a_host_gets_one_member_of_a_local_bundle(host, sound):
    bring(host, str(sound))
    assert programs_on(host) == ONLY_ETCD


@pytest.mark.parametrize("is_earlier", [True, False])
def test_the_plugins_of_an_earlier_keelwright_s_bundle_stand_in_with_a_note(host, tmp_path, is_earlier):
    four, notes = Artifact("cni-plugins", "1.9.1"), []
    held = four if is_earlier else revised(four)
    bring(host, str(bundle_with(tmp_path, [artifact_part(tmp_path, held)])), revised(four), note=notes.append)
    assert len(binaries := programs_on(host)) == (4 if is_earlier else 18)
    assert binaries["cni-plugins/1.9.1-r2/bridge"][0] == program_text(held, "bridge")
    assert any("Build it again" in note for note in notes) == is_earlier


def test_a_control_plane_node_reads_a_served_bundle_once_and_then_takes_a_range(host, server):
    server.open()
    bring(host, url_of(server, server.url.replace("bundle.tar", "moved")))
    assert programs_on(host) == ONLY_ETCD
    assert [(each.by_curl, each.range) for each in server.asked] == [
        (True, None),
        (True, range_of(server.file, Key.of_artifact(ETCD, "amd64"))),
    ]
    assert not list(host.path("/run").glob("keelwright-bundle*"))


@pytest.mark.parametrize("has_curl", [True, False])
@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_server_that_is_down_and_then_fails_and_drops_is_waited_for(host, server, has_curl, has_ranges):
    host.run("true" if has_curl else WITHOUT_CURL)
    server.has_ranges, notes = has_ranges, []
    server.fail(0.001, 503, 0.5, 0.9)

    def note(line):
        notes.append(line)
        if line.endswith("Trying again"):
            server.open()

    url = server.url.replace("//", "//me:hunter2@") + "?signature=hunter2"
    bring(host, url_of(server, url), note=note, meanwhile=lambda: server.fail(0.4, 404, 0.6))
    assert programs_on(host) == ONLY_ETCD
    assert {each.by_curl for each in server.asked} == {has_curl}
    # Each request goes on where the last one ended.
    assert len({each.range for each in server.asked}) >= 6
    assert len(notes) == 9
    assert "answered 503" in notes[3] and "hunter2" not in str(notes)


def test_the_workstation_reads_it_when_no_control_plane_node_can(host, server):
    server.open()
    server.fail(403)
    bring(host, url_of(server))
    assert [each.by_curl for each in server.asked] == [True, False, True]
    assert programs_on(host) == ONLY_ETCD


def test_the_waiting_ends_at_the_deadline(host, server):
    with pytest.raises(UnreachableError, match=r"on cp1, curl: \(7\).*; on the workstation, Connect.*for 1 s"):
        bring(host, url_of(server), deadline="1s")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda sound: sound[:-9000], "cut short, at"),
        (lambda sound: sound[:700], "cut short, within its index"),
        (lambda sound: sound[:-9000] + b"x" + sound[-8999:], "it was altered"),
        (lambda sound: b"<html>Log in first</html>" * 999, "does not begin with an index"),
    ],
)
def test_a_served_bundle_that_is_damaged_is_refused_even_under_its_own_digest(host, server, tmp_path, damage, words):
    (tmp_path / "damaged").write_bytes(damage(server.file.read_bytes()))
    server.file = tmp_path / "damaged"
    server.open()
    with pytest.raises(RefusedError, match=words):
        bring(host, url_of(server))
    assert not host.path(paths.BINARIES).exists()


def test_another_bundle_at_the_url_is_refused(host, server):
    server.open()
    with pytest.raises(RefusedError, match="is not the bundle that is expected"):
        bring(host, {"url": server.url, "sha256": "0" * 64})


@pytest.mark.parametrize("is_served", [True, False])
def test_a_member_that_changes_after_the_check_is_never_unpacked(host, server, tmp_path, is_served):
    sound, server.file = server.file.read_bytes(), tmp_path / "copy"
    server.file.write_bytes(sound)
    server.open()
    place = url_of(server) if is_served else str(server.file)
    with pytest.raises(KeelwrightError, match="arrived with the wrong digest"):
        bring(host, place, RUNC, lambda: server.file.write_bytes(sound[:-9000] + b"x" + sound[-8999:]))
    assert programs_on(host) == {}


def test_a_host_takes_only_the_plain_files_that_it_expects(host, server, tmp_path):
    server.open()
    server.file = bundle_with(tmp_path, [hostile_part(tmp_path, RUNC, ("runc", "/etc/passwd"))])
    with pytest.raises(KeelwrightError, match="runc is not a plain file"):
        bring(host, url_of(server), RUNC)
    server.file = bundle_with(tmp_path, [hostile_part(tmp_path, RUNC, ("up", "/opt"), "up/planted", "runc", "more")])
    bring(host, url_of(server), RUNC)
    assert (list(programs_on(host)), host.path("/opt/planted").exists()) == (["runc/debian13/runc"], False)


def test_a_host_whose_glibc_is_too_old_is_refused_before_it_gets_anything(host, tmp_path):
    def needing(glibc):
        part = artifact_part(tmp_path, ETCD, size=SIZE)
        return str(bundle_with(tmp_path, [replace(part, facts={**part.facts, "glibc": glibc})]))

    with pytest.raises(RefusedError, match=r"cp1: it has glibc 2\.\d+, and etcd 3.5.16 needs 2\.100\."):
        bring(host, needing("2.100"))
    assert not host.path(paths.BINARIES).exists()
    bring(host, needing("2.4"))
    assert programs_on(host) == ONLY_ETCD


def test_a_full_disk_ends_the_fetch_with_its_cause(host, server):
    host.run("mount -n -t tmpfs -o size=64k tmpfs /opt")
    server.open()
    with pytest.raises(KeelwrightError, match="No space left"):
        bring(host, url_of(server))


def test_hosts_go_through_the_files_proxy_unless_it_excludes_the_server(host, server):
    server.open()
    # Keelwright takes this for a name, and curl reaches loopback by it without a lookup.
    place = url_of(server, "http://127.2:1/bundle.tar")
    proxy = f"http://127.0.0.1:{server.server_address[1]}"
    bring(host, place, httpProxy={"http": proxy})
    assert {each.target for each in server.asked} == {"http://127.0.0.2:1/bundle.tar"}
    with pytest.raises(UnreachableError, match=r"on cp1, curl: \(7\)"):
        bring(host, place, deadline="1s", httpProxy={"http": proxy, "noProxy": ["127.0.0.2"]})
    with pytest.raises(UnreachableError, match=r"on cp1, curl: \(7\)"):
        bring(host, url_of(server, "http://127.0.0.2:1/bundle.tar"), deadline="1s", httpProxy={"http": proxy})


@pytest.mark.parametrize("has_curl", [True, False])
def test_a_servers_certificate_is_held_against_the_files_trust(host, server, tmp_path, has_curl):
    host.run("true" if has_curl else WITHOUT_CURL)
    leaf = Leaf("files", Trust.ETCD, "files", serves=("127.0.0.1",))
    pair = pki.issue_fresh(leaf, keys(), datetime.now(UTC), timedelta(days=1))
    (tmp_path / "pair").write_text(pair.public + pair.private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pair")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.open()
    place = url_of(server, server.url.replace("http", "https"))
    with pytest.raises(UnreachableError, match="certificate"):
        bring(host, place, deadline="1s", trust=[keys().bundle(Trust.KUBERNETES)])
    bring(host, place, trust=[keys().bundle(Trust.ETCD)])
    assert (programs_on(host), {each.by_curl for each in server.asked}) == (ONLY_ETCD, {has_curl})


@pytest.mark.parametrize("way", ["path", "ranges", "no ranges", "no curl"])
def test_apt_gets_only_the_packages_that_it_lacks_and_installs_them(host, server, way):
    host.run(APT_WITH_ONE_PACKAGE + WITHOUT_CURL * (way == "no curl"))
    server.has_ranges = way != "no ranges"
    server.open()

    async def offer():
        async with running(host, str(server.file) if way == "path" else url_of(server)) as context:
            return await offer_packages(context, "cp1", "debian13", "amd64", ["tool"])

    options = asyncio.run(offer())
    assert sorted(each.name for each in host.path(OFFERED_PACKAGES).glob("*.deb")) == ["libc++.deb", "tool.deb"]
    # The whole file, the list, and the packages.
    assert len(server.asked) == {"path": 0, "no ranges": 3}.get(way, 4)
    host.run(f"umask 022; apt-get -q {options} update; apt-get -q -y -o Dpkg::Use-Pty=0 {options} install tool")
    assert sorted(each.name for each in host.path("/opt").iterdir()) == ["keelwright", "libc++", "tool"]
    assert host.path("/var/lib/apt/lists/own").exists()


def test_without_packages_in_a_bundle_hosts_use_their_own_sources(host, tmp_path):
    async def offer(place):
        async with running(host, place) as context:
            return await offer_packages(context, "cp1", "debian13", "amd64", ["tool"])

    assert asyncio.run(offer(None)) is None
    assert asyncio.run(offer(str(bundle_with(tmp_path, [artifact_part(tmp_path, RUNC)])))) is None


def test_the_workstation_unpacks_a_member_for_itself(server, tmp_path):
    server.open()
    spec = ClusterSpec.model_validate(record().spec.model_dump(mode="json") | {"artifacts": {"bundle": url_of(server)}})
    asyncio.run(bundle_of(spec, lambda line: None).unpack(RUNC, tmp_path / "bin"))
    assert {each.name: each.read_bytes() for each in (tmp_path / "bin").iterdir()} == {
        "runc": program_text(RUNC, "runc", SIZE)
    }
