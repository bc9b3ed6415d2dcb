"""Keeping the spares ready.

Their steps join the last round of a finished plan, as those of the tools do. So no step and no stage waits for a spare,
and one that cannot be prepared is tried once in a run.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, takewhile

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import COMPONENT_IMAGES, Artifact
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Enrolled, Record
from keelwright.model.state.snapshot import HostState, Snapshot, Unobserved
from keelwright.model.steps import Plan, Step, Upload, Verify, WriteRecord
from keelwright.model.steps.spares import PrepareSpare
from keelwright.plan.phases.nodes.os_packages import installation
from keelwright.plan.phases.precautions import creation
from keelwright.plan.substitutions import obstacle_of
from keelwright.render.context import RenderContext
from keelwright.render.hosts import component_names, components


def with_spares(plan: Plan, desired: Record, snapshot: Snapshot) -> Plan:
    if not snapshot.spares:
        return plan
    *earlier, last = plan.rounds or [()]
    # The last stage of an upgrade decides the versions.
    first = list(takewhile(lambda step: not isinstance(step, Verify), last))
    record = [desired, *(step.record for step in chain(*earlier, first) if isinstance(step, WriteRecord))][-1]
    # The last round deletes the machine of a host that has left, and the next run makes one for the spare.
    deleted = {host.name for host in record.journal.departed if record.spec.provider.type != "ssh"}
    deleted |= {host.name for host in record.journal.undeleted}
    machines, steps, warnings = list[Step](), list[Step](), list[str]()
    for spare in (each for each in record.spec.spares if each.name in snapshot.spares.keys() - deleted):
        state = snapshot.spares[spare.name]
        if isinstance(state, Unobserved) and state.absent:
            machines.append(creation(record.spec, spare, "the spare does not exist"))
            state = HostState()
        elif obstacle := obstacle_of(spare.name, snapshot):
            warnings.append(f"The spare {spare.name} is left as it is, and cannot stand in: {obstacle}.")
            continue
        if isinstance(state, HostState) and (step := preparation(record, spare, state)):
            steps.append(step)
    waiting = [step.waiting_for(each.key for each in first) for step in steps]
    rounds = Plan.of(*earlier, machines, (*last, *waiting)).rounds
    return replace(plan, rounds=rounds, warnings=(*plan.warnings, *warnings))


def preparation(record: Record, spare: Host, state: HostState) -> PrepareSpare | None:
    """None if the spare has all that it would need in order to stand in now."""
    needed = list(dict.fromkeys(_artifacts(record, spare, state)))
    lacking = tuple(
        Upload(host=spare.name, reason="the spare lacks it", artifact=each, architecture=state.facts.architecture)
        for each in needed
        if each not in state.artifacts
    )
    versioned = (named.ETCD, *named.KUBERNETES_BINARIES)
    unneeded = sorted(state.artifacts.difference(needed))
    outdated = tuple(each for each in unneeded if COMPONENT_IMAGES.get(each.name, each.name) in versioned)
    packages = installation(record.spec, spare, state.facts)
    reasons = [packages.reason] if packages else []
    reasons += [f"binaries and images that it lacks: {len(lacking)}"] * bool(lacking)
    reasons += [f"it no longer needs {', '.join(map(str, outdated))}"] * bool(outdated)
    if not (packages or lacking):
        return None
    return PrepareSpare(
        host=spare.name, reason="; ".join(reasons), packages=packages, lacking=lacking, outdated=outdated
    )


def _artifacts(record: Record, spare: Host, state: HostState) -> Iterator[Artifact]:
    """What the bring-up would upload to it. The files that are rendered on the way go nowhere."""
    host = spare.model_copy(update={"spare": False})
    pod_range = next((each.pod_range for each in record.hosts.values() if each.pod_range), None)
    hosts = {**record.hosts, host.name: Enrolled(host=host, uid="", pod_range=pod_range if host.is_node else None)}
    spec = record.spec.with_all_hosts((*record.spec.hosts, host))
    context = RenderContext(record.model_copy(update={"spec": spec, "hosts": hosts}))
    for component in components(context, host, state.facts):
        yield from component.artifacts
        if component.name in named.POD_COMPONENTS:
            yield from context.pod_images(host.name, component.artifacts)
    yield from context.images if host.is_node else ()
    yield from [context.etcd_binary] if host.is_control_plane else ()
    names = component_names(context, host)
    yield from (staged := context.staged(names))
    yield from context.pod_images(host.name, (each for each in staged if each.name in names))
