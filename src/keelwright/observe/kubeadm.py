"""Reading what kubeadm has put on a host. It changes nothing."""

import asyncio
import shlex
from collections.abc import Mapping
from dataclasses import replace

from keelwright import hostscripts
from keelwright.fleet import Fleet
from keelwright.model import paths
from keelwright.model.shell import Shell
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.kubeadm import ETCD_UNIT_SIGN, POD_NAMES, EtcdUnit, Inheritance, KubeadmHost
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe.host import by_tag, decoded
from keelwright.plan.checks.refusals import require_bootstrap_is_safe
from keelwright.render.lifecycle import PID_FUNCTIONS

_FUNCTIONS = PID_FUNCTIONS + hostscripts.call("takeover/reading.sh")
_SCRIPT = _FUNCTIONS + hostscripts.call(
    "takeover/read-kubeadm.sh",
    STATIC_PODS=paths.STATIC_PODS,
    KUBEADM_PKI=paths.KUBEADM_PKI,
    POD_NAMES=" ".join(POD_NAMES),
    UNITS=paths.UNITS,
    ETCD_UNIT_SIGN=ETCD_UNIT_SIGN,
)


async def read_kubeadm(shell: Shell) -> KubeadmHost:
    output = by_tag(await shell.run(_SCRIPT, "read kubeadm's files"))

    def words(tag: str) -> tuple[str, ...]:
        return tuple(word for _, line in _pairs(output[tag]) for word in line.split("\0") if word)

    def first(tag: str) -> str:
        return next(iter(output[tag]), "").strip("\"' ")

    named, command = _by_component(output["named"], {}), words("command")
    config = next((word.removeprefix("--config=") for word in command if word.startswith("--config=")), "")
    unit = EtcdUnit(first("etcd-version"), words("etcd-command"), words("etcd-environment"))
    return KubeadmHost(
        files=dict(_pairs(output["file"])),
        named_files=named,
        running=frozenset(output["running"]),
        kubelet_command=command,
        kubelet_config=named.get("kubelet", {}).get(config, ""),
        server_url=first("server"),
        kubelet_server_url=first("kubelet-server"),
        pki_folder=first("pki"),
        etcd_unit=unit if output["etcd-version"] else None,
    )


async def with_all_named_files(shell: Shell, host: KubeadmHost) -> KubeadmHost:
    """Also reads the files that other files name, as a webhook's kubeconfig names its certificates."""
    from keelwright.importers.live.named_files import unread_files

    asked: set[tuple[str, str]] = set()
    while wanted := unread_files(host) - asked:
        asked |= wanted
        script = _FUNCTIONS + "".join(f"{shlex.join(('read_named', *each))}\n" for each in sorted(wanted))
        output = by_tag(await shell.run(script, "read the files that its components name"))
        host = replace(host, named_files=_by_component(output["named"], host.named_files))
    return host


def _pairs(lines: list[str]) -> list[tuple[str, str]]:
    return [(decoded(key), decoded(value)) for key, _, value in (line.partition(" ") for line in lines)]


def _by_component(lines: list[str], known: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, str]]:
    named = {component: dict(texts) for component, texts in known.items()}
    for owner, content in _pairs(lines):
        component, _, path = owner.partition(" ")
        named.setdefault(component, {})[path] = content
    return named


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
