"""The settings of the whole cluster: versions, ranges, the endpoint and etcd."""

import re

from keelwright.importers import syntax
from keelwright.importers.kubeadm.documents import Documents
from keelwright.importers.outline import Outline
from keelwright.importers.source import Value
from keelwright.model.catalog.versions import ETCD_SERIES, Version
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import boolean, text

MIRROR_ADVICE = (
    "Keelwright downloads binaries and images on the workstation. To use your server, set `artifacts.mirror`, "
    "which has a layout of its own. Mirrors for the pods' images go into `registries`"
)
_OFFICIAL_REGISTRY = re.compile(r"(registry\.k8s\.io|k8s\.gcr\.io)(/coredns)?")


def put(outline: Outline, file: Documents) -> None:
    _name_and_version(outline, file.cluster)
    networking = file.cluster["networking"]
    outline.put_range("pods", networking["podSubnet"])
    outline.put_range("pods", file.proxy["clusterCIDR"])
    outline.put_range("services", networking["serviceSubnet"])
    domain = networking["dnsDomain"] if networking["dnsDomain"].given else file.kubelet["clusterDomain"]
    outline.put("network.dnsDomain", domain.read(values.dns_name))
    _add_ons(outline, file)
    if outline.get("kubernetes.proxy.enabled") is None:
        outline.findings.assumed.append("The pod network is the built-in one. To bring yours, set `network.cni: none`.")
    _images(outline, file.cluster)
    _etcd(outline, file.cluster["etcd"])
    outline.put("pki.leafLifetime", file.cluster["certificateValidityPeriod"].read(values.leaf_lifetime))


def put_endpoint(outline: Outline, file: Documents) -> None:
    """kubeadm never serves the endpoint itself, so something else does, and a VIP would conflict with that."""
    joined_at = (join["discovery"]["bootstrapToken"]["apiServerEndpoint"] for join in file.joins)
    found = None
    for field in (file.cluster["controlPlaneEndpoint"], *joined_at):
        field.ignore()
        if found is None and outline.choices.endpoint is None:
            found = field.read(syntax.host_and_port)
    if found:
        found = found[0], found[1] or outline.get("kubernetes.apiServer.port")
    outline.put_endpoint(found, "external", syntax.certificate_names(file.cluster["apiServer"]["certSANs"]))


def _name_and_version(outline: Outline, cluster: Value) -> None:
    name = cluster["clusterName"].read(text) or ""
    if syntax.is_cluster_name(name):
        outline.put("name", name)
    elif name:
        cluster["clusterName"].leave_out("a cluster's name is a DNS label of at most 32 characters")
    outline.put_version(cluster["kubernetesVersion"])


def _images(outline: Outline, cluster: Value) -> None:
    for section in (cluster, cluster["dns"], cluster["etcd"]["local"]):
        if (name := section["imageRepository"].read(text)) and not _OFFICIAL_REGISTRY.fullmatch(name):
            section["imageRepository"].leave_out(MIRROR_ADVICE)
    if (tag := cluster["dns"]["imageTag"].read(text)) and re.fullmatch(values.VERSION, tag):
        outline.put("artifacts.versions.coredns", tag.lstrip("vV"))
    elif tag:
        cluster["dns"]["imageTag"].leave_out("it names no release of CoreDNS")


def put_etcd_version(outline: Outline, field: Value) -> None:
    if tag := field.read(text):
        match = re.fullmatch(rf"({values.VERSION})(-.*)?", tag)
        if match and Version.parse(version := match[1].lstrip("vV")).series in ETCD_SERIES:
            outline.put("etcd.version", version)
        else:
            field.leave_out("it names no supported release of etcd")


def _add_ons(outline: Outline, file: Documents) -> None:
    skipped = {phase.read(text): phase for phase in file.init["skipPhases"].items()}
    for section, phase, field in (("dns", "coredns", "network.dns"), ("proxy", "kube-proxy", "kubernetes.proxy")):
        if file.cluster[section]["disabled"].read(boolean) or skipped.keys() & {"addon", f"addon/{phase}"}:
            outline.put(f"{field}.enabled", False)
    for name, item in skipped.items():
        if name not in ("addon", "addon/coredns", "addon/kube-proxy"):
            item.leave_out("Keelwright has no such phase")


def _etcd(outline: Outline, etcd: Value) -> None:
    local, external = etcd["local"], etcd["external"]
    if local.node.value and external.node.value:
        external.refuse("etcd is both local and external.", "Keep one of the two.")
    put_etcd_version(outline, local["imageTag"])
    if not external.node.value:
        return
    if not external["endpoints"].node.value:
        external.refuse("An external etcd needs `endpoints`.", "List the client URL of each member.")
    urls = [url for item in external["endpoints"].items() if (url := item.read(values.etcd_url))]
    outline.put("etcd.external.endpoints", urls)
    for field in ("ca", "cert", "key"):
        written = external[f"{field}File"]
        if urls and urls[0].startswith("http:"):
            written.leave_out("the endpoints have no TLS")
        elif path := written.read(values.local_path):
            outline.put(f"etcd.external.{field}", {"file": path})
            outline.findings.assumed.append(
                "The files under etcd.external are on this workstation. Copy them from a node and correct the paths."
            )
