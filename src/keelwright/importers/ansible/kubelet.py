"""From Kubespray's variables to a host's kubelet settings and sysctls."""

import re
from typing import Any

from keelwright.importers.ansible import variables
from keelwright.importers.ansible.inventory import InventoryHost
from keelwright.importers.kubeadm.components import kubelet_flags, kubelet_settings
from keelwright.importers.kubeadm.flags import Flags
from keelwright.importers.source import Value
from keelwright.model.mappings import merged
from keelwright.model.spec import kernel
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, Unquoted, boolean, json_value, one_line


def kubelet_of(host: InventoryHost, *, is_control_plane: bool) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for name, path in variables.KUBELET_SETTINGS.items():
        # Some have a variant for control-plane nodes.
        names = (variables.OF_CONTROL_PLANES.get(name, name), name) if is_control_plane else (name,)
        if (value := host.find(names)) and (setting := _setting(value, path)) is not None:
            key, _, inner = path.partition(".")
            config = merged(config, {key: {inner: setting} if inner else setting})
    # Kubespray lets pods swap only where the kubelet tolerates swap.
    if config.get("failSwapOn") is False and (behaviour := host.read(variables.SWAP, one_line)):
        config["memorySwap"] = {"swapBehavior": behaviour}
    if gates := next((each for name in variables.FEATURE_GATES if (each := _items(host, name))), None):
        config |= {"featureGates": read} if (read := dict(filter(None, (each.read(_gate) for each in gates)))) else {}
    for name in variables.KUBELET_CONFIG[: 1 if is_control_plane else 2]:
        if value := host.find((name,)):
            config = merged(config, dict(kubelet_settings(value, Value.without_hidden)))
    flags: Flags = {}
    for item in (
        item for name in variables.KUBELET_FLAGS[: 1 if is_control_plane else 2] for item in _items(host, name)
    ):
        if flag := item.read(_flag):
            flags.setdefault(flag[0], []).append(item.standing_for(flag[1], at=(*item.at[:-1], flag[0])))
    return {key: value for key, value in (("extraArgs", kubelet_flags(flags)), ("config", config)) if value}


def sysctls_of(host: InventoryHost) -> dict[str, str]:
    entries = _items(host, *variables.SYSCTLS)
    pairs = ((each["name"].read(kernel.sysctl_name), each["value"].read(kernel.sysctl_value)) for each in entries)
    return {name: value for name, value in pairs if name and value is not None}


def _items(host: InventoryHost, name: str) -> list[Value]:
    return value.items() if (value := host.find((name,))) else []


def _setting(value: Value, path: str) -> object:
    """Kubespray's template quotes the reservations, and writes other single values bare."""
    if "Reserved." in path:
        return value.read(one_line)
    if isinstance(value.node.value, str):
        return value.read(lambda written: json_value(Unquoted(one_line(written))))
    return value.without_hidden()


def _gate(value: object) -> tuple[str, bool]:
    name, equals, state = one_line(value).partition("=")
    if not equals:
        raise FieldError("This is not of the form Gate=true.", "Write the gate's name, `=`, and true or false.")
    return name.strip(), boolean(state.strip())


def _flag(value: object) -> tuple[str, str]:
    name, *rest = re.split("[= ]", one_line(value).strip(), maxsplit=1)
    return values.flag_name(name), rest[0].strip() if rest else "true"
