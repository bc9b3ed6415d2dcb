"""Cluster files for the modelled world, written short."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache

from keelwright import pki
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Keys

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
VIP, OTHER_VIP = "192.0.2.200", "192.0.2.201"
# What `adopt` would write into `takeover` for every modelled kubeadm cluster.
KUBEADM_DIGEST = "0123456789abcdef" * 2

# By the prefix of a host's name: where its addresses start, and its usual roles.
_KINDS = {"cp": (10, "ce"), "w": (20, "w"), "etcd": (30, "e")}
_ROLES = {"c": "control-plane", "e": "etcd", "w": "worker"}


@cache
def keys(generation: int = 0) -> Keys:
    """Other ones for each generation."""
    return pki.new_keys(EPOCH)


def bootstrap_keys(spec: ClusterSpec) -> Keys:
    return keys().model_copy(update={"leaves_valid_until": EPOCH + timedelta(seconds=spec.pki.leaf_lifetime_seconds)})


def cluster(hosts: str, /, *, address_offset: int = 0, **sections: object) -> ClusterSpec:
    """`hosts` reads like "cp1 cp2:c w1": names, each with the initials of its roles if they are not the usual."""
    written = {
        "apiVersion": "keelwright/v1",
        "kind": "Cluster",
        "name": "prod",
        "kubernetes": kubernetes(),
        "endpoint": {"address": VIP},
        "provider": {"type": "lab", "image": "old"},
        "hosts": [_host(each, address_offset) for each in hosts.split()],
    }
    return ClusterSpec.model_validate(written | sections)


def ipv6_of(address: str) -> str:
    """A modelled machine has one beside each IPv4 address."""
    return f"2001:db8::{address.rpartition('.')[2]}"


def kubernetes(**sections: object) -> dict[str, object]:
    return {"version": "1.34.3", **sections}


def flag(name: str, value: str = "7") -> dict[str, object]:
    return {"extraArgs": {name: value}}


def _host(short: str, address_offset: int) -> dict[str, object]:
    kind, number, roles = re.fullmatch(r"([a-z]+)(\d):?(\w*)", short).groups()
    first, usual = _KINDS[kind]
    address = f"192.0.2.{first + int(number) + address_offset}"
    return {"name": kind + number, "address": address, "roles": [_ROLES[each] for each in roles or usual]}
