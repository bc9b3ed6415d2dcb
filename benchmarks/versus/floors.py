"""The least time that each operation could take: its process starts that must follow each other, and etcd's wait."""

from keelwright.model import paths
from keelwright.model.catalog.artifacts import PROBE_IMAGE
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, ETCD, KUBELET

# etcd refuses to remove a member until every other has been connected for this long.
ETCD_WAIT = 5
_RUN_A_POD = f"kubectl run floor --image {PROBE_IMAGE} -- sleep inf && kubectl wait --for condition=Ready pod/floor"


def starts(lab):
    """Seconds from a start to readiness, one at a time on an idle cluster."""
    found = {"pod": _seconds(lab, _RUN_A_POD)}
    for name in (KUBELET, CONTROLLER_MANAGER, API_SERVER, ETCD):
        lab.ssh("cp2", f"systemctl stop {name}")
        wait = f"timeout 60 sh -c 'until sh {paths.probe(name)} ready; do sleep 0.05; done'"
        found[name] = _seconds(lab, f"systemctl start {name} && {wait}")
    return found


def floor_of(operation, seconds):
    """Each ends with a pod that runs. An upgrade also has one for each canary, and starts each API server twice."""
    api_server, controllers, kubelet, pod = (seconds[name] for name in (API_SERVER, CONTROLLER_MANAGER, KUBELET, "pod"))
    if operation == "upgrade":
        return 6 * api_server + 2 * controllers + 4 * kubelet + 3 * pod
    if operation == "swap":
        return seconds[ETCD] + max(ETCD_WAIT, api_server + kubelet) + pod
    return seconds[ETCD] + api_server + max(controllers, kubelet) + pod


def _seconds(lab, script):
    """By the host's clock, so that the login does not count."""
    return int(lab.ssh("cp2", f"began=$(date +%s%N); ({script}) >&2 && echo $(($(date +%s%N) - began))")) / 1e9
