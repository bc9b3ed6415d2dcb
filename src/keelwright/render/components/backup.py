"""Backups that a control-plane node stores by itself: on a schedule, and before a risky change."""

import shlex

from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.services import BACKUP, Effect, File
from keelwright.model.spec.backup import S3_SCHEME, Backup
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.backups import destination_of
from keelwright.render.component import Component, ShellProbe, host_script, unit_file
from keelwright.render.components.backup_script import NOTE_FUNCTIONS, rclone_environment, storing_script
from keelwright.render.context import RenderContext
from keelwright.render.outbound import proxy_environment

JOB = f"{BACKUP}-run"
SCRIPT = paths.config(BACKUP, "take-backup")
CREDENTIALS = paths.config(BACKUP, "s3-credentials")
_START = paths.config(BACKUP, "start-timer")
_FIRST = f"{BACKUP}-first.timer"

_FIRST_TIMER = unit_file(
    _FIRST,
    "This host's first backup, once the change that brought it has had time to end",
    f"PartOf={BACKUP}.service\n\n[Timer]\nOnActiveSec=30min\nUnit={JOB}.service\n",
    Effect.NONE,
)
_JOB_UNIT = f"""\
PartOf={BACKUP}.service
RequiresMountsFor={paths.STATE}

[Service]
Type=oneshot
ExecStart=/bin/sh {SCRIPT}
# The timer does not fire while one runs, so one that hangs would be the last.
TimeoutStartSec=2h
Nice=10
CPUWeight=20
IOWeight=20
"""


def backup_tools(context: RenderContext) -> tuple[Artifact, ...]:
    """The binaries that a backup needs besides etcd's."""
    backup = context.spec.backup
    is_needed = {"age": bool(backup.recipients), "rclone": _is_in_s3(backup)}
    return tuple(context.dependency(name) for name, needed in is_needed.items() if needed)


def backup_now_script(context: RenderContext, host: Host) -> str:
    """Prints only the backup's location. The script may hold a secret, so pass it on standard input."""
    backup = context.spec.backup
    to, keep = destination_of(backup), backup.keep
    script = storing_script(context, host, to, keep, _credentials(context.spec), is_for_change=True)
    return f"(\n{script}) </dev/null\n"


def backup_schedule(context: RenderContext, host: Host) -> Component:
    """A unit that only starts the timer, which is part of it and so stops with it."""
    backup = context.spec.backup
    schedule = backup.effective_schedule
    assert schedule, "only a cluster with a schedule has this component"
    # The nodes take turns with a shared bucket. A folder is lost with its node, so there each takes its own backup.
    rank = sum(other.name < host.name for other in context.spec.control_planes) if _is_in_s3(backup) else 0
    script = storing_script(context, host, destination_of(backup), backup.keep, f". {CREDENTIALS}\n", rank=rank)
    timers = {"SCHEDULE": shlex.quote(schedule), "FIRST_TIMER": _FIRST, "JOB": JOB}
    files = [
        File(_START, host_script("backup/start-timer.sh", NOTE_FUNCTIONS=NOTE_FUNCTIONS, **timers)),
        _timer(schedule, is_spread=not (backup.schedule or _is_in_s3(backup))),
        _FIRST_TIMER,
        unit_file(f"{JOB}.service", "A backup of the cluster", _JOB_UNIT, Effect.NONE),
        File(SCRIPT, script, effect=Effect.NONE),
    ]
    if _is_in_s3(backup):
        files.append(File(CREDENTIALS, _credentials(context.spec), secret=True, effect=Effect.NONE))
    is_set = ShellProbe(f"systemctl is-active --quiet {JOB}.timer")
    return Component(
        name=BACKUP,
        description="The schedule of backups",
        command=("/bin/sh", _START),
        artifacts=backup_tools(context),
        files=tuple(files),
        liveness=is_set,
        readiness=is_set,
        unit=(("Type", "oneshot"), ("RemainAfterExit", "yes"), ("Restart", "on-failure")),
    )


def _timer(schedule: str, *, is_spread: bool) -> File:
    # A snapshot slows its member down, so the nodes do not all take one at midnight.
    delay = "RandomizedDelaySec=1h\n" if is_spread else ""
    calendar = " ".join(schedule.split()).replace("%", "%%")
    rest = f"PartOf={BACKUP}.service\n\n[Timer]\nAccuracySec=1s\nPersistent=yes\n{delay}OnCalendar={calendar}\n"
    return unit_file(f"{JOB}.timer", "The next backup of the cluster", rest)


def _is_in_s3(backup: Backup) -> bool:
    return (backup.to or "").startswith(S3_SCHEME)


def _credentials(spec: ClusterSpec) -> str:
    backup = spec.backup
    if not _is_in_s3(backup):
        return ""
    assert backup.s3, "a file with a bucket and no `s3` does not load"
    return rclone_environment(backup.s3, **proxy_environment(spec))
