"""The closer look at hosts that are about to take a role. It leaves nothing behind."""

import asyncio
import re
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import replace

from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet, unobserved_because
from keelwright.model import paths
from keelwright.model.services import CONTAINERD, KEEPALIVED, KUBELET
from keelwright.model.shell import Shell
from keelwright.model.spec.cluster import ClusterSpec, Role
from keelwright.model.state.inspection import Inspection, Listener, Override, Way
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe import links
from keelwright.observe.host import TAG_FUNCTION, by_tag
from keelwright.plan.checks.requirements import new_roles, ways_of

_DIALS_AT_ONCE, _DIAL_SECONDS = 128, 5
_SYNCS, _SYNC_SECONDS = 40, 4
_MODULES = {
    "overlay": "grep -qw overlay /proc/filesystems",
    "br_netfilter": "[ -d /proc/sys/net/bridge ]",
    "nf_conntrack": "[ -e /proc/sys/net/netfilter/nf_conntrack_max ]",
}
# The kubelet sets the last ones itself, and ends if it cannot.
_SETTINGS = "net/ipv4/ip_forward=1 vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1"
_FOLDERS = (paths.STATE, paths.BINARIES, paths.CONFIG, paths.UNITS, "/var/lib/containerd", "/var/lib/kubelet", "/usr")

_SCRIPT = f"""\
{TAG_FUNCTION}
nearest() {{ path=$1; until [ -e $path ]; do path=$(dirname $path); done; echo $path; }}
cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == "0A" {{ print $2 }}' | tag listening
ss -Hltnp 2>/dev/null | tag socket
{links.ROUTES_SCRIPT}
grep ^MemTotal /proc/meminfo | tag memory
timeout 2 getent hosts "$(uname -n)" >/dev/null || [ $? != 124 ] || echo "name slow"
sed 1d /proc/swaps 2>/dev/null | tag swap
cat /sys/fs/selinux/enforce 2>/dev/null | tag selinux
for folder in {" ".join(_FOLDERS)}; do
  echo "mount $folder $(findmnt -no OPTIONS -T $(nearest $folder) | tail -n 1)"
done
has_module() {{ grep -qs "/$1\\.ko" /lib/modules/$(uname -r)/modules.dep /lib/modules/$(uname -r)/modules.builtin; }}
{"".join(f'{check} || has_module {name} || echo "module {name}"{chr(10)}' for name, check in _MODULES.items())}\
for name in cpu cpuset memory pids; do
  grep -qsw $name /sys/fs/cgroup/cgroup.controllers || [ -e /sys/fs/cgroup/$name/tasks ] || echo "controller $name"
done
for setting in {_SETTINGS}; do
  file=/proc/sys/${{setting%=*}}
  [ -w $file ] || [ "$(cat $file)" = ${{setting#*=}} ] || echo "setting $setting"
done
if systemctl -q is-active firewalld; then echo "firewall firewalld"; fi
if grep -qs ^ENABLED=yes /etc/ufw/ufw.conf; then echo "firewall ufw"; fi
nft list chains 2>/dev/null | sed -nE 's/.*hook (input|forward) .*policy drop.*/firewall a default of drop for \\1/p'
for unit in {CONTAINERD} {KEEPALIVED} {KUBELET}; do
  if systemctl -q is-active $unit; then echo "active $unit"; fi
  own={paths.UNITS}/$unit.service.d
  for path in $own/*.conf /usr/lib/systemd/system/$unit.service.d/*.conf; do
    if [ -e "$own/${{path##*/}}" ]; then path=$own/${{path##*/}}; fi
    if grep -qs '^ *ExecStart *=' "$path"; then echo "override $unit $path"; fi
  done
done
ls {paths.CNI_CONFIG.rpartition("/")[0]} 2>/dev/null | grep -E '[.](conf|conflist|json)$' | tag cni
"""

# In writes of the size that etcd's log makes.
_SYNC_SCRIPT = f"""\
if file=$(mktemp -p $(nearest {paths.STATE}) .keelwright.XXXXXX 2>/dev/null); then
  exec 3>$file; rm $file; began=$(date +%s%N)
  timeout {_SYNC_SECONDS} dd if=/dev/zero of=/dev/fd/3 bs=2300 count={_SYNCS} oflag=dsync 2>/dev/null || true
  echo "sync $(($(date +%s%N) - began)) $(($(stat -Lc %s /dev/fd/3) / 2300))"
fi
"""


async def with_inspections(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot, *, may_listen: bool) -> Snapshot:
    """With `may_listen`, free ports are opened for a moment. That tells a firewall's refusal from a closed port's."""
    seen = [host for host in spec.sorted_hosts if host.name in snapshot.hosts]
    joining = {host.name: roles for host in seen if (roles := new_roles(host, snapshot.hosts[host.name]))}
    if not joining:
        return snapshot
    found = await asyncio.gather(*(inspect(fleet.shell(name), Role.ETCD in roles) for name, roles in joining.items()))
    inspections = dict(zip(joining, found, strict=True))
    # An address that is not the host's could be anybody's.
    placed = [host for host in seen if snapshot.hosts[host.name].facts.interface]
    ways = list(ways_of(spec, placed, joining))
    free: dict[str, set[int]] = {}
    # On a host that has components, a port may be free only because one of them is restarting.
    blank = {name for name in joining if may_listen and not snapshot.hosts[name].files}
    for way in ways:
        if way.target in blank and all(each.port != way.port for each in inspections[way.target].listeners):
            free.setdefault(way.target, set()).add(way.port)
    blocked = await _blocked(fleet, ways, free)
    # Of a host that takes no role, only the firewall is of interest.
    others = sorted({way.target for way in blocked} - inspections.keys())
    found = await asyncio.gather(*(inspect(fleet.shell(name), holds_etcd=False) for name in others))
    inspections |= {name: Inspection(firewalls=each.firewalls) for name, each in zip(others, found, strict=True)}
    return replace(snapshot, inspections=inspections, blocked=blocked)


async def inspect(shell: Shell, holds_etcd: bool) -> Inspection:
    try:
        return parse(await shell.run(_SCRIPT + _SYNC_SCRIPT * holds_etcd, "inspect it", timeout=30))
    except KeelwrightError as error:
        return Inspection(failure=unobserved_because(shell.name, error.message).reason)
    except (LookupError, ValueError) as error:
        return Inspection(failure=f"its description of itself makes no sense ({error!r})")


def parse(output: str) -> Inspection:
    tagged = by_tag(output)
    binaries = dict(re.findall(r':(\d+) +\S+ +users:\(\("([^"]*)"', "\n".join(tagged["socket"])))
    bound = [(links.kernel_address(line[:-5]), int(line[-4:], 16)) for line in tagged["listening"]]
    mounts = {folder: options.split(",") for folder, _, options in (line.partition(" ") for line in tagged["mount"])}
    syncs = [int(nanoseconds) / 1e9 / max(int(count), 1) for nanoseconds, count in map(str.split, tagged["sync"])]
    return Inspection(
        listeners=tuple(Listener(address, port, binaries.get(str(port), "")) for address, port in bound),
        routes=links.parse_routes(tagged["route"]),
        sync_seconds=syncs[0] if syncs else None,
        memory_bytes=int(tagged["memory"][0].split()[1]) << 10,
        is_slow_to_resolve_itself=bool(tagged["name"]),
        has_swap=bool(tagged["swap"]),
        is_selinux_enforcing=tagged["selinux"] == ["1"],
        read_only=tuple(folder for folder, options in mounts.items() if "ro" in options),
        no_exec=tuple(folder for folder, options in mounts.items() if "noexec" in options),
        missing_modules=tuple(tagged["module"]),
        missing_controllers=tuple(tagged["controller"]),
        stuck_settings=tuple(setting.replace("/", ".") for setting in tagged["setting"]),
        firewalls=tuple(dict.fromkeys(tagged["firewall"])),
        active_units=frozenset(tagged["active"]),
        overrides=tuple(Override(*line.split(" ", 1)) for line in dict.fromkeys(tagged["override"])),
        cni_configs=tuple(tagged["cni"]),
    )


async def _blocked(fleet: Fleet, ways: list[Way], free: dict[str, set[int]]) -> tuple[Way, ...]:
    turn, opened = asyncio.Semaphore(_DIALS_AT_ONCE), set[tuple[str, int]]()

    async def listen(name: str) -> None:
        script = _listening_script(str(fleet.hosts[name].address), free[name])
        try:
            dialogue = await stack.enter_async_context(fleet.shell(name).converse(script, "open its ports"))
            await dialogue.read_line()
        except KeelwrightError:
            return
        stack.push_async_callback(lambda: asyncio.gather(dialogue.finish(), return_exceptions=True))
        opened.update((name, port) for port in free[name])

    async def is_blocked(way: Way) -> bool:
        async with turn:
            outcome = await fleet.shell(way.source).dial(str(fleet.hosts[way.target].address), way.port, _DIAL_SECONDS)
        return outcome == "silent" or (outcome == "refused" and (way.target, way.port) in opened)

    async with AsyncExitStack() as stack:
        await asyncio.gather(*map(listen, free))
        verdicts = await asyncio.gather(*map(is_blocked, ways))
    return tuple(way for way, verdict in zip(ways, verdicts, strict=True) if verdict)


def _listening_script(address: str, ports: Collection[int]) -> str:
    """It ends with our connection, and takes none of those that arrive."""
    *_, last = ordered = sorted(ports)
    return f"""\
systemd-socket-activate {" ".join(f"-l {address}:{port}" for port in ordered)} sleep 900 </dev/null >/dev/null 2>&1 &
trap 'kill $! 2>/dev/null || true; wait' EXIT
until grep -q ':{last:04X} 00000000:0000 0A' /proc/net/tcp; do
  tries=$((${{tries:-0}} + 1)); [ $tries -lt 100 ]; sleep 0.02
done
echo listening
timeout 900 head -n 1
"""
