"""Operations under `runtime: pods`, where the control plane stands on the kubelet."""

from dataclasses import replace

from keelwright.model.spec.cluster import ClusterSpec
from tests.simulation import disasters, etcd_operations, operations, upgrades
from tests.simulation.operations import ONE, OUTAGE, THREE
from tests.simulation.scenarios import Operation

_USUAL = (*operations.OPERATIONS, *etcd_operations.OPERATIONS, *disasters.OPERATIONS, *upgrades.OPERATIONS)
_CHOSEN = (
    "create three control-plane nodes",
    "create two control-plane nodes and three etcd hosts",
    "create a control-plane node with auxiliaries",
    "make a control-plane node an etcd host",
    "make an etcd host a control-plane node",
    "swap the control-plane node that leads and holds the VIP",
    "give the API server a bad flag",
    "reboot the only control-plane node",
    "replace the only control-plane node",
    "repair all roots erased",
    "migrate to the control-plane nodes",
    "restore on wiped control-plane nodes",
    "recover from a wiped majority",
    "upgrade by a minor",
    "upgrade etcd by a minor",
    "rotate certs that have expired",
)


def as_pods(spec: ClusterSpec | None) -> ClusterSpec | None:
    return spec and spec.model_copy(update={"kubernetes": spec.kubernetes.model_copy(update={"runtime": "pods"})})


OPERATIONS = (
    *Operation("convert to pods", THREE, as_pods(THREE)).and_back("roll back a conversion"),
    Operation("convert the only control-plane node to units", as_pods(ONE), ONE, options=OUTAGE),
    *(
        replace(each, name=f"{each.name}, as pods", start=as_pods(each.start), file=as_pods(each.file))
        for each in _USUAL
        if each.name in _CHOSEN
    ),
)
