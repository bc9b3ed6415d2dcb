"""The script that keeps a node's part of the pod network in place."""

from keelwright.model import paths
from keelwright.model.dual_stack import Addresses, Ranges
from keelwright.model.services import POD_NETWORK

TABLE = paths.config(POD_NETWORK, "routes")
SCRIPT = paths.config(POD_NETWORK, "network")
# Marks our routes, so that they can be told from everybody else's. No routing daemon uses this number.
PROTOCOL = 75
NFT_TABLE = "inet keelwright"

# A host that forwards ignores its routers' advertisements, and would lose its default route, unless told not to.
_FORWARD_IPV6 = """\
  for setting in /proc/sys/net/ipv6/conf/*/accept_ra; do
    case $setting in */all/* | */default/* | */cni0/* | */veth*) continue ;; esac
    [ "$(cat $setting)" != 1 ] || echo 2 >$setting
  done
  turn_on ipv6/conf/all/forwarding bridge/bridge-nf-call-ip6tables
"""


def _functions(pods: Ranges) -> str:
    return f"""\
set -eu
turn_on() {{ for setting; do [ "$(cat /proc/sys/net/$setting)" = 1 ] || echo 1 >/proc/sys/net/$setting; done; }}
forwarding() {{
  modprobe -qa overlay br_netfilter 2>/dev/null || true
  turn_on ipv4/ip_forward bridge/bridge-nf-call-iptables
{_FORWARD_IPV6 if pods.v6 else ""}\
}}
is_forwarding() {{ [ "$(cat /proc/sys/net/ipv4/ip_forward)" = 1 ]; }}
"""


def forwarding_script(pods: Ranges) -> str:
    """For a cluster whose pod network is somebody else's."""
    return _functions(pods) + "case $1 in\n  apply) forwarding ;;\n  check) is_forwarding ;;\nesac\n"


def routing_script(own: Addresses, pods: Ranges) -> str:
    leaving = f"ip saddr {pods.v4} ip daddr != {{ {pods.v4}, 224.0.0.0/4 }} masquerade"
    if pods.v6:
        leaving += f"\n    ip6 saddr {pods.v6} ip6 daddr != {{ {pods.v6}, ff00::/8 }} masquerade"
    is_foreign = " && ".join(f'$3 != "{address}"' for address in own.texts)
    return f"""{_functions(pods)}\
wanted() {{ awk '{is_foreign}' {TABLE}; }}
present() {{
  for family in {"-4 -6" if pods.v6 else "-4"}; do ip $family route show proto {PROTOCOL}; done | cut -d ' ' -f 1-3
}}
case $1 in
  apply)
    forwarding
    wanted | sed 's/.*/route replace & proto {PROTOCOL}/' | ip -batch -
    present | grep -vxFf {TABLE} | sed 's/^/route delete /' | ip -batch -
    nft -f - <<'RULES'
table {NFT_TABLE}
delete table {NFT_TABLE}
table {NFT_TABLE} {{
  chain leave_pods {{
    type nat hook postrouting priority 110;
    {leaving}
  }}
}}
RULES
    ;;
  check)
    is_forwarding
    [ "$(wanted | sort)" = "$(present | sort)" ]
    nft list table {NFT_TABLE} >/dev/null
    ;;
esac
"""
