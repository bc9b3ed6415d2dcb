"""Makes imported settings work here: leaves out those that cannot, and adds what the others depend on."""

import re
from collections.abc import Iterator
from typing import Any

from keelwright.config.checks.components import RESERVED_FOLDERS
from keelwright.importers.source import Findings, some
from keelwright.model import conflicts
from keelwright.model.catalog import sysctls
from keelwright.model.catalog.versions import KUBERNETES_SERIES, Series, Version, series_name

_COMPONENTS = ("apiServer", "controllerManager", "scheduler", "kubelet", "proxy")
_ENABLE, _DISABLE = "enable-admission-plugins", "disable-admission-plugins"
_OLDEST = min(KUBERNETES_SERIES)
_NEEDS_A_CONTROLLER = (
    "The nodes would stay tainted until a cloud controller manager runs. Put it back together with that add-on."
)


def adjust(cluster: dict[str, Any], written_for: Series | None, findings: Findings) -> None:
    """Edits `cluster`, which has no pools yet. `written_for` is the minor of Kubernetes that the input names."""
    version = cluster["kubernetes"].get("version")
    release = max(Version.parse(version).series if version else _OLDEST, _OLDEST)
    for name, section in _components(cluster):
        _drop_flags(name, section.get("extraArgs", {}), release, findings)
        _note_files(name, section, findings)
    _api_server(cluster["kubernetes"].get("apiServer", {}).get("extraArgs", {}), findings)
    _proxy(cluster, findings)
    _kernel_defaults(cluster, findings)
    if version and written_for and written_for != Version.parse(version).series:
        _another_release(cluster, written_for, release, findings)
    for _, section in _components(cluster):
        _prune(section, "extraArgs", "config")
    _prune(cluster["kubernetes"], *_COMPONENTS)
    for host in cluster["hosts"]:
        _prune(host, "kubelet")


def _components(cluster: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield from ((name, cluster["kubernetes"][name]) for name in _COMPONENTS if name in cluster["kubernetes"])
    yield from (("kubelet", host["kubelet"]) for host in cluster["hosts"] if "kubelet" in host)
    yield from [("etcd", cluster["etcd"])] if "etcd" in cluster else []


def _prune(section: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if section.get(key) == {}:
            del section[key]


def _values(written: str | list[str] | None) -> list[str]:
    return [written] if isinstance(written, str) else written or []


def _field(component: str) -> str:
    return component if component == "etcd" else f"kubernetes.{component}"


def _drop_flags(component: str, flags: dict[str, Any], release: Series, findings: Findings) -> None:
    for name, values in [(name, _values(written)) for name, written in flags.items() if written is not None]:
        reason = conflicts.why_not_flag(component, name, values, release)
        if (component, name, values[-1]) == ("kubelet", "cloud-provider", "external"):
            reason = _NEEDS_A_CONTROLLER
        if reason:
            del flags[name]
            findings.left_out.append(f"The flag {name} of {_field(component)}: {reason}")


def _note_files(component: str, section: dict[str, Any], findings: Findings) -> None:
    """Whatever put a flag's file on the hosts does not run any more."""
    ours, field = {file["path"] for file in section.get("files", ())}, _field(component)
    mounts = {each["mountPath"]: each["hostPath"] for each in section.get("volumes", ()) if "mountPath" in each}
    for name, written in section.get("extraArgs", {}).items():
        path = next(iter(_values(written)), "")
        if not (path.startswith("/") and re.search("file|config", name)) or path in ours:
            continue
        mount = max((each for each in mounts if f"{path}/".startswith(f"{each}/")), key=len, default="")
        path = mounts.get(mount, "") + path.removeprefix(mount)
        if any(path.startswith(f"{folder}/") for folder in RESERVED_FOLDERS):
            remedy = f"add it to {field}.files with a path in /etc/kubernetes/extra, and give {name} that path"
        else:
            remedy = f"add it to {field}.files"
        findings.assumed.append(f"{path} is on the hosts. If not, {remedy}.")
    if mounts:
        findings.assumed.append(f"The volumes of {field} exist on the hosts: {some(mounts.values())}.")


def _api_server(flags: dict[str, Any], findings: Findings) -> None:
    enabled, disabled = (conflicts.listed(_values(flags.get(name))) for name in (_ENABLE, _DISABLE))
    for plugin in list(enabled):
        reason = conflicts.why_not_plugin(plugin)
        if plugin in conflicts.NEED_A_FILE and "admission-control-config-file" not in flags:
            reason = "The API server would not start without a configuration for it."
        if reason:
            enabled.remove(plugin)
            findings.left_out.append(f"The admission plugin {plugin}: {reason}")
    if "NodeRestriction" in disabled:
        flags[_ENABLE] = ",".join(enabled) or None
    elif set(enabled) <= {"NodeRestriction"}:
        flags.pop(_ENABLE, None)
    else:
        flags[_ENABLE] = ",".join(dict.fromkeys(["NodeRestriction", *enabled]))
        if "NodeRestriction" not in enabled:
            findings.assumed.append("The admission plugin NodeRestriction stays on, as it is by default.")
    if "authorization-config" in flags:
        flags["authorization-mode"] = None


def _proxy(cluster: dict[str, Any], findings: Findings) -> None:
    proxy = cluster["kubernetes"].get("proxy", {})
    flags, items = proxy.get("extraArgs", {}), [item for group in cluster.get("addons", ()) for item in group["items"]]
    if proxy.get("enabled") is False:
        if proxy.pop("extraArgs", None):
            findings.left_out.append("The settings of kube-proxy, which is off.")
        if cluster.setdefault("network", {}).get("cni") != "none":
            cluster["network"]["cni"] = "none"
            findings.assumed.append(
                "kube-proxy is off, so you install a pod network that also serves Services, such as the preset cilium."
            )
    elif flags.get("proxy-mode") == "ipvs":
        scheduler = flags.get("ipvs-scheduler", "rr")
        cluster["modules"], cluster["packages"] = ["ip_vs", f"ip_vs_{scheduler}", "nf_conntrack"], ["ipset"]
        findings.assumed.append("kube-proxy's mode ipvs needs kernel modules and ipset, so the hosts get them.")
        pools = (pool for item in items for pool in item.get("addressPools", ()))
        if any(pool.get("advertise") != "none" for pool in pools):
            flags["ipvs-strict-arp"] = "true"
    if (network := cluster.get("network", {})).get("cni") == "none":
        for key in ("policy", "mtu"):
            if network.pop(key, None):
                findings.left_out.append(f"network.{key}, which is a setting of the built-in pod network.")


def _kernel_defaults(cluster: dict[str, Any], findings: Findings) -> None:
    """With `protectKernelDefaults` the kubelet no longer sets what it needs, and exits if that is not set."""
    needed = {name: each.value for name, each in sysctls.required(is_dual_stack=False).items() if "kubelet" in each.by}
    for host in cluster["hosts"]:
        if host["roles"] != ["etcd"] and any(
            each.get("config", {}).get("protectKernelDefaults") is True
            or each.get("extraArgs", {}).get("protect-kernel-defaults") == "true"
            for each in (cluster["kubernetes"].get("kubelet", {}), host.get("kubelet", {}))
        ):
            host["sysctls"] = host.get("sysctls", {}) | needed
            findings.assumed.append("The nodes get the sysctls without which protectKernelDefaults stops the kubelet.")


def _another_release(cluster: dict[str, Any], written_for: Series, release: Series, findings: Findings) -> None:
    """A component exits on a gate that it does not know. Most gates of an unsupported release are gone."""
    is_old, gates, flags = written_for < _OLDEST, list[str](), list[str]()
    for name, section in _components(cluster):
        arguments, config = section.get("extraArgs", {}), section.get("config", {})
        if name != "etcd":
            gates += (each.partition("=")[0] for each in conflicts.listed(_values(arguments.get("feature-gates"))))
            gates += config.get("featureGates") if isinstance(config.get("featureGates"), dict) else ()
            if is_old:
                arguments.pop("feature-gates", None)
                config.pop("featureGates", None)
        flags += (flag for flag in arguments if flag != "feature-gates")
    differ = f"The input is for Kubernetes {series_name(written_for)}, not {series_name(release)}."
    if gates and is_old:
        findings.warn(f"{differ} Check which feature gates still exist, and put those back: {some(gates, 50)}.")
    elif gates:
        findings.assumed.append(f"{differ} Check that these feature gates exist in both: {some(gates, 50)}.")
    if flags:
        findings.assumed.append(f"{differ} Check that these flags exist in both: {some(flags, 50)}.")
    pinned = [*cluster.pop("artifacts", {}).get("versions", ()), *["etcd"] * ("version" in cluster.get("etcd", ()))]
    if pinned:
        cluster.get("etcd", {}).pop("version", None)
        _prune(cluster, "etcd")
        findings.left_out.append(f"{differ} So these get the default version for it: {some(pinned)}.")
