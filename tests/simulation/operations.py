"""What an operator can ask of hosts and components, and the events that `apply` must repair."""

from keelwright.model import services as named
from keelwright.model.steps import AddLearner
from tests.simulation.cluster_files import OTHER_VIP, VIP, cluster, flag, kubernetes
from tests.simulation.end_state import check_all_blank
from tests.simulation.events import clients_leave, dead, doomed, failing, reinstalled, stopped
from tests.simulation.scenarios import Operation, succeed
from tests.simulation.settings import BAD_FLAG
from tests.simulation.world import World

SSH = {"type": "ssh"}
OUTAGE = {"allow_outage": True}
USUAL = "cp1 cp2 cp3 w1"
CONTROL_PLANES = ("cp1", "cp2", "cp3")

ONE, THREE, FIVE = cluster("cp1 w1"), cluster(USUAL), cluster("cp1 cp2 cp3 cp4 cp5 w1")
DEDICATED = cluster("cp1:c cp2:c etcd1 etcd2 etcd3 w1")
ONE_BY_SSH, THREE_BY_SSH = cluster("cp1 w1", provider=SSH), cluster(USUAL, provider=SSH)
SWAPPED = cluster("cp2 cp3 cp4 w1")
FLAGGED = cluster(USUAL, kubernetes=kubernetes(apiServer=flag("v")))
BADLY_FLAGGED = cluster(USUAL, kubernetes=kubernetes(apiServer=flag(BAD_FLAG)))
ALL_FLAGGED = cluster(
    USUAL,
    etcd=flag("snapshot-count"),
    kubernetes=kubernetes(**dict.fromkeys(("apiServer", "controllerManager", "scheduler", "kubelet"), flag("v"))),
)
MOVED = cluster(USUAL, endpoint={"address": OTHER_VIP})


def _units_stop(world: World) -> None:
    for name, component in (("cp1", named.KEEPALIVED), ("cp2", named.ETCD), ("cp3", named.API_SERVER)):
        world[name].stop(component)
    world["w1"].stop(named.KUBELET)


def _files_are_lost(world: World) -> None:
    for name, component in (("cp1", named.API_SERVER), ("cp2", named.ETCD), ("w1", named.API_BALANCER)):
        for path in world[name].unit(component).manifest:
            del world[name].files[path]
    world["cp3"].files[min(world["cp3"].unit(named.SCHEDULER).manifest)] = "600:edited"
    world["cp3"].record = None


def _packages_are_removed(world: World) -> None:
    world["w1"].missing_binaries = frozenset({"nft"})


def _clients_move(world: World) -> None:
    clients_leave(world)
    succeed(world, MOVED)


def _replaced_by_hand(name: str, spec, host: str, **options) -> list[Operation]:
    reinstall = reinstalled(host, keep_disk=not options.get("discard_data"))
    options["hosts"] = (host,)

    def hand_back(world: World) -> None:
        succeed(world, spec, "replace", ends="paused", **options)
        reinstall(world)

    def finish(world: World) -> None:
        reinstall(world)
        succeed(world, spec)

    return [
        Operation(f"hand back {name}", spec, None, "replace", options, then=finish, ends="paused"),
        Operation(f"take back {name}", spec, first=hand_back),
    ]


OPERATIONS = (
    Operation("create one control-plane node", None, ONE),
    Operation(
        "create one control-plane node without an endpoint", None, cluster("cp1:cew", endpoint=None, provider=SSH)
    ),
    Operation("create three control-plane nodes", None, THREE_BY_SSH),
    Operation("create five control-plane nodes", None, FIVE),
    Operation("create two control-plane nodes and three etcd hosts", None, DEDICATED),
    *Operation("grow from one to three", ONE, THREE).and_back("roll back a growth"),
    Operation("grow from three to five", THREE, FIVE),
    Operation("shrink from five to three", FIVE, cluster("cp3 cp4 cp5 w1")),
    Operation("shrink from three to one", THREE, cluster("cp3 w1")),
    Operation("shrink to the leader", THREE_BY_SSH, ONE_BY_SSH),
    Operation("add a worker", THREE, cluster(f"{USUAL} w2")),
    Operation("remove a worker", cluster(f"{USUAL} w2"), THREE),
    Operation("make a worker a control-plane node", THREE, cluster("cp1 cp2 cp3 w1:ce")),
    Operation("make a control-plane node a worker", THREE, cluster("cp1:w cp2 cp3 w1")),
    Operation("make a control-plane node an etcd host", THREE, cluster("cp1:e cp2 cp3 w1")),
    Operation("make an etcd host a control-plane node", DEDICATED, cluster("cp1:c cp2:c etcd1:ce etcd2 etcd3 w1")),
    Operation("swap the control-plane node that leads and holds the VIP", THREE, SWAPPED),
    Operation("swap a control-plane node by ssh", THREE_BY_SSH, cluster("cp1 cp2 cp4 w1", provider=SSH)),
    Operation("swap all three control-plane nodes", THREE_BY_SSH, cluster("cp4 cp5 cp6 w1", provider=SSH)),
    Operation("swap the only control-plane node", ONE, cluster("cp2 w1")),
    *Operation("change a flag", THREE, FLAGGED).and_back("roll back a flag"),
    Operation("change flags of all components", THREE, ALL_FLAGGED),
    Operation(
        "change a flag of the only control-plane node",
        ONE,
        cluster("cp1 w1", etcd=flag("snapshot-count")),
        options=OUTAGE,
    ),
    Operation("change a flag while DNS is broken", THREE, FLAGGED, first=failing("dns"), repair=failing()),
    Operation("give the API server a bad flag", THREE, BADLY_FLAGGED, ends="undone"),
    Operation("give etcd a bad flag", THREE, cluster(USUAL, etcd=flag(BAD_FLAG)), ends="undone"),
    Operation("fail to join", ONE, THREE, first=doomed(AddLearner.key_of("cp3"), "join"), ends="undone"),
    Operation("add API names", THREE, cluster(USUAL, endpoint={"address": VIP, "names": ["api.example.org"]})),
    Operation("move an idle endpoint", THREE, MOVED, first=clients_leave),
    Operation("move an endpoint that has clients", THREE, MOVED, ends="paused", then=_clients_move),
    Operation(
        "drop an endpoint that has clients", THREE, MOVED, options={"drop_old_endpoint": True}, then=clients_leave
    ),
    Operation("reboot all hosts", THREE, None, "reboot", {"hosts": (*CONTROL_PLANES, "w1")}),
    Operation("reboot the only control-plane node", ONE, None, "reboot", {"hosts": ("cp1",), **OUTAGE}),
    Operation("replace a control-plane node", THREE, None, "replace", {"hosts": ("cp1",)}),
    Operation("replace a worker", THREE, None, "replace", {"hosts": ("w1",)}),
    Operation("replace the only control-plane node", ONE, None, "replace", {"hosts": ("cp1",), **OUTAGE}),
    Operation(
        "replace a control-plane node and its data", THREE, None, "replace", {"hosts": ("cp1",), "discard_data": True}
    ),
    Operation("replace a dead control-plane node", THREE, None, "replace", {"hosts": ("cp1",)}, first=dead("cp1")),
    *_replaced_by_hand("a control-plane node", THREE_BY_SSH, "cp1"),
    *_replaced_by_hand("a control-plane node without its data", THREE_BY_SSH, "cp1", discard_data=True),
    *_replaced_by_hand("the only control-plane node", ONE_BY_SSH, "cp1", **OUTAGE),
    Operation("change the image", THREE, cluster(USUAL, provider={"type": "lab", "image": "new"})),
    Operation("repair stopped units", THREE, first=_units_stop),
    Operation("repair lost files", THREE, first=_files_are_lost),
    Operation("repair missing packages", THREE, first=_packages_are_removed),
    Operation("repair a wiped control-plane node", THREE, first=reinstalled("cp1", keep_disk=False)),
    Operation("drop a dead control-plane node", THREE, cluster("cp2 cp3 w1"), first=dead("cp1")),
    Operation("swap a dead control-plane node", THREE, SWAPPED, first=dead("cp1")),
    Operation("repair all roots erased", THREE, first=reinstalled(*CONTROL_PLANES, "w1")),
    Operation("repair all etcd stopped", THREE, first=stopped(named.ETCD, *CONTROL_PLANES)),
    Operation("destroy", THREE_BY_SSH, None, "destroy", check=check_all_blank),
)
