"""The commands that let a cluster through a host's firewall. Keelwright prints them and runs none."""

import shlex
from collections.abc import Collection, Iterator

from keelwright.model import ports
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.snapshot import Facts
from keelwright.plan.checks.requirements import member_offsets

_VRRP = 112
_POLICY = "keelwright-pods"
# ufw knows VRRP from 0.36.2 on.
_WITH_AN_OLDER_UFW = ("debian11", "ubuntu20.04", "ubuntu22.04")


def commands(spec: ClusterSpec, host: Host, facts: Facts, firewalls: Collection[str]) -> list[str]:
    found = list(_firewalld(spec, host, facts)) if "firewalld" in firewalls else []
    return found + (list(_ufw(spec, host, facts)) if "ufw" in firewalls else [])


def advice(spec: ClusterSpec, host: Host, facts: Facts, firewalls: Collection[str]) -> str:
    if lines := commands(spec, host, facts, firewalls):
        return "Run this on it as root:" + "".join(f"\n    {line}" for line in lines)
    needs = [f"TCP ports {', '.join(map(str, _ports(spec, host)))}", *["VRRP"] * _speaks_vrrp(spec, host)]
    needs += [f"all input from and forwarding from and to {pods}" for pods in _pods(spec, host)]
    return f"Let these through: {'; '.join(needs)}."


def _ports(spec: ClusterSpec, host: Host) -> list[int]:
    numbers = {ports.RELAY, *[spec.monitoring.port] * spec.monitoring.enabled}
    if host.is_etcd:
        numbers |= {port + offset for port in (ports.ETCD_CLIENT, ports.ETCD_PEER) for offset in member_offsets(spec)}
    if host.is_control_plane:
        numbers |= {spec.kubernetes.api_server.port, *([spec.main_endpoint[1]] if spec.vip else [])}
    return sorted(numbers | ({ports.KUBELET} if host.is_node else set()))


def _node_ports(spec: ClusterSpec) -> str:
    """As `first-last`."""
    *_, chosen = "30000-32767", *(spec.kubernetes.api_server.extra_args.get("service-node-port-range") or ())
    first, plus, more = chosen.partition("+")
    return f"{first}-{int(first) + int(more)}" if plus and first.isdecimal() and more.isdecimal() else chosen


def _pods(spec: ClusterSpec, host: Host) -> tuple[str, ...]:
    return spec.network.pod_ranges.texts if host.is_node else ()


def _speaks_vrrp(spec: ClusterSpec, host: Host) -> bool:
    return bool(host.is_control_plane and spec.vip)


def _firewalld(spec: ClusterSpec, host: Host, facts: Facts) -> Iterator[str]:
    change = "firewall-cmd --permanent"
    opened = [f"--add-port={port}/tcp" for port in _ports(spec, host)]
    opened += [f"--add-port={_node_ports(spec)}/{protocol}" for protocol in ("tcp", "udp") if host.is_node]
    link = shlex.quote(facts.interface or "")
    yield f"zone=$(firewall-cmd --get-zone-of-interface={link} 2>/dev/null) || zone=$(firewall-cmd --get-default-zone)"
    yield f'{change} --zone="$zone" {shlex.join(opened)}'
    if _speaks_vrrp(spec, host):
        yield f'{change} --zone="$zone" --add-protocol={_VRRP}'
    if pods := _pods(spec, host):
        yield f"{change} --zone=trusted {' '.join(f'--add-source={each}' for each in pods)}"
        # The zone lets through what pods send. What other nodes send to them takes a policy.
        yield f"{change} --new-policy={_POLICY}"
        for setting in ("--add-ingress-zone=ANY", "--add-egress-zone=trusted", "--set-target=ACCEPT"):
            yield f"{change} --policy={_POLICY} {setting}"
    yield "firewall-cmd --reload"


def _ufw(spec: ClusterSpec, host: Host, facts: Facts) -> Iterator[str]:
    yield f"ufw allow {','.join(map(str, _ports(spec, host)))}/tcp"
    for protocol in ("tcp", "udp") if host.is_node else ():
        yield f"ufw allow {shlex.quote(_node_ports(spec).replace('-', ':'))}/{protocol}"
    if _speaks_vrrp(spec, host) and facts.distribution in _WITH_AN_OLDER_UFW:
        peers = (peer for peer in spec.control_planes if peer.name != host.name)
        yield from (f"ufw allow from {address}" for peer in peers for address in peer.addresses.texts)
    elif _speaks_vrrp(spec, host):
        yield "ufw allow proto vrrp from any"
    for pods in _pods(spec, host):
        yield from (f"ufw allow from {pods}", f"ufw route allow from {pods}", f"ufw route allow to {pods}")
