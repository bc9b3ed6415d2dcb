"""CA bundles and kubeconfigs."""

import base64
from functools import lru_cache

from keelwright.model import paths, ports
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.services import File
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import KeyPair, Keys, Trust
from keelwright.render.component import json_file


def ca_file(keys: Keys, trust: Trust) -> File:
    return File(ca_path(trust), keys.bundle(trust), mode=0o644)


@lru_cache(maxsize=16384)
def local_kubeconfig(component: str, leaf: Leaf) -> File:
    """It points at the node's own balancer, and so depends on no single API server and not on the API endpoint."""
    cluster = {
        "server": f"https://127.0.0.1:{ports.API_BALANCER}",
        # kubeadm's API servers, which an adopted node meets first, have no certificate for 127.0.0.1.
        "tls-server-name": "kubernetes",
        "certificate-authority": ca_path(Trust.KUBERNETES),
    }
    user = {"client-certificate": leaf.certificate_path, "client-key": leaf.key_path}
    return json_file(paths.config(component, "kubeconfig"), _kubeconfig("local", cluster, leaf.user, user))


def portable_kubeconfig(name: str, server: str, keys: Keys, user: str, pair: KeyPair) -> KubeObject:
    def embedded(pem: str) -> str:
        return base64.b64encode(pem.encode()).decode()

    ca = embedded(keys.bundle(Trust.KUBERNETES))
    credentials = {"client-certificate-data": embedded(pair.public), "client-key-data": embedded(pair.private)}
    return _kubeconfig(name, {"server": server, "certificate-authority-data": ca}, user, credentials)


def _kubeconfig(name: str, cluster: dict[str, str], user: str, credentials: dict[str, str]) -> KubeObject:
    context = f"{user}@{name}"
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": context, "user": credentials}],
        "contexts": [{"name": context, "context": {"cluster": name, "user": context}}],
        "current-context": context,
    }
