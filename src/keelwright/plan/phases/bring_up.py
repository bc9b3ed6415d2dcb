"""The steps that disturb no working component: upload, write, start, reload. They run in parallel."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import images_in
from keelwright.model.services import Effect
from keelwright.model.state.member_names import SLOTS, component_of, host_of, member_name_of
from keelwright.model.state.record import Stage
from keelwright.model.steps import (
    AllowEmptyStart,
    ComponentStep,
    ConfigureKernel,
    ConfigureNode,
    CopyNode,
    DeleteNode,
    DropRecord,
    Enroll,
    ForbidEmptyStart,
    ForwardPeers,
    ListStateReplicas,
    LoadImages,
    MoveDns,
    PeersReady,
    Reload,
    Restart,
    Start,
    Step,
    StillDown,
    UpdatePeerUrls,
    Upload,
    WriteFiles,
    WriteRecord,
)
from keelwright.model.steps.etcd import UnblockApiServer
from keelwright.plan.context import PlanContext
from keelwright.plan.drift import Drift
from keelwright.plan.phases import peer_urls
from keelwright.plan.phases.join import Joins
from keelwright.plan.phases.nodes import cloud_machines, kernel, os_packages, unready_workers
from keelwright.plan.phases.nodes.node_upgrades import (
    draining_restart,
    due_nodes,
    must_start_unchanged,
    step_before_drain,
)
from keelwright.plan.phases.nodes.runtime_labels import with_working_handlers
from keelwright.plan.phases.objects import object_steps
from keelwright.plan.recording import at_stage, identity_of
from keelwright.plan.sequence import one_at_a_time
from keelwright.render.objects.node import desired_node, reconciled

# What each component waits for on its own host, and on all hosts.
_AFTER_OWN = {
    named.API_SERVER: (named.ETCD_BALANCER,),
    named.KEEPALIVED: (named.API_BALANCER,),
    named.CONTROLLER_MANAGER: (named.API_BALANCER,),
    named.SCHEDULER: (named.API_BALANCER,),
    named.KUBELET: (named.API_BALANCER, named.CONTAINERD, named.POD_NETWORK),
    named.PROXY: (named.API_BALANCER, named.POD_NETWORK),
    named.KUBE_ROUTER: (named.API_BALANCER, named.KUBELET),
}
_AFTER_ALL = {named.ETCD_BALANCER: named.ETCD, named.API_BALANCER: named.API_SERVER}

# Ends the bootstrap. From here on a write can be acknowledged, so no member may start empty.
_BOOTSTRAPPED = WriteRecord.key_of(None, Stage.CHANGING)


class BringUp:
    def __init__(self, context: PlanContext, joins: Joins) -> None:
        self._context, self._joins = context, joins
        self._render_context, self._record = context.render_context, context.record
        self._hosts, self._kube = context.staying, context.snapshot.kube
        # By component, then by host: the step after which it is ready.
        self._starts: dict[str, dict[str, ComponentStep]] = defaultdict(dict)
        for host, drifts in context.drifts.items():
            for drift in drifts:
                step = _start_step(drift)
                if self._awaits_drain(drift):
                    step = Start(host=host, component=drift.component, reason="the node cannot be drained without it")
                elif draining_restart(context, drift):
                    step = step_before_drain(context, drift)
                elif isinstance(step, Start) and self._is_left_unready(host, drift.component):
                    step = None
                # A departing component is reloaded, but never started.
                # Its haproxy is not reloaded: every server that it learns of may have to be restarted after a handover.
                is_reload = isinstance(step, Reload) and drift.component != named.API_BALANCER
                if step and (context.keeps(host, drift.component) or is_reload):
                    self._starts[drift.component][host] = step
        self._balancer_first = self._relaying_hosts()

    def steps(self) -> Iterator[Step]:
        yield from self._groundwork()
        for component in named.COMPONENTS:
            yield from self._starting(component)
            if component == named.AUXILIARIES[-1]:
                yield from self._joins.steps
                yield from self._end_of_bootstrap()
            elif component == named.API_SERVER:
                yield from self._objects()
            elif component == named.CONTAINERD:
                yield from self._images(self._nodes())

    def steps_to_quorum(self) -> Iterator[Step]:
        """Nothing else can be checked or become ready until etcd has a leader."""
        members = self._context.members.revivable
        yield from self._groundwork()
        pod_hosts = [
            name for name in self._hosts if self._render_context.runs_pods(name) and name in map(host_of, members)
        ]
        yield from (step for each in named.UNDER_PODS for step in self._starting(each) if step.host in pod_hosts)
        yield from self._images(pod_hosts)
        yield from peer_urls.forwarding(self._context)
        for component in SLOTS:
            yield from (step for step in self._starting(component) if member_name_of(step.host, component) in members)
        for member in members:
            if member not in self._context.members.wanted:
                reason = "it is leaving, but the quorum needs it"
                yield Start(host=host_of(member), component=component_of(member), reason=reason)

    def _groundwork(self) -> Iterator[Step]:
        for name in self._hosts:
            yield from self._identity_and_files(name)
        yield from os_packages.forecast(self._context)
        yield from kernel.before_first_start(self._context)
        yield from self._uploads()
        yield from self._empty_starts()

    def _starting(self, component: str) -> Iterator[ComponentStep]:
        for step in self._starts[component].values():
            if component in named.AUXILIARIES and self._waits_to_join(member_name_of(step.host, component)):
                continue
            guard = step.guard
            if isinstance(step, Reload) and (backend := _AFTER_ALL.get(component)):
                # Its new list may drop the only servers that work.
                peers = self._context.hosts_running(backend)
                guard = PeersReady(backend, peers, 1)
            yield replace(step, after=self._prerequisites(step), guard=guard)

    def _relaying_hosts(self) -> set[str]:
        """Where the balancer must listen before the API server adds itself to the `kubernetes` Service.

        A balancer is ready only with a server, so another one must be serving. If none is, no client can be harmed.
        """
        starting = self._starts[named.API_SERVER]
        others = (name for name in self._context.hosts_running(named.API_SERVER) if name not in starting)
        if not any(self._context.hosts[name].unit(named.API_SERVER).ready for name in others):
            return set()
        return {name for name in starting if self._render_context.relays_api(self._record.hosts[name].host)}

    def _awaits_drain(self, drift: Drift) -> bool:
        return drift.component == named.CONTAINERD and must_start_unchanged(self._context, drift.host)

    def _is_left_unready(self, host: str, component: str) -> bool:
        unit = self._context.hosts[host].unit(component)
        return unit.running and not unit.ready and not unready_workers.is_awaited(self._record, host)

    def _waits_to_join(self, member: str) -> bool:
        """An auxiliary member is not an initial member. It joins once its host's own member leads."""
        return not (self._context.members.has_data(member) or member in self._joins.gates)

    def _identity_and_files(self, name: str) -> Iterator[Step]:
        if (stamped := self._hosts[name].identity) is None or stamped.host_name != name:
            reason = f"its state disk says {stamped.host_name}" if stamped else "its state disk is blank"
            yield Enroll(host=name, reason=reason, identity=identity_of(self._record, name))
        state, enrolled = self._hosts[name], frozenset({Enroll.key_of(name)})
        if state.state_replicas != (state_replicas := self._render_context.state_replica_hints):
            yield ListStateReplicas(
                host=name, reason="it should know who holds the record", state_replicas=state_replicas, after=enrolled
            )
        if (state.record or state.record_damaged) and name not in self._record.state_replicas:
            yield DropRecord(host=name, reason="only control-plane nodes hold the keys")
        if state.is_api_blocked:
            # Until its files are written and its balancer has read them, they may name another etcd cluster.
            balancer = self._ready(named.ETCD_BALANCER, name)
            yield UnblockApiServer(
                host=name, reason="no migration is in progress", after=balancer | {WriteFiles.key_of(name)}
            )
        writable = (drift for drift in self._kept(name) if not (drift.effect or self._awaits_drain(drift)))
        quiet = [each.rewrite for each in writable if each.needs_writing and not draining_restart(self._context, each)]
        if quiet:
            count = len({file.path for rewrite in quiet for file in rewrite.write})
            yield WriteFiles(
                host=name,
                reason=f"files missing or different: {count}" if count else "its lists of files are out of date",
                rewrites=tuple(quiet),
                after=enrolled,
            )

    def _uploads(self) -> Iterator[Step]:
        """In the order of need, since they share the workstation's uplink."""
        wanted = [
            (named.COMPONENTS.index(drift.component), artifact, name)
            for name in self._hosts
            for drift in self._kept(name)
            for artifact in drift.rewrite.service.artifacts
        ]
        rank = named.COMPONENTS.index(named.CONTAINERD)
        wanted += [(rank, artifact, name) for name in self._nodes() for artifact in self._context.images(name)]
        # For backups, which a control-plane node takes wherever etcd runs.
        control_planes = self._context.hosts_running(named.API_SERVER)
        wanted += [(len(named.COMPONENTS), self._render_context.etcd_binary, name) for name in control_planes]
        for name in self._hosts:
            staged = self._render_context.staged(self._context.components(name))
            staged += self._render_context.pod_images(
                name, (each for each in staged if self._context.keeps(name, each.name))
            )
            wanted += [(len(named.COMPONENTS), artifact, name) for artifact in staged]
        lacking = sorted((turn, each, name) for turn, each, name in wanted if each not in self._hosts[name].artifacts)
        for artifact, name in dict.fromkeys((artifact, name) for _, artifact, name in lacking):
            architecture = self._hosts[name].facts.architecture
            yield Upload(host=name, reason="the host lacks it", artifact=artifact, architecture=architecture)

    def _empty_starts(self) -> Iterator[Step]:
        if self._record.stage != Stage.BOOTSTRAP:
            return
        initial_members = self._record.spec.etcd_hosts
        for host in initial_members:
            state = self._hosts[host.name]
            if not (named.ETCD in state.etcd_data | state.may_start_empty or host.name in self._joins.gates):
                yield AllowEmptyStart(
                    host=host.name,
                    reason="it is an initial member",
                    members=tuple((each.name, self._render_context.peer_url(each.name)) for each in initial_members),
                    token=self._record.etcd_token,
                    after=frozenset(Enroll.key_of(each.name) for each in initial_members),
                )

    def _end_of_bootstrap(self) -> Iterator[Step]:
        bootstrap = self._record.stage == Stage.BOOTSTRAP
        members, forbidding = self._context.members, []
        for member in filter(members.is_seen, members.wanted):
            name, component = host_of(member), component_of(member)
            is_initial_member = component == named.ETCD and not members.has_data(member)
            if is_initial_member or component in self._hosts[name].may_start_empty or member in self._joins.gates:
                reason, after = "its member has data of its own", self._ready(component, name)
                forbidding.append(ForbidEmptyStart(host=name, component=component, reason=reason, after=after))
        yield from forbidding
        if bootstrap:
            yield WriteRecord(
                reason="etcd is bootstrapped",
                record=at_stage(self._record, Stage.CHANGING),
                holders=self._record.state_replicas,
                after=self._ready(named.ETCD) | {step.key for step in forbidding},
            )

    def _objects(self) -> Iterator[Step]:
        after = self._ready(named.API_SERVER)
        loaded = {LoadImages.key_of(name) for name in self._nodes()}
        started = {key for each in (*named.UNDER_PODS, named.PROXY) for key in self._ready(each)}
        yield from object_steps(self._context, after, loaded, started)
        # Kubernetes waits five minutes for a lost node, and all replicas may have been on those.
        fenced = self._record.fenced if self._record.spec.network.dns.enabled else frozenset()
        if self._kube and any(pod["spec"].get("nodeName") in fenced for pod in self._kube.dns_pods):
            yield MoveDns(reason="CoreDNS has pods on fenced hosts", away_from=tuple(sorted(fenced)), after=after)
        being_upgraded = {*due_nodes(self._context), self._record.changing_networks}
        may_add = self._record.spec.provider.is_cloud and cloud_machines.takes_new_defaults(self._context)
        for name in (name for name in self._nodes() if name not in being_upgraded):
            desired = desired_node(self._render_context, self._record.hosts[name].host)
            desired = replace(desired, keeps_cordon=self._record.is_out_of_service(name))
            desired = with_working_handlers(self._context, desired)
            node = self._kube.nodes.get(name) if self._kube else None
            desired = cloud_machines.with_cloud_machine(self._context, desired, node, may_add=may_add)
            former = self._record.journal.moves.former_names.get(name)
            if former and former not in self._record.hosts and (not self._kube or former in self._kube.nodes):
                copy = CopyNode(host=name, reason=f"it was {former}", former=former, desired=desired, after=after)
                yield from one_at_a_time([copy, DeleteNode(host=former, reason=f"it is {name} now")])
            cause, change = cloud_machines.change_of_id(node, desired)
            if node is None or change or reconciled(node, desired) != node:
                reason = cause or ("its labels, taints or cordon differ" if node else "no Node was seen for it")
                step = ConfigureNode(
                    host=name, reason=reason, desired=desired, is_edit=node is not None, of_machine=change
                )
                yield step.waiting_for(after | {CopyNode.key_of(name)})

    def _images(self, names: Iterable[str]) -> Iterator[Step]:
        for name in names:
            present = self._hosts[name].images
            lacking = tuple(each for each in self._context.images(name) if not present >= set(images_in(each)))
            if lacking and not self._is_left_unready(name, named.CONTAINERD):
                uploaded = {Upload.key_of(name, str(each)) for each in lacking}
                after = self._ready(named.CONTAINERD, name) | uploaded
                yield LoadImages(host=name, reason="containerd lacks them", artifacts=lacking, after=after)

    def _prerequisites(self, step: ComponentStep) -> frozenset[str]:
        host, component = step.host, step.component
        keys = {Enroll.key_of(host), WriteFiles.key_of(host), ConfigureKernel.key_of(host)}
        keys |= {Upload.key_of(host, str(artifact)) for artifact in self._context.drift(host, component).artifacts}
        carries_pods = self._render_context.runs_pods(host)
        if carries_pods and component == named.KUBELET:
            # The control plane waits for it, so it waits for no API.
            return frozenset(keys | {LoadImages.key_of(host)} | self._ready_on(host, named.UNDER_PODS[:-1]))
        if carries_pods and component in named.POD_COMPONENTS:
            keys |= {LoadImages.key_of(host), *self._ready_on(host, named.UNDER_PODS)}
        keys |= self._ready_on(host, _AFTER_OWN.get(component, ()))
        is_balancer_first = host in self._balancer_first
        if component in _AFTER_ALL and not (is_balancer_first and component == named.API_BALANCER):
            keys |= self._ready(_AFTER_ALL[component])
        if is_balancer_first and component == named.API_SERVER:
            keys |= self._ready(named.API_BALANCER, host)
        elif is_balancer_first and named.API_BALANCER in _AFTER_OWN.get(component, ()):
            keys |= self._ready(named.API_SERVER)
        if component in SLOTS:
            keys.add(self._joins.gates.get(member_name_of(host, component), AllowEmptyStart.key_of(host)))
            keys |= {ForwardPeers.key_of(host), UpdatePeerUrls.key_of(None)}
        elif component == named.API_SERVER:
            keys |= {_BOOTSTRAPPED, UnblockApiServer.key_of(host)}
        elif component == named.KUBELET:
            keys |= {LoadImages.key_of(host), ConfigureNode.key_of(host)}
            if not self._hosts[host].unit(component).starts_at_boot:
                # A connection to a Service that opens before kube-proxy has its rules hangs, CoreDNS's for 30 s.
                keys |= self._ready(named.PROXY, host)
        elif component == named.PROXY:
            keys.add(ConfigureNode.key_of(host))
        elif component == named.KEEPALIVED and isinstance(step, Start):
            # One that its peers do not know of hears nothing from them, and takes the address too.
            keys |= {peer.key for peer in self._starts[component].values() if isinstance(peer, Reload)}
        return frozenset(keys)

    def _ready_on(self, host: str, components: Iterable[str]) -> set[str]:
        return {key for component in components for key in self._ready(component, host)}

    def _ready(self, component: str, host: str | None = None) -> frozenset[str]:
        starts = self._starts[component]
        if host is None:
            joined = self._joins.steps if component == named.ETCD else ()
            return frozenset(step.key for step in (*starts.values(), *joined))
        return frozenset({starts[host].key} if host in starts else ())

    def _kept(self, name: str) -> list[Drift]:
        return [drift for drift in self._context.drifts[name] if self._context.keeps(name, drift.component)]

    def _nodes(self) -> list[str]:
        return [name for name in self._hosts if self._record.hosts[name].host.is_node]


def _start_step(drift: Drift) -> ComponentStep | None:
    """The step that makes a component ready and up to date, unless that would interrupt its work."""
    host, component, unit = drift.host, drift.component, drift.unit
    if drift.effect == Effect.RELOAD:
        return Reload(host=host, component=component, reason=drift.reason, rewrite=drift.rewrite)
    if drift.effect == Effect.RESTART:
        if unit.ready:
            return None
        guard = StillDown(component)
        return Restart(host=host, component=component, reason=drift.reason, rewrite=drift.rewrite, guard=guard)
    if not unit.running:
        return Start(host=host, component=component, reason="it is not running")
    if not unit.ready:
        return Start(host=host, component=component, reason="it is not ready")
    if not unit.starts_at_boot:
        return Start(host=host, component=component, reason="it would not start at boot")
    return None
