"""`endpoint`, from the kubeconfigs on the hosts and the names in the API servers' certificates."""

from collections.abc import Mapping, Sequence
from ipaddress import ip_network
from typing import Any
from urllib.parse import urlsplit

from cryptography import x509

from keelwright.importers.live.manifests import refusal
from keelwright.model import paths
from keelwright.model.state.kubeadm import PROXY_MANIFESTS, KubeadmHost

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def endpoint_section(
    hosts: Mapping[str, KubeadmHost],
    control_planes: Sequence[str],
    addresses: Mapping[str, list[str]],
    network: dict[str, Any],
) -> dict[str, Any]:
    """`addresses` has those of each node."""
    first, own = hosts[control_planes[0]], {each for held in addresses.values() for each in held}
    url = urlsplit(first.server_url)
    if not url.hostname:
        raise refusal(["/etc/kubernetes/admin.conf names no server, so the API endpoint is unknown."])
    workers = {name: urlsplit(host.kubelet_server_url) for name, host in hosts.items() if name not in control_planes}
    local = {name: each.port or 443 for name, each in workers.items() if each.hostname in _LOOPBACK}
    unknown = [name for name in local if not hosts[name].files.keys() & set(PROXY_MANIFESTS)]
    if unknown and url.hostname in _LOOPBACK:
        raise refusal(
            f"{name}: it reaches the API on localhost, through a proxy that is not Kubespray's static pod. "
            "Let /etc/kubernetes/admin.conf name an address that all nodes can reach."
            for name in unknown
        )
    # Without a load balancer, Kubespray's admin.conf names its first node, and its kube-proxy localhost.
    is_kubesprays = first.pki_folder != paths.KUBEADM_PKI and url.hostname in own
    endpoint: dict[str, Any] = {"mode": "external", "address": url.hostname, "port": url.port or 443}
    if not unknown and (local or is_kubesprays or url.hostname in _LOOPBACK):
        endpoint = {"mode": "local", "address": "localhost", "port": min(local.values(), default=endpoint["port"])}

    names = {name for each in control_planes for name in _certified(hosts[each])}
    services = network["services"]
    # Keelwright puts these in every API server's certificate itself.
    names -= {endpoint["address"], *_LOOPBACK, *hosts, *own}
    names -= {f"kubernetes{end}" for end in ("", ".default", ".default.svc", f".default.svc.{network['dnsDomain']}")}
    names.discard(str(ip_network(services if isinstance(services, str) else services[0])[1]))
    return endpoint | ({"names": sorted(names)} if names else {})


def _certified(host: KubeadmHost) -> set[str]:
    certificate = x509.load_pem_x509_certificate(host.files[f"{paths.KUBEADM_PKI}/apiserver.crt"].encode())
    extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    return {str(name.value) for name in extension.value}
