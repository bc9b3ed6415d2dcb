"""Whether a host may take the address or the name that the file gives it. Its state disk says which host it is."""

from ipaddress import IPv4Network

from keelwright.errors import Code, RefusedError
from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.checks.refusals import ANOTHER_MACHINE, ERASE_THE_CLONE, remedy_for
from keelwright.plan.in_maintenance import as_observed
from keelwright.render.builtin_network import has_unfinished_move


def require_movable(record: Record, snapshot: Snapshot, name: str, wanted: Host) -> None:
    """`name` is the host's in the record, and `wanted` has another name or other addresses."""
    _require_cluster_is_ours(record, name)
    if wanted.name != name:
        _require_worker(record.hosts[name].host, wanted)
        _require_no_work_by_name(record, name)
    _require_same_machine(record, snapshot, name, wanted)


def require_same_subnet(spec: ClusterSpec, snapshot: Snapshot, host: Host, wanted: Host) -> None:
    """For a host that has both addresses. Hosts move in turn, and must be neighbours all the while."""
    subnet = IPv4Network((host.address, snapshot.hosts[host.name].facts.prefix_length), strict=False)
    shares_vip = host.is_control_plane and spec.endpoint and spec.vip and not spec.endpoint.interface
    if wanted.address not in subnet and (shares_vip or (host.is_node and spec.network.cni == "builtin")):
        raise RefusedError(
            f"{host.name}: {wanted.address} is outside {subnet}, and "
            f"{'the VIP' if shares_vip else 'the built-in pod network'} needs its nodes on one subnet.",
            f"Choose an address in {subnet}. To move all nodes to another subnet, take their old addresses away "
            "and then apply. The API is down in between.",
            code=Code.ADDRESS_CHANGED,
        )


def _require_cluster_is_ours(record: Record, name: str) -> None:
    if record.stage == Stage.BOOTSTRAP:
        cause, remedy = "the cluster's bootstrap is unfinished", "Or run `keelwright destroy`, and begin again."
    elif record.shares_hosts_with_kubeadm:
        cause, remedy = "the takeover from kubeadm is unfinished", ""
    else:
        return
    raise RefusedError(
        f"{name}: its name and address cannot change while {cause}.",
        f"Put them back, in the file and on the machine, and finish that with `keelwright apply`. {remedy}".strip(),
        code=Code.UNFINISHED,
    )


def _require_no_work_by_name(record: Record, name: str) -> None:
    journal = record.journal
    if name in journal.in_maintenance:
        cause, command = "it is in maintenance", f"maintenance end {name}"
    elif journal.host_operation or has_unfinished_move(record):
        cause, command = "a run that goes from host to host is unfinished", "apply"
    else:
        return
    raise RefusedError(
        f"{name}: it cannot be renamed while {cause}.",
        f"Put its name back, run `keelwright {command}`, and rename it then.",
        code=Code.UNFINISHED,
    )


def _require_worker(host: Host, wanted: Host) -> None:
    if host.roles != (Role.WORKER,):
        remedy = (
            f"Put the name back, and give {host.name} `roles: [worker]`, after adding another host with its roles if "
            "it is the only one. Then rename it, and then give it its roles again, each with an `apply` of its own."
        )
    elif wanted.roles != (Role.WORKER,):
        remedy = "Rename it as a worker, and give it its new roles with another `apply`."
    else:
        return
    raise RefusedError(
        f"{wanted.name}: the machine at {wanted.address} is {host.name}, and only a worker can be renamed.",
        remedy,
        code=Code.WRONG_HOST,
    )


def _require_same_machine(record: Record, snapshot: Snapshot, name: str, wanted: Host) -> None:
    enrolled, state = record.hosts[name], snapshot.hosts.get(name)
    old, new = enrolled.host.address, wanted.address
    give = f"Give the machine that address, or put {enrolled.host.addresses} into the file."
    if state is None:
        unobserved = as_observed(snapshot).unobserved.get(name, snapshot.unobserved[name])
        if record.spec.provider.type == "lab":
            give = f"Run `keelwright lab readdress {name} {new}`, or put {old} into the file."
        raise RefusedError(
            f"{name}: it must answer to move from {old} to {new}: {unobserved.reason}.",
            give if name in snapshot.in_maintenance else remedy_for(snapshot, [name], give),
            code=Code.ADDRESS_CHANGED,
        )
    if state.uid != enrolled.uid:
        found = "is that of a former host of this name" if state.identity else "is blank"
        raise RefusedError(
            f"{name}: the machine at {new} is not the one that was at {old}: its state disk {found}.",
            ANOTHER_MACHINE.format(name=name, address=old),
            code=Code.ADDRESS_CHANGED,
        )
    if name in snapshot.moves.cloned:
        raise RefusedError(
            f"{name}: the machines at {old} and {new} are both {name}, so one is a clone.",
            f"To go on with the one at {new}, power off the one at {old} for good. Else put {old} back into the file. "
            f"{ERASE_THE_CLONE}",
            code=Code.WRONG_HOST,
        )
    if lacking := [each for each in wanted.addresses.texts if each not in state.facts.addresses]:
        raise RefusedError(
            f"{name}: none of its interfaces has the address {lacking[0]}.", give, code=Code.ADDRESS_CHANGED
        )
