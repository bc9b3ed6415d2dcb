"""Keys and records to test with."""

from datetime import UTC, datetime
from functools import cache

from keelwright import pki
from keelwright.model.certificates import Leaf
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Keys, Record, Sealed, Trust, seal
from keelwright.plan.operations.apply import ApplyRequest, desired_record

# The real time, because OpenSSL and etcd judge certificates by the real clock.
NOW = datetime.now(UTC).replace(microsecond=0)


@cache
def keys() -> Keys:
    return pki.new_keys(NOW)


def record(nonce: str = "one", **sections: object) -> Record:
    """Each `nonce` gives another cluster."""
    written = {
        "apiVersion": "keelwright/v1",
        "kind": "Cluster",
        "name": "prod",
        "kubernetes": {"version": "1.34.3"},
        "artifacts": {"source": "packages"},
        "hosts": [{"name": "cp1", "address": "192.0.2.11", "roles": ["control-plane", "etcd"]}],
    }
    return desired_record(ApplyRequest(ClusterSpec.model_validate(written | sections), nonce, keys=keys()), None)


def founded(nonce: str = "one", token: int = 1) -> Sealed:
    return seal(record(nonce), None, token)


def serving(*names: str) -> str:
    return pki.derive(Leaf("server", Trust.KUBERNETES, "server", serves=names), keys(), "uid").public
