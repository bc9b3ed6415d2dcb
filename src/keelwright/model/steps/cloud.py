"""Steps that manage the cloud resources around the machines."""

from typing import Literal

from keelwright.model.state.cloud_inventory import CloudResource
from keelwright.model.steps.base import Step

PartName = Literal["firewall", "routes", "balancer", "backend", "login-keys"]


class ReconcileCloud(Step, action="reconcile-cloud"):
    harmless = True
    part: PartName
    add: tuple[CloudResource, ...] = ()
    remove: tuple[CloudResource, ...] = ()
    # For the part `login-keys`.
    keys: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return self.part


class ClearCloud(Step, action="clear-cloud"):
    """Delete every resource that carries the cluster's labels."""

    keep_disks: bool
