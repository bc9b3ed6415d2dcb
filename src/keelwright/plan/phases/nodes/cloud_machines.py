"""What a cloud's machines and their Nodes get beyond the firewall: a provider ID, labels, and no project logins."""

from collections.abc import Iterator

from keelwright.model import services as named
from keelwright.model.machines import login_blocks
from keelwright.model.state.cloud_inventory import LOGIN_BLOCKS, OS_LOGIN, PROJECT_KEYS, CloudInventory, Metadata
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Stage
from keelwright.model.steps import DesiredNode, Step
from keelwright.model.steps.cloud import ReconcileCloud
from keelwright.plan.context import PlanContext
from keelwright.plan.phases.baseline import unhealthy_hosts
from keelwright.plan.recording import recorded
from keelwright.render.objects.cloud_node import names_other_machine, with_machine
from keelwright.render.objects.node import was_made_by_us

_LOGINS = {PROJECT_KEYS: "the project's SSH keys", OS_LOGIN: "the project's OS Login"}


def takes_new_defaults(context: PlanContext) -> bool:
    """Only in the first plan of an `apply`, which shows them, and never in a repair."""
    current, etcd = recorded(context.snapshot), context.snapshot.etcd
    if not (current and current.stage == Stage.SETTLED and context.record.journal.history[-1].command == "apply"):
        return False
    return not (etcd.alarms or etcd.damaged or etcd.undecided or unhealthy_hosts(current, context.snapshot))


def with_cloud_machine(
    context: PlanContext, desired: DesiredNode, live: KubeObject | None, *, may_add: bool
) -> DesiredNode:
    """Without `may_add`, a Node that an earlier Keelwright made for a machine that still runs is left as it is."""
    inventory, spec, name = context.snapshot.inventory, context.record.spec, desired.name
    if inventory is None or name not in inventory.instances:
        return desired
    is_new = not (live and was_made_by_us(live) and context.hosts[name].unit(named.KUBELET).manifest)
    if not (is_new or may_add or spec.provider.cloud_controller or (live and live["spec"].get("providerID"))):
        return desired
    return with_machine(desired, spec.provider, inventory.instances[name])


def change_of_id(live: KubeObject | None, desired: DesiredNode) -> tuple[str, str]:
    """The reason and the effect, as a plan shows them. Both are empty if the Node's provider ID stays."""
    if live and names_other_machine(live, desired):
        return "its Node names a machine that is gone", "created again for the new machine; a running kubelet restarts"
    if live and desired.provider_id and not live["spec"].get("providerID"):
        return "its Node has no provider ID", "provider ID, and labels for the machine type, region and zone"
    return "", ""


def login_steps(context: PlanContext, inventory: CloudInventory) -> Iterator[Step]:
    """The guest agent follows a change of metadata at once, so no machine restarts."""
    spec, current = context.record.spec, recorded(context.snapshot)
    may_add, settings = takes_new_defaults(context), spec.provider
    written = {PROJECT_KEYS: settings.project_ssh_keys, OS_LOGIN: settings.os_login}
    for name in sorted(inventory.instances.keys() & context.in_file.keys()):
        host = context.in_file[name]
        before = login_blocks(current.spec, current.spec.provider, host) if current else {}
        add, remove = [], []
        for key, value in login_blocks(spec, settings, host).items():
            block, is_asked_for = Metadata(name, key, LOGIN_BLOCKS[key]), written[key] is False or before.get(key) == ""
            if not value and block in inventory.resources:
                remove.append(block)
            elif value and block not in inventory.resources and (may_add or is_asked_for):
                add.append(block)
        changes = [f"stop logins through {_LOGINS[each.key]}" for each in add]
        changes += [f"allow logins through {_LOGINS[each.key]}" for each in remove]
        if changes:
            reason = "; ".join(changes)
            yield ReconcileCloud(host=name, reason=reason, part="metadata", add=tuple(add), remove=tuple(remove))
