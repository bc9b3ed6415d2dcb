"""Operations under `runtime: pods`, where the control plane stands on the kubelet."""

from dataclasses import replace

from keelwright.model.spec.cluster import ClusterSpec
from tests.simulation import disasters, etcd_operations, operations, upgrades
from tests.simulation.operations import ONE, OUTAGE, THREE
from tests.simulation.scenarios import Operation

_USUAL = (*operations.OPERATIONS, *etcd_operations.OPERATIONS, *disasters.OPERATIONS, *upgrades.OPERATIONS)
_CHOSEN = (
    "create three masters",
    "create two masters and three etcd hosts",
    "create a master with auxiliaries",
    "make a master an etcd host",
    "make an etcd host a master",
    "swap the master that leads and holds the VIP",
    "give the API server a bad flag",
    "reboot the only master",
    "replace the only master",
    "repair all roots erased",
    "migrate to the masters",
    "restore on wiped masters",
    "recover from a wiped majority",
    "upgrade by a minor",
    "upgrade etcd by a minor",
    "rotate certs that have expired",
)


def as_pods(spec: ClusterSpec | None) -> ClusterSpec | None:
    return spec and spec.model_copy(update={"kubernetes": spec.kubernetes.model_copy(update={"runtime": "pods"})})


OPERATIONS = (
    *Operation("convert to pods", THREE, as_pods(THREE)).and_back("roll back a conversion"),
    Operation("convert the only master to units", as_pods(ONE), ONE, options=OUTAGE),
    *(
        replace(each, name=f"{each.name}, as pods", start=as_pods(each.start), file=as_pods(each.file))
        for each in _USUAL
        if each.name in _CHOSEN
    ),
)
