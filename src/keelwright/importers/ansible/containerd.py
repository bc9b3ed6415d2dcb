"""From Kubespray's variables to a host's containerd settings."""

from typing import Any

from keelwright.importers.ansible import variables
from keelwright.importers.ansible.inventory import InventoryHost
from keelwright.importers.kubeadm.flags import may_be_secret
from keelwright.importers.source import Findings, Value
from keelwright.model.mappings import merged
from keelwright.model.spec import containerd
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, boolean, one_line, text

# Keelwright writes version 2 of config.toml, which has one plugin for all of these.
_CRI = "io.containerd.grpc.v1.cri"
# Keelwright chooses the cgroup driver, and the others have fields of their own.
_NOT_OPTIONS = ("SystemdCgroup", "systemdCgroup", "BinaryName")


def containerd_of(host: InventoryHost, findings: Findings) -> dict[str, Any]:
    if (manager := host.find(variables.CONTAINER_MANAGER)) and manager.read(text) not in (None, "containerd"):
        manager.leave_out("the container runtime is containerd")
    runtimes = {
        name: dict(each) for switch, (name, each) in variables.RUNTIMES.items() if host.read((switch,), boolean)
    }
    listed = host.find(("containerd_additional_runtimes",))
    for item in listed.items() if listed else ():
        if name := item["name"].read(one_line):
            runtimes[name] = _runtime(item)
    for name in runtimes:
        findings.assumed.append(f"The runtime {name} is installed on its hosts. Keelwright installs only runc.")
    default = host.read(("containerd_default_runtime",), one_line)
    root = host.read(("containerd_storage_dir",), values.host_path)
    settings = {
        "runtimes": runtimes,
        "defaultRuntime": None if default == containerd.RUNC else default,
        "dataRoot": None if root == containerd.DEFAULT_DATA_ROOT else root,
        "cdi": host.read(("enable_cdi",), boolean),
        "config": _config(host),
    }
    return {key: value for key, value in settings.items() if value not in (None, {})}


def _runtime(item: Value) -> dict[str, Any]:
    item["base_runtime_spec"].leave_out("Kubespray writes this file, and Keelwright does not")
    options = {
        key: found
        for key, each in item["options"].entries().items()
        if key not in _NOT_OPTIONS and (found := each.without_hidden()) is not None
    }
    fields = {
        "type": item["type"].read(one_line),
        "binary": item["options"]["BinaryName"].read(one_line),
        "options": {key: {"true": True, "false": False}.get(str(each), each) for key, each in options.items()},
    }
    return {key: value for key, value in fields.items() if value}


def _config(host: InventoryHost) -> dict[str, Any]:
    cri: dict[str, Any] = {}
    for name in variables.CRI_SETTINGS:
        if (value := host.find((f"containerd_{name}",))) and (setting := value.without_hidden()) is not None:
            cri |= {"containerd": {name: setting}} if name == "snapshotter" else {name: setting}
    if (more := host.find(("containerd_extra_runtime_args",))) and more.entries():
        cri |= more.without_hidden() or {}
    return merged({"plugins": {_CRI: cri}} if cri else {}, host.read(("containerd_extra_args",), _toml) or {})


def _toml(value: object) -> dict[str, Any]:
    if may_be_secret(written := text(value), written):
        raise FieldError(
            "It may hold a secret.", "Put its settings into containerd.config, and logins into registries."
        )
    try:
        table = containerd.toml_table(written)
    except FieldError:
        raise FieldError("It is not TOML by itself.", "Put its settings into containerd.config.") from None
    assert isinstance(table, dict)
    return table
