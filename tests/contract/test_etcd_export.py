"""`etcd export` and `etcd import` against the real etcd."""

import asyncio
import json
import stat
from contextlib import aclosing

import pytest
from typer.testing import CliRunner

from keelwright.cli import app
from keelwright.clients.etcd import reading
from keelwright.clients.etcd.exporting import export_keys
from keelwright.clients.etcd.importing import import_keys
from keelwright.errors import InputError, KeelwrightError, RefusedError
from keelwright.model.reports.events import ignore
from tests.contract.plain_etcd import HookedClient, KilledError, at, fill_awkwardly, is_batch, is_page, kill, until
from tests.contract.ports import free_port


def with_client(store, hook, work):
    async def run():
        client = HookedClient("etcd", store.url, hook)
        try:
            return await work(client)
        finally:
            await client.close()

    return asyncio.run(run())


def export(store, file, prefix=b"/registry", hook=None):
    return with_client(store, hook, lambda client: export_keys(client, prefix, file, ignore))


def import_(store, file, prefix=None, hook=None):
    return with_client(store, hook, lambda client: import_keys(client, file, ignore, prefix))


def keelwright(*words):
    return CliRunner().invoke(app, ["etcd", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def source(start_etcd):
    store = start_etcd()
    fill_awkwardly(store)
    return store


@pytest.fixture
def destination(start_etcd):
    return start_etcd()


@pytest.fixture
def file(source, tmp_path):
    export(source, tmp_path / "keys")
    return tmp_path / "keys"


def test_the_commands_carry_keys_values_and_leases_without_a_cluster_file(source, destination, tmp_path):
    source.put(b"/registry/configmaps/large", b"x" * (1536 * 1024 - 100))
    held, file = source.held(), tmp_path / "keys"
    size = sum(len(key) + len(value) for key, (value, _) in held.items())
    tally = {"keys": len(held), "bytes": size, "leases": 1, "revision": source.revision()}

    exported = keelwright("export", "--to", file, "--endpoint", source.url, "-o", "json")
    assert (exported.exit_code, json.loads(exported.stdout)) == (0, tally)
    assert (stat.S_IMODE(file.stat().st_mode), list(tmp_path.iterdir())) == (0o600, [file])

    unasked = keelwright("import", file, "--endpoint", destination.url)
    assert (unasked.exit_code, destination.revision()) == (2, 1) and "--yes" in unasked.stderr
    imported = keelwright("import", file, "--endpoint", destination.url, "--yes", "-o", "json")
    assert (imported.exit_code, json.loads(imported.stdout)) == (0, tally)
    assert destination.held(b"/") == held
    assert 500 < destination.seconds_left(2**63 - 1) <= 600

    revision = destination.revision()
    again = keelwright("import", file, "--endpoint", destination.url, "--yes")
    assert (again.exit_code, destination.revision()) == (3, revision) and "is not empty" in again.stderr


def test_an_export_is_of_one_revision_and_starts_over_when_that_is_compacted(source, destination, tmp_path):
    def write():
        source.put_many({b"/registry/": b"first", b"/registry/pods/0299": b"last"})
        source.put(b"/registry/new/%d" % source.revision())

    before, revision = source.held(), source.revision()
    assert export(source, tmp_path / "a", hook=at(is_page, write, nth=2)).revision == revision
    import_(destination, tmp_path / "a")
    assert destination.held() == before

    tally = export(source, tmp_path / "b", hook=at(is_page, lambda: (write(), source.compact()), nth=2))
    assert (tally.keys, tally.revision) == (len(source.held()), source.revision())

    earlier = (tmp_path / "b").read_bytes()
    with pytest.raises(KeelwrightError, match="3 times in a row"):
        export(source, tmp_path / "b", hook=lambda *call: is_page(*call) and (write(), source.compact()))
    assert (tmp_path / "b").read_bytes() == earlier
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_a_run_of_large_values_after_small_ones_is_read_in_bounded_pages(source, monkeypatch):
    monkeypatch.setattr(reading, "PAGE_BYTES", 100_000)
    monkeypatch.setattr(reading, "_ANSWER_BYTES", 600_000)
    for number in range(40):
        source.put(b"/registry/pods/large-%d" % number, b"x" * 50_000)

    async def read(client):
        async with aclosing(reading.contents(client, b"/registry/", source.revision())) as pages:
            return [page.entries async for page in pages]

    pages = with_client(source, None, read)
    assert [entry.key for page in pages for entry in page] == sorted(source.held())
    assert max(sum(entry.size for entry in page) for page in pages) < 600_000


def test_a_lease_that_ends_during_the_import_is_no_failure_and_a_kept_one_expires(source, destination, tmp_path):
    source.grant(7, 3)
    source.put(b"/registry/masterleases/a", b"", 7)
    assert export(source, tmp_path / "keys").leases == 2
    import_(destination, tmp_path / "keys", hook=at(is_batch, lambda: destination.revoke(2**63 - 1)))
    source.revoke(2**63 - 1)
    assert destination.held()[b"/registry/masterleases/a"] == (b"", 7)
    until(lambda: b"/registry/masterleases/a" not in destination.held() | source.held())
    assert destination.held() == source.held()


def test_a_killed_import_goes_on_with_the_same_file_only(source, destination, file, tmp_path):
    with pytest.raises(KilledError):
        import_(destination, file, hook=at(is_page, kill))
    for key in (b"/registry/pods/0001", b"/registry/events/a"):
        destination.delete(key)

    source.put(b"/registry2/a")
    export(source, tmp_path / "other")
    with pytest.raises(RefusedError):
        import_(destination, tmp_path / "other")
    destination.put(b"/registry/written-since")
    with pytest.raises(RefusedError, match="/registry/written-since"):
        import_(destination, file)
    destination.delete(b"/registry/written-since")

    import_(destination, file)
    assert destination.held(b"/") == source.held()


def test_an_import_that_did_not_hold_is_a_failure(start_etcd, file):
    for tamper, difference in (
        (lambda store: store.put(b"/registry/pods/0001", b"altered"), "has another value"),
        (lambda store: store.put(b"/registry/events/a", b"leased"), "has another lease"),
        (lambda store: store.delete(b"/registry/events/a"), "is missing"),
        (lambda store: store.put(b"/registry/\xff\xff\xff"), "does not belong there"),
    ):
        store = start_etcd()
        with pytest.raises(KeelwrightError, match=difference) as failure:
            import_(store, file, hook=at(is_page, lambda tamper=tamper, store=store: tamper(store)))
        assert failure.value.exit_code == 1


def test_a_prefix_picks_a_part_of_the_file_and_the_root_leaves_out_our_own_keys(source, destination, file):
    with pytest.raises(InputError, match="none under /registry2/"):
        import_(destination, file, b"/registry2")
    destination.put(b"/registry/pods/theirs")
    assert import_(destination, file, b"/registry/events").keys == 2
    assert destination.held().keys() == {b"/registry/events/a", b"/registry/events/b", b"/registry/pods/theirs"}
    destination.put(b"/keelwright/note")
    assert export(destination, file, b"/").keys == 3


def test_a_damaged_file_is_refused_before_any_write(destination, file):
    file.write_bytes(file.read_bytes().replace(b"pod 299", b"pod 000"))
    refused = keelwright("import", file, "--endpoint", destination.url, "--yes")
    assert (refused.exit_code, destination.revision()) == (2, 1)
    assert f"{file}: it is damaged" in refused.stderr


def test_mistakes_on_the_command_line_are_named(destination, tmp_path):
    (junk := tmp_path / "junk").write_text("no PEM")
    here, closed = ("--endpoint", destination.url), f"127.0.0.1:{free_port()}"
    to, secure = ("export", "--to", tmp_path / "keys"), ("--endpoint", f"https://{closed}")
    for words, exit_code, output in (
        ((*to, "--endpoint", closed), 2, "not the URL of one member"),
        ((*to, "--endpoint", "http://127.0.0.1:99999"), 2, "not the URL of one member"),
        ((*to, *here, "--cacert", junk), 2, "takes no certificates"),
        ((*to, "--cacert", junk), 2, "belong to --endpoint"),
        ((*to, *secure, "--cacert", junk), 2, "that is not a certificate"),
        ((*to, *secure, "--cert", tmp_path / "none"), 2, "No such file"),
        ((*to, *secure, "--key", junk), 2, "Add --cert"),
        ((*to, "--endpoint", f"http://{closed}"), 1, "did not answer"),
        ((*to, *here, "--prefix", ""), 2, "prefix is empty"),
        ((*to, *here, "--prefix", "/keelwright"), 2, "Keelwright's own"),
        (("export", "--to", tmp_path, *here), 2, "not a regular file"),
        (("export", "--to", tmp_path / "no/keys", *here), 2, "cannot be written"),
        (("import", tmp_path / "none", *here), 2, "cannot be read"),
    ):
        result = keelwright(*words)
        assert (result.exit_code, output in result.stderr) == (exit_code, True), result.stderr
    assert list(tmp_path.iterdir()) == [junk]
