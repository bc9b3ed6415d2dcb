"""From an inventory's hosts to the cluster's: their names, addresses and SSH settings."""

import re
from collections.abc import Sequence

from keelwright.errors import InputError
from keelwright.importers import syntax
from keelwright.importers.ansible import containerd, groups, jumps, kubelet, variables
from keelwright.importers.ansible.inventory import Inventory, InventoryHost
from keelwright.importers.ansible.roles import Roles, is_bastion
from keelwright.importers.choices import option
from keelwright.importers.machines import Machine, give_valid_names
from keelwright.importers.source import Findings, some
from keelwright.model.spec.cluster import Role
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, one_line, text


def machines(inventory: Inventory, roles: Roles, addresses: Sequence[str], findings: Findings) -> list[Machine]:
    members = [host for host in inventory if host.name in roles]
    found = {host.name: _machine(host, roles[host.name], findings) for host in members}
    _put_jumps(inventory, found, findings)
    # The notes call a host by its new name, so --address must know that too.
    by_any_name = {machine.name: machine for machine in found.values()}
    give_valid_names(list(found.values()), findings)
    by_any_name |= found | {machine.name: machine for machine in found.values()}
    for written in addresses:
        name, address = option("--address", written, _name_and_address)
        if name not in by_any_name:
            raise InputError(f"--address {written!r}: No such host has a role.", f"Choose from {some(found)}.")
        by_any_name[name].address = address
    if guessed := [host.name for host in members if _is_guess(found[host.name], host)]:
        findings.assumed.append(f"Without `ip`, the cluster uses the address that SSH does: {some(guessed)}.")
    for machine in found.values():
        if machine.ssh.get("host") == machine.address:
            machine.ssh.pop("host", None)
    return list(found.values())


def _put_jumps(inventory: Inventory, found: dict[str, Machine], findings: Findings) -> None:
    """A host's own SSH options win over the bastion, as they do in Kubespray."""
    bastions = [host for host in inventory if is_bastion(host) and (host.name not in found or "bastion" in host.groups)]
    through: list[jumps.Hop] = []
    if bastions:
        if "host" in (login := _ssh(bastions[0], findings)):
            through = [login]
            findings.assumed.append(f"SSH reaches the hosts through {bastions[0].name}.")
        if unused := [host.name for host in bastions[len(through) :] if host.name not in found]:
            findings.warn(f"These bastions are not in the file: {some(unused)}. To use one, name it in ssh.jump.")
    for host in inventory:
        if host.name in found and (hops := jumps.from_options(host) or ([] if host in bastions[:1] else through)):
            found[host.name].ssh["jump"] = jumps.written(hops)


def _is_guess(machine: Machine, host: InventoryHost) -> bool:
    is_from_ssh = host.find(variables.SSH_HOST) is not None and machine.ssh.get("host") == machine.address
    return is_from_ssh and syntax.is_address(machine.address or "") and not _own_address(host)


def _name_and_address(written: str) -> tuple[str, str]:
    name, equals, address = written.partition("=")
    if not equals:
        raise FieldError("This is not of the form HOST=ADDRESS.", "Write one such as cp1=192.0.2.11.")
    return name, syntax.address(address)


def _machine(host: InventoryHost, roles: set[Role], findings: Findings) -> Machine:
    ssh = _ssh(host, findings)
    target = str(ssh.get("host", ""))
    # A forwarded port, as Vagrant's, says nothing about where the other hosts find this one.
    is_local = target == "localhost" or target.startswith("127.")
    address = _own_address(host) or (None if is_local else target or None)
    machine = Machine(host.read(variables.NODE_NAME, one_line) or host.name, address, roles, ssh=ssh)
    labels, taints = host.find(variables.LABELS), host.find(variables.TAINTS)
    machine.groups, machine.sysctls = _pool_groups(host), kubelet.sysctls_of(host)
    if roles == {Role.ETCD}:
        return machine
    machine.kubelet = kubelet.kubelet_of(host, is_control_plane=Role.CONTROL_PLANE in roles)
    machine.containerd = containerd.containerd_of(host, findings)
    machine.ipv6_address = host.read(variables.IPV6_ADDRESS, syntax.ipv6_address)
    for key, label in labels.entries().items() if labels else ():
        if (value := label.read(values.label_value) if label.given else "") is not None:
            machine.labels[key] = value
    machine.taints = [taint for item in (taints.items() if taints else ()) if (taint := item.read(one_line))]
    return machine


def _pool_groups(host: InventoryHost) -> frozenset[str]:
    """A name that says no more than a role, or than that the hosts are in the cluster, is none for a pool."""
    return frozenset(group for group in host.groups if groups.qualifiers_of(group))


def _own_address(host: InventoryHost) -> str | None:
    """Components bind the address, so `ip`, which an interface has, wins over `access_ip`, which may be NAT's."""
    own, access = (host.read(names, syntax.address) for names in (variables.OWN_ADDRESS, variables.ACCESS_ADDRESS))
    if own and access not in (None, own) and (value := host.find(variables.ACCESS_ADDRESS)):
        value.leave_out("the hosts must reach each other at `ip`")
    return own or access


def _ssh(host: InventoryHost, findings: Findings) -> dict[str, object]:
    user, target = None, None
    if host.find(variables.SSH_HOST):
        user, target = host.read(variables.SSH_HOST, _user_and_host) or (None, None)
    elif re.fullmatch(values.SSH_HOST, host.name):
        target = host.name
    connection = host.find(variables.CONNECTION)
    if connection and not re.search("ssh|smart|paramiko", connection.read(text) or "ssh"):
        connection.leave_out("every host is reached over SSH")
    key = host.read(variables.SSH_KEY, _key_file)
    if key and not key.startswith(("/", "~")):
        findings.assumed.append(f"The key {key} is found from the cluster file's folder.")
    settings = {
        "host": target,
        "port": host.read(variables.SSH_PORT, values.port) or host.port,
        "user": host.read(variables.SSH_USER, values.ssh_user) or user,
        "identityFile": key,
    }
    return {name: value for name, value in settings.items() if value}


def _user_and_host(value: object) -> tuple[str | None, str]:
    user, _, host = text(value).rpartition("@")
    if re.fullmatch("[0-9.]+", host):
        syntax.address(host)
    return values.ssh_user(user) if user else None, values.ssh_host(host)


def _key_file(value: object) -> str:
    if "PRIVATE KEY" in text(value):
        raise FieldError("This is a key, not the path of one.", "Save it to a file, and name that.")
    return values.local_path(value)
