"""The cluster file's section on where machines come from."""

from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, Matching, WholeNumber, text

CLOUDS = ("aws", "gce")
# The `machineType` of a lab host that has a kernel of its own.
LAB_VM = "vm"

cloud_name = Matching("[a-z][-a-z0-9.:]{0,62}", "name in a cloud", "Use lower-case letters, digits and - . : only.")
CloudName = Annotated[str, cloud_name]
_DiskSize = Annotated[int, WholeNumber(10, 16384)]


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
    disk_type: CloudName | None = Field(default=None, description="The disk type. Default: gp3 or pd-ssd.")
    root_disk_size: _DiskSize = Field(default=40, description="The size of new root disks, in GiB.")
    state_disk_size: _DiskSize = Field(default=20, description="The size of new state disks, in GiB.")

    @property
    def is_cloud(self) -> bool:
        return self.type in CLOUDS
