"""The desired record and the snapshot side by side, which every part of the planner works from."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.spec.cluster import Host, Role
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Facts, HostState, Snapshot
from keelwright.plan.desired_files import desired_services
from keelwright.plan.drift import Drift, drifts
from keelwright.plan.quorum import Members
from keelwright.plan.worker_files import WorkerFiles, worker_files
from keelwright.render.context import RenderContext
from keelwright.render.hosts import component_names

_SIGNS_OF_ROLE = {
    Role.ETCD: (named.ETCD,),
    Role.CONTROL_PLANE: (named.API_SERVER, named.KEEPALIVED),
    Role.WORKER: (named.KUBELET,),
}


class PlanContext:
    def __init__(self, record: Record, snapshot: Snapshot) -> None:
        self.record, self.snapshot, self.render_context = record, snapshot, RenderContext(record)
        self.in_file = {host.name: host for host in record.spec.hosts}
        # The hosts in the file that have no machine yet. The plan for them is a forecast.
        self.absent = [
            name for name in self.in_file if name in snapshot.unobserved and snapshot.unobserved[name].absent
        ]
        seen = {**snapshot.hosts, **dict.fromkeys(self.absent, HostState())}
        self.hosts = {name: seen[name] for name in sorted(record.hosts) if name in seen}
        self.staying = {name: state for name, state in self.hosts.items() if name in self.in_file}
        self.departing = sorted(record.hosts.keys() - self.in_file.keys())
        self.members = Members(self.render_context, snapshot, self.hosts)
        self._wanted: dict[str, list[str]] = {}
        self._hosts_by_component: dict[str, list[str]] = defaultdict(list)
        for name in self.staying:
            for component in self.components(name):
                self._hosts_by_component[component].append(name)

    def keeps(self, host: str, component: str) -> bool:
        """Whether the file wants this component on this host."""
        return component in self.components(host)

    def components(self, host: str) -> list[str]:
        if host not in self._wanted:
            known = self.in_file.get(host)
            self._wanted[host] = component_names(self.render_context, known) if known else []
        return self._wanted[host]

    def runs(self, host: str, component: str) -> bool:
        return host in self.hosts and self.hosts[host].unit(component).running

    def hosts_running(self, component: str, *, other_than: str = "") -> tuple[str, ...]:
        """The reachable hosts on which `component` is ready once the first round is done."""
        return tuple(name for name in self._hosts_by_component[component] if name != other_than)

    def must_join(self, member: str) -> bool:
        """Whether the member must start without data and join an existing etcd cluster."""
        members = self.members
        if not (members.has_quorum and member in members.wanted and members.is_seen(member)):
            return False
        if member not in members.listed or members.is_lost(member):
            return True
        # An initial member that has never run is a voter with no name and no data.
        is_initial_member = self.record.stage == Stage.BOOTSTRAP and not members.listed[member].learner
        return not (members.has_data(member) or is_initial_member)

    @cached_property
    def drifts(self) -> dict[str, list[Drift]]:
        found = {}
        for name, state in self.hosts.items():
            # The old process of a member that must join will have been stopped.
            stopped = {
                component: replace(state.unit(component), running=False, ready=False)
                for component in SLOTS
                if self.must_join(member_name_of(name, component))
            }
            state = replace(state, units={**state.units, **stopped}) if stopped else state
            found[name] = drifts(name, state, self._services(self._as_it_runs(name), state.facts))
        return found

    def _services(self, host: Host, facts: Facts) -> tuple[named.Service, ...]:
        if host.is_control_plane or host.is_etcd:
            return desired_services(self.render_context, host, facts)
        return self.worker_files.of(host, facts)

    @cached_property
    def worker_files(self) -> WorkerFiles:
        return worker_files(self.record)

    def images(self, host: str) -> tuple[Artifact, ...]:
        """What this node's containerd must hold now."""
        kept = (each for each in self.drifts[host] if self.keeps(host, each.component))
        binaries = (artifact for each in kept if each.component in named.POD_COMPONENTS for artifact in each.artifacts)
        return (*self.render_context.images, *self.render_context.pod_images(host, binaries))

    def drift(self, host: str, component: str) -> Drift:
        return next(each for each in self.drifts[host] if each.component == component)

    def _as_it_runs(self, name: str) -> Host:
        """The host, including the roles that it is giving up for as long as it has their components."""
        host, state = self.record.hosts[name].host, self.hosts[name]
        roles = {role for role, signs in _SIGNS_OF_ROLE.items() if any(state.unit(each).manifest for each in signs)}
        if self.record.hosts[name].pod_range is None and self.record.spec.network.cni == "builtin":
            roles &= {Role.ETCD}
        running = tuple(sorted({*host.roles, *roles}))
        return host if running == host.roles else host.model_copy(update={"roles": running})
