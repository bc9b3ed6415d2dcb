"""Rules for the hosts' names, addresses, roles, labels and taints."""

from collections.abc import Iterator
from ipaddress import IPv4Address

from keelwright.config.draft import Draft, Mistake, field_path
from keelwright.model import dual_stack
from keelwright.model.spec.cluster import Role, role_named
from keelwright.model.spec.provider import CLOUDS
from keelwright.model.spec.syntax import values as syntax
from keelwright.model.spec.syntax.scalars import boolean, text

_ZONE_LABEL = "topology.kubernetes.io/zone"


def check(file: Draft) -> Iterator[Mistake]:
    hosts = file["hosts"].items()
    yield from _repeated_identities(hosts)
    members = [host for host in hosts if not is_spare(host)]
    yield from _missing_roles(file, members)
    yield from _spares(file, hosts)
    if file["endpoint"].absent and sum(Role.CONTROL_PLANE in (roles(host) or ()) for host in members) > 1:
        yield file["endpoint"].mistake(
            "A cluster with more than one control-plane node needs an endpoint.",
            "Add `endpoint: {address: ...}` with a free address in the control-plane nodes' subnet.",
        )
    if file["ssh"]["host"].given and len(hosts) > 1:
        yield file["ssh"]["host"].mistake(
            "With this, SSH would connect to the same machine for every host.",
            "Move it to that host's own `ssh`.",
            file["hosts"],
        )
    for host in hosts:
        yield from _node_settings(host)
        yield from repeated_taints(host)


def roles(host: Draft) -> set[Role] | None:
    """None unless all of them are valid."""
    named = [item.read(role_named) for item in host["roles"].items()]
    return {role for role in named if role} if named and all(named) else None


def is_spare(host: Draft) -> bool:
    return bool(host["spare"].read(boolean))


def _spares(file: Draft, hosts: list[Draft]) -> Iterator[Mistake]:
    for spare in filter(is_spare, hosts):
        if (provider := file["provider"]["type"]).read(text) in CLOUDS:
            message = "A cloud makes a new machine in a dead host's place, so it has no use for a spare."
            yield spare["spare"].mistake(message, "Remove the host.", provider)


def ipv4_at(field: Draft) -> IPv4Address | None:
    return field.read(lambda written: dual_stack.addresses(written).v4)


def title(host: Draft) -> str:
    name = host["name"].read(syntax.host_name)
    return f"host {name}" if name else field_path(host.at)


def _repeated_identities(hosts: list[Draft]) -> Iterator[Mistake]:
    names: dict[str, Draft] = {}
    addresses: dict[object, Draft] = {}
    for host in hosts:
        name = host["name"].read(syntax.host_name)
        if name and (first := names.setdefault(name, host)) is not host:
            message = f"{field_path(first.at)} is already named {name}."
            yield host["name"].mistake(message, "Give each host a unique name.", first)
        address = ipv4_at(host["address"])
        if address and (first := addresses.setdefault(address, host)) is not host:
            message = f"{address} is already the address of {title(first)}."
            yield host["address"].mistake(message, "List each machine once, with all of its roles.", first["address"])


def _missing_roles(file: Draft, hosts: list[Draft]) -> Iterator[Mistake]:
    held = [roles(host) for host in hosts]
    if not isinstance(file["hosts"].written, list) or None in held:
        return
    for role in (Role.CONTROL_PLANE, Role.ETCD) if file["etcd"]["external"].absent else (Role.CONTROL_PLANE,):
        if not any(role in (host_roles or ()) for host_roles in held):
            remedy = "Give it to at least one host" + " that is no spare" * (len(hosts) < len(file["hosts"].items()))
            yield file["hosts"].mistake(f"No host has the role {role}.", f"{remedy}.")


def _node_settings(host: Draft) -> Iterator[Mistake]:
    if roles(host) == {Role.ETCD}:
        for field, what in (("labels", "labels"), ("taints", "taints"), ("kubelet", "these settings")):
            if host[field].names() or host[field].items():
                yield host[field].mistake(
                    f"A host with only the etcd role runs no kubelet, so it has no node to take {what}.",
                    "Remove them, or add the worker role.",
                    host["roles"],
                )
    zone, label = host["zone"].read(syntax.zone), host["labels"][_ZONE_LABEL].read(syntax.label_value)
    if zone and label is not None and zone != label:
        yield host["zone"].mistake(
            f"The label {_ZONE_LABEL} names another zone.", "Remove the label.", host["labels"][_ZONE_LABEL]
        )


def repeated_taints(host: Draft) -> Iterator[Mistake]:
    seen: dict[tuple[str, str], Draft] = {}
    for taint in host["taints"].items():
        parts = Draft(taint.read(syntax.taint_fields))
        key, effect = parts["key"].read(syntax.label_key), parts["effect"].read(text)
        if key and effect and (first := seen.setdefault((key, effect), taint)) is not taint:
            message = f"{field_path(first.at)} already has the key {key} and this effect."
            yield taint.mistake(message, "Keep one of the two.", first)
