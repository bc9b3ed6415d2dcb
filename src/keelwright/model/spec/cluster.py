"""The cluster file as typed values: the desired state.

Only rules about one field or one section live here. Rules that span the file are in `keelwright.config`,
so that a new rule of that kind cannot make the file recorded on a running cluster unreadable.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    WithJsonSchema,
    field_serializer,
    field_validator,
    model_validator,
)

from keelwright.model import dual_stack
from keelwright.model.spec import fields, kernel
from keelwright.model.spec.addons import AddonGroup
from keelwright.model.spec.artifacts import Artifacts
from keelwright.model.spec.backup import Backup
from keelwright.model.spec.company import HttpProxy, Registry
from keelwright.model.spec.components import (
    Etcd,
    Kubernetes,
)
from keelwright.model.spec.containerd import Containerd
from keelwright.model.spec.dns import Dns
from keelwright.model.spec.operations import Monitoring, Upgrade, Verification
from keelwright.model.spec.pools import HostSettings, Overrides, Pool, optional, over, without_nulls
from keelwright.model.spec.provider import CloudName, Provider
from keelwright.model.spec.repair import Repair
from keelwright.model.spec.section import Section
from keelwright.model.spec.ssh import Ssh
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.credentials import split_chain
from keelwright.model.spec.syntax.scalars import FieldError, Matching, WholeNumber, text

MAX_HOSTS = 10_000

T = TypeVar("T")


class Role(StrEnum):
    CONTROL_PLANE = "control-plane"
    ETCD = "etcd"
    WORKER = "worker"


_ROLE_NAMES = {role.value: role for role in Role} | {"master": Role.CONTROL_PLANE}
_ROLE_REMEDY = "Choose from control-plane, etcd and worker."


def role_named(value: object) -> Role:
    role = _ROLE_NAMES.get(text(value).lower())
    if role is None:
        raise FieldError("This is not a role.", _ROLE_REMEDY)
    return role


def _distinct_roles(roles: tuple[Role, ...]) -> tuple[Role, ...]:
    if not roles:
        raise FieldError("The host has no role.", _ROLE_REMEDY)
    return tuple(sorted(set(roles)))


def _roles_schema() -> WithJsonSchema:
    # JSON Schema has no flag for ignoring case. The enum is there for editors to complete from.
    spellings = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in name) for name in _ROLE_NAMES)
    any_case = {"type": "string", "pattern": f"^({'|'.join(spellings)})$"}
    role = {"anyOf": [{"enum": [role.value for role in Role]}, any_case]}
    return WithJsonSchema({"type": "array", "items": role, "minItems": 1})


_Roles = Annotated[
    tuple[Annotated[Role, BeforeValidator(role_named)], ...], AfterValidator(_distinct_roles), _roles_schema()
]


class Endpoint(Section):
    # Before `address`, whose validator sees only the fields above it.
    mode: Literal["vip", "external", "local"] = Field(
        default="vip",
        description="vip: the control-plane nodes share the address. external: your load balancer has it. "
        "local: every node serves the API on localhost, and outside clients use the first control-plane node.",
    )
    addresses: fields.EndpointAddresses = Field(
        alias="address",
        description="Where clients connect: an IPv4 address, a dual-stack pair, or with mode external a DNS name. "
        "With mode local it is localhost.",
    )
    port: fields.Port = Field(default=6443, description="The port that clients connect to.")
    names: tuple[fields.CertificateName, ...] = Field(
        default=(), description="More DNS names and addresses for the API servers' certificates."
    )
    interface: Annotated[str, values.interface] | None = Field(
        default=None, description="The interface for the VIP. Default: the one with the host's address."
    )
    router_id: Annotated[int, WholeNumber(1, 255)] | None = Field(
        default=None, description="The VRRP router id. Default: derived from the cluster's UID."
    )

    @property
    def address(self) -> str:
        """The IPv4 address or the DNS name."""
        return self.addresses.v4

    @field_validator("addresses")
    @classmethod
    def _vip_is_an_address(
        cls, addresses: dual_stack.EndpointAddresses, info: ValidationInfo
    ) -> dual_stack.EndpointAddresses:
        if info.data.get("mode") == "vip" and not addresses.v4.replace(".", "").isdigit():
            raise FieldError(
                "A VIP must be an IPv4 address, not a name.",
                "Give the address and list the name under `names`, or set `mode: external`.",
            )
        if info.data.get("mode") == "local" and addresses.texts != ("localhost",):
            raise FieldError("With mode local, the address is localhost.", "Write that, or set `mode: external`.")
        return addresses


class Network(Section):
    pod_ranges: fields.Ranges = Field(
        alias="pods", default="10.244.0.0/16", validate_default=True, description="The pod CIDR, or a dual-stack pair."
    )
    service_ranges: fields.Ranges = Field(
        alias="services",
        default="10.96.0.0/12",
        validate_default=True,
        description="The Service CIDR, from /12 to /28, or a pair whose IPv6 half is from /108 to /124.",
    )
    cni: Literal["builtin", "none"] = Field(
        default="builtin",
        description="builtin: a bridge and host routes. none: you install a pod network. It can change to none.",
    )
    policy: Literal["enforce", "reject", "ignore"] | None = Field(
        default=None,
        description="What the built-in network does with a NetworkPolicy. Default: enforce, or with "
        "`source: packages` reject.",
    )
    dns_domain: fields.DnsName = Field(default="cluster.local", description="The domain of Services.")
    dns: Dns = Field(default=Dns(), description="The cluster's DNS server.")
    node_prefix: Annotated[int, values.node_prefix] = Field(
        default=24, description="The prefix length of each node's pod subnet."
    )
    mtu: Annotated[int, WholeNumber(576, 65535)] | None = Field(
        default=None, description="The pods' MTU. Default: that of the interface with the host's address."
    )

    @property
    def pods(self) -> IPv4Network:
        return self.pod_ranges.v4

    @property
    def services(self) -> IPv4Network:
        return self.service_ranges.v4

    @property
    def is_dual_stack(self) -> bool:
        return self.service_ranges.v6 is not None

    def service_address(self, number: int) -> str:
        """In the primary family."""
        ranges = self.service_ranges
        return str((ranges.v6 if ranges.v6 and ranges.is_v6_first else ranges.v4)[number])


class _Machine(Section):
    name: fields.HostName = Field(description="The name of the host and of its node.")
    addresses: fields.Addresses = Field(
        alias="address", description="The IPv4 address at which the other hosts reach it, or a dual-stack pair."
    )
    roles: _Roles = Field(description="One or more of control-plane, etcd and worker.")
    pool: fields.ClusterName | None = optional(None, "The pool whose settings it gets. Its own are merged over them.")
    zone: fields.Zone | None = Field(default=None, description="Becomes topology.kubernetes.io/zone.")
    machine_type: CloudName | None = Field(
        default=None, description="On a cloud, overrides provider.machineType. In the lab, vm makes a QEMU guest."
    )
    spare: fields.Switch = Field(
        default=False,
        exclude_if=lambda is_spare: not is_spare,
        description="A prepared machine that runs nothing, until `reconcile` swaps it in for a dead host.",
    )


class Host(Overrides, _Machine):
    @model_validator(mode="before")
    @classmethod
    def _plain_without_a_pool(cls, written: object) -> object:
        """With nothing to override, a null label is an empty one, and `containerd: managed` says nothing."""
        if not isinstance(written, dict) or written.get("pool") is not None:
            return written
        if isinstance(labels := written.get("labels"), dict):
            written = written | {"labels": {key: "" if value is None else value for key, value in labels.items()}}
        return {key: value for key, value in written.items() if (key, value) != ("containerd", "managed")}

    @property
    def address(self) -> IPv4Address:
        return self.addresses.v4

    @property
    def is_control_plane(self) -> bool:
        return Role.CONTROL_PLANE in self.roles

    @property
    def is_etcd(self) -> bool:
        return Role.ETCD in self.roles

    @property
    def is_node(self) -> bool:
        """Whether it runs a kubelet: every host does but a dedicated etcd host."""
        return self.is_control_plane or Role.WORKER in self.roles


class Intermediate(Section):
    cert: fields.Certificates = Field(description="Its certificate, optionally followed by those of its issuers.")
    key: fields.PrivateKey = Field(repr=False, description="Its private key, EC or RSA.")
    chain: fields.Certificates | None = Field(
        default=None, description="The certificates of its issuers, the nearest first."
    )

    @property
    def certificate(self) -> str:
        """Without its issuers: the controller manager refuses to sign with a bundle."""
        return split_chain(self.cert)[0]

    @property
    def issuers(self) -> str:
        """The rest of `cert`, and then `chain`."""
        return split_chain(self.cert)[1] + (self.chain or "")


class Pki(Section):
    ca: Intermediate | None = Field(default=None, description="Your own intermediate CA to sign with.")
    leaf_lifetime: fields.LeafLifetime = Field(
        default="3650d", description="How long the components' certificates last, such as 90d. None outlives its CA."
    )

    @property
    def leaf_lifetime_seconds(self) -> int:
        return values.seconds_in(self.leaf_lifetime)


class StaticPod(Section):
    name: fields.ClusterName = Field(description="The manifest's file name on the hosts, without .yaml.")
    roles: _Roles = Field(description="It runs on every node that has one of these.")
    content: fields.Text = Field(default="", repr=False, description="The Pod, as YAML or JSON text.")
    source: fields.LocalPath | None = Field(
        default=None, description="A file to take the text from, relative to the cluster file."
    )
    except_hosts: tuple[fields.HostName, ...] = Field(
        default=(),
        description="Nodes that do not get the manifest, such as adopted ones that have their own.",
        exclude_if=lambda value: not value,
    )
    kubeconfigs: tuple[fields.HostPath, ...] = Field(
        default=(),
        description="Paths at which control-plane nodes get an administrator's kubeconfig for it.",
        exclude_if=lambda value: not value,
    )


_Digest = Annotated[str, Matching("[0-9a-f]{32}", "digest from `adopt`", "Run `keelwright adopt` again.")]


class ClusterSpec(Section):
    api_version: Literal["keelwright/v1"] = Field(description="The version of this format.")
    kind: Literal["Cluster"] = Field(description="What the file describes.")
    name: fields.ClusterName = Field(description="The cluster's name, a DNS label.")
    kubernetes: Kubernetes = Field(description="The Kubernetes release and its components.")
    etcd: Etcd = Field(default=Etcd(), description="The etcd release and its settings.")
    endpoint: Endpoint | None = Field(
        default=None, description="The API endpoint. Required with more than one control-plane node."
    )
    network: Network = Field(default=Network(), description="Address ranges, the pod network and DNS.")
    ssh: Ssh = Field(
        default=Ssh(), description="How to reach the hosts. The rest comes from ~/.ssh/config and the agent."
    )
    containerd: Containerd = Field(default=Containerd(), description="The container runtime of all nodes.")
    sysctls: kernel.Sysctls = optional({}, "Kernel settings for every host, by name. They also hold after a reboot.")
    modules: kernel.Modules = optional((), "Kernel modules that every host loads, now and at every boot.")
    packages: kernel.Packages = optional((), "Packages to install on every host, with apt or dnf.")
    pools: tuple[Pool, ...] = optional((), "Settings that several hosts share, merged over the cluster's.")
    hosts: tuple[Host, ...] = Field(description="The machines, in any order.")
    registries: tuple[Registry, ...] = Field(default=(), description="Mirrors and credentials for pulling images.")
    trust: tuple[fields.Certificates, ...] = Field(default=(), description="CAs to trust in addition to the system's.")
    http_proxy: HttpProxy = Field(default=HttpProxy(), description="The HTTP proxy for the hosts' outbound traffic.")
    monitoring: Monitoring = Field(default=Monitoring(), description="What Prometheus may scrape.")
    artifacts: Artifacts = Field(default=Artifacts(), description="Where binaries and images come from.")
    provider: Provider = Field(default=Provider(), description="Where machines come from.")
    static_pods: tuple[StaticPod, ...] = Field(default=(), description="Your own static pods.")
    takeover: _Digest | None = Field(
        default=None, exclude=True, description="Written by `adopt`: a digest of the kubeadm cluster that it read."
    )
    verify: Verification = Field(default=Verification(), description="Your own checks of the cluster.")
    backup: Backup = Field(default=Backup(), description="Where backups go, when, and who can read them.")
    upgrade: Upgrade = Field(default=Upgrade(), description="How new versions reach the hosts.")
    # Left out while it has its defaults, so that the digests of files that were recorded without it still match.
    repair: Repair = Field(
        default=Repair(), description="What `reconcile` does with nobody there.", exclude_if=lambda it: it == Repair()
    )
    pki: Pki = Field(default=Pki(), description="Who signs the cluster's certificates, and for how long.")
    addons: tuple[AddonGroup, ...] = Field(default=(), description="Groups of charts and manifests, in their order.")

    # The file lists them under `hosts`. Here they are apart, so that nothing counts one as a node or a member.
    _spares: tuple[Host, ...] = PrivateAttr(default=())

    def model_post_init(self, _: Any, /) -> None:
        self._sort_out(self.hosts)

    def _sort_out(self, hosts: tuple[Host, ...]) -> None:
        self._spares = tuple(sorted((host for host in hosts if host.spare), key=lambda host: host.name))
        vars(self)["hosts"] = tuple(host for host in hosts if not host.spare)

    @field_serializer("hosts", mode="wrap")
    def _as_in_the_file(self, _: tuple[Host, ...], serialize: SerializerFunctionWrapHandler) -> Any:
        return serialize(self.all_hosts)

    @property
    def spares(self) -> tuple[Host, ...]:
        return self._spares

    @property
    def all_hosts(self) -> tuple[Host, ...]:
        """The hosts, and then the spares."""
        return self.hosts + self._spares

    def with_all_hosts(self, hosts: Iterable[Host]) -> Self:
        spec = self.model_copy()
        spec._sort_out(tuple(hosts))
        return spec

    @model_validator(mode="before")
    @classmethod
    def _keep_managed_where_it_overrides(cls, written: object) -> object:
        if not (isinstance(written, dict) and isinstance(hosts := written.get("hosts"), list)):
            return written
        section = written.get("containerd")
        if (section.get("mode") if isinstance(section, dict) else section) != "system":
            return written
        spelt_out = (
            host | {"containerd": {"mode": "managed"}}
            if isinstance(host, dict) and host.get("containerd") == "managed"
            else host
            for host in hosts
        )
        return written | {"hosts": list(spelt_out)}

    @property
    def sorted_hosts(self) -> tuple[Host, ...]:
        """By name, because the order in the file means nothing."""
        return tuple(sorted(self.hosts, key=lambda host: host.name))

    @property
    def control_planes(self) -> tuple[Host, ...]:
        return tuple(host for host in self.sorted_hosts if host.is_control_plane)

    @property
    def etcd_hosts(self) -> tuple[Host, ...]:
        return tuple(host for host in self.sorted_hosts if host.is_etcd)

    @property
    def nodes(self) -> tuple[Host, ...]:
        return tuple(host for host in self.sorted_hosts if host.is_node)

    @property
    def vip(self) -> str | None:
        """The address that keepalived moves among the control-plane nodes, if there is one."""
        return self.endpoint.address if self.endpoint and self.endpoint.mode == "vip" else None

    @property
    def has_external_endpoint(self) -> bool:
        """Whether clients come through a load balancer that is not ours."""
        return self.endpoint is not None and self.endpoint.mode == "external"

    @property
    def main_endpoint(self) -> tuple[str, int]:
        """Where outside clients connect: the endpoint, or else the first control-plane node."""
        if self.endpoint and self.endpoint.mode != "local":
            return self.endpoint.addresses.texts[0], self.endpoint.port
        return str(self.control_planes[0].address), self.kubernetes.api_server.port

    @property
    def server_url(self) -> str:
        return f"https://{dual_stack.with_port(*self.main_endpoint)}"

    def node_addresses(self, host: Host) -> dual_stack.Addresses:
        """In the families of the pods, and in their order."""
        v6 = host.addresses.v6 if self.network.is_dual_stack else None
        return dual_stack.Pair(host.address, v6, self.network.service_ranges.is_v6_first)

    def host_named(self, name: str) -> Host | None:
        return _by_name(_Same(self.hosts)).get(name)

    def pool_of(self, host: Host) -> Pool | None:
        return next((pool for pool in self.pools if pool.name == host.pool), None) if host.pool else None

    def settings_for(self, host: Host) -> HostSettings:
        """The host's own settings over its pool's, and those over the cluster's.

        If this file lists the host, its entry counts: an upgrade asks the old file about a host of the new one.
        """
        if (listed := self.host_named(host.name)) is None:
            return self._merged_settings(host)
        if host.name not in (known := _settings_by_name(_Same(self))):
            known[host.name] = self._merged_settings(listed)
        return known[host.name]

    def _merged_settings(self, host: Host) -> HostSettings:
        sysctls = without_nulls(self.sysctls)
        settings = HostSettings(
            {}, (), self.kubernetes.kubelet, self.containerd, sysctls, self.modules, self.packages, self.ssh
        )
        return (settings.under(pool) if (pool := self.pool_of(host)) else settings).under(host)

    def ssh_for(self, host: Host) -> Ssh:
        """The host's own SSH settings over its pool's, and those over the cluster's."""
        return over(over(self.ssh, pool.ssh) if (pool := self.pool_of(host)) else self.ssh, host.ssh)

    def outlasting(self, host: Host, later: "ClusterSpec") -> Host:
        """A host of this file, with its pool's settings as its own if the `later` file no longer has that pool."""
        pool = self.pool_of(host)
        return host.with_pool(pool) if pool and not later.pool_of(host) else host


def as_written(section: object, field: str) -> Any:
    """For code that walks over all fields, and must not miss a spare's settings and secrets."""
    return section.all_hosts if isinstance(section, ClusterSpec) and field == "hosts" else getattr(section, field)


@dataclass(frozen=True, eq=False)
class _Same(Generic[T]):
    """A cache key that stands for one object. A cache in the spec itself would go stale in `model_copy`."""

    value: T

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


@lru_cache(maxsize=8)
def _by_name(hosts: _Same[tuple[Host, ...]]) -> dict[str, Host]:
    return {host.name: host for host in hosts.value}


@lru_cache(maxsize=4)
def _settings_by_name(_: _Same[ClusterSpec]) -> dict[str, HostSettings]:
    """Filled as they are asked for."""
    return {}
