"""The steps that only a cloud has."""

from dataclasses import dataclass
from typing import Literal

from keelwright.model.state.cloud_inventory import CloudResource
from keelwright.model.steps import Step

PartName = Literal["firewall", "routes", "balancer", "backend", "login-keys"]


@dataclass(frozen=True, kw_only=True)
class ReconcileCloud(Step):
    action = "reconcile-cloud"
    harmless = True
    part: PartName
    add: tuple[CloudResource, ...] = ()
    remove: tuple[CloudResource, ...] = ()
    # For the part `login-keys`.
    keys: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return self.part


@dataclass(frozen=True, kw_only=True)
class ClearCloud(Step):
    """Delete all that carries the cluster's labels."""

    action = "clear-cloud"
    keep_disks: bool
