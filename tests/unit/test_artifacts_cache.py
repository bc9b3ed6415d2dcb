"""The cache, over a source that makes up its files."""

import asyncio
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from keelwright.artifacts import ArtifactCache, Batch, default_cache_folder
from keelwright.errors import InputError, KeelwrightError
from keelwright.model.catalog.artifacts import CONTENTS, Artifact

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ETCD = Artifact("etcd", "1.0.0")
IMAGES = Artifact("base-images", "1.0.0")


class TinySource:
    name = "tiny"

    def __init__(self, *, failures=0, build="a", has=(ETCD, IMAGES)):
        self.failures, self.build, self.has = failures, build, has
        self.fetches = 0
        self.started = asyncio.Event()
        self.may_finish = asyncio.Event()
        self.may_finish.set()

    def batch_of(self, artifact, arch):
        return Batch("tiny things", (ETCD, IMAGES), arch)

    async def fetch(self, batch, scratch):
        self.fetches += 1
        fetched = {each: {name: scratch / name for name in CONTENTS[each.name]} for each in self.has}
        for files in fetched.values():
            for name, path in files.items():
                path.write_text(f"{name} {batch.arch} {self.build}")
        self.started.set()
        await self.may_finish.wait()
        await asyncio.sleep(0.05)
        if self.fetches <= self.failures:
            raise KeelwrightError("The mirror is down.")
        return fetched


def get(folder, source, artifact=ETCD, arch="amd64"):
    return asyncio.run(ArtifactCache(folder, source=source).get(artifact, arch))


def entries_of(archive):
    with tarfile.open(fileobj=io.BytesIO(zstd.decompress(archive.path.read_bytes()))) as tar:
        return [(each.name, each.mode, each.uid, each.gid, each.mtime) for each in tar]


def leftovers(folder):
    return list((folder / "scratch").iterdir())


def test_an_archive_holds_exactly_its_contents(tmp_path):
    archive = get(tmp_path, TinySource())
    content = archive.path.read_bytes()
    assert (archive.sha256, archive.size) == (hashlib.sha256(content).hexdigest(), len(content))
    assert archive.path == tmp_path / "blobs/sha256" / archive.sha256
    assert content[4] & 0b100, "the frame's checksum flag"
    assert entries_of(archive) == [(name, 0o755, 0, 0, 0) for name in CONTENTS["etcd"]]
    assert entries_of(get(tmp_path, TinySource(), IMAGES)) == [("images.tar", 0o644, 0, 0, 0)]


def test_equal_inputs_give_equal_bytes(tmp_path):
    assert get(tmp_path / "a", TinySource()).sha256 == get(tmp_path / "b", TinySource()).sha256


def test_a_warm_cache_neither_fetches_nor_reports(tmp_path):
    get(tmp_path, TinySource())
    source, lines = TinySource(), []
    asyncio.run(ArtifactCache(tmp_path, lines.append, source=source).get(IMAGES))
    assert (source.fetches, lines) == (0, [])


def test_architectures_are_kept_apart(tmp_path):
    assert get(tmp_path, TinySource()).sha256 != get(tmp_path, TinySource(), arch="arm64").sha256


@pytest.mark.parametrize("damaged", ["blob", "index"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe", b"[]", b"{}", b'{"sha256": "../x"}'])
def test_damage_is_repaired(tmp_path, damaged, content):
    sound = get(tmp_path, TinySource())
    path = sound.path if damaged == "blob" else next(tmp_path.glob("index/**/etcd*"))
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    source = TinySource()
    assert get(tmp_path, source) == sound
    assert source.fetches == 1
    assert hashlib.sha256(sound.path.read_bytes()).hexdigest() == sound.sha256


def test_a_flipped_bit_is_noticed(tmp_path):
    path = get(tmp_path, TinySource()).path
    sound = path.read_bytes()
    path.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    assert get(tmp_path, TinySource()).path.read_bytes() == sound


def test_a_blob_removed_during_a_run_comes_back(tmp_path):
    async def scenario():
        cache = ArtifactCache(tmp_path, source=TinySource())
        (await cache.get(ETCD)).path.unlink()
        return await cache.get(ETCD)

    assert asyncio.run(scenario()).path.exists()


def test_a_repair_keeps_the_sound_archives_of_its_batch(tmp_path):
    images = get(tmp_path, TinySource(), IMAGES)
    get(tmp_path, TinySource()).path.unlink()
    get(tmp_path, TinySource(build="newer"))
    assert get(tmp_path, TinySource(), IMAGES) == images


def test_concurrent_callers_share_one_fetch(tmp_path):
    source, lines = TinySource(), []

    async def scenario():
        cache = ArtifactCache(tmp_path, lines.append, source=source)
        return await asyncio.gather(*(cache.get(each) for each in [ETCD, IMAGES] * 50))

    assert len(set(asyncio.run(scenario()))) == 2
    assert (source.fetches, lines) == (1, ["Fetching tiny things for amd64"])
    assert not leftovers(tmp_path)


def test_callers_share_a_failure_and_the_next_call_tries_again(tmp_path):
    source = TinySource(failures=1)

    async def scenario():
        cache = ArtifactCache(tmp_path, source=source)
        errors = await asyncio.gather(*map(cache.get, [ETCD, IMAGES] * 5), return_exceptions=True)
        assert {str(error) for error in errors} == {"The mirror is down."}
        assert source.fetches == 1
        assert not leftovers(tmp_path)
        assert not list(tmp_path.glob("index/**/*.json"))
        await cache.get(ETCD)

    asyncio.run(scenario())


def test_a_cancelled_caller_does_not_cancel_the_others(tmp_path):
    source = TinySource()

    async def scenario():
        cache = ArtifactCache(tmp_path, source=source)
        source.may_finish.clear()
        first, second = (asyncio.create_task(cache.get(ETCD)) for _ in range(2))
        await source.started.wait()
        first.cancel()
        await asyncio.wait([first])
        source.may_finish.set()
        await second

    asyncio.run(scenario())
    assert source.fetches == 1


def test_the_last_caller_to_leave_ends_the_fetch(tmp_path):
    async def scenario():
        source = TinySource()
        source.may_finish.clear()
        caller = asyncio.create_task(ArtifactCache(tmp_path, source=source).get(ETCD))
        await source.started.wait()
        caller.cancel()
        await asyncio.wait([caller])
        assert caller.cancelled()
        assert not leftovers(tmp_path)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(scenario())


def test_a_second_cache_waits_for_the_first_and_spares_its_scratch_folder(tmp_path):
    first, second, lines = TinySource(), TinySource(), []

    def report(line):
        lines.append(line)
        first.may_finish.set()

    async def scenario():
        first.may_finish.clear()
        fetching = asyncio.create_task(ArtifactCache(tmp_path, source=first).get(ETCD))
        await first.started.wait()
        assert await ArtifactCache(tmp_path, report, source=second).get(ETCD) == await fetching

    asyncio.run(scenario())
    assert (second.fetches, lines) == (0, ["Waiting for another run to fetch tiny things for amd64"])


STUCK_FETCH = """
import asyncio, pathlib, sys
from keelwright.artifacts import ArtifactCache, Batch
from keelwright.artifacts.sources.package_clients import run
from keelwright.model.catalog.artifacts import Artifact

ARTIFACTS = Artifact("etcd", "1.0.0"), Artifact("base-images", "1.0.0")

class StuckSource:
    name = "tiny"
    def batch_of(self, artifact, arch):
        return Batch("tiny things", ARTIFACTS, arch)
    async def fetch(self, batch, scratch):
        await run("sh", "-c", 'sleep 60 >"$0" & wait', sys.argv[2], scratch=scratch)

asyncio.run(ArtifactCache(pathlib.Path(sys.argv[1]), source=StuckSource()).get(ARTIFACTS[0]))
"""


def test_a_killed_fetch_takes_its_programs_along_and_is_swept(tmp_path):
    folder, fifo = tmp_path / "cache", tmp_path / "fifo"
    os.mkfifo(fifo)
    with subprocess.Popen([sys.executable, "-c", STUCK_FETCH, folder, fifo]) as run, fifo.open() as held:
        run.kill()
        killed = time.monotonic()
        held.read()  # Returns when the grandchild, which holds the other end, is gone.
        assert time.monotonic() - killed < 30
    assert leftovers(folder)
    get(folder, TinySource(), arch="arm64")
    assert not leftovers(folder)
    source = TinySource()
    get(folder, source)
    assert source.fetches == 1


def test_another_version_than_the_one_asked_for_is_refused_by_name(tmp_path):
    source = TinySource(has=(Artifact("etcd", "1.0.1"), IMAGES))
    with pytest.raises(InputError, match=r"no etcd 1\.0\.0, but 1\.0\.1"):
        get(tmp_path, source)
    get(tmp_path, source, IMAGES)
    assert source.fetches == 1


def test_unpack_replaces_files_and_leaves_others(tmp_path):
    into = tmp_path / "bin"
    into.mkdir()
    for name in ("etcd", "other"):
        (into / name).write_text("old")
    asyncio.run(ArtifactCache(tmp_path / "cache", source=TinySource()).unpack(ETCD, into))
    assert {each.name for each in into.iterdir()} == {*CONTENTS["etcd"], "other"}
    assert (into / "etcd").read_text() == "etcd amd64 a"
    assert (into / "etcd").stat().st_mode & 0o777 == 0o755


def test_an_unusable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(KeelwrightError, match="file") as caught:
        get(tmp_path / "file", TinySource())
    assert "KEELWRIGHT_CACHE" in caught.value.remedy


@pytest.mark.parametrize(
    ("uid", "environment", "expected"),
    [
        (0, {"KEELWRIGHT_CACHE": "/chosen"}, "/chosen"),
        (0, {"XDG_CACHE_HOME": "/xdg"}, "/var/cache/keelwright"),
        (1000, {"XDG_CACHE_HOME": "/xdg"}, "/xdg/keelwright"),
        (1000, {}, "/home/ops/.cache/keelwright"),
    ],
)
def test_default_folder(monkeypatch, uid, environment, expected):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    unset = {"KEELWRIGHT_CACHE": "", "XDG_CACHE_HOME": "", "HOME": "/home/ops"}
    for name, value in (unset | environment).items():
        monkeypatch.setenv(name, value)
    assert default_cache_folder() == Path(expected)
