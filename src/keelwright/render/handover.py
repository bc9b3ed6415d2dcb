"""The scripts of a VIP handover.

A TCP connection ends in the host that accepted it. So the old holder keeps the address on loopback,
where nobody's ARP finds it, and its successor forwards every packet of a connection whose opening it
did not see. Each half is a transient unit that undoes itself soon after the run that made it is gone.
"""

import shlex
from collections.abc import Sequence

from keelwright.model import paths
from keelwright.model.dual_stack import is_v6
from keelwright.model.state.record import ApiEndpoint

UNIT = "keelwright-handover"
# Long enough for a killed run to be started again, and go on with the same connections.
ORPHAN_SECONDS = 45
TABLE = "netdev keelwright_handover"
# On the old holder: a file for each API server that has ended its old connections.
RECYCLED = f"{paths.HANDOVER}/recycled"
END = f"systemctl stop {UNIT} 2>/dev/null || true\n"

_WHILE_A_RUN_LIVES = f"""\
idle=0
while [ $idle -lt {ORPHAN_SECONDS} ]; do
  sleep 1
  if flock -n {paths.RUN}/lock true; then idle=$((idle + 1)); else idle=0; fi
done
systemctl --no-block start keepalived
"""


def link_script(address: str) -> str:
    """Prints the hardware address of the link on which this host would be asked for `address`."""
    return f"{_find_link(address)}cat /sys/class/net/$link/address\n"


def keep_script(endpoints: Sequence[ApiEndpoint]) -> str:
    vips = sorted({endpoint.address + ("/128" if is_v6(endpoint.address) else "/32") for endpoint in endpoints})
    settings = "/proc/sys/net/ipv4/conf/all"
    undo = "".join(f"ip address delete {vip} dev lo\n" for vip in vips)
    return f"""\
{_arm(undo)}\
for setting in arp_ignore arp_announce; do
  echo "echo $(cat {settings}/$setting) >{settings}/$setting" >>{paths.HANDOVER}/undo
done
mkdir {RECYCLED}
echo 1 >{settings}/arp_ignore
echo 2 >{settings}/arp_announce
for vip in {" ".join(vips)}; do ip address replace $vip dev lo; done
"""


def forward_script(endpoints: Sequence[ApiEndpoint], old_holder: str) -> str:
    """`old_holder` is a hardware address."""
    rules = ""
    for endpoint in endpoints:
        family = "ip6" if is_v6(endpoint.address) else "ip"
        match = f"meta pkttype host {family} daddr {endpoint.address} tcp dport {endpoint.port}"
        rules += f"""\
    {match} tcp flags & (syn | ack) == syn add @{family}_opened {{ {family} saddr . tcp sport }} accept
    {match} {family} saddr . tcp sport @{family}_opened accept
    {match} ether saddr set $own ether daddr set {old_holder} fwd to "$link"
"""
    return f"""\
{_arm(f"nft delete table {TABLE}")}{_find_link(endpoints[0].address)}\
own=$(cat /sys/class/net/$link/address)
nft -f - <<RULES
table {TABLE} {{
  set ip_opened {{ type ipv4_addr . inet_service; flags dynamic; size 1048576; }}
  set ip6_opened {{ type ipv6_addr . inet_service; flags dynamic; size 1048576; }}
  chain ingress {{
    type filter hook ingress device "$link" priority -500;
{rules}\
  }}
}}
RULES
"""


def _find_link(address: str) -> str:
    return f"""\
link=$(sed -n 's|^ *{address}/32 dev \\([^ ]*\\).*|\\1|p' {paths.config("keepalived", "keepalived.conf")})
[ -n "$link" ] || {{ echo "its keepalived does not know {address}" >&2; exit 1; }}
"""


def _arm(undo: str) -> str:
    """The undoing is in place before there is anything to undo."""
    return f"""\
{END}mkdir -p {paths.HANDOVER}
printf '%s\\n' {shlex.quote(undo)} >{paths.HANDOVER}/undo
printf %s {shlex.quote(_WHILE_A_RUN_LIVES)} >{paths.HANDOVER}/wait
systemd-run --quiet --collect --unit {UNIT} -p 'ExecStopPost=-/bin/sh {paths.HANDOVER}/undo' \\
  -p 'ExecStopPost=/bin/rm -rf {paths.HANDOVER}' /bin/sh {paths.HANDOVER}/wait
"""
