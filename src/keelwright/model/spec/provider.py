"""The cluster file's section on where machines come from."""

from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from keelwright.model.spec import fields
from keelwright.model.spec.aws import HopLimit, InstanceProfiles, Iops
from keelwright.model.spec.pools import optional
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, Matching, WholeNumber, text

CLOUDS = ("aws", "gce")
# The `machineType` of a lab host that has a kernel of its own.
LAB_VM = "vm"

cloud_name = Matching("[a-z][-a-z0-9.:]{0,62}", "name in a cloud", "Use lower-case letters, digits and - . : only.")
CloudName = Annotated[str, cloud_name]
disk_size = WholeNumber(10, 16384)
_DiskSize = Annotated[int, disk_size]


def _source_range(value: object) -> str:
    written = text(value)
    try:
        return str(IPv4Network(written))
    except ValueError:
        raise FieldError("This is not an IPv4 range.", "Write one such as 192.0.2.0/24, or one address.") from None


def _login_key(value: object) -> str:
    try:
        return values.host_key(value)
    except FieldError as error:
        raise FieldError(error.message, "Paste the line in a file such as ~/.ssh/id_ed25519.pub.") from None


_SCOPES = "https://www.googleapis.com/auth/"
_Email = Annotated[
    str,
    Matching(
        r"[a-z0-9][-a-z0-9._]*@[-a-z0-9.]+\.gserviceaccount\.com",
        "service account",
        "Write its address, such as NAME@PROJECT.iam.gserviceaccount.com.",
    ),
]
_Scope = Annotated[
    str,
    Matching(
        r"(https://www\.googleapis\.com/auth/)?[a-z][-a-z0-9._]*",
        "scope",
        f"Write its URL, or the part after {_SCOPES}, such as cloud-platform.",
    ),
]


class ServiceAccount(Section):
    email: _Email = Field(description="The account's address.")
    scopes: tuple[_Scope, ...] = Field(
        default=("cloud-platform",), description="Its OAuth scopes. With the default, its IAM roles alone limit it."
    )
    roles: tuple[Literal["control-plane", "etcd", "worker"], ...] = Field(
        default=("control-plane",),
        description="Hosts with one of these roles get the account. Every pod on such a host can use it.",
    )

    @property
    def scope_urls(self) -> list[str]:
        return sorted({_SCOPES + scope.removeprefix(_SCOPES) for scope in self.scopes})

    def __str__(self) -> str:
        scopes = ", ".join(url.removeprefix(_SCOPES) for url in self.scope_urls)
        return f"the service account {self.email} ({scopes})"


class Provider(Section):
    type: Literal["ssh", "lab", "aws", "gce"] = Field(
        default="ssh", description="ssh: existing machines. lab: hosts on this workstation. aws, gce: new VMs."
    )
    image: Annotated[str, values.image] | None = Field(
        default=None, description="The image that new machines boot. Changing it replaces every host, one at a time."
    )
    project: CloudName | None = Field(default=None, description="The id of the GCE project.")
    region: CloudName | None = Field(default=None, description="The cloud's region.")
    network: CloudName | None = Field(
        default=None, description="The id of the AWS VPC, or the name of the GCE network, that holds the addresses."
    )
    zones: tuple[CloudName, ...] = Field(
        default=(), description="The GCE zones over which hosts without a `zone` are spread."
    )
    machine_type: CloudName | None = Field(
        default=None, description="The cloud's machine type. Changing it replaces the hosts, one at a time."
    )
    instance_profile: InstanceProfiles = optional(
        InstanceProfiles(), "The AWS instance profiles, by role. A change is made to the running machines."
    )
    metadata_hop_limit: HopLimit | None = optional(
        None, "With 2 or more, every pod on AWS can use its node's instance profile. Default: 1."
    )
    disk_iops: Iops | None = optional(
        None, "The IOPS of each new AWS volume. Default: 3000, or the most that a smaller io1 volume takes."
    )
    external_addresses: fields.Switch = Field(
        default=False, description="Whether each machine has a reserved external address, at which SSH reaches it."
    )
    ssh_keys: tuple[Annotated[str, BeforeValidator(_login_key)], ...] = Field(
        default=(), description="The public keys of all who may log in to the cloud's machines."
    )
    allow_from: tuple[Annotated[str, BeforeValidator(_source_range)], ...] = Field(
        default=(),
        description="The ranges from which the cloud's firewall admits SSH and the API's clients. "
        "GCE's balancer is behind no firewall, so the whole network reaches an endpoint there.",
    )
    disk_type: CloudName | None = Field(
        default=None,
        description="The disk type. Default: gp3, or on GCE pd-ssd, or hyperdisk-balanced for a series that needs it.",
    )
    root_disk_size: _DiskSize = Field(default=40, description="The size of new root disks, in GiB.")
    state_disk_size: _DiskSize = Field(default=20, description="The size of new state disks, in GiB.")
    service_account: ServiceAccount | None = optional(
        None, "The GCE service account of the machines. Changing it replaces the hosts that get it, one at a time."
    )
    project_ssh_keys: fields.Switch | None = optional(
        None,
        "Whether the GCE project's SSH keys log in, with sudo. Default: no, unless ssh.user is not keelwright.",
    )
    os_login: fields.Switch | None = optional(
        None, "Whether the GCE project may turn on OS Login. Default: no, unless ssh.user is not keelwright."
    )
    cloud_controller: Literal["external"] | None = optional(
        None,
        "external: prepare the machines for the cloud's controller manager, which you install as an add-on. "
        "On GCE, changing it replaces the hosts, one at a time.",
    )

    @property
    def is_cloud(self) -> bool:
        return self.type in CLOUDS
