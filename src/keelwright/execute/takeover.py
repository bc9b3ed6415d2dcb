"""Steps that exchange a component of kubeadm's for ours, and back. Each can resume after a kill."""

import shlex
from collections.abc import Sequence

from keelwright import hostscripts
from keelwright.clients.log import tolerating
from keelwright.clients.waits import retry_as_wait
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import DATA_TIMEOUT, Context, handler
from keelwright.execute.endpoint import diversion
from keelwright.execute.etcd.quiescence import stop_etcd_when_quiet
from keelwright.execute.host import units
from keelwright.execute.kubernetes.leadership import clear_lease, give_up_leadership, own_lease
from keelwright.execute.scripts import require_identity, require_room
from keelwright.model import paths, ports
from keelwright.model.services import API_BALANCER, API_SERVER, COMPONENTS, CONTROLLER_MANAGER, ETCD, KUBELET, SCHEDULER
from keelwright.model.shell import put_script
from keelwright.model.state.kubeadm import ETCD_ENVIRONMENT, ETCD_UNIT_SIGN, LEFT_KEYS, PARKED, PROXY_MANIFESTS
from keelwright.model.steps import takeover as steps
from keelwright.render import originals
from keelwright.render.kubespray import ETCD_PROBE
from keelwright.render.lifecycle import PID_FUNCTIONS
from keelwright.render.tools import ON_PATH

_NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_PATHS = "STATE IDENTITY RECORD PKI SET_ASIDE BINARIES CONFIG UNITS RUN PODS STATIC_PODS KUBEADM_PKI"
_OWN_FUNCTIONS = hostscripts.call(
    "takeover/functions.sh",
    "takeover/kubespray.sh",
    BYPASS="ip keelwright_bypass",
    ETCD_ENVIRONMENT=ETCD_ENVIRONMENT,
    ETCD_UNIT_SIGN=ETCD_UNIT_SIGN,
    LEFT_KEYS=LEFT_KEYS,
    PARKED=PARKED,
    PROXY_MANIFESTS=" ".join(PROXY_MANIFESTS),
    TOOLS_ON_PATH=ON_PATH,
    **{name: getattr(paths, name) for name in _PATHS.split()},
)
TAKEOVER_FUNCTIONS = PID_FUNCTIONS + originals.FUNCTIONS + _OWN_FUNCTIONS


def _script(*commands: Sequence[str]) -> str:
    return TAKEOVER_FUNCTIONS + "".join(f"{shlex.join(command)}\n" for command in commands)


def _local_port(context: Context) -> str:
    assert context.record.spec.endpoint
    return str(context.record.spec.endpoint.port)


def _bypass(context: Context) -> list[str]:
    return ["bypass_proxy", _local_port(context), str(ports.API_BALANCER)]


@handler
async def take_over(context: Context, step: steps.TakeOver) -> None:
    host, name = step.host, step.component
    files = units.rewrite_script([step.rewrite])
    if name == KUBELET:
        script = _script(*[_bypass(context)] * step.bypasses_proxy, ["pause_renewals"], ["park_kubelet"])
        await units.act(context, step, script + files, "restart")
        await _await_a_heartbeat(context, host, await _heartbeat(context, host))
        return
    if name == API_BALANCER:
        port = _local_port(context)
        await units.act(context, step, _script(_bypass(context), ["park_proxy", port]) + files, "reload-or-restart")
        await context.change(host, _script(["await_listener", port, "ours"], ["end_bypass"]), "serve localhost")
        return
    holder = await own_lease(context, host, name)
    if name == ETCD:
        await _stop_kubeadms_member(context, step)
    park = _script(["park_etcd_unit"] if step.is_unit else ["park_pod", name])
    async with diversion.diverted(context, host, name):
        await context.change(host, park + diversion.BEFORE_THE_START, f"stop kubeadm's {name}")
        if holder:
            await clear_lease(context, name, holder)
        if name == ETCD:
            script = put_script(paths.ETCD_STORE, f"{context.record.etcd_token}\n")
            script += _script(["copy_etcd_data", _kubeadms_data(context), paths.ETCD_DATA])
            await context.change(host, script, "copy etcd's data", timeout=DATA_TIMEOUT)
        await units.act(context, step, files, "restart")


async def _heartbeat(context: Context, host: str) -> str | None:
    with tolerating(KeelwrightError):
        return str((await (await context.any_api_server()).get(f"{_NODE_LEASES}/{host}"))["spec"]["renewTime"])
    return None


@retry_as_wait(KeelwrightError, timeout=60, wait_max=0.5, wait_jitter=0.1)
async def _await_a_heartbeat(context: Context, host: str, before: str | None) -> None:
    """A kubelet that the API does not let in still passes its probe. Without an API this cannot be checked."""
    if before and await _heartbeat(context, host) in (before, None):
        raise KeelwrightError(
            f"{host}: its kubelet runs, but does not reach the API.",
            f"See `keelwright logs {host} kubelet`.",
            code=Code.NOT_READY,
        )


async def _stop_kubeadms_member(context: Context, step: steps.TakeOver) -> None:
    """Parking starts the kubelet again."""
    script = require_room(
        f"$(du -sb {shlex.quote(_kubeadms_data(context))}/member 2>/dev/null | cut -f 1 | grep . || echo 0)"
    )
    script += f"systemctl stop {KUBELET}" * step.stops_kubelet
    # No other server could take its clients, so there is nothing to wait for.
    script += _script(["park_pod", API_SERVER, "10"]) * step.with_api_server
    await context.change(step.host, script, "prepare to stop kubeadm's etcd")
    if not step.with_api_server:
        await stop_etcd_when_quiet(context, step.host)


def _kubeadms_data(context: Context) -> str:
    assert context.record.journal.takeover
    return context.record.journal.takeover.etcd_data


@handler
async def give_back(context: Context, step: steps.GiveBack) -> None:
    host, name = step.host, step.component
    if step.rewrite:
        script = _script(_bypass(context)) + units.rewrite_script([step.rewrite])
        script += f"systemctl try-reload-or-restart {name}\n" + _script(["unpark_proxy", _local_port(context)])
        await context.change(host, script, "give localhost back to Kubespray's proxy", timeout=DATA_TIMEOUT)
        return
    probe = ["sh", paths.probe(name), "ready"]
    if port := {CONTROLLER_MANAGER: ports.CONTROLLER_MANAGER, SCHEDULER: ports.SCHEDULER}.get(name):
        # Under kubeadm, these two sign their own certificates.
        probe = ["curl", "-qfsk", "--noproxy", "*", "-m", "3", f"https://127.0.0.1:{port}/healthz"]
    parked = name if name == KUBELET or step.is_unit else f"{name}.yaml"
    wait = ["forget_once_ready", parked, str(units.SECONDS_TO_BE_READY), *probe]
    kubeconfigs = originals.kubeconfig_paths(context.record.spec)
    script = _script(["unpark_kubelet", *kubeconfigs], ["resume_renewals"], wait)
    if name != KUBELET:
        data = [["return_etcd_data", paths.ETCD_DATA, _kubeadms_data(context)]] if name == ETCD else []
        script = f"rm -f {paths.boot_link(name)}; systemctl stop {name}\n{diversion.BEFORE_THE_START}"
        script += put_script(ETCD_PROBE.path, ETCD_PROBE.content) if step.is_unit else ""
        script += _script(*data, ["unpark_etcd_unit"] if step.is_unit else ["unpark_pod", name], wait)
        if step.with_api_server:
            script = f"systemctl stop {API_SERVER} 2>/dev/null || true\n{script}"
        elif await _is_ours(context, host, name):
            await give_up_leadership(context, host, name)
    async with diversion.diverted(context, host, name):
        await context.change(host, script, f"give {name} back to kubeadm", timeout=DATA_TIMEOUT)


async def _is_ours(context: Context, host: str, name: str) -> bool:
    return bool(await context.fleet.shell(host).run(f"! systemctl -q is-active {name} || echo 1", f"look at {name}"))


@handler
async def park_certificates(context: Context, step: steps.ParkCertificates) -> None:
    script = _script(["unpark_certificates" if step.back else "park_certificates"])
    await context.change(step.host, script, "move kubeadm's certificates")


@handler
async def withdraw(context: Context, step: steps.Withdraw) -> None:
    script = require_identity(step.host_uid) + _script(["withdraw", *COMPONENTS])
    await context.change(step.host, script, "remove Keelwright from it")
