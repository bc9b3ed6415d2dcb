"""The parts of `reconcile` that need no host."""

import asyncio
import json
import shlex
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Network
from pathlib import Path

import pytest
from typer.testing import CliRunner

from keelwright import config, pki
from keelwright.cli import app
from keelwright.cluster.reconcile.notifier import Notifier
from keelwright.cluster.reconcile.site import FleetSite
from keelwright.cluster.runner import Runner
from keelwright.drill.faults import breakages
from keelwright.drill.layout import Layout
from keelwright.errors import ClusterFileError
from keelwright.hoststate.repair_notes import parse
from keelwright.model.reports.events import ignore
from keelwright.model.reports.repairs import Notice
from keelwright.model.spec.cluster import Pki
from keelwright.model.spec.repair import Repair
from keelwright.model.state.repair_notes import Mark, Notes, merged
from keelwright.plan.repair.applied_file import applied_file
from keelwright.plan.repair.upkeep import is_renewal_due
from keelwright.providers.lab.cluster_file import Shape, cluster_file
from tests.unit.samples import record

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FILE = cluster_file(Shape(), IPv4Network("10.213.7.0/24"), Path("/key"))


def written(folder, more=""):
    folder.mkdir(exist_ok=True)
    (folder / "cluster.yaml").write_text(f"{FILE}\n{more}\n")
    return folder / "cluster.yaml"


def test_the_section_has_its_default_and_takes_one_command_or_several(tmp_path):
    assert config.load(written(tmp_path)).repair.unhealthy_after_seconds == 300
    repair = config.load(written(tmp_path, "repair: {fence: ./off, notify: [./a, ./b]}")).repair
    assert (repair.fence, repair.notify) == (("./off",), ("./a", "./b"))


@pytest.mark.parametrize(
    "field", ["unhealthyAfterSeconds: 5m", "unhealthyAfterSeconds: 0", "fence: ''", "notify: {a: b}"]
)
def test_a_mistake_in_the_section_is_placed(tmp_path, field):
    with pytest.raises(ClusterFileError) as raised:
        config.load(written(tmp_path, f"repair: {{{field}}}"))
    (problem,) = raised.value.problems
    assert problem.line and problem.remedy and problem.field.startswith(f"repair.{field.partition(':')[0]}")


def test_no_command_comes_from_the_record_and_no_threshold_from_the_file():
    recorded = record(repair={"unhealthyAfterSeconds": 60, "fence": "theirs", "notify": "theirs"})
    file = record(repair={"unhealthyAfterSeconds": 5, "notify": "ours"}, verify={"commands": ["ours"]}).spec
    repair = applied_file(file, recorded).repair
    assert (repair.unhealthy_after_seconds, repair.fence, repair.notify) == (60, (), ("ours",))
    assert Runner(file, Path(), ignore, False).unattended().spec.verify.commands == ()


@pytest.mark.parametrize(
    ("lifetime", "every", "left"), [("90d", 60, 30 * 86400 + 60), ("1h", 60, 1260), ("6m", 10, 190), ("6m", 600, 240)]
)
def test_certificates_are_due_this_long_before_they_expire(lifetime, every, left):
    keys = pki.new_keys(NOW, Pki(leafLifetime=lifetime))
    moments = (keys.leaves_valid_until - timedelta(seconds=left + offset) for offset in (1, -1))
    assert [is_renewal_due(keys, moment, every) for moment in moments] == [False, True]


def test_one_hosts_old_mark_keeps_a_try_but_starts_no_clock():
    stale, fresh = Notes({"a": Mark(2, age=900, idle=800)}), Notes({"a": Mark(1, age=20, idle=1)})
    assert merged([stale, Notes(), Notes()]).marks == {"a": Mark(2, age=0, idle=800)}
    assert merged([stale, fresh, fresh]).marks == {"a": Mark(2, age=20, idle=1)}


def test_garbled_marks_are_left_out():
    lines = (
        "now 100.5",
        "mark tries:a 2 10.5 90.5 -",
        "mark tries:b",
        "mark tries:$(c) 1 1 1 -",
        "mark tries:d x 1 1 -",
    )
    assert parse("\n".join((*lines, "holder \x1b[2Jada"))) == Notes({"tries:a": Mark(2, 90, 10)}, "ada")


def test_a_notice_reaches_every_command_as_data_whatever_the_others_do(tmp_path):
    commands = ["echo no >&2; exit 3 # token", 'cat >json; printf %s "$KEELWRIGHT_MESSAGE" >text']
    notes, message = [], "'; touch ran; $(touch ran) `touch ran`"

    async def send():
        notifier = Notifier(Repair(notify=commands), tmp_path, notes.append, str)
        notifier.send(Notice("prod", NOW, "failed", "repair", "w1", message))
        await notifier.finish()

    asyncio.run(send())
    assert [note.text for note in notes] == ["Warning: repair.notify[0] exited with 3. no"]
    assert json.loads((tmp_path / "json").read_text())["message"] == (tmp_path / "text").read_text() == message
    assert not (tmp_path / "ran").exists()


def test_what_a_failed_command_has_printed_is_shown_without_its_token(tmp_path):
    notes, spec = [], record(repair={"notify": "./hooks/T0a1b2c3d4e5f6g7h8i9j0k1l2m3"}).spec

    async def send():
        site = FleetSite(Runner(spec, tmp_path, notes.append, False), 60)
        async with site.connected():
            site.notify(Notice("prod", NOW, "done", "renew", None, ""))

    asyncio.run(send())
    (note,) = notes
    assert "exited with 127" in note.text and "T0a1b2" not in note.text


def test_a_command_that_hangs_is_ended(tmp_path):
    notes = []

    async def send():
        notifier = Notifier(Repair(notify="sleep 600", timeoutSeconds=1), tmp_path, notes.append, str)
        notifier.send(Notice("prod", NOW, "done", "renew", None, ""))
        await notifier.finish()

    asyncio.run(send())
    assert [note.text for note in notes] == ["Warning: repair.notify[0] took more than 1 s."]


def test_the_unit_names_the_file_wherever_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(written(tmp_path / "50% of $HOME").parent)
    unit = CliRunner().invoke(app, ["reconcile", "--every", "30s", "--print-unit"], catch_exceptions=False).stdout
    (command,) = (line.removeprefix("ExecStart=") for line in unit.splitlines() if line.startswith("ExecStart="))
    assert shlex.split(command)[3:] == ["reconcile", "--every", "30s", "-f", f"{tmp_path}/50%% of $$HOME/cluster.yaml"]


@pytest.mark.parametrize(
    "words", ["--every 0s", "--every often", "--once --print-unit", "--once --metrics-file no/where"]
)
def test_wrong_options_are_refused_before_any_host_is_dialled(tmp_path, monkeypatch, words):
    monkeypatch.chdir(written(tmp_path).parent)
    assert CliRunner().invoke(app, ["reconcile", *words.split()], catch_exceptions=False).exit_code == 2


def test_a_drill_deals_every_breakage_and_fault_and_harms_one_host_at_a_time(tmp_path):
    layout, decks = Layout.of(config.load(written(tmp_path))), (breakages.BREAKAGES, breakages.FAULTS)
    rounds = breakages.schedule(layout, 3, 50, *decks)
    assert rounds[:7] == breakages.schedule(layout, 3, 7, *decks) != breakages.schedule(layout, 4, 7, *decks)
    assert ({each.kind for each in rounds[:6]}, {each.fault.kind for each in rounds[:7]}) == tuple(map(set, decks))
    assert all(each.fault.host in (None, each.breakage.host) for each in rounds)
    assert all(each.vantage != each.breakage.host for each in rounds)
