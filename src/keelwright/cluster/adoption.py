"""`adopt`: the cluster file of a running kubeadm cluster. It changes nothing on the hosts."""

import asyncio
from pathlib import Path
from typing import Any

from keelwright.clients.kube import KubeClient
from keelwright.clients.ssh import AskPassword
from keelwright.clients.tls import client_context
from keelwright.cluster.runner import Runner
from keelwright.engine.observer import require_trusted
from keelwright.errors import InputError, UnreachableError
from keelwright.files import write_atomically
from keelwright.fleet import Fleet
from keelwright.importers.choices import option
from keelwright.importers.live import Description, describe, inheritance_of, pods_of
from keelwright.importers.live.description import addresses_of
from keelwright.model.catalog.versions import NEWEST_KUBERNETES
from keelwright.model.dual_stack import is_v6
from keelwright.model.reports.events import Emit
from keelwright.model.reports.results import Adoption
from keelwright.model.services import API_SERVER
from keelwright.model.shell import Shell
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.syntax import values
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.kubeadm import KubeadmHost
from keelwright.model.state.record import Trust
from keelwright.observe.kubeadm import read_kubeadm, with_all_named_files
from keelwright.render.objects import dns

# For the first host, which is reached by its SSH address before its own is known.
_NOWHERE = "192.0.2.1"


async def adopt(
    file: Path,
    login: str,
    *,
    identity_file: Path | None,
    name: str | None,
    emit: Emit,
    trust_new_host_keys: bool,
    ask: AskPassword | None,
) -> Adoption:
    folder = file.with_name(f"{file.stem}-files")
    if taken := next((path for path in (file, folder) if path.exists()), None):
        raise InputError(f"{taken} exists already.", "Name another file with -f.")
    user, _, first_host = login.rpartition("@")
    first_host = option("--host", first_host, values.ssh_host)
    ssh: dict[str, Any] = {"user": option("--host", user, values.ssh_user)} if user else {}
    ssh |= {"identityFile": str(identity_file.absolute())} if identity_file else {}
    given = {"name": option("--name", name, values.cluster_name)} if name else {}

    runner = Runner(
        _spec(ssh, {"first": {"address": _NOWHERE, "ssh": {"host": first_host}}}),
        file.parent,
        emit,
        trust_new_host_keys,
        ask,
    )
    async with runner.fleet() as fleet:
        nodes, corefile = await _nodes_and_corefile(fleet, first_host, (await _read_all(fleet, runner.spec))["first"])
    places = {each: {"address": min(addresses_of(node), key=is_v6, default="")} for each, node in nodes.items()}
    for each, place in places.items():
        option(f"The node {each} has the address", place["address"], values.address)
        option("A node has the name", each, values.host_name)
    spec = _spec(ssh, places)
    async with runner.fleet(spec) as fleet:
        hosts = await _read_all(fleet, spec)
    description = describe(nodes, hosts, given | ({"ssh": ssh} if ssh else {}), folder.name, corefile)
    _write(description, file, folder)
    files = tuple(str(folder / each) for each in description.files)
    return Adoption(str(file), description.cluster["name"], tuple(sorted(nodes)), files, tuple(description.notes))


def _spec(ssh: dict[str, Any], hosts: dict[str, dict[str, Any]]) -> ClusterSpec:
    """Just enough to log in with."""
    listed = [{"name": name, "roles": ["worker"], **fields} for name, fields in hosts.items()]
    written = {"apiVersion": "keelwright/v1", "kind": "Cluster", "name": "adopted", "ssh": ssh, "hosts": listed}
    return ClusterSpec.model_validate(written | {"kubernetes": {"version": NEWEST_KUBERNETES}})


async def _read_all(fleet: Fleet, spec: ClusterSpec) -> dict[str, KubeadmHost]:
    await fleet.reach(spec.hosts)
    require_trusted(fleet)
    if fleet.unobserved:
        reasons = "; ".join(f"{name}: {unobserved.reason}" for name, unobserved in sorted(fleet.unobserved.items()))
        remedy = "Every node is read at its InternalIP. ~/.ssh/config can say how that is reached."
        raise UnreachableError(f"{reasons}.", remedy)

    async def read(shell: Shell) -> KubeadmHost:
        return await with_all_named_files(shell, await read_kubeadm(shell))

    found = await asyncio.gather(*(read(fleet.shell(host.name)) for host in spec.hosts))
    return {host.name: each for host, each in zip(spec.hosts, found, strict=True)}


async def _nodes_and_corefile(
    fleet: Fleet, first_host: str, control_plane: KubeadmHost
) -> tuple[dict[str, KubeObject], str | None]:
    if API_SERVER not in control_plane.running:
        raise InputError(
            f"{first_host}: no API server of kubeadm's runs there.", "Name a control-plane node with --host."
        )
    keys, server = inheritance_of({first_host: control_plane}).keys, pods_of(first_host, control_plane, [])[API_SERVER]
    port = await fleet.shell("first").tunnel(server.flag("advertise-address"), int(server.flag("secure-port", "6443")))
    client = KubeClient(first_host, f"https://127.0.0.1:{port}", client_context(keys, Trust.KUBERNETES))
    try:
        nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
        return nodes, (await client.find(dns.CONFIG) or {}).get("data", {}).get("Corefile")
    finally:
        await client.close()


def _write(description: Description, file: Path, folder: Path) -> None:
    try:
        for name, content in description.files.items():
            folder.mkdir(0o700, exist_ok=True)
            write_atomically(folder / name, content.encode())
        with file.open("x", encoding="utf-8") as text:
            text.write(description.text)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.", "Name another file with -f.") from error
