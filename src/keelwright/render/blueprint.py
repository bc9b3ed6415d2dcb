"""The input of all rendering: the cluster as it is meant to be."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from keelwright.model.artifacts import Artifact
from keelwright.model.record import Record
from keelwright.model.services import Effect, File
from keelwright.model.spec import ClusterSpec, Host
from keelwright.model.versions import DEBIAN_BUILD, PACKAGED_COREDNS, Version
from keelwright.render import routes


@dataclass(frozen=True)
class Blueprint:
    record: Record

    @property
    def spec(self) -> ClusterSpec:
        return self.record.spec

    @cached_property
    def masters(self) -> tuple[Host, ...]:
        """The hosts whose API servers the balancers use."""
        return self.spec.masters

    @cached_property
    def etcd_voters(self) -> tuple[Host, ...]:
        """The hosts whose etcd members the API servers use."""
        return self.spec.etcd_hosts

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
