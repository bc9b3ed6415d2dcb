"""Upgrades, and the rotations of credentials."""

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.plan.request import UpgradeOptions
from tests.simulation.cluster_files import cluster, kubernetes
from tests.simulation.disasters import FROM_BACKUP
from tests.simulation.etcd_operations import AUXILIARY, LONE
from tests.simulation.events import aged, applied, backed_up, crashing, dead, idle, in_turn, powered_on, wiped
from tests.simulation.operations import ONE, OUTAGE, THREE, USUAL
from tests.simulation.scenarios import Operation

OLD, NEW = "1.33.4", "1.34.3"
HOOKS = {"beforeDrain": ["true"], "afterReady": ["true"], "batchSize": 2}


def running(version: str, hosts: str = USUAL, **sections: object):
    return cluster(hosts, kubernetes=kubernetes(version=version), **sections)


BEHIND, A_PATCH_BEHIND = running(OLD), running("1.34.1")
OLD_ETCD, NEW_ETCD = ({"version": version} for version in ("3.4.23", "3.5.16"))
WITH_OLD_ETCD, WITH_NEW_ETCD = cluster(USUAL, etcd=OLD_ETCD), cluster(USUAL, etcd=NEW_ETCD)
AFTER_CANARY = {"upgrade": UpgradeOptions(pause_after_canary=True)}
BEFORE_COMMIT = {"upgrade": UpgradeOptions(pause_before_commit=True)}
_REPLACING = {"upgrade": {"strategy": "replace"}, "provider": {"type": "lab", "image": "new"}}


def _paused(name: str, start, file, options) -> tuple[Operation, Operation]:
    pause = Operation(f"pause {name}", start, file, options=options, ends="paused", then=applied(file))
    return pause.and_back(f"roll back {name}")


def rotating(what: str, **options: object) -> dict[str, object]:
    return {"subject": what, **options}


def _rotated_in_two_halves(what: str) -> list[Operation]:
    first = Operation(f"rotate {what}", THREE, None, "rotate", rotating(what), ends="paused")
    return [
        first,
        Operation(f"finish rotating {what}", THREE, None, "rotate", rotating(what, finish=True), after=first),
    ]


_YEARLY = ClusterSpec.model_validate(
    THREE.model_dump(mode="json", exclude_unset=True) | {"pki": {"leafLifetime": "365d"}}
)
_MINOR = Operation("upgrade by a minor", BEHIND, THREE, first=backed_up)
_UNCOMMITTED = _paused("an upgrade before its commit", BEHIND, THREE, BEFORE_COMMIT)
_NEW_KEY = Operation("rotate encryption-key", THREE, None, "rotate", rotating("encryption-key"), first=backed_up)
_FINISH_CA = applied(THREE, "rotate", ends="incomplete", **rotating("ca", finish=True))

OPERATIONS = (
    *Operation("upgrade by a patch", A_PATCH_BEHIND, THREE).and_back("roll back a patch"),
    _MINOR,
    Operation("restore the release before an upgrade", BEHIND, None, "restore", FROM_BACKUP, after=_MINOR),
    Operation("upgrade the only control-plane node by three minors", running("1.31.4", "cp1 w1"), ONE, options=OUTAGE),
    Operation("upgrade by three minors", running("1.31.4"), THREE),
    Operation(
        "upgrade workers in batches, with hooks",
        running(OLD, "cp1 w1 w2 w3"),
        running(NEW, "cp1 w1 w2 w3", upgrade=HOOKS),
        options=OUTAGE,
    ),
    Operation("upgrade by replacing the control-plane nodes", BEHIND, running(NEW, **_REPLACING)),
    Operation(
        "upgrade without a worker",
        BEHIND,
        THREE,
        first=dead("w1"),
        ends="incomplete",
        then=in_turn(powered_on("w1"), applied(THREE)),
    ),
    Operation("upgrade while swapping a control-plane node", BEHIND, cluster("cp2 cp3 cp4 w1")),
    Operation("upgrade etcd by a minor", WITH_OLD_ETCD, WITH_NEW_ETCD),
    Operation(
        "upgrade etcd with auxiliaries",
        cluster("cp1 w1", etcd=AUXILIARY | OLD_ETCD),
        cluster("cp1 w1", etcd=AUXILIARY | NEW_ETCD),
    ),
    Operation("upgrade etcd by way of a patch", WITH_NEW_ETCD, cluster(USUAL, etcd={"version": "3.6.14"})),
    Operation("upgrade etcd and Kubernetes", running(OLD, etcd=OLD_ETCD), WITH_NEW_ETCD),
    Operation(
        "upgrade to an API server that crashes",
        BEHIND,
        THREE,
        first=crashing(Artifact(named.API_SERVER, NEW)),
        ends="undone",
    ),
    Operation(
        "upgrade to a scheduler that is idle", BEHIND, THREE, first=idle(Artifact(named.SCHEDULER, NEW)), ends="undone"
    ),
    Operation(
        "upgrade to an etcd that crashes",
        WITH_OLD_ETCD,
        WITH_NEW_ETCD,
        first=crashing(Artifact(named.ETCD, NEW_ETCD["version"])),
        ends="undone",
    ),
    *_paused("an upgrade after its canary", BEHIND, THREE, AFTER_CANARY),
    *_UNCOMMITTED,
    *_paused("an upgrade of etcd before its commit", WITH_OLD_ETCD, WITH_NEW_ETCD, BEFORE_COMMIT),
    Operation("call an upgrade off by the old file", BEHIND, after=_UNCOMMITTED[0]),
    Operation(
        "recover amid an upgrade",
        BEHIND,
        THREE,
        "recover",
        after=_UNCOMMITTED[0],
        first=wiped("cp1", "cp2"),
        ends="paused",
        then=applied(THREE),
    ),
    *_paused("an upgrade of etcd after its canary", WITH_OLD_ETCD, WITH_NEW_ETCD, AFTER_CANARY),
    Operation("rotate certs", THREE, None, "rotate", rotating("certs")),
    Operation("rotate certs that have expired", _YEARLY, None, "rotate", rotating("certs"), first=aged(days=400)),
    Operation("renew certs in their last third", _YEARLY, first=aged(days=300)),
    *_rotated_in_two_halves("ca"),
    *_rotated_in_two_halves("all"),
    *_rotated_in_two_halves("service-account-key"),
    Operation(
        "catch a worker up with a whole rotation of ca",
        THREE,
        first=in_turn(
            dead("w1"), applied(THREE, "rotate", ends="incomplete", **rotating("ca")), _FINISH_CA, powered_on("w1")
        ),
    ),
    Operation("rotate ca with auxiliaries", LONE, None, "rotate", rotating("ca", **OUTAGE), ends="paused"),
    _NEW_KEY,
    Operation("restore what an earlier key encrypted", THREE, None, "restore", FROM_BACKUP, after=_NEW_KEY),
)
