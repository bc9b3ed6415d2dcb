"""Pods, Services and the endpoint in both families."""

import pytest

from keelwright.model.dual_stack import addresses, lab_ipv6_address
from tests.lab.harness import eventually, running_lab
from tests.lab.onlookers import deploy_shop

PODS, SERVICES = ["10.244.0.0/16", "fd00:244::/56"], ["10.96.0.0/16", "fd00:96::/112"]


def make_dual(lab, order):
    with lab.editing() as spec:
        for owner in (*spec["hosts"], spec["endpoint"]):
            v4 = addresses(owner["address"]).v4
            owner["address"] = [str(v4), str(lab_ipv6_address(v4))][::order]
        spec["network"] = {"pods": PODS[::order], "services": SERVICES[::order]}
    return lab.spec()["endpoint"]["address"]


def families(texts):
    return [6 if ":" in text else 4 for text in texts]


@pytest.mark.parametrize(("order", "control_planes"), [(-1, "3"), (1, "1")], ids=["IPv6 first", "IPv4 first"])
def test_both_families_are_served(order, control_planes):
    wanted = [4, 6][::order]
    with running_lab(f"test-dual{control_planes}", "--hosts-only", "--control-planes", control_planes) as lab:
        endpoints = make_dual(lab, order)
        checks = {check["name"]: check["outcome"] for check in lab.up()["checks"]}
        assert set(checks.values()) == {"passed"}, checks
        assert lab.json("plan")["steps"] == []

        deploy_shop(lab)
        pod = lab.get("pods")["items"][0]
        assert families(each["ip"] for each in pod["status"]["podIPs"]) == wanted
        lab.kubectl("patch", "service", "shop", "-p", '{"spec": {"ipFamilyPolicy": "RequireDualStack"}}')
        service = lab.get("service", "shop")["spec"]
        assert families(service["clusterIPs"]) == wanted
        for address in service["clusterIPs"]:
            url = f"http://{f'[{address}]' if ':' in address else address}:{service['ports'][0]['port']}"
            eventually(
                lambda url=url: lab.ssh("cp1", f"curl -gfsm2 {url} -w %{{http_code}} -o/dev/null; true") == "200", url
            )
        servers = [f"[{endpoint}]:6443" if ":" in endpoint else f"{endpoint}:6443" for endpoint in endpoints]
        for server in servers:
            assert "w1" in lab.kubectl("--server", f"https://{server}", "get", "nodes").stdout

        if control_planes == "3":
            (holder,) = lab.status()["endpoint"]["holders"]
            lab.witnessed("reboot of the holder of an IPv6 VIP", "reboot", holder, options=("--endpoint", servers[0]))
            assert [host for host in lab.hosts() if endpoints[0] + "/" in lab.ssh(host, "ip -6 address")] == (
                lab.status()["endpoint"]["holders"]
            )
            with lab.editing() as spec:
                pair = [str(lab_ipv6_address(addresses(lab.address(14)).v4)), lab.address(14)]
                spec["hosts"].append({"name": "cp4", "address": pair, "roles": ["control-plane"]})
            lab.witnessed("a new control-plane node, with IPv6 first", "apply")
