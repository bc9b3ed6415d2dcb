"""The bundle's format, and what is refused as none."""

import gzip
import json
import os
import random
import subprocess

import pytest

from keelwright.bundle.checking import Scanner, check_file, index_of
from keelwright.bundle.index import Key
from keelwright.bundle.layout import Part
from keelwright.errors import InputError, RefusedError
from keelwright.model.catalog.artifacts import Artifact, extra_image
from keelwright.model.spec.addons import Chart
from tests.unit.bundle_samples import artifact_part, bundle_with, digest_of, forge, hostile_part

RUNC, ETCD = Artifact("runc", "debian13"), Artifact("etcd", "3.5.16")
IMAGE = extra_image(f"registry.example:5000/{'long/' * 30}name@sha256:{'a' * 64}")
CHART = Chart(repository="oci://registry.example:5000/charts", name="web", version="1.2.3+x")


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "chart").write_bytes(b"a chart")
    chart = Part(Key.of_chart(CHART), tmp_path / "chart")
    runc = artifact_part(tmp_path, RUNC)
    image = Part(Key.of_artifact(IMAGE, "arm64"), runc.file, runc.facts)
    return [runc, artifact_part(tmp_path, ETCD), chart, image]


@pytest.fixture
def bundle(tmp_path, parts):
    return bundle_with(tmp_path, parts)


def streamed(content, step=700):
    """As a bundle at a URL is checked."""
    reader = Scanner()
    for at in range(0, len(content), step):
        reader.feed(content[at : at + step])
    return index_of(reader.scan(), "it", None)


def test_the_same_members_give_the_same_bytes_in_any_order_and_at_any_time(tmp_path, parts, bundle):
    for part in parts:
        os.utime(part.file, (1, 1))
        part.file.chmod(0o700)
    assert bundle_with(tmp_path, parts[::-1], "again.tar").read_bytes() == bundle.read_bytes()


def test_each_member_lies_at_its_offset_and_tar_finds_it_under_its_path(tmp_path, parts, bundle):
    index, reading = check_file(bundle)
    assert (reading.sha256, reading.size) == (digest_of(bundle), bundle.stat().st_size)
    first, *others = subprocess.check_output(["tar", "-xvf", bundle], cwd=tmp_path, text=True).split()
    assert json.loads((tmp_path / first).read_text())["format"] == 1
    assert others == [member.path for member in index.members]
    for part in parts:
        member = index.by_key[part.key]
        assert bundle.read_bytes()[member.offset :][: member.size] == part.file.read_bytes()
        assert (tmp_path / member.path).read_bytes() == part.file.read_bytes()


@pytest.mark.parametrize("step", [1, 511, 512, 513, 1 << 20])
def test_a_stream_gives_the_index_however_it_is_cut_into_chunks(bundle, step):
    assert streamed(bundle.read_bytes(), step) == check_file(bundle)[0]


def test_no_altered_byte_and_no_cut_goes_unnoticed(bundle):
    sound, chance = bundle.read_bytes(), random.Random(1)
    places = [*range(0, 520, 5), *chance.sample(range(len(sound)), 150), len(sound) - 1]
    for at in places:
        for content in (sound[:at] + bytes([sound[at] ^ 1 << chance.randrange(8)]) + sound[at + 1 :], sound[:at]):
            bundle.write_bytes(content)
            with pytest.raises(RefusedError, match="is not a sound bundle"):
                check_file(bundle)
            with pytest.raises(RefusedError, match="is not a sound bundle"):
                streamed(content)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda sound: b"", "it is empty"),
        (lambda sound: sound[:600], "cut short, within its index"),
        (lambda sound: sound[:-5000], r"cut short, at \d+ of \d+ bytes"),
        (lambda sound: sound + b"\n", "1 bytes were added"),
        (lambda sound: sound.replace(b"3.5.16", b"3.5.17", 1), "its index was altered"),
        (lambda sound: sound.replace(b"a chart", b"b chart"), "the chart oci://.*web 1.2.3.x was altered"),
        (lambda sound: sound.replace(b"\n", b"\r\n"), "not a sound bundle"),
        (lambda sound: b"<html>Log in first</html>" * 99, "does not begin with an index"),
        (gzip.compress, "is compressed"),
    ],
)
def test_damage_is_named(bundle, damage, words):
    bundle.write_bytes(damage(bundle.read_bytes()))
    with pytest.raises(RefusedError, match=words):
        check_file(bundle)


def last(**fields):
    return lambda index: index["members"][-1].update(fields)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (last(path="../../etc/cron.d/x"), "path' is refused: it leads out"),
        (last(path="/etc/passwd"), "path' is refused: it leads out"),
        (last(path="a\\..\\b"), "path' is refused: it is not a plain name"),
        (last(name=".."), "name' is refused: it leads out"),
        (last(name="a/b"), "its name is not that of a file"),
        (last(name="$(reboot)"), "not a plain name"),
        (last(name="runc\n"), "not a plain name"),
        (last(version=".."), "version' is refused: it leads out"),
        (last(files=["../x"]), "not a plain name"),
        (last(name="etcd", version="3.5.16"), "holds etcd 3.5.16 for amd64 more than once"),
        (last(path="artifacts/amd64/etcd_3.5.16.tar.zst"), "etcd_3.5.16.tar.zst more than once"),
        (last(offset=512), "where it cannot be"),
        (last(size=-1), "size' is refused"),
        (last(mode=1), "mode' is refused"),
        (lambda index: index["members"].pop(), "bytes were added"),
        (lambda index: index.update(format=2, members=None), "of format 2, and this Keelwright reads 1"),
        (lambda index: index.pop("format"), "'format' is refused"),
    ],
)
def test_a_forged_index_is_refused(bundle, edit, words):
    forge(bundle, lambda index: None)
    check_file(bundle)
    forge(bundle, edit)
    with pytest.raises(RefusedError, match=words):
        check_file(bundle)
    with pytest.raises(RefusedError, match=words):
        streamed(bundle.read_bytes())


def test_a_tar_header_must_agree_with_the_index(bundle):
    forge(bundle, last(path="harmless"))
    with pytest.raises(RefusedError, match="header that does not match"):
        check_file(bundle)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (["runc", "../../../etc/passwd"], "holds '../../../etc/passwd'"),
        (["/runc"], "holds '/runc'"),
        ([("runc", "/etc/shadow")], "holds 'runc', which is not one of its plain files"),
        (["runc", "runc"], "holds 'runc'"),
        ([], "lacks runc|cannot be unpacked"),
    ],
)
def test_an_archive_inside_holds_its_own_files_and_no_others(tmp_path, entries, words):
    check_file(bundle_with(tmp_path, [hostile_part(tmp_path, RUNC, "runc")]))
    with pytest.raises(RefusedError, match=words):
        check_file(bundle_with(tmp_path, [hostile_part(tmp_path, RUNC, *entries)]))


def test_a_list_of_packages_leads_only_to_members(tmp_path):
    (tmp_path / "deb").write_text("a package")

    def listing(file):
        (tmp_path / "list").write_text(f"Package: a\nFilename: {file}\nSHA256: {digest_of(tmp_path / 'deb')}\n")
        keys = {"list": Key.of_listing("debian13", "amd64"), "deb": Key.of_package("a", "debian13", "amd64")}
        return bundle_with(tmp_path, [Part(key, tmp_path / name) for name, key in keys.items()])

    assert check_file(listing("a.deb"))[0].distributions == ["debian13"]
    with pytest.raises(RefusedError, match=r"lists '\.\./a\.deb'"):
        check_file(listing("../a.deb"))


def test_a_sound_bundle_that_is_another_one_is_refused_by_its_digest(bundle):
    check_file(bundle, digest_of(bundle))
    with pytest.raises(RefusedError, match=f"its SHA-256 is {digest_of(bundle)}, not 000"):
        check_file(bundle, "0" * 64)


def test_what_cannot_be_read_is_bad_input(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, words in (("none", "No such file"), ("pipe", "not a regular file"), (".", "not a regular file")):
        with pytest.raises(InputError, match=words):
            check_file(tmp_path / name)
