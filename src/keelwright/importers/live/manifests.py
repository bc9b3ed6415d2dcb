"""Parses the manifests of kubeadm's static pods, and Kubespray's unit for etcd."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from keelwright.errors import Code, RefusedError
from keelwright.model import paths, yaml_loader
from keelwright.model.services import API_SERVER, ETCD
from keelwright.model.state.kubeadm import POD_NAMES, EtcdUnit, KubeadmHost, manifest_path

Flags = dict[str, list[str]]
# As Ansible writes them.
_BOOLEANS = {"True": "true", "False": "false"}


@dataclass(frozen=True)
class Mount:
    host_path: str
    mount_path: str
    read_only: bool


@dataclass(frozen=True)
class Pod:
    version: str
    flags: Flags
    environment: dict[str, str]
    mounts: tuple[Mount, ...]
    # Kubespray's etcd is no pod, but has the same settings as one.
    is_unit: bool = False

    def flag(self, name: str, default: str = "") -> str:
        return self.flags.get(name, [default])[-1]


def refusal(obstacles: Iterable[str]) -> RefusedError:
    remedy = "Fix these on the hosts, and run `keelwright adopt` again. Nothing was changed."
    return RefusedError("\n".join(dict.fromkeys(obstacles)), remedy, code=Code.CANNOT_ADOPT)


def load_mapping(text: str) -> dict[str, Any]:
    """Empty if the text is not a YAML mapping."""
    try:
        document = yaml_loader.load(text)
    except yaml_loader.YamlError:
        return {}
    return document if isinstance(document, dict) else {}


def flags_in(words: Iterable[object]) -> Flags:
    flags: Flags = {}
    unvalued = None
    for word in map(str, words):
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            flags.setdefault(name, []).append(_BOOLEANS.get(value, value) if equals else "true")
            unvalued = None if equals else name
        elif unvalued:
            flags[unvalued][-1], unvalued = word, None
    return flags


def pods_by_host(hosts: Mapping[str, KubeadmHost], obstacles: list[str]) -> dict[str, dict[str, Pod]]:
    """With the members that are units, if they are all of etcd. Otherwise etcd stays as it is, and is external."""
    pods = {name: pods_of(name, host, obstacles) for name, host in sorted(hosts.items())}
    units = {name: unit_as_pod(unit) for name in pods if (unit := hosts[name].etcd_unit) and ETCD not in pods[name]}
    obstacles += (f"{name}: its {ETCD} does not run." for name in units if ETCD not in hosts[name].running)
    servers = [each[API_SERVER] for each in pods.values() if API_SERVER in each]
    used = {url for server in servers for url in server.flag("etcd-servers").split(",")}
    # A second etcd cluster for events has the same CA, which Keelwright could then not rotate.
    has_second = any(server.flag("etcd-servers-overrides") for server in servers)
    if used == {unit.flag("advertise-client-urls") for unit in units.values()} and not has_second:
        for name, member in units.items():
            pods[name][ETCD] = member
    return pods


def unit_as_pod(unit: EtcdUnit) -> Pod:
    # Each variable stands for a flag, but for this one.
    settings = (each for each in unit.environment if not each.startswith("ETCD_UNSUPPORTED_ARCH="))
    variables = (each.removeprefix("ETCD_").partition("=") for each in settings)
    flags = flags_in(f"--{name.lower().replace('_', '-')}={value}" for name, _, value in variables if value)
    return Pod(unit.version, flags | flags_in(unit.command[1:]), {}, (), is_unit=True)


def pods_of(name: str, host: KubeadmHost, obstacles: list[str]) -> dict[str, Pod]:
    """By component. What cannot be taken over is added to `obstacles`."""
    pods = {}
    for path, text in sorted(host.files.items()):
        document = load_mapping(text) if path.startswith(f"{paths.STATIC_PODS}/") else {}
        metadata = document.get("metadata") or {}
        component = metadata.get("name") if isinstance(metadata, dict) else None
        if component not in POD_NAMES:
            if path in map(manifest_path, POD_NAMES):
                obstacles.append(f"{name}: {path} is not the manifest of a pod of that name.")
        elif path != manifest_path(component):
            obstacles.append(f"{name}: {path} is also a pod {component}, and the kubelet may follow it. Move it away.")
        elif component not in host.running:
            obstacles.append(f"{name}: its {component} does not run.")
        else:
            try:
                pods[component] = _pod(document["spec"])
            except ValueError as error:
                obstacles.append(f"{name}: {path} {error}, which a cluster file cannot express.")
            except (LookupError, TypeError, AttributeError):
                obstacles.append(f"{name}: {path} is not laid out as kubeadm writes it.")
    return pods


def _pod(spec: dict[str, Any]) -> Pod:
    if len(spec["containers"]) > 1 or spec.get("initContainers"):
        raise ValueError("has more than one container")
    if spec.get("hostAliases"):
        raise ValueError("has hostAliases")
    (container,) = spec["containers"]
    if any("valueFrom" in each for each in container.get("env") or ()) or container.get("envFrom"):
        raise ValueError("takes a variable from elsewhere")
    volumes = {each["name"]: each for each in spec.get("volumes") or ()}
    mounts = []
    for each in container.get("volumeMounts") or ():
        if "hostPath" not in volumes[each["name"]] or each.get("subPath"):
            raise ValueError(f"has the volume {each['name']}, which is no plain hostPath")
        source = volumes[each["name"]]["hostPath"]["path"]
        mounts.append(Mount(source.rstrip("/"), each["mountPath"].rstrip("/"), bool(each.get("readOnly"))))
    tag = container["image"].partition("@")[0].rpartition(":")[2]
    return Pod(
        version=tag.removeprefix("v").replace("_", "-").partition("-")[0],
        flags=flags_in((*container["command"][1:], *(container.get("args") or ()))),
        environment={each["name"]: str(each.get("value", "")) for each in container.get("env") or ()},
        mounts=tuple(mounts),
    )
