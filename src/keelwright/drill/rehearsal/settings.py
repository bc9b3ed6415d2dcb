"""The components' flags, files, volumes and environment, without what leads out of the lab. Pure.

It edits the JSON of a cluster file. A flag stays unless a rule here takes it, since an unknown one may be the very
mistake that the rehearsal is to find. A file stays only if a flag that stays needs it.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from keelwright.drill.rehearsal.set_aside import Omissions, Why
from keelwright.model import paths

Json = dict[str, Any]

_API_SERVER = "kubernetes.apiServer"
_BY_NAME = {
    Why.OUTSIDE: r"oidc-.*|.*webhook.*|.*cloud.*|.*tracing.*|egress-selector-.*|image-credential-provider-.*"
    r"|etcd-(servers.*|cafile|certfile|keyfile)|service-account-signing-endpoint|master|.*kubeconfig"
    r"|discovery.*|initial-cluster.*",
    Why.CREDENTIALS: r".*(cert|key|ca|crl)-file|kubelet-(client|certificate)-.*|cert-dir|rotate-.*certificates",
    Why.WORKLOADS: r"pod-manifest-path|manifest-url.*|pod-infra-container-image",
    Why.NETWORK: r"ipvs-.*|allocate-node-cidrs|cluster-dns",
    Why.GUARD: r"admission-control",
    Why.HOSTS: r".*advertise-.*|external-hostname|hostname-override|node-ip|provider-id|conntrack-.*|resolv-conf"
    r"|(root|data|wal|config)-dir|.*-(runtime|service)-endpoint|reserved-.*|(kube|system)-reserved.*|.*cgroup.*"
    r"|enforce-node-allocatable|(cpu|memory|topology)-manager-.*",
}
_KUBELET_CONFIG = {
    Why.WORKLOADS: r"staticPod.*",
    Why.OUTSIDE: r"tracing|providerID",
    Why.CREDENTIALS: r"tls(Cert|PrivateKey)File|serverTLSBootstrap|rotateCertificates",
    Why.NETWORK: r"clusterDNS",
    Why.HOSTS: r"reserved.*|(kube|system)Reserved.*|.*[cC]group(s|Root|Driver)|enforceNodeAllocatable|resolvConf"
    r"|(cpu|memory|topology)Manager.*|.*Endpoint|memorySwap|failSwapOn|podLogsDir",
}
# Their URLs are names, or addresses to listen on.
_NEVER_DIALLED = ("service-account-issuer", "service-account-jwks-uri", "api-audiences", "listen-metrics-urls")
_TUNING = re.compile(r"GO(GC|MAXPROCS|MEMLIMIT|DEBUG|TRACEBACK)|KUBE_FEATURE_\w+|ETCD_UNSUPPORTED_ARCH|TZ")
_READS_A_FILE = re.compile(r".*(file|config)")
_OURS = ("/etc/kubernetes/pki/", "/etc/keelwright/", f"{paths.STATE}/")
_COMMENT = re.compile(r"(^|\s)#.*")
_CALLS_OUT = re.compile(r"://|\bkms\b|\btype\W+Webhook\b")
_IPV4 = re.compile(r"(?<![0-9.])[0-9]+(?:\.[0-9]+){3}")
_WEBHOOK_PLUGINS = ("MutatingAdmissionWebhook", "ValidatingAdmissionWebhook")
_GUARD_PLUGIN = "ValidatingAdmissionPolicy"
_STOPS_THE_GUARD = re.compile(
    r"(api/(all|ga)|admissionregistration\.k8s\.io/v1(/\w+)?|ValidatingAdmissionPolicy)\s*=.*"
)


def components_in(file: Json) -> Iterator[tuple[str, Json]]:
    """Each section of a component's settings, with its path."""
    for name in ("apiServer", "controllerManager", "scheduler", "kubelet", "proxy"):
        yield f"kubernetes.{name}", file["kubernetes"].setdefault(name, {})
    yield "etcd", file.setdefault("etcd", {})
    for field in ("pools", "hosts"):
        for owner in file.get(field, ()):
            if "kubelet" in owner:
                yield f"{field}[{owner['name']}].kubelet", owner["kubelet"]


def flag_values(file: Json) -> set[str]:
    flags = (values for _, section in components_in(file) for values in section.get("extraArgs", {}).values())
    return {value for values in flags for value in values or ()}


class Settings:
    """`addresses` are production's. `running` are the values of the flags that it runs with."""

    def __init__(self, file: Json, addresses: Collection[str], running: Collection[str], omitted: Omissions) -> None:
        self._addresses, self._running, self._omitted = frozenset(addresses), running, omitted
        self._sections = dict(components_in(file))
        self._contents: dict[str, str] = {}
        for section in self._sections.values():
            for entry in section.get("files", ()):
                # Pools may each have their own text for one path.
                self._contents[entry["path"]] = f"{self._contents.get(entry['path'], '')}\n{entry['content']}"

    def make_harmless(self) -> None:
        for path, section in self._sections.items():
            flags = section.get("extraArgs", {})
            self._drop(f"{path}.extraArgs", flags, {name: self._against(path, section, name) for name in flags})
            env = section.get("env", {})
            self._drop(f"{path}.env", env, {name: None if _TUNING.fullmatch(name) else Why.OUTSIDE for name in env})
            config = section.get("config", {})
            self._drop(f"{path}.config", config, {key: self._against_setting(key, config[key]) for key in config})
        self._restrain_api_server(self._sections[_API_SERVER].setdefault("extraArgs", {}))
        needed = self._needed_files()
        for path, section in self._sections.items():
            self._keep_files(path, section, needed)

    def leads_outside(self, text: str) -> bool:
        text = _COMMENT.sub("", text)
        return bool(_CALLS_OUT.search(text)) or self._names_production(text)

    def _names_production(self, text: str) -> bool:
        return not self._addresses.isdisjoint(_IPV4.findall(text))

    def _drop(self, path: str, entries: Json, reasons: Mapping[str, Why | None]) -> None:
        for name, why in reasons.items():
            if why:
                del entries[name]
                self._omitted.name(why, f"{path}.{name}")

    def _against(self, path: str, section: Json, flag: str) -> Why | None:
        # Kubernetes reads an underscore in a flag's name as a hyphen.
        name, values = flag.replace("_", "-"), section["extraArgs"][flag]
        if values is None:
            return None
        if why := _matching(_BY_NAME, name):
            return why
        if name != flag and name in ("disable-admission-plugins", "runtime-config", "feature-gates", "etcd-prefix"):
            return Why.GUARD
        if name == "config" and path != "kubernetes.scheduler":
            # Such a file replaces the settings that are judged here.
            return Why.HOSTS
        if name == "proxy-mode" and "ipvs" in values:
            return Why.HOSTS
        for value in values:
            if self._names_production(value) or (name not in _NEVER_DIALLED and "://" in value):
                return Why.OUTSIDE
            if value.startswith("/") and (why := self._against_path(section, name, value)):
                return why
        return None

    def _against_path(self, section: Json, flag: str, value: str) -> Why | None:
        on_host = _host_path(section, value)
        if (content := self._contents.get(on_host or value)) is not None:
            return Why.OUTSIDE if self.leads_outside(content) else None
        # A new flag that names a file which nothing provides stays, and fails as it would on a host that lacks it.
        is_on_hosts = value in self._running and _READS_A_FILE.fullmatch(flag) and not value.startswith(_OURS)
        return Why.HOSTS if on_host or is_on_hosts else None

    def _against_setting(self, key: str, value: object) -> Why | None:
        return _matching(_KUBELET_CONFIG, key) or (Why.OUTSIDE if self.leads_outside(str(value)) else None)

    def _restrain_api_server(self, flags: Json) -> None:
        """Webhooks are off by flag, so that one which an add-on brings is never called either."""

        def without(flag: str, unwanted: str, why: Why) -> list[str]:
            items = [item.strip() for value in flags.get(flag) or () for item in value.split(",") if item.strip()]
            kept = [item for item in items if not re.fullmatch(unwanted, item)]
            if kept != items:
                self._omitted.name(why, *(f"{_API_SERVER}.extraArgs.{flag}: {each}" for each in {*items} - {*kept}))
                flags[flag] = [",".join(kept)]
                if not kept:
                    del flags[flag]
            return kept

        without("authorization-mode", "Webhook", Why.OUTSIDE)
        if "authorization-config" not in flags and flags.get("authorization-mode", ()) is None:
            # With neither, every request would be allowed.
            del flags["authorization-mode"]
        without("enable-admission-plugins", "|".join((*_WEBHOOK_PLUGINS, "ImagePolicyWebhook")), Why.OUTSIDE)
        for flag in ("runtime-config", "feature-gates"):
            without(flag, _STOPS_THE_GUARD.pattern, Why.GUARD)
        disabled = without("disable-admission-plugins", f".*{_GUARD_PLUGIN}.*", Why.GUARD)
        flags["disable-admission-plugins"] = [",".join(dict.fromkeys((*disabled, *_WEBHOOK_PLUGINS)))]

    def _needed_files(self) -> set[str]:
        """Those that flags name, and those that these name in turn."""
        usable = {path for path, content in self._contents.items() if not self.leads_outside(content)}
        needed: set[str] = set()
        for section in self._sections.values():
            values = (value for values in section.get("extraArgs", {}).values() for value in values or ())
            needed |= {_host_path(section, value) or value for value in values} & usable
            needed |= {path for path in usable if repr(path) in str(section.get("config", ""))}
        while more := {
            path for path in usable - needed if any(path.rpartition("/")[2] in self._contents[each] for each in needed)
        }:
            needed |= more
        return needed

    def _keep_files(self, path: str, section: Json, needed: Collection[str]) -> None:
        for entry in list(section.get("files", ())):
            if entry["path"] not in needed:
                section["files"].remove(entry)
                why = Why.OUTSIDE if self.leads_outside(entry["content"]) else Why.OTHER
                self._omitted.name(why, f"{path}.files[{entry['path']}]")
        for volume in list(section.get("volumes", ())):
            if not any(_is_within(file, volume["hostPath"]) for file in needed):
                section["volumes"].remove(volume)
                self._omitted.name(Why.HOSTS, f"{path}.volumes[{volume['hostPath']}]")


def _matching(rules: Mapping[Why, str], name: str) -> Why | None:
    return next((why for why, pattern in rules.items() if re.fullmatch(pattern, name)), None)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _host_path(section: Json, seen: str) -> str | None:
    """Where on the host a path is that the component sees through one of its volumes."""
    for volume in section.get("volumes", ()):
        if _is_within(seen, mount := volume.get("mountPath") or volume["hostPath"]):
            return f"{volume['hostPath']}{seen.removeprefix(mount)}"
    return None
