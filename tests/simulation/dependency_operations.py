"""What comes along with Kubernetes: the default etcd, and other minors of containerd."""

from dataclasses import replace

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.version_rules import default_etcd
from tests.simulation.disasters import FROM_BACKUP
from tests.simulation.events import applied, backed_up, crashing, dead, in_turn, powered_on, stopped, wiped
from tests.simulation.operations import OUTAGE, THREE, USUAL
from tests.simulation.pod_operations import as_pods
from tests.simulation.scenarios import Operation
from tests.simulation.upgrades import BEFORE_COMMIT, BEHIND, HOOKS, NEW, OLD, OLD_ETCD, running


def upstream(version: str, hosts: str = USUAL, containerd: str = "1.7.34", **sections: object):
    return running(version, hosts, artifacts={"source": "upstream", "versions": {"containerd": containerd}}, **sections)


FIRST_ETCD, NEXT_ETCD = default_etcd(OLD, "upstream"), default_etcd(NEW, "upstream")
BEFORE, AFTER, A_PATCH_BEFORE = upstream(OLD), upstream(NEW), upstream("1.34.1")
# As adopted, or as upgraded by a Keelwright that left etcd alone, once the file names no etcd.
LAGGING_ETCD = "3.5.21"
LAGGING = upstream("1.34.1", etcd={"version": LAGGING_ETCD})
CONTAINERD_2 = upstream(NEW, containerd="2.3.4")

_MINOR = Operation("bring etcd with a minor", BEFORE, AFTER, first=backed_up)
_PATCH = Operation("bring etcd with a patch", LAGGING, AFTER, first=applied(A_PATCH_BEFORE))
_PAUSE = Operation("pause before etcd", BEFORE, AFTER, options=BEFORE_COMMIT, ends="paused", then=applied(AFTER))
_UP = Operation("change containerd by a minor", AFTER, CONTAINERD_2)
_ALONE = Operation("change the only node's containerd", upstream(NEW, "cp1:cew"), upstream(NEW, "cp1:cew", "2.3.4"))
_DEFAULTS = {"source": "upstream"}
_MEMBERS = "cp1:c cp2:c etcd1:ew etcd2:ew etcd3:ew"


def _as_pods(operation: Operation, **changes: object) -> Operation:
    start, file = as_pods(operation.start), as_pods(operation.file)
    return replace(operation, name=f"{operation.name}, as pods", start=start, file=file, **changes)


OPERATIONS = (
    _MINOR,
    Operation("restore the etcd before an upgrade", BEFORE, None, "restore", FROM_BACKUP, after=_MINOR),
    _PATCH,
    Operation("roll back a patch that brought etcd", A_PATCH_BEFORE, AFTER, "rollback", after=_PATCH),
    *_PAUSE.and_back("roll back before etcd"),
    Operation("call etcd off by the old file", BEFORE, after=_PAUSE),
    Operation(
        "recover before etcd",
        BEFORE,
        AFTER,
        "recover",
        after=_PAUSE,
        first=wiped("cp1", "cp2"),
        ends="paused",
        then=applied(AFTER),
    ),
    Operation(
        "bring an etcd that crashes with a patch",
        A_PATCH_BEFORE,
        AFTER,
        after=Operation("drop the name of etcd", LAGGING, A_PATCH_BEFORE),
        first=crashing(Artifact(named.ETCD, NEXT_ETCD)),
        ends="undone",
    ),
    Operation("bring etcd after its name was dropped", running(OLD, etcd=OLD_ETCD), THREE, first=applied(BEHIND)),
    Operation("bring etcd after two minors", upstream("1.32.3", "cp1 w1"), upstream(NEW, "cp1 w1"), options=OUTAGE),
    *_UP.and_back("roll back a minor of containerd"),
    _ALONE,
    _as_pods(_UP),
    _as_pods(_ALONE, options=OUTAGE),
    _as_pods(
        Operation(
            "change containerd under etcd",
            upstream(NEW, _MEMBERS),
            upstream(NEW, _MEMBERS, "2.3.4", upgrade={"batchSize": 3}),
        )
    ),
    Operation(
        "change containerd in batches, with hooks",
        upstream(NEW, "cp1 w1 w2 w3"),
        upstream(NEW, "cp1 w1 w2 w3", "2.3.4", upgrade=HOOKS),
    ),
    Operation("change a containerd that is stopped", AFTER, CONTAINERD_2, first=stopped(named.CONTAINERD, "w1")),
    Operation(
        "change containerd without a worker",
        AFTER,
        CONTAINERD_2,
        first=dead("w1"),
        ends="incomplete",
        then=in_turn(powered_on("w1"), applied(CONTAINERD_2)),
    ),
    Operation("upgrade Kubernetes, etcd and containerd", BEFORE, CONTAINERD_2),
    Operation("upgrade with upstream's defaults", *(running(each, artifacts=_DEFAULTS) for each in (OLD, NEW))),
)
