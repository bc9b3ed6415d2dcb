"""Taking a cluster over from kubeadm, and giving it back."""

from keelwright.model import services as named
from keelwright.model.state.kubeadm import POD_NAMES
from tests.simulation.cluster_files import KUBEADM_DIGEST, VIP, cluster, flag, kubernetes
from tests.simulation.etcd_operations import EXTERNAL
from tests.simulation.failures import require
from tests.simulation.machine import Machine
from tests.simulation.operations import OUTAGE, SSH, USUAL
from tests.simulation.scenarios import Operation
from tests.simulation.settings import BAD_FLAG
from tests.simulation.world import World


def files(hosts: str, **sections: object):
    """The cluster that stands in for kubeadm's, and the file that takes it over."""
    common = {"provider": SSH, "endpoint": {"mode": "external", "address": VIP}}
    return cluster(hosts, **common), cluster(hosts, takeover=KUBEADM_DIGEST, **common, **sections)


def left_to_kubeadm(world: World) -> None:
    """Of a cluster that Keelwright built, only the processes that kubeadm has too, and etcd's data, remain."""
    for name, old in world.machines.items():
        running = {each: process for each, process in old.processes.items() if each in (named.KUBELET, *POD_NAMES)}
        world.machines[name] = Machine(
            name,
            old.address,
            kubeadm=running,
            of_kubeadm=frozenset(running),
            data=old.data,
            has_kubeadms_data=bool(old.data),
        )
    world.was_kubeadms = True
    for store in world.stores.values():
        store.contents = store.contents._replace(objects={})


def kubesprays_files(hosts: str, **sections: object):
    common = {"provider": SSH, "endpoint": {"mode": "local", "address": "localhost"}}
    return cluster(hosts, **common), cluster(hosts, takeover=KUBEADM_DIGEST, **common, **sections)


def left_to_kubespray(world: World) -> None:
    """etcd is a unit, and a node without an API server has a proxy on localhost."""
    left_to_kubeadm(world)
    for machine in world.machines.values():
        machine.of_kubespray = machine.of_kubeadm & {named.ETCD}
        machine.of_kubespray |= set() if named.API_SERVER in machine.of_kubeadm else {named.API_BALANCER}


def check_localhost_is_ours(world: World) -> None:
    for name, machine in world.machines.items():
        require(machine.balancer_serves_localhost and not machine.has_proxy, f"localhost on {name} is not ours")


def check_is_kubeadms(world: World) -> None:
    for name, machine in world.machines.items():
        is_ours = machine.identity or machine.record or machine.files or machine.artifacts or machine.parked
        require(not is_ours, f"something of Keelwright is left on {name}")
        require(machine.processes == machine.kubeadm, f"{name} runs {sorted(machine.processes)}, not all kubeadm's")
        require(all(world.is_ready(name, each) for each in machine.kubeadm), f"a component on {name} is not ready")
    require(not world.store.contents.objects, "Keelwright's objects are left in the cluster")


TAKEOVER = Operation("take over from kubeadm", *files(USUAL), first=left_to_kubeadm)
_ALONE = Operation("take over a single node from kubeadm", *files("cp1:cew"), options=OUTAGE, first=left_to_kubeadm)


KUBESPRAY = Operation(
    "take over from Kubespray", *kubesprays_files(USUAL), first=left_to_kubespray, check=check_localhost_is_ours
)
_SMALL_KUBESPRAY = Operation(
    "take over one control-plane node from Kubespray",
    *kubesprays_files("cp1 w1"),
    options=OUTAGE,
    first=left_to_kubespray,
    check=check_localhost_is_ours,
)
_EXTERNAL = Operation(
    "take over from kubeadm beside an external etcd",
    *(each.model_copy(update={"etcd": EXTERNAL.etcd}) for each in files("cp1:c cp2:c w1")),
    first=left_to_kubeadm,
)


def _giving_back(name: str, takeover: Operation) -> Operation:
    return Operation(
        name, takeover.start, takeover.file, "rollback", takeover.options, takeover, check=check_is_kubeadms
    )


def _failing(name: str, **sections: object) -> Operation:
    return Operation(name, *files(USUAL, **sections), first=left_to_kubeadm, ends="undone", check=check_is_kubeadms)


OPERATIONS = (
    TAKEOVER,
    _giving_back("give back to kubeadm", TAKEOVER),
    _ALONE,
    _giving_back("give a single node back to kubeadm", _ALONE),
    KUBESPRAY,
    _giving_back("give back to Kubespray", KUBESPRAY),
    _SMALL_KUBESPRAY,
    _giving_back("give one control-plane node back to Kubespray", _SMALL_KUBESPRAY),
    _EXTERNAL,
    _giving_back("give back to kubeadm beside an external etcd", _EXTERNAL),
    Operation(
        "fail to take over Kubespray's etcd",
        *kubesprays_files(USUAL, etcd=flag(BAD_FLAG)),
        first=left_to_kubespray,
        ends="undone",
        check=check_is_kubeadms,
    ),
    _failing("fail to take over the API server", kubernetes=kubernetes(apiServer=flag(BAD_FLAG))),
    _failing("fail to take over etcd", etcd=flag(BAD_FLAG)),
)
