"""The input of all rendering: the cluster as it is meant to be."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from keelwright.model.artifacts import Artifact
from keelwright.model.record import Door, Record
from keelwright.model.services import Effect, File
from keelwright.model.spec import ClusterSpec, Host
from keelwright.model.versions import DEBIAN_BUILD, PACKAGED_COREDNS, Version
from keelwright.render import routes


def door_of(spec: ClusterSpec) -> Door | None:
    if spec.endpoint is None:
        return None
    return Door(address=spec.endpoint.address, port=spec.endpoint.port, is_vip=spec.vip is not None)


@dataclass(frozen=True)
class Blueprint:
    record: Record

    @property
    def spec(self) -> ClusterSpec:
        return self.record.spec

    @cached_property
    def masters(self) -> tuple[Host, ...]:
        """Also those that are leaving: they serve, and may hold the VIP, until they have left."""
        return tuple(self.record.hosts[name].host for name in self.record.keepers)

    @cached_property
    def etcd_voters(self) -> tuple[Host, ...]:
        """The hosts whose etcd members the API servers use."""
        return self.spec.etcd_hosts

    @cached_property
    def doors(self) -> tuple[Door, ...]:
        """The endpoint, and the earlier ones that are still served."""
        door = door_of(self.spec)
        return (*([door] if door else ()), *self.record.journal.former_doors)

    @cached_property
    def vips(self) -> tuple[Door, ...]:
        return tuple(door for door in self.doors if door.is_vip)

    @property
    def kubernetes(self) -> Version:
        return Version.parse(self.spec.kubernetes.version)

    @property
    def api_service_address(self) -> str:
        return str(self.spec.network.services[1])

    @property
    def dns_service_address(self) -> str:
        return str(self.spec.network.services[10])

    @property
    def router_id(self) -> int:
        """Two clusters on one subnet need different ones."""
        if self.spec.endpoint and self.spec.endpoint.router_id:
            return self.spec.endpoint.router_id
        return hashlib.sha256(self.record.cluster_uid.encode()).digest()[0] % 255 + 1

    @cached_property
    def route_table(self) -> File:
        """The same on every node, and as long as the cluster is large, so it is made once."""
        lines = sorted(
            f"{enrolled.pod_range} via {enrolled.host.address}\n"
            for enrolled in self.record.hosts.values()
            if enrolled.pod_range
        )
        return File(routes.TABLE, "".join(lines), effect=Effect.RELOAD)

    @property
    def images(self) -> tuple[Artifact, ...]:
        """What every node holds."""
        base = Artifact("base-images", DEBIAN_BUILD)
        return (base, self.coredns) if self.spec.network.dns.enabled else (base,)

    @property
    def coredns(self) -> Artifact:
        return Artifact("coredns-image", PACKAGED_COREDNS)

    def kubernetes_program(self, name: str) -> Artifact:
        return Artifact(name, self.spec.kubernetes.version)
