"""The cluster file as typed values: what the operator wishes for."""

from collections.abc import Mapping
from enum import StrEnum
from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue
from pydantic.alias_generators import to_camel


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", alias_generator=to_camel, serialize_by_alias=True)


class Role(StrEnum):
    CONTROL_PLANE = "control-plane"
    ETCD = "etcd"
    WORKER = "worker"


class ExtraFile(Section):
    path: str
    content: str = ""
    source: str | None = None
    mode: str = "0600"


class ComponentSettings(Section):
    extra_args: Mapping[str, tuple[str, ...] | None] = {}
    files: tuple[ExtraFile, ...] = ()
    env: Mapping[str, str] = {}


class ApiServer(ComponentSettings):
    port: int = 6443


class Kubelet(ComponentSettings):
    config: Mapping[str, JsonValue] = {}


class Proxy(ComponentSettings):
    enabled: bool = True


class Kubernetes(Section):
    version: str
    api_server: ApiServer = ApiServer()
    controller_manager: ComponentSettings = ComponentSettings()
    scheduler: ComponentSettings = ComponentSettings()
    kubelet: Kubelet = Kubelet()
    proxy: Proxy = Proxy()


class Etcd(ComponentSettings):
    version: str | None = None


class Endpoint(Section):
    address: str
    port: int = 6443
    mode: Literal["vip", "external"] = "vip"
    names: tuple[str, ...] = ()
    interface: str | None = None
    router_id: int | None = None


class Dns(Section):
    enabled: bool = True


class Network(Section):
    pods: IPv4Network = IPv4Network("10.244.0.0/16")
    services: IPv4Network = IPv4Network("10.96.0.0/12")
    cni: Literal["builtin", "none"] = "builtin"
    dns_domain: str = "cluster.local"
    dns: Dns = Dns()
    node_prefix: int = 24
    mtu: int | None = None


class Ssh(Section):
    host: str | None = None
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    host_key: str | None = None


class Taint(Section):
    key: str
    value: str = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Host(Section):
    name: str
    address: IPv4Address
    roles: tuple[Role, ...]
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    zone: str | None = None
    ssh: Ssh = Ssh()

    @property
    def is_master(self) -> bool:
        return Role.CONTROL_PLANE in self.roles

    @property
    def is_etcd(self) -> bool:
        return Role.ETCD in self.roles

    @property
    def is_node(self) -> bool:
        """Whether it runs a kubelet: every host does but a dedicated etcd host."""
        return self.is_master or Role.WORKER in self.roles


class Artifacts(Section):
    source: Literal["packages"] = "packages"


class Provider(Section):
    type: Literal["ssh", "lab"] = "ssh"


class ClusterSpec(Section):
    api_version: Literal["keelwright/v1"]
    kind: Literal["Cluster"]
    name: str
    kubernetes: Kubernetes
    etcd: Etcd = Etcd()
    endpoint: Endpoint | None = None
    network: Network = Network()
    ssh: Ssh = Ssh()
    hosts: tuple[Host, ...]
    artifacts: Artifacts = Artifacts()
    provider: Provider = Provider()

    @property
    def sorted_hosts(self) -> tuple[Host, ...]:
        """By name, because the order in the file means nothing."""
        return tuple(sorted(self.hosts, key=lambda host: host.name))

    @property
    def masters(self) -> tuple[Host, ...]:
        return tuple(host for host in self.sorted_hosts if host.is_master)

    @property
    def etcd_hosts(self) -> tuple[Host, ...]:
        return tuple(host for host in self.sorted_hosts if host.is_etcd)

    @property
    def nodes(self) -> tuple[Host, ...]:
        return tuple(host for host in self.sorted_hosts if host.is_node)

    @property
    def vip(self) -> str | None:
        """The address that keepalived moves among the masters, if there is one."""
        return self.endpoint.address if self.endpoint and self.endpoint.mode == "vip" else None

    @property
    def front_door(self) -> tuple[str, int]:
        """Where outside clients connect: the endpoint, or else the only master."""
        if self.endpoint:
            return self.endpoint.address, self.endpoint.port
        return str(self.masters[0].address), self.kubernetes.api_server.port

    def ssh_for(self, host: Host) -> Ssh:
        """The host's own SSH settings over the cluster's."""
        return self.ssh.model_copy(update={name: value for name, value in host.ssh if value is not None})
