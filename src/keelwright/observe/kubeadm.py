"""Reading what kubeadm has put on a host. It changes nothing."""

import asyncio
from collections import defaultdict

from keelwright import hostscripts
from keelwright.fleet import Fleet
from keelwright.model import paths
from keelwright.model.shell import Shell
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.kubeadm import POD_NAMES, Inheritance, KubeadmHost
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe.host import by_tag, decoded
from keelwright.plan.checks.refusals import require_bootstrap_is_safe
from keelwright.render.lifecycle import PID_FUNCTIONS

_SCRIPT = PID_FUNCTIONS + hostscripts.call(
    "takeover/read-kubeadm.sh",
    STATIC_PODS=paths.STATIC_PODS,
    KUBEADM_PKI=paths.KUBEADM_PKI,
    POD_NAMES=" ".join(POD_NAMES),
)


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
    """None unless the file asks for a takeover that has not begun."""
    if not spec.takeover or snapshot.record or not any(state.of_kubeadm for state in snapshot.hosts.values()):
        return None
    # The parser of kubeadm's manifests takes time to import.
    from keelwright.importers.live import inheritance_of

    require_bootstrap_is_safe(spec, snapshot)
    names = [host.name for host in spec.nodes if host.name in snapshot.hosts]
    found = await asyncio.gather(*(read_kubeadm(fleet.shell(name)) for name in names))
    return inheritance_of(dict(zip(names, found, strict=True)))
