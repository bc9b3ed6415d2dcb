"""The script that keeps a node's part of the pod network in place."""

from keelwright.model import paths
from keelwright.model.services import POD_NETWORK

TABLE = paths.config(POD_NETWORK, "routes")
SCRIPT = paths.config(POD_NETWORK, "network")
# Marks our routes, so that they can be told from everybody else's. No routing daemon uses this number.
PROTOCOL = 75
NFT_TABLE = "ip keelwright"

_FORWARDING = """\
set -eu
forwarding() {
  modprobe -qa overlay br_netfilter 2>/dev/null || true
  for setting in ipv4/ip_forward bridge/bridge-nf-call-iptables; do
    echo 1 >/proc/sys/net/$setting
  done
}
is_forwarding() { [ "$(cat /proc/sys/net/ipv4/ip_forward)" = 1 ]; }
"""


def forwarding_script() -> str:
    """For a cluster whose pod network is somebody else's."""
    return _FORWARDING + "case $1 in\n  apply) forwarding ;;\n  check) is_forwarding ;;\nesac\n"


def routing_script(own_address: str, pods: str) -> str:
    return f"""{_FORWARDING}\
wanted() {{ awk '$3 != "{own_address}"' {TABLE}; }}
present() {{ ip -4 route show proto {PROTOCOL} | cut -d ' ' -f 1-3; }}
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
    ip saddr {pods} ip daddr != {{ {pods}, 224.0.0.0/4 }} masquerade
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
