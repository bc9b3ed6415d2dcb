"""Why a plan has steps: what changes in the file, and what is wrong with the cluster."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from keelwright.model import steps
from keelwright.model.field_changes import FieldChange, changed_fields
from keelwright.model.reports.plans import PlanCause, Repair
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Plan, Step
from keelwright.model.steps.tools import InstallTools
from keelwright.plan.recording import recorded
from keelwright.plan.request import Request
from keelwright.plan.review.remainder import must_reach_hosts
from keelwright.render.addons.presets.expansion import DEFAULT_GROUP

_MOST_FILES = 3


class Origin(NamedTuple):
    cause: PlanCause
    summary: str
    changes: tuple[FieldChange, ...] = ()
    repairs: tuple[Repair, ...] = ()


def origin_of(request: Request, snapshot: Snapshot, plan: Plan, written: list[Record]) -> Origin:
    """`written` are the records that the run goes through."""
    current, name = recorded(snapshot), request.spec.name
    if request.applies_file and current is None and must_reach_hosts(request, snapshot, plan):
        summary = f"Plan for {name}: reach its hosts. Only they can tell whether the cluster exists."
        return Origin("drift", summary, (), _repairs(plan, snapshot, is_all_drift=True))
    if request.applies_file and (current is None or current.stage == Stage.BOOTSTRAP):
        return Origin("creation", _creation(request.spec, is_begun=current is not None))
    changes = changed_fields(current.spec, written[-1].spec) if current and written else ()
    repairs = _repairs(plan, snapshot)
    if not request.applies_file:
        return Origin("command", f"Plan for {name}: {request.summary or request.title}.", changes, repairs)
    assert current
    journal = current.journal
    if changes and all(_is_default(each, current, written[-1]) for each in changes):
        return Origin("defaults", f"Plan for {name}: only defaults change, not what the file says.", changes, repairs)
    if changes:
        return Origin("edit", f"Plan for {name}: the cluster file has changed.", changes, repairs)
    if current.stage != Stage.SETTLED and journal.unfinished_runs:
        run = journal.unfinished_runs[-1]
        begun = changed_fields(journal.previous, current.spec) if journal.changing_file and journal.previous else ()
        what = f"the `{run.command}` that {run.operator or 'somebody'} began at {run.started:%Y-%m-%d %H:%M} UTC"
        return Origin("unfinished", f"Plan for {name}: finish {what}.", begun, repairs)
    if written and written[0].keys.leaf_seed != current.keys.leaf_seed:
        due = Repair(f"the components' certificates expire on {current.keys.leaves_valid_until:%Y-%m-%d}")
        return Origin("drift", f"Plan for {name}: the file is unchanged, but a renewal is due.", (), (due, *repairs))
    summary = f"Plan for {name}: the file is unchanged, but the cluster differs from it."
    return Origin("drift", summary, (), _repairs(plan, snapshot, is_all_drift=True))


def _is_default(change: FieldChange, before: Record, after: Record) -> bool:
    """Whether it comes from a newer Keelwright, and not from the operator."""
    is_new = before.defaults.get(change.path) != after.defaults.get(change.path) == change.new
    return is_new or change.path.startswith(f"addons[{DEFAULT_GROUP}]")


def _creation(spec: ClusterSpec, *, is_begun: bool) -> str:
    hosts = f"{len(spec.hosts)} host{'s' * (len(spec.hosts) > 1)}"
    cluster = f"a cluster of {hosts}, with Kubernetes {spec.kubernetes.version}"
    if spec.takeover:
        return f"Plan for {spec.name}: take over from kubeadm. It is {cluster}."
    return f"Plan for {spec.name}: {'finish creating' if is_begun else 'create'} {cluster}."


def _repairs(plan: Plan, snapshot: Snapshot, *, is_all_drift: bool = False) -> tuple[Repair, ...]:
    """Beside an edit or a command, only what that cannot have caused is listed."""
    hosts: dict[str, dict[str, None]] = defaultdict(dict)
    # Such a plan also starts what it has stopped itself.
    stopped = {step.host for step in plan.steps if step.takes_host_out}
    record = recorded(snapshot)
    is_settled = record is not None and record.stage == Stage.SETTLED
    for step in plan.steps:
        state, found = snapshot.hosts.get(step.host or ""), list[str]()
        is_meant = record and step.host and record.is_out_of_service(step.host)
        if state and not is_meant and (is_all_drift or step.host not in stopped):
            # In the middle of a change, a file that differs may be Keelwright's own work.
            found = [*_faults(step, state), *(_touched_files(step, state) if is_settled else ())]
        if is_all_drift and not found:
            found = list(_differences(step, state))
        for problem in found:
            hosts[problem].update({step.host: None} if step.host else {})
    return tuple(Repair(problem, tuple(names)) for problem, names in hosts.items())


def _faults(step: Step, state: HostState) -> Iterator[str]:
    if isinstance(step, steps.Start | steps.Restart) and (unit := state.unit(step.component)).manifest:
        if not unit.ready:
            yield f"{step.component} is not {'ready' if unit.running else 'running'}"
        elif isinstance(step, steps.Start) and not unit.starts_at_boot:
            yield f"{step.component} would not start at boot"


def _touched_files(step: Step, state: HostState) -> Iterator[str]:
    """The process has read the right file, so somebody has touched it since.

    A file that needs no restart may have been written by an earlier change, which the process knows nothing of.
    """
    touched = {
        file.path: "edited" if file.path in state.files else "deleted"
        for rewrite in step.file_rewrites
        for file in rewrite.write
        if file.effect or file.path not in state.files
        if state.unit(rewrite.service.name).loaded.get(file.path) == file.fingerprint != state.files.get(file.path)
    }
    if len(touched) > _MOST_FILES:
        yield f"{len(touched)} of its files were {' or '.join(sorted(set(touched.values())))}"
    else:
        yield from (f"{path} was {how}" for path, how in touched.items())


def _differences(step: Step, state: HostState | None) -> Iterator[str]:
    match step:
        case steps.CreateMachine():
            yield "its machine does not exist"
        case steps.Enroll():
            yield step.reason
        case steps.Start() if state and not state.unit(step.component).manifest:
            is_new = not any(unit.manifest for unit in state.units.values())
            yield "nothing is installed on it" if is_new else f"{step.component} is not installed"
        case steps.Restart():
            yield _about(step.component, step.reason)
        case steps.RemoveMember():
            yield _about(f"{step.component} member", step.reason)
        case steps.ApplyAddon() | steps.RemoveAddon():
            yield _about(step.title_of_addon, step.reason)
        case steps.ConfigureNode(is_edit=True):
            yield step.reason if step.of_machine else "its Node's labels, taints or cordon differ from the file"
        case steps.WriteFiles() if state and any(state.unit(each.service.name).manifest for each in step.rewrites):
            yield "some of its files are missing or out of date"
        case steps.CopyRecord() | InstallTools() if state and state.identity:
            yield step.reason
        case (
            steps.InstallPackages()
            | steps.ConfigureKernel()
            | steps.ApplyObjects()
            | steps.ReconcileCloud()
            | steps.Quarantine()
            | steps.ReleaseReserve()
        ):
            yield step.reason


def _about(subject: str, reason: str) -> str:
    return subject + reason.removeprefix("it") if reason.startswith("it ") else f"{subject}: {reason}"
