"""The schedule's units and its start, judged by systemd's own tools."""

import subprocess
from pathlib import Path

import pytest
from pyrage import x25519

from keelwright.model import paths
from keelwright.model.services import BACKUP
from keelwright.render.components.backup import JOB, backup_schedule, backup_tools
from keelwright.render.context import RenderContext
from keelwright.render.systemd import unit_files
from tests.unit.samples import record

RECIPIENTS = [str(x25519.Identity.generate().to_public())]
S3 = {"to": "s3://bucket/prod", "s3": {"accessKeyId": "id", "secretAccessKey": "secret"}}


def scheduled(schedule: str):
    """The file's own checks are passed by, since a host's systemd may know less than they do."""
    made = record(backup={"to": "/var/backups/prod", "schedule": "daily"})
    spec = made.spec.model_copy(update={"backup": made.spec.backup.model_copy(update={"schedule": schedule})})
    return backup_schedule(RenderContext(made.model_copy(update={"spec": spec})), spec.control_planes[0])


def start(schedule: str, folder: Path) -> subprocess.CompletedProcess:
    component = scheduled(schedule)
    (script,) = (file.content for file in component.files if file.path == component.command[1])
    (folder / "systemctl").write_text('#!/bin/sh\necho "$@"\n')
    (folder / "systemctl").chmod(0o755)
    return subprocess.run(["sh"], input=script, env={"PATH": f"{folder}:/usr/bin:/bin"}, text=True, capture_output=True)


def test_systemd_has_nothing_to_say_against_the_units(tmp_path):
    component = scheduled("Mon..Fri *:0/15 UTC")
    for file in (*unit_files(component), *component.files):
        if file.path.startswith(paths.UNITS):
            (tmp_path / Path(file.path).name).write_text(file.content)
    units = [tmp_path / name for name in (f"{component.name}.service", f"{JOB}.service", f"{JOB}.timer")]
    judged = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (judged.returncode, [line for line in judged.stderr.splitlines() if "keelwright" in line]) == (0, [])


def test_a_good_schedule_starts_the_timer(tmp_path):
    started = start("*-*-* 02:30", tmp_path)
    assert (started.returncode, started.stdout.split()[-3:]) == (
        0,
        ["restart", f"{BACKUP}-first.timer", f"{JOB}.timer"],
    )


@pytest.mark.parametrize("schedule", ["daily Mars/Olympus", "--help", "'$(echo daily)\"", "daily\nUnit=other.service"])
def test_a_bad_schedule_fails_the_start_in_systemds_words(tmp_path, schedule):
    started = start(schedule, tmp_path)
    assert (started.returncode, started.stdout) == (1, "")
    assert started.stderr.startswith("error: backup.schedule: Failed to parse calendar specification")
    assert not any("\nUnit=other" in file.content for file in scheduled(schedule).files if file.path.endswith(".timer"))


@pytest.mark.parametrize(
    ("settings", "tools"),
    [({}, []), ({"recipients": RECIPIENTS}, ["age"]), ({"recipients": RECIPIENTS, **S3}, ["age", "rclone"])],
)
def test_a_control_plane_node_gets_only_the_binaries_that_it_needs(settings, tools):
    render_context = RenderContext(record(backup={"to": "/var/backups/prod", "schedule": "daily"} | settings))
    assert [tool.name for tool in backup_tools(render_context)] == tools
    assert backup_schedule(render_context, render_context.control_planes[0]).artifacts == backup_tools(render_context)
