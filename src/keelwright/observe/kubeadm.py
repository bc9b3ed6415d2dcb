"""Reading what kubeadm has put on a host. It changes nothing."""

import asyncio
from collections import defaultdict

from keelwright.fleet import Fleet
from keelwright.model import paths
from keelwright.model.shell import Shell
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.kubeadm import POD_NAMES, Inheritance, KubeadmHost, manifest_path
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe.host import by_tag, decoded
from keelwright.plan.checks.refusals import require_bootstrap_is_safe
from keelwright.render.lifecycle import PID_FUNCTIONS

_SCRIPT = f"""\
{PID_FUNCTIONS}\
encoded() {{ printf '%s ' "$1"; printf %s "$2" | base64 -w0; printf ' '; base64 -w0 <"$3"; echo; }}
is_small_text() {{ [ -f "$1" ] && [ $(stat -Lc %s "$1") -le 1000000 ] && grep -qI . "$1"; }}
for path in {paths.STATIC_PODS}/* {paths.KUBEADM_PKI}/*.* {paths.KUBEADM_PKI}/etcd/*; do
  if is_small_text "$path"; then encoded file "$path" "$path"; fi
done
for name in {" ".join(POD_NAMES)} kubelet; do
  [ $name = kubelet ] || [ -f {manifest_path("$name")} ] || continue
  pid=$(kubeadm_pid $name) || continue
  echo "running $name"
  [ $name != kubelet ] || encoded command - /proc/$pid/cmdline
  # As the process sees them, through whatever is mounted for it.
  tr '\\0' '\\n' </proc/$pid/cmdline | grep -v -e ^--audit-log-path -e ^--log | sed -n 's|^--[^=]*=/|/|p' |
    while read -r path; do
      if is_small_text "/proc/$pid/root$path"; then encoded named "$name $path" "/proc/$pid/root$path"; fi
    done
done
sed -n 's/^ *server: */server /p' /etc/kubernetes/admin.conf 2>/dev/null || true
"""


async def read_kubeadm(shell: Shell) -> KubeadmHost:
    output = by_tag(await shell.run(_SCRIPT, "read kubeadm's files"))

    def pairs(tag: str) -> list[tuple[str, str]]:
        return [(decoded(key), decoded(value)) for key, _, value in (line.partition(" ") for line in output[tag])]

    named: dict[str, dict[str, str]] = defaultdict(dict)
    for owner, content in pairs("named"):
        component, _, path = owner.partition(" ")
        named[component][path] = content
    command = tuple(word for _, line in pairs("command") for word in line.split("\0") if word)
    config = next((word.removeprefix("--config=") for word in command if word.startswith("--config=")), "")
    return KubeadmHost(
        files=dict(pairs("file")),
        named_files=dict(named),
        running=frozenset(output["running"]),
        kubelet_command=command,
        kubelet_config=named["kubelet"].get(config, ""),
        server_url=next(iter(output["server"]), "").strip("\"' "),
    )


async def read_inheritance(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot) -> Inheritance | None:
    """Of a cluster that the file is to take over, and that is still all kubeadm's."""
    if not spec.takeover or snapshot.record or not any(state.of_kubeadm for state in snapshot.hosts.values()):
        return None
    # The reading of kubeadm's manifests takes time to import.
    from keelwright.importers.live import inheritance_of

    require_bootstrap_is_safe(spec, snapshot)
    names = [host.name for host in spec.nodes if host.name in snapshot.hosts]
    found = await asyncio.gather(*(read_kubeadm(fleet.shell(name)) for name in names))
    return inheritance_of(dict(zip(names, found, strict=True)))
