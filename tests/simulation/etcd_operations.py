"""What an operator can ask of etcd while the cluster works: auxiliary members, moves, migrations and upkeep."""

from keelwright.model.steps.etcd import BlockApiServer, CompareKeys, CopyKeys
from tests.simulation.cluster_files import cluster, flag
from tests.simulation.events import doomed, firewalled, killed, out_of_space
from tests.simulation.operations import CONTROL_PLANES, DEDICATED, SSH, THREE, THREE_BY_SSH, USUAL
from tests.simulation.scenarios import Operation
from tests.simulation.world import World

AUXILIARY = {"auxiliary": True}
URLS = tuple(f"https://198.51.100.{number}:2379" for number in (1, 2, 3))

LONE, GROWN = cluster("cp1 w1", etcd=AUXILIARY), cluster(USUAL, etcd=AUXILIARY)
APART = cluster("cp1:c cp2:c cp3:c etcd1 etcd2 etcd3 w1")
APART_BY_SSH = cluster("cp1:c cp2:c cp3:c etcd1 etcd2 etcd3 w1", provider=SSH)


def external(*endpoints: str, **sections: object):
    return cluster("cp1:c cp2:c cp3:c w1", etcd={"external": {"endpoints": endpoints}}, **sections)


EXTERNAL = external(*URLS[:2])


def all_are_blocked(world: World) -> bool:
    return all(world[name].is_api_blocked for name in CONTROL_PLANES)


def _failed_migration(name: str, start, file, step_key: str) -> Operation:
    return Operation(f"fail to {name}", start, file, "migrate", first=doomed(step_key), ends="undone")


_HALF_MIGRATED = killed(APART_BY_SSH, "migrate", all_are_blocked)

OPERATIONS = (
    Operation("create a control-plane node with auxiliaries", None, LONE),
    Operation("restart the lone member", LONE, cluster("cp1 w1", etcd=AUXILIARY | flag("snapshot-count"))),
    Operation("grow from auxiliaries to three", LONE, GROWN),
    Operation("shrink from three to auxiliaries", GROWN, LONE),
    Operation("move etcd to dedicated hosts", THREE, APART),
    Operation("move etcd back to the control-plane nodes", APART_BY_SSH, THREE_BY_SSH),
    Operation("move etcd to a whole new set", DEDICATED, cluster("cp1:c cp2:c etcd4 etcd5 etcd6 w1")),
    Operation(
        "move etcd behind a firewall",
        THREE_BY_SSH,
        APART_BY_SSH,
        first=firewalled("etcd2"),
        ends="join",
        leaves=THREE_BY_SSH,
    ),
    Operation("create control-plane nodes on an external etcd", None, EXTERNAL),
    Operation("change an external endpoint", EXTERNAL, external(*URLS[1:])),
    *Operation("migrate to dedicated hosts", THREE, APART, "migrate").and_back("roll back a migration"),
    Operation("migrate to the control-plane nodes", APART_BY_SSH, THREE_BY_SSH, "migrate"),
    Operation("migrate away from auxiliaries", LONE, cluster("cp1:c etcd1 w1", etcd=AUXILIARY), "migrate"),
    *Operation("migrate to an external etcd", THREE, EXTERNAL, "migrate").and_back(
        "roll back a migration to an external etcd"
    ),
    *Operation("migrate from an external etcd", EXTERNAL, THREE, "migrate").and_back(
        "roll back a migration from an external etcd"
    ),
    _failed_migration("copy the keys", EXTERNAL, THREE, CopyKeys.key_of(None)),
    _failed_migration("fence a control-plane node", THREE, EXTERNAL, BlockApiServer.key_of("cp2")),
    _failed_migration("compare the keys", THREE, APART, CompareKeys.key_of(None)),
    Operation("finish a migration by apply", THREE_BY_SSH, APART_BY_SSH, first=_HALF_MIGRATED),
    Operation("call a migration off by rollback", THREE_BY_SSH, APART_BY_SSH, "rollback", first=_HALF_MIGRATED),
    Operation("call a migration off by the old file", THREE_BY_SSH, first=_HALF_MIGRATED),
    Operation("defragment", THREE, None, "defrag"),
    Operation("defragment a full store", LONE, None, "defrag", first=out_of_space),
)
