"""The cluster files and the record of the copy, from those of production. Pure.

The copy takes only the fields that are listed here, so one that is added to the file later stays out of it.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from keelwright.drill.rehearsal.change import Change
from keelwright.drill.rehearsal.results import RehearsedChange
from keelwright.drill.rehearsal.sample import Sample
from keelwright.drill.rehearsal.set_aside import Omissions, Why
from keelwright.drill.rehearsal.settings import Json, Settings, flag_values
from keelwright.model.catalog.version_rules import default_etcd
from keelwright.model.catalog.versions import LAB_IMAGE
from keelwright.model.dual_stack import lab_ipv6_address
from keelwright.model.field_changes import FieldChange, changed_fields
from keelwright.model.spec.addons import Addon, AddonGroup, Hooks
from keelwright.model.spec.artifacts import Artifacts
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.containerd import RUNC_TYPE
from keelwright.model.spec.syntax.calendar import NEVER
from keelwright.model.state.record import Keys, Record, Stage
from keelwright.plan import etcd_version
from keelwright.plan.recording import resolved

_COMPONENT = ("extraArgs", "files", "volumes", "env")
_OVERRIDES = ("name", "labels", "taints", "kubelet", "containerd")
# By section, the fields that the copy takes.
_TAKEN = {
    "": (
        *("apiVersion", "kind", "name", "kubernetes", "etcd", "endpoint", "network", "containerd", "pools", "hosts"),
        *("trust", "monitoring", "artifacts", "verify", "upgrade", "pki", "addons"),
    ),
    "kubernetes": (
        *("version", "allowNewerMinor", "runtime", "profile"),
        *("apiServer", "controllerManager", "scheduler", "kubelet", "proxy"),
    ),
    "etcd": (*_COMPONENT, "version", "allowNewerMinor", "auxiliary"),
    "network": ("pods", "services", "cni", "policy", "dnsDomain", "dns", "nodePrefix"),
    "network.dns": ("enabled", "hostPath", "replicas", "hosts", "extraPlugins", "extraServers"),
    "artifacts": ("source", "versions"),
    "verify": ("timeoutSeconds", "pod", "allowSkipped"),
    "verify.pod.spec": ("securityContext", "priorityClassName", "tolerations", "imagePullSecrets"),
    "verify.pod.container": ("resources",),
    "upgrade": ("strategy", "batchSize", "drainTimeoutSeconds", "forceDrain", "deleteEmptyDirData"),
    "pki": ("leafLifetime",),
}
_REASONS = {
    **dict.fromkeys(("registries", "httpProxy", "provider", "backup", "authentication"), Why.OUTSIDE),
    **dict.fromkeys(("external", "upstreams", "zones"), Why.OUTSIDE),
    **dict.fromkeys(("commands", "beforeDrain", "afterReady", "repair"), Why.COMMANDS),
    **dict.fromkeys(("staticPods", "extraImages"), Why.WORKLOADS),
    **dict.fromkeys(("ssh", "ca"), Why.CREDENTIALS),
    **dict.fromkeys(("sysctls", "modules", "packages", "mtu", "machineType", "mode", "dataRoot"), Why.HOSTS),
}
_MOST_STACKED = 3
_DNS_CALLS_OUT = re.compile(r"\b(forward|grpc|transfer|secondary|etcd|route53|azure|clouddns|nomad|trace|dnstap)\b")


@dataclass(frozen=True)
class CopyFiles:
    record: Record
    before: ClusterSpec
    # None: the edited file has no change that the copy can show.
    after: ClusterSpec | None
    changes: tuple[RehearsedChange, ...]


class Copier:
    def __init__(self, name: str, change: Change, sample: Sample, omitted: Omissions) -> None:
        self._name, self._change, self._sample, self._omitted = name, change, sample, omitted
        self._before, self._after = change.before, change.file

    def files(self, keys: Keys, uid: str) -> CopyFiles:
        record, after = self._record(keys, uid), self._file(self._after)
        applied = etcd_version.to_apply(after, record)
        shown = changed_fields(record.spec, applied)
        changes = tuple(
            RehearsedChange(**vars(each), rehearsed=any(_stands_for(other, each) for other in shown))
            for each in changed_fields(self._before, self._change.after)
        )
        before = record.spec.model_copy(update={"artifacts": self._with_downloads(record.spec.artifacts)})
        return CopyFiles(record, before, None if applied == record.spec else after, changes)

    def _record(self, keys: Keys, uid: str) -> Record:
        """It has none of production's hosts, history or keys, but for those that decrypt the Secrets."""
        spec, own = self._file(self._before), self._change.saved.keys
        defaults = {**self._change.saved.defaults, "network.cni": "builtin"}
        return Record(
            cluster_uid=uid,
            stage=Stage.SETTLED,
            spec=resolved(spec, defaults | {"etcd.version": self._etcd_version}),
            defaults=defaults,
            timers=self._change.saved.timers,
            dependencies=self._change.saved.dependencies,
            hosts={},
            state_replicas=(),
            etcd_token=uid,
            keys=keys.model_copy(update={"encryption": own.encryption, "shelved_encryption": own.shelved_encryption}),
        )

    def _file(self, spec: ClusterSpec) -> ClusterSpec:
        """For `before` or `after`."""
        file, usual = _written(spec), spec.model_dump(mode="json", exclude_defaults=True)
        for path, taken in _TAKEN.items():
            self._keep(path, _section(file, path), taken, _section(usual, path))
        file |= {"name": self._name, "provider": self._provider(spec), "backup": {"schedule": NEVER}, "addons": []}
        file.setdefault("artifacts", {}).setdefault("source", self._before.artifacts.source)
        self._place_hosts(file, spec)
        self._place_endpoint(file, spec)
        self._use_builtin_network(file, spec)
        if spec.etcd.external:
            self._stack_etcd(file)
        settings = Settings(file, self._change.addresses, flag_values(_written(self._before)), self._omitted)
        settings.make_harmless()
        self._restrain_dns(_section(file, "network.dns"), settings)
        self._restrain_containerd("", file, settings)
        for field in ("pools", "hosts"):
            for owner in file.get(field, ()):
                self._restrain_containerd(f"{field}[{owner['name']}].", owner, settings)
        copy = ClusterSpec.model_validate(file)
        return copy.model_copy(
            update={"addons": self._addons(spec.addons), "artifacts": self._with_downloads(copy.artifacts)}
        )

    def _with_downloads(self, artifacts: Artifacts) -> Artifacts:
        """The workstation gets the binaries in the way that the edited file says. No host learns of it."""
        own = self._after.artifacts
        ways = {name: getattr(own, name) for name in ("mirror", "digests", "deadline")}
        if isinstance(own.bundle, str):
            ways["bundle"] = own.bundle
        elif own.bundle:
            # The hosts themselves would fetch it.
            self._omitted.name(Why.OUTSIDE, "artifacts.bundle")
        return artifacts.model_copy(update=ways)

    @property
    def _etcd_version(self) -> str:
        before = self._before
        own = None if before.etcd.external else before.etcd.version
        return own or default_etcd(before.kubernetes.version, before.artifacts.source)

    def _keep(self, path: str, section: Json, taken: Collection[str], worth_naming: Json) -> None:
        for field in [field for field in section if field not in taken]:
            del section[field]
            if worth_naming.get(field) not in (None, {}, []):
                self._omitted.name(_REASONS.get(field, Why.OTHER), f"{path}.{field}".lstrip("."))

    def _provider(self, spec: ClusterSpec) -> Json:
        """A new image or machine type replaces every host, and so does another name for the lab's image."""
        old, new = ((each.provider.image, each.provider.machine_type) for each in (self._before, spec))
        return {"type": "lab", "image": LAB_IMAGE if old == new else f"{LAB_IMAGE}-changed"}

    def _place_hosts(self, file: Json, spec: ClusterSpec) -> None:
        self._omitted.name(Why.OTHER, *(f"hosts[{spare.name}]" for spare in spec.spares))
        taken = {host.name for host in spec.hosts} & self._sample.addresses.keys()
        file["hosts"] = [host for host in file["hosts"] if host["name"] in taken]
        for host in file["hosts"]:
            self._keep(f"hosts[{host['name']}]", host, (*_OVERRIDES, "address", "roles", "pool", "zone"), dict(host))
            address = self._sample.addresses[host["name"]]
            host["address"] = [str(address), str(lab_ipv6_address(address))][: 1 + spec.network.is_dual_stack]
        for pool in file.get("pools", ()):
            self._keep(f"pools[{pool['name']}]", pool, _OVERRIDES, dict(pool))

    def _place_endpoint(self, file: Json, spec: ClusterSpec) -> None:
        """It never moves, since the witness would keep the old one alive."""
        file.pop("endpoint", None)
        if first := self._before.endpoint or spec.endpoint:
            self._omitted.name(Why.OUTSIDE, "endpoint.address")
            names = [name for name in (spec.endpoint or first).names if name not in self._change.addresses]
            file["endpoint"] = {"address": str(self._sample.vip), "port": first.port, "names": names}

    def _use_builtin_network(self, file: Json, spec: ClusterSpec) -> None:
        if "none" in (self._before.network.cni, self._after.network.cni):
            self._omitted.name(Why.NETWORK, "network.cni")
            policy = "ignore" if self._before.network.cni == "none" else self._before.network.policy
            file["network"] = file.get("network", {}) | {"cni": "builtin", "policy": policy}
        elif not spec.kubernetes.proxy.enabled:
            self._omitted.name(Why.NETWORK, "kubernetes.proxy.enabled")
        else:
            return
        file["kubernetes"].setdefault("proxy", {})["enabled"] = True
        file["kubernetes"]["proxy"].pop("replacedBy", None)

    def _stack_etcd(self, file: Json) -> None:
        """In place of an external one."""
        file["etcd"] = {"version": self._etcd_version}
        members = sorted(host["name"] for host in file["hosts"] if "control-plane" in host["roles"])[:_MOST_STACKED]
        for host in file["hosts"]:
            host["roles"] = [*host["roles"], *["etcd"] * (host["name"] in members)]

    def _restrain_dns(self, section: Json, settings: Settings) -> None:
        for field in ("extraPlugins", "extraServers"):
            if _DNS_CALLS_OUT.search(text := section.get(field, "")) or settings.leads_outside(text):
                del section[field]
                self._omitted.name(Why.OUTSIDE, f"network.dns.{field}")

    def _restrain_containerd(self, path: str, owner: Json, settings: Settings) -> None:
        if not (section := owner.get("containerd")):
            return
        path += "containerd"
        self._keep(path, section, ("runtimes", "defaultRuntime", "cdi", "config"), dict(section))
        for name, handler in list(section.get("runtimes", {}).items()):
            binary = handler.get("binary") or handler.get("options", {}).get("BinaryName")
            if binary or handler.get("type") not in (None, RUNC_TYPE) or "/" in str(handler):
                del section["runtimes"][name]
                self._omitted.name(Why.HOSTS, f"{path}.runtimes.{name}")
        if (default := section.get("defaultRuntime")) and default not in section.get("runtimes", ()):
            del section["defaultRuntime"]
            self._omitted.name(Why.HOSTS, f"{path}.defaultRuntime")
        # Paths and image names both have a slash.
        if "/" in (text := str(section.get("config", ""))) or settings.leads_outside(text):
            del section["config"]
            self._omitted.name(Why.HOSTS, f"{path}.config")

    def _addons(self, groups: Iterable[AddonGroup]) -> tuple[AddonGroup, ...]:
        def without_pods(addon: Addon) -> Addon:
            self._omitted.name(Why.WORKLOADS, f"addons: {addon.name}")
            hooks = Hooks(install=False, upgrade=False)
            return addon.model_copy(update={"images": (), "wait": False, "test": False, "hooks": hooks})

        return tuple(group.model_copy(update={"items": tuple(map(without_pods, group.items))}) for group in groups)


def _written(spec: ClusterSpec) -> Json:
    return spec.model_dump(mode="json", exclude_unset=True)


def _section(file: Json, path: str) -> Json:
    for name in filter(None, path.split(".")):
        file = file.get(name) or {}
    return file


def _stands_for(copied: FieldChange, real: FieldChange) -> bool:
    """A flag whose new value is set aside is removed in the copy, which is another change."""
    if copied.path == real.path:
        return copied.kind == real.kind
    shorter, longer = sorted((copied.path, real.path), key=len)
    return longer.startswith((f"{shorter}.", f"{shorter}["))
