"""Gives an inventory's hosts their roles, from their groups and from --role."""

from collections.abc import Sequence
from pathlib import Path

from keelwright.errors import InputError
from keelwright.importers.ansible import groups
from keelwright.importers.ansible.inventory import Inventory, InventoryHost
from keelwright.importers.choices import option
from keelwright.importers.source import Findings, some
from keelwright.model.spec.cluster import Role, role_named
from keelwright.model.spec.syntax.scalars import FieldError, nearest

Roles = dict[str, set[Role]]


def roles_of(inventory: Inventory, options: Sequence[str], path: Path, findings: Findings) -> Roles:
    """The roles of each host that has any. Each of `options` is NAME=ROLES, of a group or a host."""
    names = frozenset().union(*(host.groups for host in inventory))
    of_groups, of_hosts = _chosen(inventory, options)
    roles: Roles = {host.name: set() for host in inventory}
    for host in inventory:
        roles[host.name].update(*(of_groups.get(group, ()) for group in _all_groups(host)))
    mapped = {role for each in (*of_groups.values(), *of_hosts.values()) for role in each}
    _by_words(inventory, names - of_groups.keys(), mapped, roles, findings)
    roles |= of_hosts
    if not any(Role.CONTROL_PLANE in held for held in roles.values()):
        listed = some(sorted(names), 30) or "none"
        raise InputError(
            f"In {path}, no group has control-plane nodes. The groups with hosts are: {listed}.",
            "Pass --role NAME=control-plane with the name of their group, or once for each such host.",
        )
    if not any(Role.WORKER in held for held in roles.values()):
        findings.assumed.append("No group names workers, so the control-plane nodes run workloads.")
        for held in roles.values():
            held.update([Role.WORKER] if Role.CONTROL_PLANE in held else [])
    unplaced = (host for host in inventory if not roles[host.name] and host.name not in of_hosts)
    _warn_of([host for host in unplaced if of_groups.keys().isdisjoint(_all_groups(host))], roles, inventory, findings)
    return {name: held for name, held in roles.items() if held}


def is_bastion(host: InventoryHost) -> bool:
    return any(map(groups.is_bastion, (host.name.partition(".")[0], *host.groups)))


def _all_groups(host: InventoryHost) -> frozenset[str]:
    return frozenset(("all", *(host.groups or ["ungrouped"])))


def _chosen(inventory: Inventory, options: Sequence[str]) -> tuple[Roles, Roles]:
    """For groups, and for hosts."""
    group_names, host_names = frozenset().union(*map(_all_groups, inventory)), {host.name for host in inventory}
    of_groups: Roles = {}
    of_hosts: Roles = {}
    for written in options:
        name, roles = option("--role", written, _name_and_roles)
        if name not in group_names | host_names:
            meant = nearest(name, sorted(group_names | host_names), 0.7)
            remedy = f"Did you mean `{meant}`?" if meant else f"Choose from {some(sorted(group_names), 30)}."
            raise InputError(f"--role {written!r}: No host, and no group with hosts, has this name.", remedy)
        (of_groups if name in group_names else of_hosts).setdefault(name, set()).update(roles)
    return of_groups, of_hosts


def _name_and_roles(written: str) -> tuple[str, set[Role]]:
    name, equals, listed = written.partition("=")
    if not equals:
        raise FieldError("This is not of the form NAME=ROLES.", "Write one such as storage=worker, or lb=none.")
    return name, set() if listed == "none" else {role_named(role.strip()) for role in listed.split(",")}


def _by_words(inventory: Inventory, names: frozenset[str], mapped: set[Role], roles: Roles, findings: Findings) -> None:
    """`mapped` are the roles that --role gives, beside which a vague name counts as little as beside a plain one."""
    chosen = {
        role: [
            name
            for name in groups.strongest(names, role)
            if role not in mapped or groups.meaning_of(name)[role] > groups.Strength.VAGUE
        ]
        for role in Role
    }
    # Without a group of agents beside it, `servers` is every machine.
    if not chosen[Role.WORKER]:
        chosen[Role.CONTROL_PLANE] = [name for name in chosen[Role.CONTROL_PLANE] if name.lower() != "servers"]
    for host in inventory:
        roles[host.name].update(role for role in Role if not host.groups.isdisjoint(chosen[role]))
    # Beside `workers`, `gpu_nodes` adds the hosts that have no role yet.
    likely = {name for name in names if groups.meaning_of(name).get(Role.WORKER) is groups.Strength.LIKELY}
    for host in inventory:
        if not roles[host.name] and (own := host.groups & likely):
            roles[host.name].add(Role.WORKER)
            chosen[Role.WORKER] += sorted(own)
    for role, listed in chosen.items():
        if listed:
            findings.assumed.append(f"The role {role} goes to the hosts in {some(listed)}. --role says otherwise.")
        elif similar := next((name for name in sorted(names) if nearest(name, [role.value], 0.75)), None):
            findings.assumed.append(f"The group {similar} is not a misspelt {role}.")
    if chosen[Role.WORKER] and any("server" in groups.words_of(name) for name in chosen[Role.CONTROL_PLANE]):
        findings.assumed.append(
            "The servers run no workloads, unlike in k3s and RKE2. Give them the role worker to allow it."
        )


def _warn_of(hosts: list[InventoryHost], roles: Roles, inventory: Inventory, findings: Findings) -> None:
    """One line for each group that holds only such hosts, so that its option changes no other host."""
    mixed = frozenset().union(*(host.groups for host in inventory if roles[host.name]))
    by_name: dict[str, list[str]] = {}
    for host in hosts:
        if not is_bastion(host):
            by_name.setdefault(min(host.groups - mixed, default=""), []).append(host.name)
    for group, names in sorted(by_name.items()):
        name, which = (group, f"the hosts of {group}") if group else (names[0], "these hosts")
        each = "" if group or len(names) == 1 else ", and likewise for the others"
        findings.warn(
            f"No group gives a role to {which}, so they are not in the file: {some(names, 50)}. "
            f"Pass --role {name}=worker or other roles, or --role {name}=none{each}."
        )
