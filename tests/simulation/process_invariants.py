"""What must hold between the processes that run: the skew of their versions, and their trust in each other."""

from collections.abc import Collection
from functools import lru_cache

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.catalog.versions import Version
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.steps import upgrade
from tests.simulation import kubelets
from tests.simulation.credentials import Credentials
from tests.simulation.failures import require
from tests.simulation.settings import Settings
from tests.simulation.world import World

# Kubernetes' skew policy, in minors behind the newest API server. It is not taken from the product's own table.
_MAY_TRAIL = {
    named.API_SERVER: 1,
    named.CONTROLLER_MANAGER: 1,
    named.SCHEDULER: 1,
    named.KUBELET: 3,
    named.PROXY: 3,
}

# A host, a component, and what its process has read.
Process = tuple[str, str, Settings]


def check_start(world: World, step: steps.Step) -> None:
    if isinstance(step, steps.Restart) and step.component == named.KUBELET and world.runs_on(step.host, named.KUBELET):
        (binary,) = step.rewrite.service.artifacts
        is_same_minor = Version.parse(binary.version).minor == world[step.host].processes[named.KUBELET].minor
        require(is_same_minor or step.host not in world.busy, f"{step.host} gets another minor and is not drained")
    if isinstance(step, steps.ResetState):
        is_spared = step.host not in world.busy or not world.runs_on(step.host, named.KUBELET)
        require(is_spared, f"the kubelet of {step.host} loses its state and is not drained")
    if isinstance(step, upgrade.PruneBinaries):
        in_use = {process.binary for process in world[step.host].processes.values()}
        require(in_use.isdisjoint(step.artifacts), f"a program that runs on {step.host} is deleted")


def check_effect(world: World) -> None:
    processes = tuple(
        (name, component, settings)
        for name, machine in world.machines.items()
        if name not in world.written_off
        for component, settings in machine.processes.items()
    )
    # A worker that was away may have missed a rotation. A host of the control plane is waited for.
    excused = frozenset(name for name in world.failed if name in world.machines and _is_only_a_node(world, name))
    # Nor does a restore wait for a worker, which then comes back with the release that the restore has undone.
    _check_among(processes, excused, excused if world.was_restored else frozenset())
    for name in world.busy & world.machines.keys():
        machine = world[name]
        minors = {Version.parse(each).series for each in (*machine.shims.values(), machine.linked_containerd) if each}
        require(len(minors) <= 1, f"{name} is not drained, and has containerd {sorted(minors)} linked or as shims")
    for name in (name for name in world.loads if world.runs_on(name, named.KUBELET)):
        most = int(kubelets.settings_in(world[name].processes[named.KUBELET].read).get("maxPods", 110))
        require(len(world.load_of(name).pods) <= most, f"the kubelet of {name} rejects running pods")
    for name in world.api_servers:
        _check_data_is_readable(world, name)
    for store in world.stores.values():
        for member in store.up:
            minor = world[host_of(member)].processes[component_of(member)].minor
            require(store.minor in (None, minor, minor - 1), f"{member} runs etcd 3.{minor} on data of 3.{store.minor}")


def _is_only_a_node(world: World, name: str) -> bool:
    return world[name].units.keys().isdisjoint((named.API_SERVER, named.ETCD))


@lru_cache(maxsize=64)
def _check_among(processes: tuple[Process, ...], excused: frozenset[str], may_be_newer: frozenset[str]) -> None:
    _check_skew(processes, may_be_newer)
    labelled = {
        f"{component} on {name}": each.credentials for name, component, each in processes if name not in excused
    }
    _check_certificates(labelled)
    _check_keys(labelled)


def _check_skew(processes: Collection[Process], may_be_newer: frozenset[str]) -> None:
    servers = [settings.effective_minor for _, component, settings in processes if component == named.API_SERVER]
    for name, component, settings in processes if servers else ():
        if component in _MAY_TRAIL:
            highest = max(servers) if component == named.API_SERVER else min(servers)
            is_within = max(servers) - _MAY_TRAIL[component] <= settings.effective_minor
            is_within &= settings.effective_minor <= highest or name in may_be_newer
            require(is_within, f"skew: {component} on {name} is 1.{settings.effective_minor}, beside {servers}")


def _check_certificates(processes: dict[str, Credentials]) -> None:
    presented = {each.authorities: (label, each.path) for label, own in processes.items() for each in own.certificates}
    for trusted, judge in {own.trusted: label for label, own in processes.items()}.items():
        realms = {authority.realm for authority in trusted}
        for authorities, (label, path) in presented.items():
            if min(authorities).realm in realms:
                require(authorities & trusted, f"{judge} does not trust {path} of {label}")


def _check_keys(processes: dict[str, Credentials]) -> None:
    for reader, server in ((label, own) for label, own in processes.items() if own.encryption_keys):
        for writer, own in processes.items():
            require(own.signs_tokens_with in (None, *server.token_keys), f"{reader} rejects the tokens of {writer}")
            lacks = own.encryption_keys and own.encryption_keys[0] not in server.encryption_keys
            require(not lacks, f"{reader} lacks the key that {writer} writes with")


def _check_data_is_readable(world: World, name: str) -> None:
    server = world[name].processes[named.API_SERVER]
    for contents in (world.stores[token].contents for token in world.backends[name]):
        require(contents.form <= server.minor, f"{name} runs 1.{server.minor} on data that 1.{contents.form} wrote")
        lacking = contents.secret_keys.difference(server.credentials.encryption_keys)
        require(not lacking, f"{name} cannot decrypt the Secrets under {sorted(lacking)}")
