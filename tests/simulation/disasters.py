"""Bringing a cluster back, and the hosts that return after it has gone on without them."""

from keelwright.model.services import ETCD
from tests.simulation.cluster_files import cluster
from tests.simulation.etcd_operations import LONE
from tests.simulation.events import (
    BACKUP,
    altered,
    applied,
    back,
    backed_up,
    damaged,
    dead,
    found_corrupt,
    in_turn,
    killed,
    scrapped,
    stopped,
    wiped,
)
from tests.simulation.operations import CONTROL_PLANES, DEDICATED, FIVE, SSH, THREE, THREE_BY_SSH, USUAL
from tests.simulation.scenarios import Operation
from tests.simulation.world import World

FROM_BACKUP = {"backup": BACKUP}
REST = cluster("cp1 w1", provider=SSH)
TWO_CONTROL_PLANES = cluster("cp1:c cp2:c etcd1 w1", provider=SSH)
ONE_CONTROL_PLANE = cluster("cp1:c etcd1 w1", provider=SSH)
WITHOUT_CP1, WITHOUT_CP2 = cluster("cp2 cp3 w1", provider=SSH), cluster("cp1 cp3 w1", provider=SSH)
NEW_CONTROL_PLANES = cluster("cp4 cp5 cp6 w1", provider=SSH)


def fenced(*hosts: str) -> dict[str, object]:
    return {"fenced": frozenset(hosts)}


def _is_quarantined(world: World) -> bool:
    return not any(world[name].data for name in CONTROL_PLANES)


_TWO_DIE = dead("cp2", "cp3")
_RECOVERED = in_turn(_TWO_DIE, applied(THREE_BY_SSH, "recover", **fenced("cp2", "cp3")))

OPERATIONS = (
    Operation("restore in place", THREE, None, "restore", FROM_BACKUP, first=in_turn(backed_up)),
    Operation("restore with auxiliaries", LONE, None, "restore", FROM_BACKUP, first=in_turn(backed_up)),
    Operation(
        "restore what had another worker",
        cluster(f"{USUAL} w2"),
        THREE,
        "restore",
        FROM_BACKUP,
        first=in_turn(backed_up, applied(THREE)),
    ),
    Operation(
        "restore with fenced control-plane nodes",
        THREE_BY_SSH,
        None,
        "restore",
        FROM_BACKUP | fenced("cp2", "cp3"),
        first=in_turn(backed_up, _TWO_DIE),
    ),
    Operation(
        "restore on wiped control-plane nodes",
        THREE,
        None,
        "restore",
        FROM_BACKUP,
        first=in_turn(backed_up, wiped(*CONTROL_PLANES)),
    ),
    Operation(
        "restore on new control-plane nodes beside an old worker",
        THREE_BY_SSH,
        NEW_CONTROL_PLANES,
        "restore",
        FROM_BACKUP | fenced(*CONTROL_PLANES),
        first=in_turn(backed_up, dead(*CONTROL_PLANES)),
    ),
    Operation(
        "restore under the old names at other addresses",
        THREE_BY_SSH,
        cluster(USUAL, address_offset=100, provider=SSH),
        "restore",
        FROM_BACKUP | fenced(*CONTROL_PLANES),
        first=in_turn(backed_up, scrapped(*CONTROL_PLANES, "w1")),
    ),
    Operation(
        "restore on wiped control-plane nodes what was restored twice before",
        REST,
        None,
        "restore",
        FROM_BACKUP,
        first=in_turn(backed_up, *[applied(REST, "restore", **FROM_BACKUP)] * 2, wiped("cp1")),
    ),
    Operation(
        "finish a restore by apply",
        THREE,
        first=in_turn(backed_up, killed(THREE, "restore", _is_quarantined, **FROM_BACKUP)),
    ),
    Operation("rebuild a member that differs", THREE, first=in_turn(altered("cp1"), found_corrupt)),
    Operation("rebuild a member that cannot read its log", THREE, first=damaged("cp2")),
    Operation("recover from a wiped majority", THREE, None, "recover", first=wiped("cp1", "cp2")),
    Operation("recover dedicated hosts", DEDICATED, None, "recover", first=wiped("etcd1", "etcd3")),
    Operation(
        "recover from a damaged majority",
        THREE,
        None,
        "recover",
        {"distrusted": frozenset({"cp1"})},
        first=in_turn(damaged("cp1"), wiped("cp2")),
    ),
    Operation("recover from a fenced majority", THREE_BY_SSH, None, "recover", fenced("cp2", "cp3"), first=_TWO_DIE),
    Operation(
        "recover onto new control-plane nodes",
        THREE,
        cluster("cp1 cp4 cp5 w1"),
        "recover",
        fenced("cp2", "cp3"),
        first=_TWO_DIE,
    ),
    Operation(
        "recover from the more advanced of two survivors",
        FIVE,
        None,
        "recover",
        first=in_turn(stopped(ETCD, "cp1"), wiped("cp3", "cp4", "cp5")),
    ),
    Operation("take back the old majority", THREE_BY_SSH, first=in_turn(_RECOVERED, back("cp2", "cp3"))),
    Operation(
        "clear the old majority",
        THREE_BY_SSH,
        REST,
        first=in_turn(_TWO_DIE, applied(REST, "recover", **fenced("cp2", "cp3")), back("cp2", "cp3")),
    ),
    Operation(
        "take back one of the old majority and clear the other",
        THREE_BY_SSH,
        WITHOUT_CP2,
        first=in_turn(dead("cp1", "cp2"), applied(WITHOUT_CP2, "recover", **fenced("cp1", "cp2")), back("cp1", "cp2")),
    ),
    Operation(
        "clear the control-plane nodes from before a restore",
        THREE_BY_SSH,
        NEW_CONTROL_PLANES,
        first=in_turn(
            backed_up,
            dead(*CONTROL_PLANES),
            applied(NEW_CONTROL_PLANES, "restore", **FROM_BACKUP, **fenced(*CONTROL_PLANES)),
            back(*CONTROL_PLANES),
        ),
    ),
    Operation(
        "clear a control-plane node that was removed while silent",
        THREE_BY_SSH,
        WITHOUT_CP1,
        first=in_turn(dead("cp1"), applied(WITHOUT_CP1), back("cp1")),
    ),
    Operation(
        "take back a control-plane node that was removed while silent",
        THREE_BY_SSH,
        first=in_turn(dead("cp1"), applied(WITHOUT_CP1), back("cp1")),
    ),
    Operation(
        "drop one of two control-plane nodes with --fenced",
        TWO_CONTROL_PLANES,
        ONE_CONTROL_PLANE,
        options=fenced("cp2"),
        first=dead("cp2"),
    ),
)
