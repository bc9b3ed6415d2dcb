"""Steps that go through the Kubernetes API."""

from dataclasses import dataclass

from keelwright.model.reports.effects import NODE, StepEffect, Verb
from keelwright.model.spec.pools import Taint
from keelwright.model.state.kube import KubeObject
from keelwright.model.steps.base import BOOKKEEPING, Effects, HostStep, Step


class Cordon(HostStep, action="cordon"):
    phase = "Draining nodes"
    effects = BOOKKEEPING
    # The containerd minor that the node is being upgraded from. It is stored on the Node, for a run that resumes.
    shim_minor: str | None = None
    # It is for a change of settings that needs a drain. That is stored on the Node too.
    is_for_change: bool = False


class Drain(HostStep, action="drain"):
    """Evict the node's pods, as their disruption budgets allow. Done when they are gone."""

    phase = "Draining nodes"
    # Seconds for the whole drain. With None, it continues for as long as pods keep leaving.
    timeout: int | None = None
    # An evicted CoreDNS answers for 5 s more. Steps that leave containers running, or that wait for it, need not wait.
    awaits_dns: bool = True

    @property
    def effects(self) -> Effects:
        return self.does(Verb.DRAIN)


class DeleteNode(HostStep, action="delete-node"):
    phase = "Deleting Nodes"
    ends_cordon = True

    @property
    def effects(self) -> Effects:
        return self.does(Verb.DELETE, NODE)


@dataclass(frozen=True)
class DesiredNode:
    name: str
    addresses: tuple[str, ...]
    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]
    pod_ranges: tuple[str, ...]
    # Until this is true, a cordon for a containerd upgrade or for a change of settings is not lifted.
    has_new_shims: bool = False
    keeps_cordon: bool = False
    # Of a cloud's machine. Empty: what the Node has of these stays.
    provider_id: str = ""
    machine_labels: tuple[tuple[str, str], ...] = ()


class ConfigureNode(HostStep, action="configure-node"):
    ends_cordon = True
    desired: DesiredNode
    # False if it only registers a new node, or lifts the cordon of a drain.
    is_edit: bool = False
    # What happens to its provider ID, if anything.
    of_machine: str = ""

    @property
    def effects(self) -> Effects:
        if self.of_machine:
            return self.does(Verb.CHANGE, NODE, detail=self.of_machine)
        return self.does(Verb.CHANGE, NODE, detail="labels, taints or cordon") if self.is_edit else BOOKKEEPING


class MoveDns(Step, action="move-dns"):
    """Cordon nodes that are off, and delete their CoreDNS pods so that these are recreated elsewhere."""

    away_from: tuple[str, ...]

    @property
    def effects(self) -> Effects:
        return self.does(Verb.DELETE, "CoreDNS pods on fenced hosts")


class ApplyObjects(Step, action="apply-objects"):
    """Apply and delete Keelwright's own Kubernetes objects, which are given by API path."""

    apply: tuple[tuple[str, KubeObject], ...]
    delete: tuple[str, ...] = ()
    # The objects whose hand edits may be discarded, by kind and name.
    overwrite: frozenset[str] = frozenset()

    @property
    def effects(self) -> Effects:
        deleted = (StepEffect(Verb.DELETE, _name_at(path)) for path in self.delete)
        return (*(self.does(Verb.CHANGE, "role bindings and DNS objects") if self.apply else ()), *deleted)


class RollOutDns(ApplyObjects, action="roll-out-dns"):
    """Change CoreDNS's ConfigMap and Deployment, once a canary pod has shown that the result works."""

    phase = "Rolling out CoreDNS"
    # The nodes that may run the canary.
    nodes: tuple[str, ...]

    @property
    def effects(self) -> Effects:
        return self.does(Verb.RESTART, "CoreDNS pods", detail="after a canary pod")


def _name_at(path: str) -> str:
    """As kubectl takes it, such as configmaps/coredns."""
    return "/".join(path.split("/")[-2:])
