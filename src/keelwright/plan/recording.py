"""The record that the cluster should have."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from keelwright.model.record import Enrolled, Identity, Keys, Record, Stage
from keelwright.model.spec import ClusterSpec, Kubernetes, Network
from keelwright.model.versions import DEFAULT_ETCD, Version


@dataclass(frozen=True)
class Draw:
    """The randomness that a plan may use. It is handed in, so that planning stays a pure function."""

    nonce: str
    # Only for a founding, and unused once any host holds a record.
    keys: Keys | None = None

    def uid(self, purpose: str) -> str:
        return hmac.digest(self.nonce.encode(), purpose.encode(), "sha256").hex()[:32]


def todays_defaults(spec: ClusterSpec) -> dict[str, JsonValue]:
    """The defaults that a running cluster depends on, and that a later Keelwright must not change."""
    network = Network().model_dump(mode="json")
    return {
        "etcd.version": DEFAULT_ETCD[Version.parse(spec.kubernetes.version).series],
        "kubernetes.apiServer.port": Kubernetes(version=spec.kubernetes.version).api_server.port,
        "artifacts.source": "packages",
        **{f"network.{field}": network[field] for field in ("pods", "services", "cni", "dnsDomain", "nodePrefix")},
    }


def resolved(spec: ClusterSpec, defaults: Mapping[str, JsonValue]) -> ClusterSpec:
    """The file with `defaults` filled in, and without what differs from one operator to the next."""
    document = spec.model_dump(mode="json", exclude_unset=True, exclude={"ssh": {"user", "identity_file"}})
    for path, value in defaults.items():
        *sections, field = path.split(".")
        section: dict[str, Any] = document
        for name in sections:
            section = section.setdefault(name, {})
        if section.get(field) is None:
            section[field] = value
    document["hosts"].sort(key=lambda host: host["name"])
    for host in document["hosts"]:
        host.get("ssh", {}).pop("identityFile", None)
    return ClusterSpec.model_validate(document)


def wished_record(spec: ClusterSpec, current: Record | None, draw: Draw) -> Record:
    """Equal to `current` when the file says nothing new."""
    if current is None:
        assert draw.keys, "a founding needs keys"
        defaults = todays_defaults(spec)
        current = Record(
            cluster_uid=draw.uid("cluster"),
            stage=Stage.FOUNDING,
            spec=resolved(spec, defaults),
            defaults=defaults,
            hosts={},
            keepers=(),
            etcd_token=draw.uid("etcd"),
            keys=draw.keys,
        )
    spec = resolved(spec, current.defaults)
    keepers = tuple(master.name for master in spec.masters)
    return current.model_copy(update={"spec": spec, "hosts": _enrolled(spec, current, draw), "keepers": keepers})


def identity_of(record: Record, host: str) -> Identity:
    return Identity(
        cluster_name=record.spec.name,
        cluster_uid=record.cluster_uid,
        host_name=host,
        host_uid=record.hosts[host].uid,
    )


def at_stage(record: Record, stage: Stage) -> Record:
    return record.model_copy(update={"stage": stage})


def _enrolled(spec: ClusterSpec, current: Record, draw: Draw) -> dict[str, Enrolled]:
    taken = {enrolled.pod_range for enrolled in current.hosts.values()}
    free = (each for each in spec.network.pods.subnets(new_prefix=spec.network.node_prefix) if each not in taken)
    hosts = {}
    for host in spec.hosts:
        known = current.hosts.get(host.name)
        pod_range = known.pod_range if known else None
        if pod_range is None and host.is_node and spec.network.cni == "builtin":
            pod_range = next(free)
        uid = known.uid if known else draw.uid(f"host {host.name}")
        hosts[host.name] = Enrolled(host=host, uid=uid, pod_range=pod_range)
    return hosts
