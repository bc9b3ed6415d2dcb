"""Taking the cluster off a host."""

from keelwright import hostscripts
from keelwright.execute.context import MOVE_AWAY_FUNCTION, Context, require_identity
from keelwright.model import paths, steps
from keelwright.model.services import COMPONENTS, CONTAINERD, KUBE_ROUTER, KUBELET, POD_NETWORK, PROXY
from keelwright.model.state.backups import DEFAULT_FOLDER
from keelwright.model.state.kubeadm import PARKED
from keelwright.render import handover, originals, route_marks
from keelwright.render.components import kube_router
from keelwright.render.components.containerd import CTR, INSTALL_PLUGINS
from keelwright.render.components.pod_network import BRIDGE

# Nothing that is being taken off the host is worth systemd's 90 s of patience.
_FUNCTIONS = f"""\
{hostscripts.script("delete.sh")}
is_used() {{ [ -e {paths.manifest("$1")} ]; }}
is_ours() {{ grep -qsx {paths.UNITS}/$1.service {paths.manifest("$1")}; }}
end() {{
  timeout 10 systemctl stop "$1" 2>/dev/null && return
  systemctl kill --signal=KILL "$1" 2>/dev/null || true
  systemctl stop "$1" 2>/dev/null || true
}}
"""

# Every part may have been done already by a run that was killed.
_END_PODS = f"""\
if is_ours {KUBELET}; then
  end {KUBELET}
  systemctl kill --signal=KILL kubepods.slice 2>/dev/null || true
  end kubepods.slice
fi
if is_used {CONTAINERD}; then
  for kind in tasks containers $(! is_ours {CONTAINERD} || echo images); do
    names=$(timeout 10 {CTR} -n k8s.io $kind list -q 2>/dev/null || true)
    [ -z "$names" ] || timeout 60 {CTR} -n k8s.io $kind delete $names >/dev/null 2>&1 || true
  done
  folders=/var/lib/kubelet
  if is_ours {CONTAINERD}; then
    # The shims outlive containerd on purpose.
    systemctl kill --signal=KILL {CONTAINERD} 2>/dev/null || true
    end {CONTAINERD}
    folders="$folders /run/containerd"
  fi
  for folder in $folders; do unmount_below $folder; done
  for folder in $folders; do empty_folder $folder; done
  for namespace in /run/netns/cni-*; do
    umount "$namespace" 2>/dev/null || true
    rm -f "$namespace"
  done
  delete_trees /run/cni /var/log/pods /var/log/containers
fi
"""

_END_NETWORK = f"""\
if is_ours {KUBE_ROUTER}; then
  end {KUBE_ROUTER}
{kube_router.DELETE_RULES}fi
if is_ours {PROXY}; then
  end {PROXY}
  {paths.current(PROXY)}/{PROXY} --cleanup >/dev/null 2>&1 || true
fi
if is_ours {POD_NETWORK}; then
  end {POD_NETWORK}
  ip -4 route flush proto {route_marks.PROTOCOL}
  ip -6 route flush proto {route_marks.PROTOCOL} 2>/dev/null || true
  nft delete table {route_marks.NFT_TABLE} 2>/dev/null || true
  ip link delete {BRIDGE} 2>/dev/null || true
fi
"""

_END_UNITS = f"""\
for name in {" ".join(reversed(COMPONENTS))}; do
  if is_ours $name; then
    rm -f {paths.boot_link("$name")}
    end $name
  fi
done
"""

_DELETE_FILES = f"""\
[ ! -e {INSTALL_PLUGINS} ] || sh {INSTALL_PLUGINS} remove
{originals.FUNCTIONS}\
listed=$(cat {paths.manifest("*")} 2>/dev/null | grep -v ^{paths.STATE}/ || true)
for path in $listed; do remove_file "$path"; done
delete_trees {paths.BINARIES} {paths.PODS} {paths.loaded_files("")} {paths.CONFIG}
for path in $listed; do forget_original "$path"; done
systemctl daemon-reload
systemctl reset-failed {" ".join(COMPONENTS)} 2>/dev/null || true
"""


async def end_pods(context: Context, step: steps.EndPods) -> None:
    await context.change(step.host, _FUNCTIONS + _END_PODS + _END_NETWORK, "end its pods")


async def reset_node(context: Context, step: steps.ResetNode) -> None:
    await context.change(step.host, reset_script(step), "take the cluster off it")


def reset_script(step: steps.ResetNode) -> str:
    discard = f"empty_folder {paths.SET_ASIDE}; rmdir {paths.SET_ASIDE} 2>/dev/null || true"
    return f"""\
{require_identity(step.host_uid)}{MOVE_AWAY_FUNCTION}\
{_FUNCTIONS}{_END_PODS}{handover.END}{_END_UNITS}{_END_NETWORK}{_DELETE_FILES}
aside={paths.SET_ASIDE}/$(date -u +%Y%m%dT%H%M%SZ)
if [ -d {PARKED} ]; then
  for path in /etc/kubernetes/*.conf; do [ ! -e "$path" ] || move_away "$path" "$aside"; done
fi
# They all follow from the record, so nothing is lost with them.
delete_trees {paths.PKI}
rm -f {paths.RESERVE}
# The identity goes last: until then a rerun knows that there is more to do here.
for path in $(ls -d {paths.STATE}/* 2>/dev/null | grep -vFx {paths.IDENTITY}) {paths.IDENTITY}; do
  case $path in {paths.SET_ASIDE} | */lost+found) continue ;; esac
  [ -e "$path" ] || continue
  # That may be storage that other masters share.
  if [ "$path" = {DEFAULT_FOLDER} ] && mountpoint -q "$path"; then continue; fi
  # A move to another disk is a copy and a deletion.
  [ -L "$path" ] || require_no_mount_below "$path"
  move_away "$path" "$aside"
done
{discard if step.discard_data else ""}
[ ! -d {paths.STATE} ] || sync {paths.STATE}
"""
