"""Steps that exchange a component of kubeadm's for ours, and back. Each goes on from wherever a killed one was."""

from contextlib import suppress

import stamina

from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import AS_LONG_AS_THE_DATA, MOVE_AWAY_FUNCTION, Context, require_identity, require_room
from keelwright.execute.endpoint import diversion
from keelwright.execute.etcd.quiescence import stop_etcd_unnoticed
from keelwright.execute.host import units
from keelwright.execute.kubernetes.leadership import clear_lease, give_up_the_lead, own_lease
from keelwright.model import paths, ports
from keelwright.model.services import COMPONENTS, CONTROLLER_MANAGER, ETCD, KUBELET, SCHEDULER
from keelwright.model.shell import put_script
from keelwright.model.state.kubeadm import PARKED, manifest_path
from keelwright.model.steps import takeover as steps
from keelwright.render.lifecycle import PID_FUNCTIONS

_NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_KUBELET_UNIT = f"{paths.UNITS}/{KUBELET}.service"
# kubeadm's API server would wait a minute for its watches. Its other requests have ended long before.
_SECONDS_TO_END = 4

# `copy_into TARGET FOLDER NAME`. Copying a link in a folder, the cp of uutils changes the mode of what the link names.
COPY_FUNCTION = f"""\
copy_into() {{
  mkdir -p "$1" {paths.RUN}; packed=$(mktemp -p {paths.RUN})
  tar -C "$2" -cf $packed "$3"; tar -C "$1" -xpf $packed; rm $packed
}}
"""

# The drop-in of kubeadm's package would put its own command line over ours.
_PARK_KUBELET = f"""\
{COPY_FUNCTION}\
if [ ! -d {PARKED}/{KUBELET} ]; then
  rm -rf {PARKED}/.new; mkdir -p {PARKED}/.new
  for path in {_KUBELET_UNIT} {_KUBELET_UNIT}.d; do
    [ ! -e $path ] || copy_into {PARKED}/.new {paths.UNITS} ${{path##*/}}
  done
  sync -f {PARKED}; mv -T {PARKED}/.new {PARKED}/{KUBELET}; sync {PARKED}
fi
rm -rf {_KUBELET_UNIT}.d
for path in /usr/lib/systemd/system/kubelet.service.d/*.conf /lib/systemd/system/kubelet.service.d/*.conf; do
  if [ -e "$path" ]; then mkdir -p {_KUBELET_UNIT}.d; ln -sf /dev/null "{_KUBELET_UNIT}.d/${{path##*/}}"; fi
done
systemctl daemon-reload
"""
_UNPARK_KUBELET = f"""\
{COPY_FUNCTION}\
rm -rf {_KUBELET_UNIT} {_KUBELET_UNIT}.d {paths.manifest(KUBELET)}
for path in {PARKED}/{KUBELET}/*; do
  [ ! -e "$path" ] || copy_into {paths.UNITS} {PARKED}/{KUBELET} "${{path##*/}}"
done
sync -f {paths.UNITS}
systemctl daemon-reload
systemctl reenable {KUBELET} 2>/dev/null
systemctl restart {KUBELET}
"""


async def take_over(context: Context, step: steps.TakeOver) -> None:
    host, name = step.host, step.component
    files = units.rewrite_script([step.rewrite])
    if name == KUBELET:
        await units.act(context, step, _PARK_KUBELET + files, "restart")
        await _await_a_heartbeat(context, host, await _heartbeat(context, host))
        return
    holder = await own_lease(context, host, name)
    if name == ETCD:
        await _stop_kubeadms_member(context, host)
    async with diversion.diverted(context, host, name):
        await context.change(host, _parking_script(name), f"stop kubeadm's {name}")
        if holder:
            await clear_lease(context, name, holder)
        if name == ETCD:
            script = put_script(paths.ETCD_STORE, f"{context.record.etcd_token}\n")
            script += _copying_script(_kubeadms_data(context), paths.ETCD_DATA)
            await context.change(host, script, "copy etcd's data", timeout=AS_LONG_AS_THE_DATA)
        await units.act(context, step, files, "restart")


async def _heartbeat(context: Context, host: str) -> str | None:
    with suppress(KeelwrightError):
        return str((await (await context.any_api_server()).get(f"{_NODE_LEASES}/{host}"))["spec"]["renewTime"])
    return None


@stamina.retry(on=KeelwrightError, attempts=None, timeout=60, wait_max=0.5, wait_jitter=0.1)
async def _await_a_heartbeat(context: Context, host: str, before: str | None) -> None:
    """A kubelet that the API does not let in still passes its probe. Without an API there is no telling."""
    if before and await _heartbeat(context, host) in (before, None):
        raise KeelwrightError(
            f"{host}: its kubelet runs, but does not reach the API.",
            "See `journalctl -u kubelet` on it.",
            code=Code.NOT_READY,
        )


async def _stop_kubeadms_member(context: Context, host: str) -> None:
    """The kubelet would start it again before its manifest is gone. Parking starts the kubelet again."""
    room = require_room(f"$(du -sb {_kubeadms_data(context)}/member 2>/dev/null | cut -f 1 | grep . || echo 0)")
    await context.change(host, f"{room}systemctl stop {KUBELET}", "prepare to stop kubeadm's etcd")
    await stop_etcd_unnoticed(context, host)


def _parking_script(name: str) -> str:
    manifest = manifest_path(name)
    return f"""\
{PID_FUNCTIONS}\
if [ -f {manifest} ] && [ ! -L {manifest} ]; then
  mkdir -p {PARKED}; cp -a {manifest} {PARKED}; sync -f {PARKED}; rm {manifest}; sync {paths.STATIC_PODS}
fi
systemctl start {KUBELET}
systemctl stop {name}
tries=0
while pid=$(kubeadm_pid {name}); do
  tries=$((tries + 1))
  [ $tries -le {_SECONDS_TO_END * 10} ] || kill -KILL $pid || true
  sleep 0.1
done
{diversion.BEFORE_THE_START}"""


def _copying_script(source: str, target: str) -> str:
    """The source stays, under a name that no member would start from."""
    return f"""\
if [ -d {source}/member ] && [ ! -d {target}/member ]; then
  mkdir -p -m 700 {target}; rm -rf {target}/.incoming
  cp -a --reflink=auto {source}/member {target}/.incoming; sync -f {target}
  mv {source}/member {source}/member.$(date -u +%Y%m%dT%H%M%SZ); sync {source}
fi
if [ -d {target}/.incoming ]; then mv -T {target}/.incoming {target}/member; sync {target}; fi
"""


def _returning_script(target: str) -> str:
    """kubeadm's first member would found a new store if it found no data."""
    ours = paths.ETCD_DATA
    return f"""\
if [ -d {ours}/.incoming ] && [ ! -d {target}/member ]; then mv -T {ours}/.incoming {ours}/member; fi
{_copying_script(ours, target)}\
ls {target}/member/wal/*.wal >/dev/null 2>&1 || {{ echo "its member has no data" >&2; exit 1; }}
"""


def _kubeadms_data(context: Context) -> str:
    assert context.record.journal.takeover
    return context.record.journal.takeover.etcd_data


async def give_back(context: Context, step: steps.GiveBack) -> None:
    host, name = step.host, step.component
    script, parked = _UNPARK_KUBELET, f"{PARKED}/{name}"
    if name != KUBELET:
        parked += ".yaml"
        hidden = f"{paths.STATIC_PODS}/.{name}.yaml"
        script = f"rm -f {paths.boot_link(name)}; systemctl stop {name}\n{diversion.BEFORE_THE_START}"
        script += _returning_script(_kubeadms_data(context)) * (name == ETCD)
        script += f"cp -a {parked} {hidden}; sync {hidden}; mv -T {hidden} {manifest_path(name)}\n"
        script += f"systemctl start {KUBELET}\n"
        if await _is_ours(context, host, name):
            await give_up_the_lead(context, host, name)
    probe = f"sh {paths.probe(name)} ready"
    if port := {CONTROLLER_MANAGER: ports.CONTROLLER_MANAGER, SCHEDULER: ports.SCHEDULER}.get(name):
        # Under kubeadm, these two sign their own certificates.
        probe = f"curl -qfsk --noproxy '*' -m 3 https://127.0.0.1:{port}/healthz"
    wait = f"""\
until {probe} >/dev/null 2>&1; do
  tries=$((${{tries:-0}} + 1))
  [ $tries -lt {2 * units.SECONDS_TO_BE_READY} ] || {{ echo "it is not ready: see journalctl -u kubelet" >&2; exit 1; }}
  sleep 0.5
done
rm -rf {parked}; sync {PARKED}
"""
    async with diversion.diverted(context, host, name):
        await context.change(host, script + wait, f"give {name} back to kubeadm", timeout=AS_LONG_AS_THE_DATA)


async def _is_ours(context: Context, host: str, name: str) -> bool:
    return bool(await context.fleet.shell(host).run(f"! systemctl -q is-active {name} || echo 1", f"look at {name}"))


async def park_certificates(context: Context, step: steps.ParkCertificates) -> None:
    """kubeadm's folder is copied, since the state may be on another disk."""
    folder, parked, beside = paths.KUBEADM_PKI, f"{PARKED}/pki", "/etc/kubernetes/.pki"
    away = f"""\
{COPY_FUNCTION}\
if [ -d {folder} ] && [ ! -L {folder} ]; then
  rm -rf {parked} {beside}; copy_into {parked} {folder} .; sync -f {PARKED}; mv -T {folder} {beside}
fi
[ -L {folder} ] || ln -s {paths.PKI} {folder}
rm -rf {beside}
"""
    back = f"""\
{COPY_FUNCTION}\
if [ -L {folder} ] || [ ! -e {folder} ]; then
  rm -rf {beside}; copy_into {beside} {parked} .; sync -f {beside}; rm -f {folder}; mv -T {beside} {folder}
fi
sync /etc/kubernetes; rm -rf {parked}
"""
    await context.change(step.host, back if step.back else away, "move kubeadm's certificates")


async def withdraw(context: Context, step: steps.Withdraw) -> None:
    """Files of the cluster file's stay: they were kubeadm's before."""
    script = f"""\
{require_identity(step.host_uid)}{MOVE_AWAY_FUNCTION}\
for name in {" ".join(COMPONENTS)}; do
  if grep -qsx {paths.UNITS}/$name.service {paths.manifest("$name")}; then
    rm -f {paths.boot_link("$name")}; systemctl stop $name 2>/dev/null || true
  fi
done
cat {paths.manifest("*")} 2>/dev/null | grep ^{paths.UNITS}/ | while read -r path; do rm -f "$path"; done
systemctl daemon-reload
rm -rf {paths.BINARIES} {paths.PODS} {paths.loaded_files("")} {paths.CONFIG}
aside=$(new_place_aside)
last="{paths.IDENTITY} {paths.RECORD}"
for path in $(ls -d {paths.STATE}/* | grep -vFx -e {paths.IDENTITY} -e {paths.RECORD}) $last; do
  case $path in {paths.SET_ASIDE} | */lost+found) continue ;; esac
  [ ! -e "$path" ] || move_away "$path" "$aside"
done
sync {paths.STATE}
"""
    await context.change(step.host, script, "take Keelwright off it")
