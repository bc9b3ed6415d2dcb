"""`patch` and `reboot` of spares. A spare serves nobody, so it is not drained, and the record need not know."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from keelwright.errors import Code, InputError, RefusedError
from keelwright.model.state.host_operations import Patch
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import PatchHost, Plan, Reboot, Step
from keelwright.plan.checks.refusals import require_cluster
from keelwright.plan.operations.patch import PatchRequest, RebootRequest
from keelwright.plan.substitutions import obstacle_of, replaced_hosts

_Planner = Callable[[RebootRequest, Snapshot], Plan]


def with_spares(of_members: _Planner) -> _Planner:
    def planner(request: RebootRequest, snapshot: Snapshot) -> Plan:
        replaced = replaced_hosts(snapshot.record.record if snapshot.record else None)
        spares = [name for name in request.hosts if name in snapshot.spares]
        # The dead hosts that a selection has taken from the operator's file.
        gone = {name for name in request.unnamed if name in replaced and name not in spares}
        if not (spares or gone):
            return of_members(request, snapshot)
        record = require_cluster(snapshot)
        members = tuple(name for name in request.hosts if name not in gone and name not in spares)
        if not (members or spares):
            raise InputError(f"Only {', '.join(sorted(gone))} is selected, and a spare has taken its place.")
        plan = of_members(replace(request, hosts=members), snapshot) if members else Plan()
        states, warnings = _usable(request, spares, snapshot)
        plan = replace(plan, warnings=tuple(dict.fromkeys((*plan.warnings, *warnings))))
        if not isinstance(request, PatchRequest):
            # The engine plans nothing after the last round, so each is rebooted once.
            *earlier, last = plan.rounds or [()]
            prepared = [step.key for step in last if step.host in states]
            reboots = (_reboot(name, state, "it was asked for").waiting_for(prepared) for name, state in states.items())
            return replace(plan, rounds=Plan.of(*earlier, (*last, *reboots)).rounds)
        # They go first, where a bad patch costs least. So once the other hosts' turn has come, they have had it.
        operation = record.journal.host_operation
        if members and operation and operation.patch and operation.patch.command == request.run:
            return plan
        steps = [step for name, state in states.items() for step in _patching(request, name, state)]
        patches = [step for step in steps if isinstance(step, PatchHost)]
        reboots = (step for step in steps if isinstance(step, Reboot))
        return replace(plan, rounds=Plan.of(patches, list(reboots), *plan.rounds).rounds)

    return planner


def _usable(request: RebootRequest, names: list[str], snapshot: Snapshot) -> tuple[dict[str, HostState], list[str]]:
    states, warnings = {}, []
    for name in names:
        state, obstacle = snapshot.spares[name], obstacle_of(name, snapshot)
        if isinstance(request, PatchRequest) and isinstance(state, HostState):
            obstacle = obstacle or (None if request.run or state.facts.package_manager else "it has no apt or dnf")
        if obstacle is None and isinstance(state, HostState):
            states[name] = state
        elif name in request.unnamed:
            warnings.append(f"The spare {name} is left as it is, and cannot stand in: {obstacle}.")
        else:
            raise RefusedError(f"{name}: {obstacle}.", "Repair the spare, or leave it out.", code=Code.UNREACHABLE)
    return states, warnings


def _patching(request: PatchRequest, name: str, state: HostState) -> Iterator[Step]:
    token, run = Patch(id=request.uid("patch"), command=request.run).token, state.patch
    if run and run.status == "done" and run.token == token:
        is_wanted = request.reboot == "always" or (request.reboot == "if-needed" and run.reboot_reason)
        if is_wanted and run.boot_id == state.facts.boot_id:
            yield _reboot(name, state, run.reboot_reason or "it was asked for")
        return
    is_running = run is not None and run.status == "running"
    if run and is_running:
        yield PatchHost(host=name, reason="its patch is still running", token=run.token, is_running=True)
    else:
        manager = None if request.run else state.facts.package_manager
        what = "your command is run" if request.run else f"its packages are upgraded with {manager}"
        yield PatchHost(host=name, reason=f"{what}, as a spare", token=token, manager=manager, command=request.run)
    if is_running or request.reboot != "never":
        # Only a forecast, which makes the engine observe the spare again.
        yield Reboot(host=name, reason="it was asked for" if request.reboot == "always" else "only if it needs one")


def _reboot(name: str, state: HostState, reason: str) -> Reboot:
    return Reboot(host=name, reason=reason, boot_id=state.facts.boot_id)
