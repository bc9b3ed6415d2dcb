"""From Kubespray's add-ons to the presets for them."""

from typing import Any

from keelwright.importers.ansible import variables
from keelwright.importers.ansible.shared import Shared
from keelwright.importers.outline import Outline
from keelwright.importers.source import Value
from keelwright.model.spec.presets import bounds_of
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import WholeNumber, boolean, one_line


def put(outline: Outline, shared: Shared) -> None:
    if (has_metrics := shared.read("metrics_server_enabled", boolean)) is False:
        outline.add_preset({"preset": "metrics-server", "enabled": False})
    elif has_metrics:
        replicas = shared.read("metrics_server_replicas", WholeNumber(1, 20))
        outline.add_preset({"preset": "metrics-server", "values": {"replicas": replicas} if replicas else None})
    if shared.is_on("local_path_provisioner_enabled"):
        _local_path(outline, shared)
    if shared.is_on("metallb_enabled") or shared.find(*variables.METALLB_RANGE_ALONE):
        _metallb(outline, shared)


def _local_path(outline: Outline, shared: Shared) -> None:
    def read(name: str, syntax: Any) -> Any:
        return shared.read(f"local_path_provisioner_{name}", syntax)

    settings = {
        "path": read("claim_root", lambda written: values.host_path(one_line(written).rstrip("/"))),
        "storageClass": read("storage_class", one_line),
        "reclaimPolicy": read("reclaim_policy", one_line),
        # It is Kubespray's default class unless the inventory says otherwise.
        "defaultClass": read("is_default_storageclass", boolean) is not False,
    }
    chosen = {key: value for key, value in settings.items() if value}
    outline.add_preset({"preset": "local-path", "namespace": read("namespace", one_line), "values": chosen})


def _metallb(outline: Outline, shared: Shared) -> None:
    pools = []
    if (config := shared.find("metallb_config")) and config["address_pools"].given:
        announced = {item.read(one_line) for item in config["layer2"].items()}
        for name, pool in config["address_pools"].entries().items():
            pools.append(_pool(name, pool["ip_range"], name in announced, pool["auto_assign"].read(boolean)))
        config["layer3"].leave_out("add MetalLB's BGP peers and advertisements as manifests under `addons`")
    elif ranges := shared.find("metallb_ip_range", *variables.METALLB_RANGE_ALONE):
        is_l2 = shared.read(variables.METALLB_MODE, one_line) in (None, "layer2")
        pools.append(_pool("default", ranges, is_l2, shared.read("metallb_auto_assign", boolean)))
    if pools := [pool for pool in pools if pool["addresses"]]:
        namespace = shared.read("metallb_namespace", one_line)
        outline.add_preset({"preset": "metallb", "namespace": namespace, "addressPools": pools})
    else:
        outline.findings.left_out.append("MetalLB, for which the inventory spells out no addresses.")


def _pool(name: str, ranges: Value, is_l2: bool, assigns: bool | None) -> dict[str, Any]:
    items = ranges.items() if isinstance(ranges.node.value, list) else [ranges]
    pool: dict[str, Any] = {"name": name, "addresses": [each for item in items if (each := item.read(_range))]}
    return pool | ({"autoAssign": False} if assigns is False else {}) | ({} if is_l2 else {"advertise": "none"})


def _range(value: object) -> str:
    bounds_of(one_line(value))
    return one_line(value)
