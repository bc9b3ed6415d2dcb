"""The values of the provider's fields that only AWS has."""

from typing import Annotated

from keelwright.model.spec.pools import optional
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax.scalars import Matching, WholeNumber

iops = WholeNumber(100, 256_000)
Iops = Annotated[int, iops]
HopLimit = Annotated[int, WholeNumber(1, 64)]
_ProfileName = Annotated[
    str,
    Matching(
        "[-A-Za-z0-9_+=,.@]+",
        "name of an instance profile",
        "Write its name, which is the part of its ARN after the last slash.",
        128,
    ),
]


class InstanceProfiles(Section):
    control_plane: _ProfileName | None = optional(None, "The profile of control-plane nodes, whatever else they are.")
    worker: _ProfileName | None = optional(None, "The profile of the other nodes.")
    etcd: _ProfileName | None = optional(None, "The profile of hosts that only run etcd.")
