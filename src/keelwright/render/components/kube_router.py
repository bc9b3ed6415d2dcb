"""The unit that enforces NetworkPolicy: kube-router's policy controller, without its router and its proxy."""

import re

from keelwright import hostscripts
from keelwright.model import paths, ports
from keelwright.model.catalog.artifacts import POLICY_CONTROLLER
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.services import API_BALANCER, KUBE_ROUTER, POD_NETWORK, File
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.components import ComponentSettings
from keelwright.model.state.record import Trust
from keelwright.render.component import Component, HttpProbe, ShellProbe, flags
from keelwright.render.context import RenderContext
from keelwright.render.credentials import ca_file, local_kubeconfig

_SCRIPT = paths.config(KUBE_ROUTER, "enforce")
_HEALTH = f"http://127.0.0.1:{ports.KUBE_ROUTER_HEALTH}/healthz"
_TABLES = (("ip", "kube-router-filter-ipv4"), ("ip6", "kube-router-filter-ipv6"))

# The rules outlive the process, so that policies hold during a restart. Run this when removing the unit.
DELETE_RULES = "".join(f"nft delete table {family} {name} 2>/dev/null || true\n" for family, name in _TABLES)


def user_of(host: Host) -> str:
    return f"keelwright:kube-router:{host.name}"


def kube_router(context: RenderContext, host: Host) -> Component:
    spec = context.spec
    client = Leaf("kube-router-client", Trust.KUBERNETES, user_of(host))
    kubeconfig = local_kubeconfig(KUBE_ROUTER, client)
    settings = hostscripts.settings(
        TABLES=" ".join(map(":".join, _TABLES if spec.network.is_dual_stack else _TABLES[:1])),
        HEALTH=_HEALTH,
        API_PORT=ports.API_BALANCER,
        NODE=host.name,
        CA=ca_path(Trust.KUBERNETES),
        CERTIFICATE=client.certificate_path,
        KEY=client.key_path,
    )
    *_, node_ports = "", *(spec.kubernetes.api_server.extra_args.get("service-node-port-range") or ())
    ours = {
        "kubeconfig": kubeconfig.path,
        "hostname-override": host.name,
        "run-firewall": "true",
        "run-router": "false",
        "run-service-proxy": "false",
        # Its iptables mode needs ipset, and rewrites the filter table that kube-proxy and the host's firewall use.
        "use-nftables-for-netpol": "true",
        "enable-ipv6": str(spec.network.is_dual_stack).lower(),
        "service-cluster-ip-range": spec.network.service_ranges,
        "service-node-port-range": node_ports if re.fullmatch("[0-9]+-[0-9]+", node_ports) else None,
        "health-addr": "127.0.0.1",
        "health-port": ports.KUBE_ROUTER_HEALTH,
    }
    binary = f"{paths.current(KUBE_ROUTER)}/{KUBE_ROUTER}"
    return Component(
        name=KUBE_ROUTER,
        description="NetworkPolicy controller",
        command=("/bin/sh", _SCRIPT, "run", binary, *flags(ours, ComponentSettings())),
        artifacts=(POLICY_CONTROLLER,),
        files=(
            ca_file(context.record.keys, Trust.KUBERNETES),
            kubeconfig,
            File(_SCRIPT, hostscripts.script("files/network-policy.sh")),
            File(paths.config(KUBE_ROUTER, "settings"), settings),
        ),
        leaves=(client,),
        liveness=HttpProbe(_HEALTH),
        readiness=ShellProbe(f"sh {_SCRIPT} check"),
        after=(API_BALANCER, POD_NETWORK),
        # It refuses to run as any user but root.
        unit=(
            ("CapabilityBoundingSet", "CAP_NET_ADMIN"),
            ("NoNewPrivileges", "yes"),
            ("ProtectSystem", "full"),
            ("ProtectHome", "yes"),
        ),
    )
