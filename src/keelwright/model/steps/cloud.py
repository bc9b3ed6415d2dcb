"""Steps that manage the cloud resources around the machines."""

from typing import Literal

from keelwright.model.reports.effects import MACHINE, STATE_DISK, StepEffect, Verb
from keelwright.model.state.cloud_inventory import CloudResource
from keelwright.model.steps.base import Effects, Step

PartName = Literal["firewall", "routes", "balancer", "backend", "login-keys", "metadata", "instance"]


class ReconcileCloud(Step, action="reconcile-cloud"):
    phase = "Updating cloud resources"
    harmless = True
    part: PartName
    add: tuple[CloudResource, ...] = ()
    remove: tuple[CloudResource, ...] = ()
    # For the part `login-keys`.
    keys: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return self.part

    @property
    def effects(self) -> Effects:
        removed = (StepEffect(Verb.DELETE, f"cloud {self.part} entry {each}", self.host) for each in self.remove)
        return (*self.does(Verb.CHANGE, f"cloud {self.part}"), *removed)


class ClearCloud(Step, action="clear-cloud"):
    """Delete every resource that carries the cluster's labels."""

    phase = "Deleting cloud resources"
    is_irreversible = True
    keep_disks: bool
    # The hosts that were seen to have one, for the plan to name.
    machines: tuple[str, ...] = ()
    disks: tuple[str, ...] = ()

    @property
    def effects(self) -> Effects:
        machines = (StepEffect(Verb.DELETE, MACHINE, name) for name in self.machines)
        disks = (StepEffect(Verb.DELETE, STATE_DISK, name) for name in self.disks if not self.keep_disks)
        return (*machines, *disks, *self.does(Verb.DELETE, "cloud resources"))
