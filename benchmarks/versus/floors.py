"""The least time that each operation could take: its process starts that must follow each other, and etcd's wait."""

import json

from benchmarks.versus.turn import timed
from keelwright.model import paths
from keelwright.model.catalog.artifacts import PROBE_IMAGE
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, ETCD, KUBELET

# etcd refuses to remove a member until every other has been connected for this long.
ETCD_WAIT = 5
_TIME_A_START = """
systemctl stop {name}
began=$(date +%s%N)
systemctl start {name}
timeout 60 sh -c 'until sh {probe} ready; do sleep 0.05; done' >/dev/null 2>&1 && echo $(($(date +%s%N) - began))
"""


def starts(lab):
    """Seconds from a start to readiness, one at a time on an idle cluster."""
    found = {"pod": timed(_run_a_pod, lab)}
    for name in (KUBELET, CONTROLLER_MANAGER, API_SERVER, ETCD):
        found[name] = int(lab.ssh("cp2", _TIME_A_START.format(name=name, probe=paths.probe(name)))) / 1e9
    return found


def floor_of(operation, seconds):
    """Each ends with a pod that runs. An upgrade also has one for each canary, and starts each API server twice."""
    api_server, controllers, kubelet, pod = (seconds[name] for name in (API_SERVER, CONTROLLER_MANAGER, KUBELET, "pod"))
    if operation == "upgrade":
        return 6 * api_server + 2 * controllers + 4 * kubelet + 3 * pod
    if operation == "swap":
        return seconds[ETCD] + max(ETCD_WAIT, api_server + kubelet) + pod
    return seconds[ETCD] + api_server + max(controllers, kubelet) + pod


def _run_a_pod(lab):
    container = {"name": "floor", "image": PROBE_IMAGE, "command": ["sleep", "inf"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "floor"}, "spec": {"containers": [container]}}
    lab.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(pod))
    lab.kubectl("wait", "--for=condition=Ready", "pod/floor")
