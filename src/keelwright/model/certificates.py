"""The description of a leaf certificate, and the paths of the CAs."""

from dataclasses import dataclass

from keelwright.model import paths
from keelwright.model.state.record import Trust

# Bound to cluster-admin by RBAC. Unlike `system:masters`, that binding can be revoked.
ADMIN_GROUP = "keelwright:admins"

_CA_NAMES = {Trust.KUBERNETES: "ca", Trust.ETCD: "etcd/ca", Trust.FRONT_PROXY: "front-proxy-ca"}


def ca_path(trust: Trust, suffix: str = "crt") -> str:
    return f"{paths.PKI}/{_CA_NAMES[trust]}.{suffix}"


@dataclass(frozen=True)
class Leaf:
    """`name` is its path below the PKI folder, without a suffix, and is kubeadm's where there is one."""

    name: str
    trust: Trust
    user: str
    groups: tuple[str, ...] = ()
    # The names and addresses that it is a server certificate for.
    serves: tuple[str, ...] = ()
    is_client: bool = True
    # One file with both certificate and key, as haproxy wants it.
    combined: bool = False
    # Its reader picks up a new key and certificate without a restart.
    is_reread: bool = False

    @property
    def certificate_path(self) -> str:
        return f"{paths.PKI}/{self.name}.{'pem' if self.combined else 'crt'}"

    @property
    def key_path(self) -> str:
        return self.certificate_path if self.combined else f"{paths.PKI}/{self.name}.key"
