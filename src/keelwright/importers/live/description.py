"""The cluster file of a running kubeadm cluster."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from keelwright.config.checks.network import range_mistakes
from keelwright.config.draft import Draft
from keelwright.config.loader import check
from keelwright.errors import RefusedError
from keelwright.importers import pools, writing
from keelwright.importers.live import kube_vip
from keelwright.importers.live.dns import dns_section
from keelwright.importers.live.endpoint import endpoint_section
from keelwright.importers.live.keys import inheritance_of
from keelwright.importers.live.manifests import Pod, load_mapping, pods_by_host, refusal
from keelwright.importers.live.nodes import labels_and_taints
from keelwright.importers.live.settings import HostSettings
from keelwright.importers.source import some
from keelwright.model import paths
from keelwright.model.dual_stack import is_v6
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.kubeadm import POD_NAMES, PROXY_MANIFESTS, KubeadmHost, manifest_path
from keelwright.render.objects.node import CONTROL_PLANE

_SECTIONS = {API_SERVER: "apiServer", CONTROLLER_MANAGER: "controllerManager", SCHEDULER: "scheduler"}
_GENERAL_NOTES = (
    "You still manage and upgrade any load balancer, the pod network, kube-proxy, CoreDNS and containerd.",
    "Unless the API servers have an authentication of their own, requests without credentials will get only the "
    "health paths, and `kubeadm join` will no longer work.",
)


@dataclass(frozen=True)
class Description:
    cluster: dict[str, Any]
    # By their names in the folder that the file's `source` and `file` entries point into. They may hold secrets.
    files: dict[str, str]
    notes: list[str]
    text: str


def addresses_of(node: KubeObject) -> list[str]:
    return [each["address"] for each in node["status"].get("addresses", ()) if each["type"] == "InternalIP"]


def describe(
    nodes: Mapping[str, KubeObject],
    hosts: Mapping[str, KubeadmHost],
    given: dict[str, Any],
    folder: str,
    corefile: str | None = None,
) -> Description:
    """`given` holds the sections that the command line decides."""
    obstacles: list[str] = []
    pods = pods_by_host(hosts, obstacles)
    try:
        inherited = inheritance_of(hosts)
    except RefusedError as error:
        raise refusal((*obstacles, *error.message.splitlines())) from None
    control_planes = [name for name in pods if API_SERVER in pods[name]]
    server, first = pods[control_planes[0]][API_SERVER], hosts[control_planes[0]]
    network = _network(server, pods[control_planes[0]].get(CONTROLLER_MANAGER), first)
    network["dns"], dns_notes = dns_section(corefile, network)
    settings = {
        name: HostSettings(name, min(addresses_of(nodes[name]), key=is_v6), hosts[name], obstacles) for name in pods
    }
    obstacles += _inconsistencies(nodes, pods, settings)

    kubernetes: dict[str, Any] = {"version": server.version, "runtime": "pods", "proxy": {"enabled": False}}
    sections = {}
    for component in POD_NAMES:
        running = {name: each[component] for name, each in pods.items() if component in each}
        by_host = {name: settings[name].component(component, pod) for name, pod in running.items()}
        sections[component] = _common_section(component, by_host, obstacles)
    kubernetes |= {key: sections[component] for component, key in _SECTIONS.items()}
    dns_address = str(ip_network(server.flag("service-cluster-ip-range").split(",")[0])[10])
    kubelets = {name: each.kubelet(dns_address) for name, each in settings.items()}
    if obstacles:
        raise refusal(obstacles)
    controllers = pods[control_planes[0]][CONTROLLER_MANAGER]
    # Kubespray's is cluster.local.
    label = re.sub("[^a-z0-9]+", "-", controllers.flag("cluster-name", "kubernetes").lower()).strip("-")
    _fit_to_our_defaults(kubernetes, server, controllers, network, given.get("name", label))

    member = next((each[ETCD] for each in pods.values() if ETCD in each), None)
    addresses = {name: addresses_of(node) for name, node in nodes.items()}
    vip_pod, vip_notes = kube_vip.static_pod({name: hosts[name] for name in control_planes}, addresses)
    cluster = {
        "apiVersion": "keelwright/v1",
        "kind": "Cluster",
        "name": label,
        "takeover": inherited.digest,
        "kubernetes": {key: value for key, value in kubernetes.items() if value},
        "etcd": {"version": member.version, **sections[ETCD]} if member else {"external": _external(server, first)},
        "endpoint": endpoint_section(hosts, control_planes, addresses, network),
        "network": network,
        **({"staticPods": [vip_pod]} if vip_pod else {}),
        **given,
        "hosts": [_host(name, nodes[name], pods[name]) for name in dict.fromkeys((*control_planes, *pods))],
    }
    for host in cluster["hosts"]:
        host |= {"kubelet": kubelets[host["name"]], **labels_and_taints(nodes[host["name"]], hosts[host["name"]])}
    ignored = pools.drop_rejected(cluster)
    pools.share_settings(cluster, {}, least_hosts=1)
    if mistakes := check(deepcopy(cluster), Path())[1]:
        raise refusal(f"{each.field}: {each.message}" for each in mistakes)
    notes = [*_GENERAL_NOTES, *dns_notes, *vip_notes, *_notes(cluster, hosts, inherited.etcd_data)]
    notes += (f"Left out: {each}" for each in ignored)
    notes += (each.message for each in range_mistakes(Draft(cluster)))
    if inherited.keys.encryption[0].provider == "identity":
        notes.append("Secrets are stored unencrypted. `keelwright rotate encryption-key` changes that afterwards.")
    files = dict(_extract_files(cluster, folder))
    heading = writing.comments("a running kubeadm cluster", {"To know": [writing.printable(each) for each in notes]})
    return Description(cluster, files, notes, heading + writing.as_yaml(cluster))


def _common_section(component: str, by_host: dict[str, dict[str, Any]], obstacles: list[str]) -> dict[str, Any]:
    """The file has one section for all hosts. Values are not shown, because they may be secret."""

    def entries(section: dict[str, Any]) -> dict[str, object]:
        lists = {"files": "path", "volumes": "mountPath"}
        return {
            f"{'--' * (kind == 'extraArgs') or f'{kind} '}{key}": value
            for kind, held in section.items()
            for key, value in (((each[lists[kind]], each) for each in held) if kind in lists else held.items())
        }

    first = next(iter(by_host), "")
    for name, section in by_host.items():
        ours, theirs = entries(by_host[first]), entries(section)
        if different := [key for key in ours | theirs if ours.get(key, ...) != theirs.get(key, ...)]:
            obstacles.append(f"The {component} of {first} and that of {name} differ in {some(different)}.")
    return by_host.get(first, {})


def _inconsistencies(
    nodes: Mapping[str, KubeObject], pods: dict[str, dict[str, Pod]], settings: dict[str, HostSettings]
) -> Iterator[str]:
    versions = {
        f"{name}'s {each}": pods[name][each].version for name in pods for each in _SECTIONS if each in pods[name]
    }
    # A kubelet from a package often has another patch. The takeover gives it that of the API servers.
    minors = {f"{name}'s kubelet": nodes[name]["status"]["nodeInfo"]["kubeletVersion"] for name in pods} | versions
    minors = {who: ".".join(version.split(".")[:2]) for who, version in minors.items()}
    members = {f"{name}'s etcd": each[ETCD].version for name, each in pods.items() if ETCD in each}
    for group in (versions, minors, members):
        by_version = {
            version.removeprefix("v").replace("+", "-").partition("-")[0]: who for who, version in group.items()
        }
        if len(by_version) > 1:
            listed = ", ".join(f"{who} is {version}" for version, who in by_version.items())
            yield f"An upgrade is unfinished: {listed}."
    servers = {name: each[API_SERVER] for name, each in pods.items() if API_SERVER in each}
    for flag in ("secure-port", "service-cluster-ip-range", "etcd-servers"):
        if len({server.flag(flag) for server in servers.values()}) > 1:
            yield f"The API servers differ in --{flag}."
    for name, each in pods.items():
        if ETCD not in each and f"{paths.KUBEADM_PKI}/etcd/peer.key" in settings[name].host.files:
            yield f"{name}: an etcd that is not kubeadm's has its keys in {paths.KUBEADM_PKI}, which will be replaced."
        is_control_plane = any(not pod.is_unit for pod in each.values())
        if is_control_plane and (missing := [component for component in _SECTIONS if component not in each]):
            yield f"{name}: it has a part of the control plane, but no {missing[0]}."
        elif is_control_plane and (advertised := servers[name].flag("advertise-address")) not in addresses_of(
            nodes[name]
        ):
            yield f"{name}: its API server has the address {advertised}, but its kubelet {settings[name].address}."


def _network(server: Pod, controllers: Pod | None, host: KubeadmHost) -> dict[str, Any]:
    def pair(written: str) -> object:
        return written.split(",") if "," in written else written

    flags = controllers.flags if controllers else {}
    prefix = (flags.get("node-cidr-mask-size") or flags.get("node-cidr-mask-size-ipv4") or [""])[-1]
    network = {
        "cni": "none",
        "pods": pair(flags["cluster-cidr"][-1]) if "cluster-cidr" in flags else None,
        "services": pair(server.flag("service-cluster-ip-range")),
        "nodePrefix": int(prefix) if prefix.isdigit() else None,
        "dnsDomain": load_mapping(host.kubelet_config).get("clusterDomain", "cluster.local"),
    }
    return {key: value for key, value in network.items() if value}


def _fit_to_our_defaults(
    kubernetes: dict[str, Any], server: Pod, controllers: Pod, network: dict[str, Any], name: str
) -> None:
    flags = kubernetes["apiServer"].setdefault("extraArgs", {})
    if flags.get("service-account-issuer") == f"https://kubernetes.default.svc.{network['dnsDomain']}":
        del flags["service-account-issuer"]
    if (port := server.flag("secure-port", "6443")) != "6443":
        kubernetes["apiServer"]["port"] = int(port)
    if (known_as := controllers.flag("cluster-name", "kubernetes")) != name:
        # A cloud's routes and load balancers are named after it.
        kubernetes["controllerManager"].setdefault("extraArgs", {})["cluster-name"] = known_as
    if controllers.flag("allocate-node-cidrs") != "true":
        # The pod network hands out the addresses itself.
        unwanted = dict.fromkeys(("allocate-node-cidrs", "cluster-cidr", "node-cidr-mask-size"))
        kubernetes["controllerManager"].setdefault("extraArgs", {}).update(unwanted)


def _external(server: Pod, host: KubeadmHost) -> dict[str, Any]:
    texts = host.named_files.get(API_SERVER, {})
    credentials = {name: texts.get(server.flag(f"etcd-{name}file")) for name in ("ca", "cert", "key")}
    given = {name: text for name, text in credentials.items() if text}
    return {"endpoints": server.flag("etcd-servers").split(","), **given}


def _host(name: str, node: KubeObject, pods: dict[str, Pod]) -> dict[str, Any]:
    is_tainted = any(taint["key"] == CONTROL_PLANE for taint in node.get("spec", {}).get("taints", ()))
    roles = ["control-plane"] * (API_SERVER in pods) + ["etcd"] * (ETCD in pods)
    roles += ["worker"] * (API_SERVER not in pods or not is_tainted)
    addresses = addresses_of(node)
    return {
        "name": name,
        "address": addresses if len(addresses) == 2 else addresses[0],
        "roles": roles,
        "containerd": "system",
    }


def _notes(cluster: dict[str, Any], hosts: Mapping[str, KubeadmHost], etcd_data: str) -> Iterator[str]:
    known: set[str | None] = set(map(manifest_path, POD_NAMES))
    known |= {
        kube_vip.manifest_of(hosts[host["name"]]) for host in cluster["hosts"] if "control-plane" in host["roles"]
    }
    if cluster["endpoint"]["mode"] == "local":
        known.update(PROXY_MANIFESTS)
        yield "Nodes reach the API on localhost. Keelwright's balancer takes the place of Kubespray's proxy there."
    if any(host.pki_folder != paths.KUBEADM_PKI or host.etcd_unit for host in hosts.values()):
        yield "If Kubespray made this cluster, do not run its playbooks after the takeover. They would undo it in part."
    if "external" in cluster["etcd"]:
        yield "etcd stays yours, as `etcd.external`. Renew the client certificate in the file before it expires."
    if "0.0.0.0" in cluster["etcd"].get("extraArgs", {}).get("listen-metrics-urls", ""):
        yield "etcd will serve its metrics on every address of its hosts."
    if others := {path for host in hosts.values() for path in host.files if path.startswith(paths.STATIC_PODS)} - known:
        yield f"These stay as they are, and new hosts get them only under `staticPods`: {some(sorted(others))}."
    texts = {path: text for host in hosts.values() for path, text in host.files.items() if path in others}
    if users := sorted(path for path, text in texts.items() if re.search(r"/etc/kubernetes/[-a-z]+\.conf", text)):
        yield f"Nothing will renew the kubeconfig of {some(users)}, unless `staticPods` has it under `kubeconfigs`."
    if users := sorted(path for path, text in texts.items() if paths.KUBEADM_PKI in text):
        yield f"{paths.KUBEADM_PKI} will hold only Keelwright's files. Check what these read there: {some(users)}."
    if names := [pool["name"] for pool in cluster.get("pools", ())]:
        yield f"Nodes that differ from the rest are in pools: {some(names)}. You may rename them."
    if any(each.keys() & {"labels", "taints"} for each in (*cluster.get("pools", ()), *cluster["hosts"])):
        yield "`apply` puts back the labels and taints that the file lists. Remove any that is only temporary."
    if etcd_data:
        yield f"etcd's data is copied from {etcd_data} to {paths.STATE}. If it should have a disk, mount that first."
    sections = (*(cluster["kubernetes"].get(key, {}) for key in _SECTIONS.values()), cluster["etcd"])
    if volumes := [volume["hostPath"] for section in sections for volume in section.get("volumes", ())]:
        yield f"A new control-plane node needs the contents of these, in addition to `files`: {some(volumes)}."


def _extract_files(cluster: dict[str, Any], folder: str) -> Iterator[tuple[str, str]]:
    """Moves whatever may be secret out of `cluster`, and yields it as file names and texts."""
    sections = {**cluster["kubernetes"], "etcd": cluster["etcd"]}
    for kind in ("pools", "hosts"):
        sections |= {f"{kind}-{each['name']}-kubelet": each.get("kubelet") for each in cluster.get(kind, ())}
    for key, section in sections.items():
        for entry in section.get("files", ()) if isinstance(section, dict) else ():
            name = key + entry["path"].replace("/", "_")
            entry["source"] = f"{folder}/{name}"
            yield name, entry.pop("content")
    for pod in cluster.get("staticPods", ()):
        pod["source"] = f"{folder}/{pod['name']}.json"
        yield f"{pod['name']}.json", pod.pop("content")
    external = cluster["etcd"].get("external", {})
    for key in external.keys() - {"endpoints"}:
        yield f"etcd-{key}.pem", external[key]
        external[key] = {"file": f"{folder}/etcd-{key}.pem"}
