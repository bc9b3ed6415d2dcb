"""Settings that are each valid, but with which a cluster cannot work.

`validate` refuses them, and so does a plan that would bring one in. Loading a file does not: a running cluster may
make up for one in a way that its file does not show, and must stay manageable.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keelwright.model.catalog.removed_flags import REMOVED_PLUGINS, is_removed
from keelwright.model.catalog.versions import Series, Version, series_name
from keelwright.model.spec.addons import addons_in
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.components import Kubelet
from keelwright.model.spec.syntax.scalars import Location

Flags = Mapping[str, Sequence[str] | None]

PROXY_MODES = ("iptables", "ipvs", "nftables")
_ENABLE, _DISABLE, _CONFIG = "enable-admission-plugins", "disable-admission-plugins", "admission-control-config-file"
NEED_A_FILE = ("EventRateLimit", "ImagePolicyWebhook")


@dataclass(frozen=True)
class Conflict:
    at: Location
    message: str
    remedy: str


def conflicts(spec: ClusterSpec) -> list[Conflict]:
    kubernetes, release = spec.kubernetes, Version.parse(spec.kubernetes.version).series
    found = [*_services(spec), *_admission(spec), *_access(kubernetes.api_server.extra_args), *_kubelets(spec, release)]
    for name, component in (
        ("apiServer", kubernetes.api_server),
        ("controllerManager", kubernetes.controller_manager),
        ("scheduler", kubernetes.scheduler),
    ):
        found += _removed(("kubernetes", name), name, component.extra_args, release)
    return list(dict.fromkeys(found))


def why_not_flag(component: str, flag: str, values: Sequence[str], release: Series) -> str | None:
    if is_removed(component, flag, release):
        return f"Kubernetes {series_name(release)} no longer has this flag, and the component would not start."
    if flag == "cloud-provider" and values[-1] not in ("", "external"):
        return "Kubernetes no longer has built-in cloud providers, and the component would not start."
    return None


def why_not_plugin(plugin: str) -> str | None:
    if plugin == "AlwaysPullImages":
        return (
            "With AlwaysPullImages, CoreDNS and the pods of `verify` would never start: "
            "their images are loaded onto the nodes, and are in no registry."
        )
    if plugin in REMOVED_PLUGINS:
        return f"Kubernetes no longer has the admission plugin {plugin}, and the API server would not start."
    return None


def listed(values: Sequence[str] | None) -> list[str]:
    """The items of a flag that takes a list, and may be repeated."""
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


def _flag(component: str, name: str) -> Location:
    return "kubernetes", component, "extraArgs", name


def _removed(section: Location, component: str, flags: Flags, release: Series) -> Iterator[Conflict]:
    for name, values in flags.items():
        if values and (reason := why_not_flag(component, name, values, release)):
            yield Conflict((*section, "extraArgs", name), reason, "Remove it.")


def _services(spec: ClusterSpec) -> Iterator[Conflict]:
    proxy = spec.kubernetes.proxy
    if not proxy.enabled:
        if spec.network.cni == "builtin" and not proxy.replaced_by:
            yield Conflict(
                ("kubernetes", "proxy", "enabled"),
                "The built-in network does not serve Services, so without kube-proxy nothing would.",
                "Turn it on, or set `network.cni: none` and install a network that replaces it. "
                "If something else serves them, name it in `kubernetes.proxy.replacedBy`.",
            )
        return
    mode = (proxy.extra_args.get("proxy-mode") or ("",))[-1]
    if mode not in ("", *PROXY_MODES):
        yield Conflict(
            _flag("proxy", "proxy-mode"), "kube-proxy has no such mode.", "Write iptables, ipvs or nftables."
        )
    pools = (pool for addon in addons_in(spec.addons) if addon.enabled for pool in addon.address_pools)
    is_strict = (proxy.extra_args.get("ipvs-strict-arp") or ("",))[-1].lower() in ("true", "t", "1")
    if mode == "ipvs" and not is_strict and any(pool.advertise == "l2" for pool in pools):
        yield Conflict(
            _flag("proxy", "proxy-mode"),
            "In this mode every node would answer ARP for MetalLB's addresses.",
            "Add `ipvs-strict-arp: true` beside it.",
        )


def _admission(spec: ClusterSpec) -> Iterator[Conflict]:
    flags, is_cis = spec.kubernetes.api_server.extra_args, spec.kubernetes.profile == "cis"
    enabled = listed(flags.get(_ENABLE))
    for plugin in enabled:
        if reason := why_not_plugin(plugin):
            yield Conflict(_flag("apiServer", _ENABLE), reason, f"Remove {plugin} from the list.")
        elif plugin in NEED_A_FILE and not flags.get(_CONFIG) and not (is_cis and plugin == "EventRateLimit"):
            yield Conflict(
                _flag("apiServer", _ENABLE),
                f"The API server does not start without a configuration for {plugin}.",
                f"Put one into `files` and name it with `{_CONFIG}`, or remove {plugin} from the list.",
            )
    for plugin in listed(flags.get(_DISABLE)):
        if plugin in enabled:
            message = f"{plugin} is both enabled and disabled, and the API server would not start."
            yield Conflict(_flag("apiServer", _DISABLE), message, "Remove it from one of the two lists.")
        elif plugin == "NodeRestriction" and _ENABLE not in flags:
            message = (
                "Keelwright enables NodeRestriction, and the API server does not start with a plugin in both lists."
            )
            yield Conflict(_flag("apiServer", _DISABLE), message, f"Remove it, or add `{_ENABLE}: null`.")


def _access(flags: Flags) -> Iterator[Conflict]:
    modes = listed(flags.get("authorization-mode", ("Node,RBAC",)))
    if flags.get("authorization-config"):
        if modes:
            message = "The API server does not start with both this and `authorization-mode`, which Keelwright sets."
            yield Conflict(_flag("apiServer", "authorization-config"), message, "Write `authorization-mode: null`.")
    elif "Webhook" in modes and not flags.get("authorization-webhook-config-file"):
        yield Conflict(
            _flag("apiServer", "authorization-mode"),
            "The API server does not start with the mode Webhook and no webhook.",
            "Add `authorization-webhook-config-file`, or remove Webhook from the list.",
        )
    elif set(modes) in ({"Node"}, {"RBAC"}):
        message = "The kubelets get their permissions from the mode Node, and the other components from RBAC."
        yield Conflict(_flag("apiServer", "authorization-mode"), message, "Write Node,RBAC.")
    if flags.get("authorization-webhook-config-file") and "Webhook" not in modes:
        yield Conflict(
            _flag("apiServer", "authorization-webhook-config-file"),
            "The API server does not start with this unless `authorization-mode` has Webhook.",
            "Remove it, or write `authorization-mode: Node,RBAC,Webhook` and no `authorization-config`.",
        )
    # Whoever drops or replaces Keelwright's file has taken authentication over.
    for name in () if "authentication-config" in flags else filter(flags.get, flags):
        cause = "The API server does not start with both this and the authentication file that Keelwright writes."
        if name.startswith("oidc-"):
            yield Conflict(_flag("apiServer", name), cause, "Move its setting to `kubernetes.authentication.jwt`.")
        elif name == "anonymous-auth":
            remedy = "Remove it. Anonymous requests can reach only the health endpoints."
            yield Conflict(_flag("apiServer", name), cause, remedy)


def _kubelets(spec: ClusterSpec, release: Series) -> Iterator[Conflict]:
    """Each is reported where it is written: on the host, or else on its pool, or else for the cluster."""
    pools = {pool.name: (("pools", index), pool.kubelet) for index, pool in enumerate(spec.pools)}
    plain, judged = Kubelet(), set[str | None]()
    for index, host in enumerate(spec.hosts):
        has_own = host.kubelet not in (None, plain)
        if not host.is_node or (not has_own and host.pool in judged):
            continue
        if not has_own:
            judged.add(host.pool)
        layers: list[tuple[Location, Kubelet | None]] = [(("hosts", index), host.kubelet)]
        layers += [pools[host.pool]] if host.pool in pools else []
        kubelet = spec.settings_for(host).kubelet
        for each in (*_removed((), "kubelet", kubelet.extra_args, release), *_kubelet_config(kubelet.config)):
            section, key = each.at
            owners = (
                at for at, own in layers if own and key in (own.config if section == "config" else own.extra_args)
            )
            yield Conflict((*next(owners, ("kubernetes",)), "kubelet", *each.at), each.message, each.remedy)


def _kubelet_config(config: Mapping[str, Any]) -> Iterator[Conflict]:
    for signal in sorted((config.get("evictionSoft") or {}).keys() - (config.get("evictionSoftGracePeriod") or {})):
        yield Conflict(
            ("config", "evictionSoft"),
            f"The kubelet does not start without a grace period for {signal}.",
            f"Add `evictionSoftGracePeriod: {{{signal}: 1m}}` beside it.",
        )
    enforced = config.get("enforceNodeAllocatable") or ()
    for scope in ("kube", "system"):
        if f"{scope}-reserved" in enforced and not config.get(f"{scope}ReservedCgroup"):
            yield Conflict(
                ("config", "enforceNodeAllocatable"),
                f"The kubelet does not start without a cgroup in which to enforce {scope}-reserved.",
                f"Add `{scope}ReservedCgroup`, or remove {scope}-reserved from the list.",
            )
