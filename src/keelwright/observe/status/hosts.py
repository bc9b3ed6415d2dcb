"""What is wrong with single hosts: their access, their components, their disks and their systems."""

from collections.abc import Iterator, Mapping, Sequence

from keelwright.errors import Code
from keelwright.model import paths
from keelwright.model.machines import NoAccess
from keelwright.model.reports.status import Severity
from keelwright.model.services import CONTAINERD
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot, Unobserved
from keelwright.model.steps import Upload
from keelwright.observe.status.case import Case
from keelwright.observe.status.problems import (
    APPLY,
    ROLLBACK,
    STATUS,
    Command,
    Problem,
    Remedy,
    by_hand,
    joined,
    logs,
    on_host,
    sentence,
    span,
)
from keelwright.observe.status.signs import LOW_DISK_BYTES, RESTART_SECONDS, HostSigns, Signs
from keelwright.plan.checks.joining_node import PERMISSIVE_AT_BOOT
from keelwright.plan.operations.host_operation import listed
from keelwright.plan.phases.quarantine import returned
from keelwright.plan.phases.state_disks import full
from keelwright.render.context import RenderContext
from keelwright.render.hosts import awaits_installation, component_names

NOTABLE_CLOCK_OFFSET = 5
CRASH_LOOP_RESTARTS = 3
_STILL_LOOPING_SECONDS = 60
_TRUST = STATUS.with_option("--trust-new-host-keys")
_ON_ITS_CONSOLE = (
    "On a host's console, `ls /etc/ssh/ssh_host_*_key | xargs -n 1 ssh-keygen -lf` prints its fingerprints."
)


def unreachable_problems(
    file: ClusterSpec, snapshot: Snapshot, record: Record | None, signs: Signs
) -> Iterator[Problem]:
    gone = {host.name for host in record.journal.departed} if record else set()
    gone |= snapshot.in_maintenance.keys()
    for name, why in sorted(item for item in snapshot.unobserved.items() if item[0] not in gone):
        if why.remedy or why.alive:
            remedy = _access_remedy(name, why, signs.untrusted.get(name))
            yield Problem("error", "unreachable", name, why.reason, remedy, is_unasked=True)
        else:
            first, *rest = _revivals(file, snapshot, record, name)
            yield Problem("error", "unreachable", name, why.reason, first, fallbacks=tuple(rest))


def _access_remedy(name: str, why: Unobserved, key_refusal: str | None) -> Remedy:
    is_its_own = "Each fingerprint above is really that of the machine that it names."
    if key_refusal == Code.HOST_KEY_UNKNOWN:
        return Remedy(_TRUST, joined(_ON_ITS_CONSOLE, why.remedy), is_its_own)
    if key_refusal == Code.HOST_KEY_CHANGED:
        advice = joined("Another machine may be answering in its place.", _ON_ITS_CONSOLE, why.remedy)
        return Remedy(_TRUST, advice, f"{is_its_own} The old key has been removed.")
    if_moved = "If it has moved, correct its address in the file." * why.only_vip_answers
    advice = joined(f"{name} is running.", why.remedy, if_moved)
    return by_hand(f"Keelwright can log in to {name} and run its scripts.", advice)


def _revivals(file: ClusterSpec, snapshot: Snapshot, record: Record | None, name: str) -> Iterator[Remedy]:
    why = snapshot.unobserved[name]
    if record and not file.host_named(name):
        dropped = sorted(each for each in snapshot.unobserved if each in record.hosts and not file.host_named(each))
        removal = APPLY.with_option("--allow-remove", dropped)
        advice = f"The file no longer names {listed(dropped)}, so this removes it from the cluster."
        stays_off = f"{listed(dropped)} is powered off, stays off, and is meant to leave the cluster for good."
        yield Remedy(removal, advice, stays_off)
        yield Remedy(removal.with_option("--fenced", filter(snapshot.is_unreachable, dropped)), advice, stays_off)
        return
    if_gone = "If it is gone for good, take it out of the cluster file, and `status` then gives the command."
    # Its return is safe only if it learns that the cluster has gone on without it.
    is_fenced = record is not None and name in record.fenced
    may_return = f"{name} was fenced, and must reach the running etcd members as soon as it is back." * is_fenced
    if why.absent:
        yield Remedy(APPLY, "This creates its machine.")
    elif in_lab := lab_revival(file, snapshot, [name] if record else sorted(snapshot.unobserved)):
        advice = "It rejoins at the next `apply`." if is_fenced else "It rejoins by itself."
        yield Remedy(in_lab, f"{advice} {if_gone}" if record else "", may_return)
    elif why.reason == NoAccess.UNKNOWN:
        yield by_hand(f"The zone of {name} is back.", f"It rejoins by itself then. {if_gone}")
    elif why.reason == NoAccess.OFF:
        advice = "If its machine can be started at the provider, do that instead. It rejoins by itself."
        lost = f"The machine of {name} cannot be started. This deletes it with its root disk, and keeps its state disk."
        yield Remedy(Command("replace", (name,)), advice, lost)
        yield by_hand(f"The machine of {name} has been started at the provider.")
    else:
        advice = "Power it on, repair its network or correct its address in the file."
        if record:
            yield Remedy(APPLY, f"{advice} {if_gone}", joined(may_return, f"{name} answers again."))
        yield by_hand(f"{name} answers again.", advice)


def lab_revival(file: ClusterSpec, snapshot: Snapshot, names: Sequence[str]) -> Command | None:
    """A lab's machine that does not answer is off, or else has been cut off."""
    reasons = {name: why.reason for name in names if (why := snapshot.unobserved.get(name)) and not why.remedy}
    if file.provider.type != "lab":
        return None
    if off := tuple(name for name, reason in reasons.items() if reason == NoAccess.OFF):
        return Command("lab start", off)
    return Command("lab heal") if set(reasons.values()) - set(NoAccess) else None


def host_problems(case: Case) -> Iterator[Problem]:
    snapshot, render_context = case.snapshot, RenderContext(case.record)
    for name in (name for name in returned(case.record, snapshot) if name in snapshot.hosts):
        message = "it has come back after the cluster went on without it, and may serve old data"
        yield Problem("error", "returned", name, message, Remedy(APPLY, "This stops it, and sets its data aside."))
    rewritten = _rewritten(case)
    for host in case.record.spec.sorted_hosts:
        name, state = host.name, snapshot.hosts.get(host.name)
        if state is None:
            continue
        if state.identity is None:
            yield Problem("error", "blank", name, "its state disk is blank", Remedy(APPLY, "This sets it up again."))
            continue
        if state.is_api_blocked:
            finish = Remedy(Command("etcd migrate"), "This finishes the migration.", MIGRATION_OUTAGE)
            cancel = Remedy(ROLLBACK, "This cancels the migration.")
            ways = (cancel,) if case.record.is_migrating else (Remedy(APPLY),)
            message = "a migration has blocked its API server"
            yield Problem("error", "fenced", name, message, finish, fallbacks=ways, alternatives=ways)
        for component in component_names(render_context, host):
            if not awaits_installation(state, component):
                is_broken = (name, component) in rewritten or (name, None) in rewritten
                yield from _component_problems(case, name, component, is_broken=is_broken)
        yield from _disk_problems(host, state, case.signs.of(name))
        yield from _system_problems(host, state)
    yield from _reboot_problems(case)


MIGRATION_OUTAGE = "The file is the migration's destination, and the API may be down until the migration ends."


def _rewritten(case: Case) -> set[tuple[str | None, str | None]]:
    """The hosts and components whose files `apply` would write. None stands for a host's binaries."""
    found: set[tuple[str | None, str | None]] = {(each.host, None) for each in case.steps if isinstance(each, Upload)}
    return found | {(step.host, each.service.name) for step in case.steps for each in step.file_rewrites if each.write}


def _component_problems(case: Case, name: str, component: str, *, is_broken: bool) -> Iterator[Problem]:
    unit, signs = case.snapshot.hosts[name].unit(component), case.signs.of(name)
    restarts, age = signs.restarts.get(component, 0), signs.restart_ages.get(component, 0)
    is_restarting = restarts > 0 and age <= _seconds_to_outlast(signs.restart_pauses.get(component))
    read, repair = Remedy(logs(name, component), "Its log says why."), Remedy(APPLY, "This puts its files right.")
    restart = Remedy(APPLY, "This restarts it.")
    if restarts >= CRASH_LOOP_RESTARTS:
        count = f"{restarts} times in the last {RESTART_SECONDS // 60} minutes"
        if unit.ready or not is_restarting:
            message = f"{component} has exited {count}, most recently {span(age)} ago"
            yield Problem("warning", "crash-loop", name, message, read, component=component, is_trying=is_restarting)
        else:
            yield Problem(
                "error",
                "crash-loop",
                name,
                f"{component} keeps exiting: {count}",
                repair if is_broken else read,
                fallbacks=(read,),
                component=component,
                is_trying=True,
            )
    if not unit.running:
        message, start = f"{component} is not running", Remedy(APPLY, "This starts it.")
        yield Problem("error", "stopped", name, message, start, component=component, is_trying=is_restarting)
    elif not unit.ready:
        message = f"{component} is not ready{f': {unit.probe_output}' if unit.probe_output else ''}"
        yield Problem(
            *("error", "not-ready", name, message, repair if is_broken else read),
            fallbacks=(read,),
            alternatives=(read if is_broken else restart,),
            component=component,
            is_trying=True,
        )


def _seconds_to_outlast(pause: int | None) -> int:
    """A loop is over once the component has run for clearly longer than it did between its last two exits."""
    return _STILL_LOOPING_SECONDS if pause is None else min(_STILL_LOOPING_SECONDS, 2 * pause + 10)


def _disk_problems(host: Host, state: HostState, signs: HostSigns) -> Iterator[Problem]:
    """What fills the disk may be somebody's only copy, so no command here deletes it."""
    name, free, keeps_state = host.name, state.facts.free_state_bytes, host.is_control_plane or host.is_etcd
    if free >= LOW_DISK_BYTES:
        return
    message = full(state) or f"{free >> 20} MiB are free on its state disk, {paths.STATE}"
    message += ", and no reserve is left" * (keeps_state and not state.has_reserve)
    sizes = {**signs.folders, **signs.files}
    # But for its reserve, Keelwright writes no file of that size at the top of its folder.
    strays = (path for path, size in signs.files.items() if size > paths.SPARE_BYTES and path != paths.RESERVE)
    stray = max(strays, key=sizes.__getitem__, default=None)
    advice = joined(
        f"The largest entries on {name}: {largest}." if (largest := _largest(sizes)) else "",
        f"{stray} is not Keelwright's, so its owner may be able to move or delete it." if stray else "",
        "Free some room on that file system, or enlarge it. Never delete etcd, record or identity.json.",
    )
    usage = Remedy(on_host(name, "du", "-h", "-x", "-d", "1", "-a", paths.STATE), advice)
    severity: Severity = "error" if keeps_state and free < paths.SPARE_BYTES else "warning"
    if not (keeps_state and full(state)):
        yield Problem(severity, "disk", name, message, usage)
    elif state.has_reserve:
        reserve = _size(signs.files.get(paths.RESERVE, paths.RESERVE_BYTES))
        release = Remedy(APPLY, f"This gives up the reserve of {reserve}, which only buys time. {advice}")
        yield Problem(severity, "disk", name, message, release, fallbacks=(usage,))
    else:
        enough = f"At least {paths.SPARE_BYTES >> 20} MiB are free in {paths.STATE} on {name}."
        repair = Remedy(APPLY, "This starts what has stopped.", enough)
        yield Problem(severity, "disk", name, message, usage, alternatives=(repair,))


def _largest(sizes: Mapping[str, int]) -> str:
    top = sorted(sizes, key=lambda path: -sizes[path])[:3]
    return ", ".join(f"{path.rpartition('/')[2]} ({_size(sizes[path])})" for path in top if sizes[path] >> 20)


def _size(count: int) -> str:
    return f"{count / (1 << 30):.1f} GiB" if count >> 30 else f"{count >> 20} MiB"


def _system_problems(host: Host, state: HostState) -> Iterator[Problem]:
    name, facts = host.name, state.facts
    if host.is_node and facts.apparmor and "apparmor_parser" in facts.missing_binaries:
        message = "its kernel has AppArmor and it has no apparmor_parser, so its containers are not confined"
        restart = Remedy(on_host(name, "systemctl", "restart", CONTAINERD), "", "AppArmor's parser is installed there.")
        remedy = restart if facts.tried_packages else Remedy(APPLY, "This installs the parser.")
        yield Problem("warning", "apparmor", name, message, remedy)
    if facts.selinux_enforces_at_boot:
        message = "SELinux is set to enforce from boot on, which is not supported"
        yield Problem("warning", "selinux", name, message, Remedy(STATUS, sentence(PERMISSIVE_AT_BOOT)))
    if abs(offset := facts.clock_offset) > NOTABLE_CLOCK_OFFSET:
        remedy = Remedy(on_host(name, "timedatectl"), "Set the clocks by NTP, this workstation's included.")
        yield Problem("warning", "clock", name, f"its clock is off by {offset:+.0f} s", remedy)


def pending_reboot(state: HostState, signs: HostSigns) -> str | None:
    """A patch also asks dnf, and its answer holds until the host boots."""
    patch = state.patch
    noted = patch.reboot_reason if patch and patch.status == "done" and patch.boot_id == state.facts.boot_id else ""
    return signs.reboot_reason or noted or None


def _reboot_problems(case: Case) -> Iterator[Problem]:
    states = ((name, state) for name, state in sorted(case.snapshot.hosts.items()) if case.file.host_named(name))
    reasons = {name: reason for name, state in states if (reason := pending_reboot(state, case.signs.of(name)))}
    advice = "This drains and reboots one host at a time. It can wait for a good moment."
    for name, reason in reasons.items():
        remedy = Remedy(Command("reboot", tuple(reasons)), advice)
        yield Problem("warning", "reboot", name, f"it needs a reboot: {reason}", remedy)
