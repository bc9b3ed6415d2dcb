"""One host, seen in one round trip: a script, and the parser of what it prints."""

import base64
import math
import re
import time
from collections import defaultdict

from keelwright.clients.etcd.last_write import renewed_at
from keelwright.errors import KeelwrightError
from keelwright.hoststate import records
from keelwright.model import paths
from keelwright.model.catalog.artifacts import ARCHITECTURES, Artifact
from keelwright.model.catalog.os_packages import EXTRA_MODULES, TRIED
from keelwright.model.reports.terminal import last_line
from keelwright.model.services import (
    API_BALANCER,
    COMPONENTS,
    FINGERPRINT_FUNCTION,
    KUBELET,
    KUBERNETES_BINARIES,
    parse_fingerprints,
)
from keelwright.model.shell import Shell
from keelwright.model.state import kubeadm
from keelwright.model.state.backups import LAST_BACKUP, parse_last_backup
from keelwright.model.state.member_names import SLOTS, Slot
from keelwright.model.state.snapshot import Facts, HostState, Unit
from keelwright.observe import kernel, links
from keelwright.render import lifecycle, pod
from keelwright.render.components import node, resolver
from keelwright.render.components.containerd import CTR, PINNED
from keelwright.render.handover import RECYCLED

_CAP_SYS_RESOURCE = 24

_BALANCER_CONFIG = paths.config(API_BALANCER, "haproxy.cfg")
TAG_FUNCTION = 'tag() { sed "s|^|$1 |"; }'
_REMAINS = (
    *("/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/kubelet.conf", "/var/lib/etcd/member"),
    *("/var/lib/rancher/k3s/agent", "/var/lib/rancher/rke2/agent", "/var/lib/k0s/pki", "/var/snap/microk8s/current"),
)
_ANY_SLOT = Slot("$name", 0)
# Reads `stat` of each folder's note and then of its files, and names the folders that are as their notes say.
_INTACT_FOLDERS = r"""
function judge() { if (folder && now == noted) print "artifact", folder }
$1 ~ /\/\.unpacked$/ {
  judge()
  folder = substr($1, 1, length($1) - length("/.unpacked")); now = noted = ""
  while ((getline line <$1) > 0) noted = noted folder "/" line "\n"
  close($1)
  next
}
{ now = now $0 "\n" }
END { judge() }
"""

# Every line is a tag and a value.
SCRIPT = f"""\
{FINGERPRINT_FUNCTION}
{TAG_FUNCTION}
if [ ! -d /run/systemd/system ]; then echo "it does not run systemd" >&2; exit 1; fi
if findmnt --fstab {paths.STATE} >/dev/null 2>&1 && ! mountpoint -q {paths.STATE}; then
  echo "{paths.STATE} is in /etc/fstab but is not mounted" >&2; exit 1
fi
echo "clock $(date +%s)"
echo "system $(uname -nm)"
tag boot </proc/sys/kernel/random/boot_id
if read -r id </etc/machine-id; then echo "machine $id"; fi 2>/dev/null
(. /etc/os-release && echo "distribution ${{ID:-}}${{VERSION_ID:-}}") 2>/dev/null || true
for program in apt-get dnf; do if command -v $program >/dev/null; then echo "installer ${{program%-get}}"; fi; done
getconf GNU_LIBC_VERSION 2>/dev/null || true
{links.SCRIPT}\
{kernel.SCRIPT}\
if [ -e {node.NFTABLES_CHOSEN} ]; then echo "nftables chosen"; fi
grep -H . /sys/class/net/*/mtu 2>/dev/null | tag mtu
grep ^CapBnd /proc/1/status | tag capabilities
limit=/proc/sys/net/netfilter/nf_conntrack_max
if [ -e $limit ] && [ ! -w $limit ]; then echo "conntrack read-only"; fi
file=/etc/resolv.conf
if grep -qs '^nameserver 127.0.0.53' $file; then echo "resolver stub"; file={resolver.RESOLVED}; fi
if grep -qsF "\\"resolvConf\\": \\"$file\\"" {paths.config(KUBELET, "config.json")} && grep -qs ^nameserver $file; then
  grep -qE '^nameserver[[:space:]]+(127[.]|::1)' $file || echo "resolv-conf kept"
fi
cat {resolver.FORWARD} 2>/dev/null | tag dns
# A container has no securityfs, and must load no profiles into the kernel that it shares.
if grep -qs ^Y /sys/module/apparmor/parameters/enabled && [ -d /sys/kernel/security/apparmor ]; then
  echo "apparmor enabled"
fi
ls {TRIED} 2>/dev/null | tag tried
for program in apparmor_parser conntrack curl haproxy ip iptables keepalived nft tar zstd; do
  command -v $program >/dev/null || echo "missing $program"
done
# A kernel whose modules are not here has no use for it.
[ ! -d /lib/modules/$(uname -r) ] || command -v modprobe >/dev/null || echo "missing modprobe"
ldconfig -p | grep -q libseccomp.so.2 || echo "missing libseccomp.so.2"
for path in {" ".join(_REMAINS)}; do
  if [ -e $path ]; then echo "remains $path"; fi
done
# `kubeadm reset` leaves it there, empty.
if [ ! -L {paths.KUBEADM_PKI} ] && ls -A {paths.KUBEADM_PKI} 2>/dev/null | grep -q .; then
  echo "remains {paths.KUBEADM_PKI}"
fi
if [ -d {paths.STATE} ]; then disk={paths.STATE}; else disk=/var/lib; fi
if [ -d {paths.BINARIES} ]; then programs={paths.BINARIES}; elif [ -d /opt ]; then programs=/opt; else programs=/; fi
stat -f -c 'free %a %S' $disk $programs
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo "cgroups 2"; fi
if [ -s {paths.CONTAINERD_VERSION} ]; then read -r said <{paths.CONTAINERD_VERSION}; echo "containerd $said"; fi
pids=$(systemctl show --value -p MainPID {" ".join(KUBERNETES_BINARIES)} || true)
# The readlink of uutils would stop at the first that does not run.
find $(printf '/proc/%s/exe ' $pids) -maxdepth 0 -printf '%l\\n' 2>/dev/null | tag program
{lifecycle.PID_FUNCTIONS}\
for note in {lifecycle.NOTES}/kube-*; do
  if pid=$(pod_pid ${{note##*/}}); then
    tr '\\0' '\\n' </proc/$pid/environ | sed -n 's/^{lifecycle.PROGRAM_VARIABLE}=/program /p'
  fi
done
for path in {paths.STATIC_PODS}/*; do
  if [ ! -L "$path" ] && grep -qsF {pod.MARK} "$path"; then echo "stray $path"; fi
done
if [ -e {paths.IDENTITY} ]; then identity=$(base64 -w0 {paths.IDENTITY}); echo "identity $identity"; fi
if [ -e {paths.RECORD} ]; then record=$(base64 -w0 {paths.RECORD}); echo "record $record"; fi
if [ -e {paths.STATE_REPLICAS} ]; then echo "keepers $(base64 -w0 {paths.STATE_REPLICAS})"; fi
for door in $(sed -n 's/^ *bind \\(.*\\) transparent$/\\1/p' {_BALANCER_CONFIG} 2>/dev/null); do
  echo "clients $door $(ss -Htn state established src $door | wc -l)"
done
if [ -d {RECYCLED} ]; then echo "handover" $(ls {RECYCLED}); fi
for name in {" ".join(SLOTS)}; do
  for log in {_ANY_SLOT.data}/member/wal/*.wal; do
    if [ -e "$log" ]; then echo "data $name"; break; fi
  done
  if [ -e {_ANY_SLOT.first_start} ]; then echo "may-start-empty $name"; fi
done
if [ -e {paths.ETCD_STORE} ]; then read -r token <{paths.ETCD_STORE}; echo "store $token"; fi
if [ -e {LAST_BACKUP} ]; then echo "backup $(base64 -w0 {LAST_BACKUP})"; fi
for name in {" ".join(kubeadm.POD_NAMES)}; do
  if [ -f {kubeadm.manifest_path("$name")} ] && [ ! -L {kubeadm.manifest_path("$name")} ]; then echo "kubeadm $name"; fi
done
if [ -e /etc/kubernetes/kubelet.conf ] && [ ! -e {paths.manifest(KUBELET)} ]; then echo "kubeadm {KUBELET}"; fi
ls {kubeadm.PARKED} 2>/dev/null | tag parked
grep -hos '"clusterName":"[^"]*' {paths.SET_ASIDE}/*/identity.json | cut -d '"' -f 4 | tag set-aside
if [ -e {paths.FENCE} ]; then echo "fence up"; fi
if [ -s {paths.RESERVE} ]; then echo "reserve held"; fi
for path in {paths.SNAPSHOTS}/*.db {paths.BEFORE_RESTORE}/*.tar.zst*; do
  if [ -f "$path" ]; then echo "copy $path"; fi
done
# With an identity, it is all that a cleared host held.
for path in {paths.SET_ASIDE}/*Z-???/etcd*; do
  if [ -d "$path/member" ] && [ ! -e "${{path%/*}}/identity.json" ]; then echo "copy $path"; fi
done
for note in {paths.SEEDS}/*.revision; do
  if [ -e "$note" ]; then echo "seed ${{note%.revision}} $(cat "$note")"; fi
  lease=${{note%.revision}}.lease
  if [ -s "$lease" ]; then echo "seed-lease ${{note%.revision}} $(base64 -w0 "$lease")"; fi
done
set --
for folder in {paths.BINARIES}/*/*; do
  if [ ! -L "$folder" ] && [ -f "$folder/.unpacked" ]; then set -- "$@" "$folder/.unpacked" "$folder"/*; fi
done
[ $# = 0 ] || stat -c '%n %s %Y %a' "$@" 2>/dev/null | awk '{_INTACT_FOLDERS}'
grep -H . {paths.manifest("*")} 2>/dev/null | tag manifest
grep -H . {paths.loaded_files("*")} 2>/dev/null | tag loaded
cat {paths.manifest("*")} 2>/dev/null | fingerprints | tag file
set -- $(systemctl is-active {" ".join(COMPONENTS)} || true)
for name in {" ".join(COMPONENTS)}; do
  if [ -L {paths.boot_link("$name")} ]; then echo "enabled $name"; fi
  case $1 in active | reloading)
    echo "running $name"
    [ $name != containerd ] || has_containerd=1
    if output=$(sh {paths.probe("$name")} ready 2>&1); then
      echo "ready $name"
    else
      # Short enough for one write, since the probes share the pipe.
      echo "probe $name $(printf '%s\\n' "$output" | grep -a '[^[:space:]]' | tail -n 1 | head -c 600 | base64 -w0)"
    fi &
  esac
  shift
done
pinned='labels."{PINNED}"==pinned'
images=
if [ -n "${{has_containerd:-}}" ]; then
  images=$(timeout 12 {CTR} -n k8s.io images list -q "$pinned" 2>/dev/null || true)
fi
wait
echo "$images" | grep -v ^sha256: | tag image
"""


async def look_at(shell: Shell, address: str) -> HostState:
    before = time.time()
    output = await shell.run(SCRIPT, "look at the host", timeout=60)
    try:
        return parse(output, shell.name, address, before, time.time())
    except (LookupError, ValueError) as error:
        raise KeelwrightError(f"{shell.name}: its description of itself makes no sense ({error!r}).") from error


def by_tag(output: str) -> dict[str, list[str]]:
    tagged: dict[str, list[str]] = defaultdict(list)
    for line in output.splitlines():
        tag, _, value = line.partition(" ")
        tagged[tag].append(value)
    return tagged


def parse(output: str, name: str, address: str, asked_at: float, answered_at: float) -> HostState:
    tagged = by_tag(output)
    record = records.decode(decoded(tagged["record"][0]), name) if tagged["record"] else None
    manifests, loaded = _by_component(tagged["manifest"], -2), _by_component(tagged["loaded"], -1)
    probes = {name: last_line(decoded(text)) for name, _, text in (line.partition(" ") for line in tagged["probe"])}
    return HostState(
        facts=_facts(tagged, address, asked_at, answered_at),
        identity=records.decode_identity(decoded(tagged["identity"][0]), name) if tagged["identity"] else None,
        record=record,
        record_damaged=bool(tagged["record"]) and record is None,
        files=parse_fingerprints(tagged["file"]),
        units={
            component: Unit(
                running=component in tagged["running"],
                ready=component in tagged["ready"],
                starts_at_boot=component in tagged["enabled"],
                manifest=frozenset(manifests[component]),
                loaded=parse_fingerprints(loaded[component]),
                probe_output=probes.get(component, ""),
            )
            for component in COMPONENTS
        },
        artifacts=frozenset(Artifact(*folder.split("/")[-2:]) for folder in tagged["artifact"]),
        binaries=frozenset(
            Artifact(*path.split("/")[-3:-1]) for path in tagged["program"] if path.startswith(f"{paths.BINARIES}/")
        ),
        images=frozenset(filter(None, tagged["image"])),
        etcd_data=frozenset(tagged["data"]),
        may_start_empty=frozenset(tagged["may-start-empty"]),
        etcd_store=tagged["store"][0] if tagged["store"] else None,
        seeds={
            path: int(revision) if revision.isdigit() else None for path, revision in map(str.split, tagged["seed"])
        },
        seeds_written={
            path: time
            for path, lease in map(str.split, tagged["seed-lease"])
            if (time := renewed_at(base64.b64decode(lease)))
        },
        has_reserve=bool(tagged["reserve"]),
        copies=tuple(tagged["copy"]),
        last_backup=parse_last_backup(decoded(tagged["backup"][0])) if tagged["backup"] else None,
        set_aside_clusters=frozenset(tagged["set-aside"]),
        of_kubeadm=frozenset(tagged["kubeadm"]),
        parked=frozenset(name.removesuffix(".yaml") for name in tagged["parked"]),
        is_fenced=bool(tagged["fence"]),
        state_replicas=records.decode_state_replicas(decoded(tagged["keepers"][0])) if tagged["keepers"] else (),
        clients={endpoint: int(count) for endpoint, count in map(str.split, tagged["clients"])},
        handover=frozenset(tagged["handover"][0].split()) if tagged["handover"] else None,
    )


def _facts(tagged: dict[str, list[str]], address: str, asked_at: float, answered_at: float) -> Facts:
    hostname, machine = tagged["system"][0].split()
    held = links.parse_links(tagged)
    link, prefix_length = held.get(address, (None, 32))
    mtus = _by_component(tagged["mtu"], -2)
    clock = int(tagged["clock"][0])
    for_state, for_binaries = (math.prod(map(int, line.split())) for line in tagged["free"])
    containerd = re.search(r"\d+\.\d+\.\d+", "".join(tagged["containerd"]))
    return Facts(
        hostname=hostname,
        boot_id="".join(tagged["boot"]),
        machine_id="".join(tagged["machine"]),
        distribution="".join(tagged["distribution"]),
        package_manager=next(iter(tagged["installer"]), None),
        libc=tuple(map(int, re.findall(r"\d+", tagged["glibc"][0])[:2])) if tagged["glibc"] else None,
        architecture=ARCHITECTURES.get(machine, machine),
        interface=link,
        prefix_length=prefix_length,
        mtu=int(mtus[link][0]) if link and link in mtus else Facts.mtu,
        # A master that has handed the VIP over keeps it on loopback for a while, and holds it no more.
        addresses=frozenset(each for each, (interface, _) in held.items() if interface != "lo"),
        # The host read its clock, to the second, at some moment between the question and the answer.
        clock_offset=clock - min(max(clock, int(asked_at)), answered_at),
        free_state_bytes=for_state,
        free_binary_bytes=for_binaries,
        cgroups=2 if tagged["cgroups"] else 1,
        containerd=containerd[0] if containerd else None,
        may_lower_oom_score=bool(int(tagged["capabilities"][0].split()[1], 16) >> _CAP_SYS_RESOURCE & 1),
        may_size_conntrack=not tagged["conntrack"],
        resolv_conf=resolver.RESOLVED if tagged["resolver"] else Facts.resolv_conf,
        keeps_resolv_conf=bool(tagged["resolv-conf"]),
        dns_upstreams=tuple(tagged["dns"][0].partition("forward . ")[2].split()) if tagged["dns"] else None,
        apparmor=bool(tagged["apparmor"]),
        tried_packages=frozenset(tagged["tried"]),
        kernel="".join(tagged["kernel"]),
        missing_modules=frozenset(EXTRA_MODULES if tagged["modules"] else ()).difference(tagged["has-module"]),
        chose_nftables=bool(tagged["nftables"]),
        selinux_enforces_at_boot=tagged["selinux-at-boot"] == ["enforcing"],
        missing_binaries=frozenset(tagged["missing"]),
        stray_manifests=tuple(tagged["stray"]),
        remains=tuple(tagged["remains"]),
    )


def _by_component(lines: list[str], position: int) -> dict[str, list[str]]:
    """Sort the output of `grep -H` by one component of each file's path."""
    found = defaultdict(list)
    for line in lines:
        path, _, content = line.partition(":")
        found[path.split("/")[position]].append(content)
    return found


def decoded(encoded: str) -> str:
    return base64.b64decode(encoded).decode(errors="replace")
