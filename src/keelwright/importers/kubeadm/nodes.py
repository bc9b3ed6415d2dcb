"""The hosts that the file or the command line names."""

from collections.abc import Sequence
from typing import NamedTuple

from keelwright.errors import InputError
from keelwright.importers import syntax
from keelwright.importers.choices import option
from keelwright.importers.kubeadm.documents import Documents
from keelwright.importers.kubeadm.flags import Flags, flags_in
from keelwright.importers.machines import Machine, node_name
from keelwright.importers.outline import Outline
from keelwright.importers.source import Value, some
from keelwright.model.spec.cluster import Role, role_named
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, one_line, text

_CONTROL_PLANE_TAINTS = tuple(f"node-role.kubernetes.io/{role}:NoSchedule" for role in ("control-plane", "master"))
# What `kubeadm config print` leaves for the user to fill in.
_PLACEHOLDER_NAME, _PLACEHOLDER_ADDRESS = "node", "1.2.3.4"


class Registration(NamedTuple):
    """One document's remaining kubelet flags, and the hosts that they are for."""

    flags: Flags
    machines: list[Machine]


def put(outline: Outline, file: Documents, hosts: Sequence[str]) -> list[Registration]:
    documents = [(file.init, file.init["localAPIEndpoint"], True)] if file.init.given else []
    documents += [(join, join["controlPlane"]["localAPIEndpoint"], join["controlPlane"].given) for join in file.joins]
    registrations, nameless = [], []
    for document, api, is_control_plane in documents:
        section = document["nodeRegistration"]
        if (socket := section["criSocket"].read(text)) and "containerd" not in socket:
            section["criSocket"].leave_out("the container runtime is containerd")
        registrations.append(registration := Registration(flags_in(section["kubeletExtraArgs"]), []))
        if machine := _machine(section, api, registration.flags, is_control_plane):
            outline.machines.append(machine)
            registration.machines.append(machine)
        else:
            nameless.append((section, registration, is_control_plane))
        if port := api["bindPort"].read(values.port):
            if outline.get("kubernetes.apiServer.port") not in (None, port):
                api["bindPort"].refuse(
                    "Another control-plane node has a different port.", "Give all API servers the same one."
                )
            outline.put("kubernetes.apiServer.port", port)
    described = len(outline.machines)
    _add_hosts_from_options(outline, hosts)
    workers = [each for each in outline.machines[described:] if each.roles == {Role.WORKER}]
    is_template = bool(workers) and sum(not is_control_plane for *_, is_control_plane in nameless) == 1
    for section, registration, is_control_plane in nameless:
        labels = registration.flags.pop("node-labels", [])
        if is_template and not is_control_plane:
            outline.findings.assumed.append(f"{section} names no host, and is meant for the workers from --host.")
            registration.machines.extend(workers)
            for worker in workers:
                _label_and_taint(worker, labels, section["taints"])
        else:
            for field in (*labels, section["taints"]):
                field.leave_out("its document names no host")
            role = Role.CONTROL_PLANE if is_control_plane else Role.WORKER
            if not any(role in each.roles for each in outline.machines[described:]):
                outline.findings.warn(
                    f"The document at {section.file}:{section.node.line} names no host, so its node is left out. "
                    f"Pass --host NAME=ADDRESS:{role}."
                )
    return registrations


def _machine(registration: Value, api: Value, flags: Flags, is_control_plane: bool) -> Machine | None:
    name = registration["name"].read(one_line)
    for override in flags.pop("hostname-override", ()):
        name = override.read(one_line) or name
    address = ipv6_address = None
    for field in (api["advertiseAddress"], *flags.pop("node-ip", ())):
        written, ipv6 = syntax.halves(field)
        ipv6_address = field.standing_for(ipv6).read(syntax.ipv6_address) if ipv6 else ipv6_address
        if written == _PLACEHOLDER_ADDRESS:
            name = None if name == _PLACEHOLDER_NAME else name
        elif address and written not in (None, address):
            field.leave_out("a host has one address, and the API server's was taken")
        elif written not in (None, "0.0.0.0"):
            address = _address(field, written)
    if not (name := name or address):
        return None
    machine = Machine(
        name, address, {Role.CONTROL_PLANE if is_control_plane else Role.WORKER}, ipv6_address=ipv6_address
    )
    _label_and_taint(machine, flags.pop("node-labels", []), registration["taints"])
    # Keelwright creates the Node, so the kubelet would not apply them.
    for field in flags.pop("register-with-taints", ()):
        machine.taints += filter(None, (each.strip() for each in (field.read(one_line) or "").split(",")))
    return machine


def _label_and_taint(machine: Machine, labels: list[Value], listed: Value) -> None:
    is_control_plane = Role.CONTROL_PLANE in machine.roles
    for field in labels:
        machine.labels |= field.read(_labels) or {}
    taints = [_taint(item) for item in listed.items()]
    machine.taints = [taint for taint in taints if not is_control_plane or taint not in _CONTROL_PLANE_TAINTS]
    # Any list, even an empty one, replaces the taint that kubeadm gives a control-plane node.
    if is_control_plane and listed.given and machine.taints == taints:
        machine.roles.add(Role.WORKER)


def _address(field: Value, written: str | None) -> str | None:
    return field.read(lambda _: syntax.address(written))


def _labels(value: object) -> dict[str, str]:
    pairs = (pair.strip().partition("=") for pair in text(value).split(",") if pair.strip())
    return {values.label_key(key): values.label_value(label) for key, _, label in pairs}


def _taint(item: Value) -> str:
    key, value = item["key"].read(values.label_key), item["value"].read(values.label_value)
    effect = item["effect"].read(one_line)
    if not (key and effect) or item.entries().keys() - {"key", "value", "effect", "timeAdded"}:
        item.refuse("This is not a whole taint.", "Give it `key`, `effect` and perhaps `value`, and nothing else.")
    return f"{key}={value}:{effect}" if value else f"{key}:{effect}"


def _add_hosts_from_options(outline: Outline, hosts: Sequence[str]) -> None:
    unclaimed, presumed, names = list(outline.machines), [], set()
    for written in hosts:
        name, address, roles = option("--host", written, _host)
        if name in names:
            raise InputError(f"--host names {name} twice.", "Give each host once, with all of its roles.")
        names.add(name)
        matches = [each for each in unclaimed if name in (each.name.lower(), node_name(each.name))]
        if matches := matches or [each for each in unclaimed if each.address == address]:
            unclaimed.remove(machine := matches[0])
            machine.name, machine.address, machine.roles = name, address, roles or machine.roles
        else:
            outline.machines.append(Machine(name, address, roles or {Role.CONTROL_PLANE}))
            presumed += [] if roles else [name]
    if presumed:
        outline.findings.assumed.append(f"Hosts given without roles are control-plane nodes: {some(presumed)}.")


def _host(written: str) -> tuple[str, str, set[Role]]:
    name, equals, rest = written.partition("=")
    if not equals:
        raise FieldError("This is not of the form NAME=ADDRESS[:ROLES].", "Write one such as w1=192.0.2.21:worker.")
    address, colon, roles = rest.partition(":")
    named = {role_named(role.strip()) for role in roles.split(",")} if colon else set()
    return values.host_name(name), syntax.address(address), named
