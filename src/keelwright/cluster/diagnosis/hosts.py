"""What is taken from each host. No process list and no other unit's journal: those are not ours to pass on."""

import asyncio
import base64
import shlex

from keelwright.cluster.diagnosis.archive import Findings
from keelwright.model import paths, services
from keelwright.model.shell import Shell

LARGEST_ENTRY = 256 * 1024
ALL_HOSTS_BYTES = 100_000_000
JOURNAL_LINES = 2000
TIMEOUT = 90
_COMMAND_SECONDS = 10

_JOURNAL = f"journalctl -q --no-pager --utc -o short-iso-precise -n {JOURNAL_LINES}"
_FACTS = {
    "system": "uname -a; cat /etc/os-release; date -u; uptime; cat /proc/meminfo /proc/swaps /proc/pressure/*",
    "versions": f"systemctl --version; haproxy -v; keepalived -v; nft -v; ls -ld {paths.BINARIES}/*/*",
    "units": f"systemctl --no-pager --all list-units {' '.join(f'{name}.service' for name in services.COMPONENTS)} "
    "'keelwright-*'; systemctl --no-pager --failed",
    "addresses": "ip -s link; ip address; ip neighbour",
    "routes": "ip rule; ip -4 route show table all; ip -6 route show table all; cat /etc/resolv.conf",
    "sockets": "ss -s; ss -ltunp",
    "nft": "nft list ruleset",
    "iptables": "iptables-save; ip6tables-save",
    "disks": f"df -lPh; df -lPi; lsblk; findmnt -T {paths.STATE}; ls -l {paths.STATE}",
}
_CONFIGS = (
    (services.ETCD_BALANCER, "haproxy.cfg"),
    (services.API_BALANCER, "haproxy.cfg"),
    (services.API_SERVER, "audit-policy.json"),
    (services.API_SERVER, "authentication.json"),
    (services.KEEPALIVED, "keepalived.conf"),
    (services.POD_NETWORK, "routes"),
    (services.CONTAINERD, "config.toml"),
    (services.KUBELET, "config.json"),
)
# containerd's configuration ends with the logins to registries.
_UP_TO_LOGINS = r"/^ *\[.*\.auth\]/,$d"
_FILES = (
    *(f"{paths.UNITS}/{name}.service" for name in services.COMPONENTS),
    *(paths.config(*place) for place in _CONFIGS),
    paths.CNI_CONFIG,
    paths.IDENTITY,
)


async def collect(shell: Shell, among: int, found: Findings) -> None:
    """One of `among` hosts. What has come is kept if the host hangs or dies."""
    commands = _commands(shell.name)
    most = min(LARGEST_ENTRY, ALL_HOSTS_BYTES // (among * len(commands)))
    script = "".join(
        f"timeout -k 1 {_COMMAND_SECONDS} sh -c {shlex.quote(command)} </dev/null 2>&1 "
        f"| tail -c {most + 1} | base64 -w0; echo\n"
        for command in commands.values()
    )
    with found.attempting(f"hosts/{shell.name}"):
        async with asyncio.timeout(TIMEOUT), shell.converse(script, "describe itself") as dialogue:
            for name in commands:
                output = base64.b64decode(await dialogue.read_line())
                is_shortened = len(output) > most
                # Half a line may hold half a secret, which nothing would recognise.
                text = (output.partition(b"\n")[2] if is_shortened else output).decode(errors="replace")
                if output:
                    found.add(f"hosts/{shell.name}/{name}", text, is_shortened=is_shortened)


def _commands(host: str) -> dict[str, str]:
    """By the entry that each one's output becomes."""
    pod_log = 'for log in /var/log/pods/kube-system_{}-{}_*/*/*.log; do [ ! -f "$log" ] || tail -n {} "$log"; done'
    return {
        **{f"files{path}": f"[ -L {path} ] || [ ! -f {path} ] || sed '{_UP_TO_LOGINS}' {path}" for path in _FILES},
        **{
            f"journal/{name}.log": f"{_JOURNAL} -u {name}; {pod_log.format(name, host, JOURNAL_LINES)}"
            for name in services.COMPONENTS
        },
        "journal/keelwright.log": f"{_JOURNAL} -u 'keelwright-*'",
        "journal/kernel.log": f"{_JOURNAL} -k -p warning",
        **{f"{name}.txt": command for name, command in _FACTS.items()},
    }
