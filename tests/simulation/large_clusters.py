"""Clusters of many hosts. Their states come from what the planner wants, since the model's steps cost more than it."""

from dataclasses import replace
from ipaddress import IPv4Address

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.catalog.artifacts import images_in
from keelwright.model.state.kube import KubeState
from keelwright.model.state.record import Stage, seal
from keelwright.model.state.snapshot import EtcdState, Facts, HostState, Member, MemberStatus, Snapshot, Unit
from keelwright.model.steps.tools import InstallTools, UploadTool
from keelwright.plan import plan
from keelwright.plan.context import PlanContext
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.recording import identity_of
from keelwright.render.objects.node import new_node
from tests.simulation.cluster_files import EPOCH, keys

CONTROL_PLANES = 3
_FIRST = IPv4Address("172.16.0.11")


def cluster_file(hosts: int, version: str = "1.33.4") -> str:
    """The default range for pods has room for 256 nodes."""
    lines = [
        *("apiVersion: keelwright/v1", "kind: Cluster", "name: prod", f"kubernetes: {{version: {version}}}"),
        *("endpoint: {address: 172.16.0.10}", "network: {pods: 10.0.0.0/11}", "hosts:"),
    ]
    for index in range(hosts):
        name, roles = (f"cp{index + 1}", "control-plane, etcd") if index < CONTROL_PLANES else (f"w{index}", "worker")
        lines.append(f"  - {{name: {name}, address: {_FIRST + index}, roles: [{roles}]}}")
    return "\n".join(lines) + "\n"


def blank(spec) -> Snapshot:
    def state(host):
        return HostState(Facts(hostname=host.name, prefix_length=16, addresses=frozenset({str(host.address)})))

    return Snapshot(EPOCH, {host.name: state(host) for host in spec.hosts})


def planned(spec, snapshot: Snapshot, run: str) -> steps.Plan:
    return plan(ApplyRequest(spec, run, keys=None if snapshot.record else keys()), snapshot)


def founded(snapshot: Snapshot, creation: steps.Plan) -> Snapshot:
    """What `creation` makes of these blank hosts."""

    def of_kind(kind):
        return [step for step in creation.steps if isinstance(step, kind)]

    record = of_kind(steps.WriteRecord)[-1].record
    assert record.stage == Stage.SETTLED
    sealed, context = seal(record, None, 1), PlanContext(record, snapshot)
    artifacts = {name: set() for name in snapshot.hosts}
    for step in of_kind(steps.Upload | UploadTool):
        artifacts[step.host].add(step.artifact)
    tools = {step.host: {file.path: file.fingerprint for file in step.rewrite.write} for step in of_kind(InstallTools)}

    def state(name):
        services = [drift.rewrite.service for drift in context.drifts[name]]
        loaded = {each.name: {file.path: file.fingerprint for file in each.files} for each in services}
        return replace(
            snapshot.hosts[name],
            identity=identity_of(record, name),
            record=sealed if name in record.state_replicas else None,
            files={path: fingerprint for files in loaded.values() for path, fingerprint in files.items()} | tools[name],
            units={unit: Unit(True, True, True, frozenset(files), files) for unit, files in loaded.items()},
            artifacts=frozenset(artifacts[name]),
            images=frozenset(image for each in artifacts[name] for image in images_in(each)),
            etcd_data=frozenset(loaded.keys() & {named.ETCD}),
            state_replicas=context.render_context.control_planes,
        )

    members = tuple(Member(host.name, host.name, str(host.address)) for host in record.spec.etcd_hosts)
    statuses = {each.name: MemberStatus("1", each.id, members[0].id, record.spec.etcd.version) for each in members}
    nodes = {step.host: new_node(step.desired) for step in of_kind(steps.ConfigureNode)}
    objects = {path: body for step in of_kind(steps.ApplyObjects) for path, body in step.apply}
    hosts = {name: state(name) for name in snapshot.hosts}
    return replace(
        snapshot, hosts=hosts, record=sealed, etcd=EtcdState(members, statuses), kube=KubeState(nodes, objects)
    )


def staged(running: Snapshot, upgrade: steps.Plan) -> Snapshot:
    """After the upgrade's first round. As in a new observation, the record and the facts are new objects."""
    record = [step.record for step in upgrade.rounds[0] if isinstance(step, steps.WriteRecord)][-1]
    sealed = seal(type(record).model_validate_json(record.model_dump_json()), running.record, 2)
    artifacts = {name: set(state.artifacts) for name, state in running.hosts.items()}
    for step in (step for step in upgrade.rounds[0] if isinstance(step, steps.Upload)):
        artifacts[step.host].add(step.artifact)

    def state(name, before):
        facts, record = replace(before.facts, clock_offset=0.1), sealed if before.record else None
        return replace(before, facts=facts, record=record, artifacts=frozenset(artifacts[name]))

    return replace(running, hosts={name: state(name, each) for name, each in running.hosts.items()}, record=sealed)
