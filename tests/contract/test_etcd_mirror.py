"""The copy behind `etcd migrate`, between two real etcds."""

import asyncio
from contextlib import contextmanager

import pytest

from keelwright.clients.etcd import mirror as mirroring
from keelwright.clients.etcd.mirror import Mirror, mark_as_ours, require_room
from keelwright.errors import KeelwrightError, RefusedError
from keelwright.model.reports.events import ignore
from tests.contract.plain_etcd import (
    OLD_VERSION,
    VERSION,
    HookedClient,
    KilledError,
    at,
    fill_awkwardly,
    is_batch,
    is_listing,
    is_page,
    kill,
    until,
)

PREFIX, OWNER = b"/registry", "uid-1"


class Migration:
    """Its calls block, so that a test can go to and fro between them and the stores."""

    def __init__(self, runner, source, destination, owner):
        self.run, self.owner = runner.run, owner
        self.source, self.destination = HookedClient("old", source.url), HookedClient("new", destination.url)
        self.mirror = Mirror(self.source, self.destination, PREFIX, owner, ignore)

    def require_room(self):
        self.run(require_room(self.source, self.destination, PREFIX, self.owner))

    def copy(self):
        self.run(self.mirror.copy())

    def finish(self):
        return self.run(self.mirror.finish())


@contextmanager
def migrating(source, destination, owner=OWNER):
    with asyncio.Runner() as runner:
        migration = Migration(runner, source, destination, owner)
        try:
            yield migration
        finally:
            runner.run(migration.source.close())
            runner.run(migration.destination.close())


@pytest.fixture
def source(start_etcd):
    store = start_etcd()
    fill_awkwardly(store)
    return store


@pytest.fixture
def destination(start_etcd):
    return start_etcd()


@pytest.fixture
def migration(source, destination):
    with migrating(source, destination) as migration:
        yield migration


def assert_mirrored(source, destination):
    assert destination.held() == source.held()
    copies = destination.revisions()
    assert all(copies[key] >= revision for key, revision in source.revisions().items())
    assert destination.revision() > source.revision()


@pytest.mark.parametrize("version", [VERSION, OLD_VERSION])
def test_both_sides_end_up_equal_whatever_happens_to_the_source_until_it_is_fenced(start_etcd, destination, version):
    source = start_etcd(version=version)
    fill_awkwardly(source)
    source.put(b"/registry/configmaps/large", b"x" * (1536 * 1024 - 100))
    source.grant(7, 600)
    source.put(b"/registry/masterleases/a", b"", 7)
    destination.put(b"/registry2/a", b"another cluster's")

    def write_and_compact():
        for number in range(40):
            source.put(b"/registry/pods/0299", b"rewritten %d" % number)
        source.put(b"/registry/\0\0", b"behind the reader")
        source.delete(b"/registry/\0")
        source.compact()

    with migrating(source, destination) as migration:
        migration.source.hook = at(is_page, write_and_compact, nth=2)
        migration.copy()
        assert_mirrored(source, destination)
        untouched = destination.revisions()[b"/registry/pods/0100"]

        source.put_many({b"/registry/new/%d" % number: b"new" for number in range(200)})
        source.delete(b"/registry/pods/0001")
        source.put(b"/registry/pods/0002", b"pod 2", 2**63 - 1)
        source.put(b"/registry/events/a", b"leased")
        source.compact()
        migration.source.hook = at(is_listing, lambda: source.revoke(7))
        tally = migration.finish()

    assert_mirrored(source, destination)
    assert (tally.keys, tally.leases, tally.revision) == (len(source.held()), 1, source.revision())
    assert destination.revisions()[b"/registry/pods/0100"] == untouched
    assert 500 < destination.seconds_left(2**63 - 1) <= 600
    assert destination.held(b"/registry2/") == {b"/registry2/a": (b"another cluster's", 0)}
    assert "compact_revision" in destination.first_watch_event(source.revision() + 1)


def test_a_renewed_lease_is_mended_and_then_expires_in_the_destination(source, destination, migration):
    source.grant(7, 3)
    source.put(b"/registry/masterleases/a", b"renewed", 7)

    def renew():
        assert "TTL" in source.post("lease/keepalive", ID="7")["result"]

    migration.source.hook = migration.destination.hook = lambda route, request: renew()
    migration.copy()
    until(lambda: renew() or b"/registry/masterleases/a" not in destination.held())
    migration.finish()
    assert destination.held()[b"/registry/masterleases/a"] == (b"renewed", 7)
    until(lambda: b"/registry/masterleases/a" not in destination.held())


def test_a_lease_with_another_time_left_in_the_destination_is_made_anew(source, destination, migration):
    source.grant(7, 600)
    source.put(b"/registry/masterleases/a", b"", 7)
    destination.grant(7, 9000)
    migration.copy()
    assert 500 < destination.seconds_left(7) <= 600
    destination.revoke(7)
    destination.grant(7, 60)
    migration.finish()
    assert 500 < destination.seconds_left(7) <= 600
    assert_mirrored(source, destination)


def test_a_lease_that_ends_only_in_the_destination_during_the_last_pass_is_mended(source, destination, migration):
    migration.copy()
    migration.source.hook = at(is_listing, lambda: destination.revoke(2**63 - 1))
    migration.finish()
    assert_mirrored(source, destination)


def test_keys_whose_lease_ends_during_the_last_pass_are_no_alarm(source, destination, migration):
    migration.copy()
    source.put(b"/registry/pods/0001", b"late")
    migration.destination.hook = at(lambda route, _: route == "kv/put", lambda: source.revoke(2**63 - 1))
    tally = migration.finish()
    assert_mirrored(source, destination)
    assert (tally.keys, tally.leases) == (len(source.held()), 0)


def test_a_source_that_is_still_written_to_fails_the_finish(source, destination, migration):
    migration.copy()
    for write, sign in (
        (lambda: source.put(b"/registry/pods/0001", b"late"), "/registry/pods/0001 was put"),
        (lambda: source.delete(b"/registry/pods/0002"), "/registry/pods/0002 was deleted"),
        (lambda: source.delete(b"/registry/events/a"), "/registry/events/a was deleted"),
    ):
        migration.source.hook = at(is_listing, write)
        with pytest.raises(KeelwrightError, match=f"^old: this etcd is still being written to: {sign}"):
            migration.finish()

    migration.source.hook = at(is_listing, lambda: source.put(b"/registry2/a", b"another cluster's"))
    migration.finish()
    assert_mirrored(source, destination)
    migration.run(migration.mirror.require_source_unchanged())
    source.put(b"/registry/pods/0001", b"later still")
    with pytest.raises(KeelwrightError, match="still being written to"):
        migration.run(migration.mirror.require_source_unchanged())


def test_a_destination_that_was_tampered_with_is_caught_at_every_stage(source, destination, migration):
    def alter():
        destination.put(b"/registry/\0", b"altered")

    migration.destination.hook = at(is_page, alter)
    with pytest.raises(KeelwrightError, match=r"^new: the copy is wrong: /registry/\\x00 has another value"):
        migration.copy()

    for tamper, difference in (
        (alter, "was written by someone else"),
        (lambda: destination.put(b"/registry/extra"), "was written by someone else"),
        (lambda: destination.delete(b"/registry/pods/0001"), "is missing"),
    ):
        migration.copy()
        tamper()
        with pytest.raises(KeelwrightError, match=f"^new: the copy is wrong: .* {difference}"):
            migration.finish()

    migration.copy()
    source.put(b"/registry/pods/0001", b"late")
    migration.destination.hook = at(lambda route, _: route == "kv/txn", alter)
    with pytest.raises(KeelwrightError, match=r"^new: this etcd is still being written to"):
        migration.finish()


def test_a_killed_copy_can_be_repeated_and_a_marked_source_can_be_returned_to(source, destination, migration):
    migration.destination.hook = at(is_batch, kill, nth=4)
    with pytest.raises(KilledError):
        migration.copy()
    assert 0 < len(destination.held()) < len(source.held())
    source.delete(b"/registry/\0")

    with migrating(source, destination, "uid-2") as stranger, pytest.raises(RefusedError, match="not this cluster's"):
        stranger.copy()
    with migrating(source, destination) as again:
        again.copy()
        again.finish()
    assert_mirrored(source, destination)

    destination.put(b"/registry/pods/0001", b"written after the move")
    with migrating(destination, source) as back:
        with pytest.raises(RefusedError, match="not this cluster's"):
            back.require_room()
        back.run(mark_as_ours(back.destination, PREFIX, OWNER))
        back.copy()
        back.finish()
    assert_mirrored(destination, source)
    assert source.held()[b"/registry/pods/0001"] == (b"written after the move", 0)


def test_each_refusal_changes_nothing(source, destination, migration, monkeypatch):
    migration.require_room()
    with migrating(source, source) as same, pytest.raises(RefusedError, match="the same etcd cluster"):
        same.copy()

    monkeypatch.setattr(mirroring, "MOST_REVISIONS_TO_RAISE", 3)
    with pytest.raises(RefusedError, match="revision is 7 below") as refusal:
        migration.copy()
    assert "--bump-revision 1000000008 --mark-compacted" in refusal.value.remedy

    destination.put(b"/registry/theirs")
    with pytest.raises(RefusedError, match="not this cluster's, such as /registry/theirs"):
        migration.copy()

    member = destination.post("maintenance/status")["header"]["member_id"]
    destination.post("maintenance/alarm", action="ACTIVATE", memberID=member, alarm="NOSPACE")
    with pytest.raises(RefusedError, match="has the alarm NOSPACE"):
        migration.copy()
    assert (source.revision(), destination.revision()) == (8, 2)


def test_lower_limits_in_the_destination_are_met_or_named(source, start_etcd):
    destination = start_etcd("--max-txn-ops=20", "--max-request-bytes=100000")
    with migrating(source, destination) as migration:
        migration.copy()
        source.put_many({b"/registry/new/%d" % number: b"x" * 10_000 for number in range(50)})
        migration.finish()
        assert_mirrored(source, destination)
        source.put(b"/registry/large", b"x" * 200_000)
        with pytest.raises(KeelwrightError, match="/registry/large") as failure:
            migration.finish()
    assert "--max-request-bytes" in failure.value.remedy
