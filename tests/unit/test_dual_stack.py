"""Pairs of addresses and ranges, from the file to a node's share."""

from ipaddress import IPv4Network

import pytest

from keelwright.config import load
from keelwright.errors import ClusterFileError
from keelwright.model.dual_stack import node_pod_ranges, ranges
from keelwright.model.spec.cluster import ClusterSpec

FILE = """\
apiVersion: keelwright/v1
kind: Cluster
name: dual
kubernetes: {version: 1.34.3}
endpoint: {address: ["2001:DB8::0010", 192.0.2.10]}
network:
  pods: [10.244.0.0/16, "fd00:244::/56"]
  services: [10.96.0.0/16, "fd00:96::/112"]
hosts:
  - {name: cp1, address: [192.0.2.11, "2001:db8::11"], roles: [control-plane]}
  - {name: w1, address: ["2001:db8::21", 192.0.2.21], roles: [worker]}
  - {name: e1, address: 192.0.2.31, roles: [etcd]}
"""


def read(tmp_path, text):
    (tmp_path / "cluster.yaml").write_text(text)
    return load(tmp_path / "cluster.yaml")


def test_the_ranges_order_decides_a_nodes_and_the_endpoint_has_its_own(tmp_path):
    spec = read(tmp_path, FILE)
    assert str(spec.node_addresses(spec.hosts[1])) == "192.0.2.21,2001:db8::21"
    assert (spec.server_url, spec.vip) == ("https://[2001:db8::10]:6443", "192.0.2.10")
    assert ClusterSpec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    ("old", "new", "field", "cause"),
    [
        ('[192.0.2.11, "2001:db8::11"]', "192.0.2.11", "hosts[0].address", "no IPv6 address"),
        ('"2001:db8::21"', "192.0.2.22", "hosts[1].address", "not a dual-stack pair"),
        ("2001:db8::21", "2001:db8::11", "hosts[1].address", "already the address of host cp1"),
        ("2001:db8::21", "fe80::21", "hosts[1].address", "cannot reach"),
        ("2001:db8::21", "2001:db8::21/64", "hosts[1].address", "not an IPv6 address"),
        ("2001:db8::21", "fd00:244::21", "hosts[1].address", "overlap"),
        ('[10.96.0.0/16, "fd00:96::/112"]', "10.96.0.0/16", "network.services", "Only one"),
        ('[10.96.0.0/16, "fd00:96::/112"]', '["fd00:96::/112", 10.96.0.0/16]', "network.services", "primary"),
        ("fd00:96::/112", "fd00:96::/64", "network.services", "size"),
        ("fd00:96::/112", "fd00:244::/112", "network.services", "overlap"),
        ("fd00:244::/56", "fd00:244::/116", "network.pods", "too small"),
        ("fd00:244::/56", "fd00:244::1/56", "network.pods", "does not begin"),
    ],
)
def test_a_mistake_in_a_pair_is_named(tmp_path, old, new, field, cause):
    with pytest.raises(ClusterFileError) as caught:
        read(tmp_path, FILE.replace(old, new))
    assert [(each.field, cause in each.message) for each in caught.value.problems] == [(field, True)]


@pytest.mark.parametrize(
    ("v6", "share"),
    [("fd00:1::/56", "fd00:1:0:ff::/64"), ("fd00:1::/32", "fd00:1:ff::/48"), ("fd00:1::/64", "fd00:1:0:0:ff00::/72")],
)
def test_the_last_ipv4_share_has_an_ipv6_one(v6, share):
    assert node_pod_ranges(ranges([v6, "10.244.0.0/16"]), IPv4Network("10.244.255.0/24")).texts == (
        share,
        "10.244.255.0/24",
    )
