"""The cluster file that `lab up` writes."""

import json
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path
from typing import Self

from keelwright.errors import InputError
from keelwright.model.catalog.versions import NEWEST_KUBERNETES
from keelwright.model.spec.cluster import ClusterSpec, Role
from keelwright.model.spec.provider import LAB_VM

# The last byte of each address. .100 to .199 stay free for hosts and endpoints that the user adds.
VIP = 10
CONTROL_PLANES = range(11, 20)
ETCD_HOSTS = range(21, 30)
WORKERS = (*range(31, 100), *range(200, 255))


@dataclass(frozen=True)
class Shape:
    name: str = "lab"
    control_planes: int = 3
    workers: int = 1
    vm_workers: int = 0
    etcd: int = 0
    kubernetes: str = NEWEST_KUBERNETES
    image: str | None = None

    @classmethod
    def of(cls, spec: ClusterSpec) -> Self:
        types = [host.machine_type for host in spec.hosts if host.roles == (Role.WORKER,)]
        return cls(
            name=spec.name,
            control_planes=len(spec.control_planes),
            workers=types.count(None),
            vm_workers=types.count(LAB_VM),
            etcd=sum(host.is_etcd and not host.is_control_plane for host in spec.hosts),
            kubernetes=spec.kubernetes.version,
            image=spec.provider.image,
        )

    def check(self) -> None:
        for flag, count, least, most in (
            ("--control-planes", self.control_planes, 1, len(CONTROL_PLANES)),
            ("--workers", self.workers, 0, len(WORKERS)),
            ("--vm-workers", self.vm_workers, 0, len(WORKERS) - self.workers),
            ("--etcd", self.etcd, 0, len(ETCD_HOSTS)),
        ):
            if not least <= count <= most:
                raise InputError(f"{flag}: a lab cannot have {count}.", f"Give a number from {least} to {most}.")


def cluster_file(shape: Shape, subnet: IPv4Network, login_key: Path) -> str:
    control_plane_roles = ["control-plane"]
    if not shape.etcd:
        control_plane_roles.append("etcd")
    if not shape.workers + shape.vm_workers:
        control_plane_roles.append("worker")
    hosts = "".join(
        f"  - {{name: {prefix}{number}, address: {subnet[last]}, roles: [{', '.join(roles)}]{more}}}\n"
        for prefix, addresses, roles, more in (
            ("cp", CONTROL_PLANES[: shape.control_planes], control_plane_roles, ""),
            ("etcd", ETCD_HOSTS[: shape.etcd], ["etcd"], ""),
            ("w", WORKERS[: shape.workers], ["worker"], ""),
            ("vm", WORKERS[shape.workers :][: shape.vm_workers], ["worker"], f", machineType: {LAB_VM}"),
        )
        for number, last in enumerate(addresses, start=1)
    )
    return f"""\
# A lab cluster. Edit this file and run `keelwright apply`; a host added here is created for you.
# {subnet[100]} to {subnet[199]} are free.
apiVersion: keelwright/v1
kind: Cluster
name: {_text(shape.name)}
provider: {{type: lab{f", image: {_text(shape.image)}" if shape.image else ""}}}
artifacts: {{source: packages}}
kubernetes:
  version: {_text(shape.kubernetes)}
endpoint:
  address: {subnet[VIP]}
ssh:
  user: root
  identityFile: {_text(str(login_key))}
hosts:
{hosts}"""


def _text(value: str) -> str:
    """Quoted only where YAML could take it for something else."""
    plain = value.replace(".", "").isdigit() and value.count(".") == 2
    plain |= value[:1].isalpha() and value.replace("-", "").isalnum() and value not in ("true", "false", "null")
    return value if plain else json.dumps(value)
