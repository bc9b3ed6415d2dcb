"""The input of all rendering: the cluster's desired state."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from keelwright.model import paths
from keelwright.model.catalog.artifacts import RUNTIME, Artifact, extra_image, image_of, revised
from keelwright.model.catalog.versions import UNRECORDED_DEPENDENCIES
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.dual_stack import Ranges, is_v6, node_pod_ranges
from keelwright.model.services import (
    API_SERVER,
    AUXILIARIES,
    ETCD,
    KUBELET,
    KUBERNETES_BINARIES,
    POD_COMPONENTS,
    Effect,
    File,
)
from keelwright.model.spec.addons import addons_in
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.member_names import SLOTS, host_of, member_name_of, slot_of
from keelwright.model.state.record import ApiEndpoint, Record, Trust
from keelwright.model.state.upgrades import Release, UpgradeStage, subject_of, version_in
from keelwright.render import route_marks

ETCD_CLIENT = Leaf("apiserver-etcd-client", Trust.ETCD, "kube-apiserver-etcd-client")


@dataclass(frozen=True)
class EtcdAccess:
    """URLs, and the paths of the credentials."""

    endpoints: tuple[str, ...]
    ca: str | None
    cert: str | None
    key: str | None


def endpoints_of(spec: ClusterSpec) -> tuple[ApiEndpoint, ...]:
    if (endpoint := spec.endpoint) is None:
        return ()
    # IPv4 comes first, and identifies the holder of all the addresses.
    addresses = sorted(endpoint.addresses.texts, key=is_v6)
    is_vip, is_local = spec.vip is not None, endpoint.mode == "local"
    return tuple(ApiEndpoint(address=each, port=endpoint.port, is_vip=is_vip, is_local=is_local) for each in addresses)


@dataclass(frozen=True)
class RenderContext:
    record: Record

    @property
    def spec(self) -> ClusterSpec:
        return self.record.spec

    @cached_property
    def control_planes(self) -> tuple[Host, ...]:
        """Includes departing nodes, which serve and may hold the VIP until they have left."""
        return tuple(self.record.hosts[name].host for name in self.record.state_replicas)

    @cached_property
    def state_replica_hints(self) -> tuple[Host, ...]:
        """What every host is told of the control-plane nodes: enough to reach them, and none of their secrets."""
        return tuple(host.as_hint(self.spec.pool_of(host)) for host in self.control_planes)

    @cached_property
    def member_names(self) -> tuple[str, ...]:
        """The desired etcd members. A fenced host has none, since it may still run an earlier etcd cluster."""
        hosts = [host for host in self.spec.etcd_hosts if host.name not in self.record.fenced]
        return tuple(member_name_of(host.name, component) for host in hosts for component in self.etcd_components)

    @cached_property
    def etcd_components(self) -> tuple[str, ...]:
        """What a host with the etcd role runs."""
        has_auxiliaries = self.spec.etcd.auxiliary and len(self.spec.etcd_hosts) == 1
        return (ETCD, *AUXILIARIES) if has_auxiliaries else (ETCD,)

    def address_of(self, member: str) -> str:
        return str(self.record.hosts[host_of(member)].host.address)

    def peer_url(self, member: str) -> str:
        return f"https://{self.address_of(member)}:{slot_of(member).peer_port}"

    def etcd_access(self, host: Host) -> EtcdAccess:
        """How clients on a control-plane node reach etcd. Its own member comes first."""
        if external := self.spec.etcd.external:
            ca, cert, key = (f"{paths.PKI}/etcd-external/{name}" for name in ("ca.crt", "client.crt", "client.key"))
            return EtcdAccess(external.endpoints, external.ca and ca, external.cert and cert, external.key and key)
        member_names = sorted(self.member_names, key=lambda member: host_of(member) != host.name)
        endpoints = tuple(f"https://{self.address_of(member)}:{slot_of(member).client_port}" for member in member_names)
        return EtcdAccess(endpoints, ca_path(Trust.ETCD), ETCD_CLIENT.certificate_path, ETCD_CLIENT.key_path)

    @property
    def etcd_binary(self) -> Artifact:
        """The release whose tools can read every member's data."""
        return Artifact("etcd", self.release(ETCD, "").version)

    @property
    def etcd_prefix(self) -> str:
        """The prefix of all Kubernetes keys in etcd."""
        prefix = (self.spec.kubernetes.api_server.extra_args.get("etcd-prefix") or ("/registry",))[-1]
        return f"/{prefix.strip('/')}/"

    @cached_property
    def api_endpoints(self) -> tuple[ApiEndpoint, ...]:
        """The current API endpoint, and former ones that are still served."""
        return (*endpoints_of(self.spec), *self.record.journal.former_endpoints)

    @cached_property
    def vips(self) -> tuple[ApiEndpoint, ...]:
        return tuple(endpoint for endpoint in self.api_endpoints if endpoint.is_vip)

    def canary(self, component: str) -> str:
        """The etcd member or control-plane node that an upgrade reaches first."""
        return min(self.member_names if subject_of(component) == "etcd" else self._unfenced_control_planes, default="")

    @cached_property
    def _unfenced_control_planes(self) -> tuple[str, ...]:
        """Cached, because an upgrade asks for the canary once for every host."""
        return tuple(host.name for host in self.spec.control_planes if host.name not in self.record.fenced)

    def release(self, component: str, host: str) -> Release:
        """The version and settings that this component should have on this host now."""
        upgrade = self.record.journal.upgrade
        place = member_name_of(host, component) if component in SLOTS else host
        under_way = upgrade and upgrade.release(component, is_canary=bool(host) and place == self.canary(component))
        return under_way or Release(version_in(self.spec, subject_of(component)), self.spec)

    def dependency(self, name: str) -> Artifact:
        return self._dependencies[name]

    @cached_property
    def _dependencies(self) -> dict[str, Artifact]:
        upgrade = self.record.journal.upgrade
        newer = upgrade.hops[0].dependencies if upgrade and upgrade.stage == UpgradeStage.NODES else {}
        chosen = self.spec.artifacts.versions.by_artifact
        versions = {**UNRECORDED_DEPENDENCIES, **self.record.dependencies, **newer, **chosen}
        return {name: revised(Artifact(name, version)) for name, version in versions.items()}

    @property
    def stored_version(self) -> str:
        """The Kubernetes version whose storage formats the data in etcd may have."""
        release = self.release(API_SERVER, "")
        return release.emulated or release.version

    def staged(self, components: Collection[str]) -> list[Artifact]:
        """The binaries that an upgrade will need on a host that runs these components."""
        upgrade = self.record.journal.upgrade
        needs_etcd = ETCD in components or API_SERVER in components
        binaries = {"etcd": {ETCD} if needs_etcd else set(), "kubernetes": set(components) & set(KUBERNETES_BINARIES)}
        hops = upgrade.hops if upgrade and not upgrade.going_back else ()
        staged = [Artifact(name, hop.new) for hop in hops for name in sorted(binaries[hop.subject])]
        if KUBELET in components:
            used = {*RUNTIME, *(image.name for image in self.images)} - self.spec.artifacts.versions.by_artifact.keys()
            staged += [revised(Artifact(*each)) for hop in hops for each in hop.dependencies.items() if each[0] in used]
        return staged

    @property
    def dns_service_address(self) -> str:
        return self.spec.network.service_address(10)

    def pod_share(self, name: str) -> Ranges | None:
        """The node's pod ranges. Only the built-in network assigns them."""
        share = self.record.hosts[name].pod_range
        return node_pod_ranges(self.spec.network.pod_ranges, share) if share else None

    @cached_property
    def route_table(self) -> File:
        """Cached, since it has a line for each node and is the same on all of them."""
        lines = sorted(
            f"{pods} via {address}\n"
            for name, enrolled in self.record.hosts.items()
            # A cloud routes the ranges itself.
            if not self.spec.provider.is_cloud and (share := self.pod_share(name))
            for pods, address in zip(share.texts, self.spec.node_addresses(enrolled.host).texts, strict=True)
        )
        return File(route_marks.TABLE, "".join(lines), effect=Effect.RELOAD)

    @cached_property
    def images(self) -> tuple[Artifact, ...]:
        """The images that every node has."""
        dns = (self.coredns,) if self.spec.network.dns.enabled else ()
        of_addons = (image for addon in addons_in(self.spec.addons) for image in addon.images)
        extra = dict.fromkeys((*self.spec.artifacts.extra_images, *of_addons))
        return (self.dependency("base-images"), *dns, *map(extra_image, extra))

    def runs_pods(self, name: str) -> bool:
        """Whether its control-plane components are static pods. An etcd host without a kubelet uses units."""
        host = self.record.hosts[name].host
        return self.spec.kubernetes.runtime == "pods" and host.is_node and (host.is_control_plane or host.is_etcd)

    def relays_api(self, host: Host) -> bool:
        """Whether its API server advertises an address on which only its balancer listens."""
        return host.is_control_plane and self.spec.node_addresses(host).texts[0] != str(host.address)

    def pod_images(self, name: str, binaries: Iterable[Artifact]) -> list[Artifact]:
        """The images for those of these binaries that run as static pods on this host."""
        in_pods = {each for each in binaries if each.name in POD_COMPONENTS} if self.runs_pods(name) else set()
        return [image_of(each) for each in sorted(in_pods)]

    @property
    def coredns(self) -> Artifact:
        return self.dependency("coredns-image")
