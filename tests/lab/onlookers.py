"""What an application and the controllers' leases go through while a command runs."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise

ELECTED = ("kube-controller-manager", "kube-scheduler")


def deploy_shop(lab):
    """Two replicas with a disruption budget. With one worker, they have to tolerate control-plane nodes."""
    labels = {"app": "shop"}
    container = {
        "name": "shop",
        "image": "keelwright.local/probe:1",
        "command": ["sh", "-c", "echo open >/tmp/index.html; trap exit TERM; httpd -f -p 8080 -h /tmp & wait"],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", "3"]}}},
    }
    pod = {
        "containers": [container],
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
    }
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": spec}
    lab.kubectl("create", "-f", "-", stdin=json.dumps(deployment))
    lab.kubectl("expose", "deployment", "shop", "--port=80", "--target-port=8080")
    lab.kubectl("create", "pdb", "shop", "--selector=app=shop", "--min-available=1")
    lab.kubectl("wait", "--for=condition=Available", "deployment/shop", "--timeout=90s")


@contextmanager
def shop_answering(lab):
    """Asks it from a node four times a second, and requires an answer every time."""
    address = lab.get("service", "shop")["spec"]["clusterIP"]
    loop = f"until curl -fsm 1 {address} >/dev/null; do sleep 1; done; rm -f /run/enough; echo began; "
    loop += f"for _ in $(seq 7200); do [ -e /run/enough ] && break; curl -fsSm 10 {address} 2>&1; sleep 0.25; done"
    with lab.start("lab", "ssh", "w1", "--", loop, stderr=subprocess.STDOUT) as asking:
        assert asking.stdout.readline() == "began\n"
        try:
            yield
        finally:
            lab.ssh("w1", "touch /run/enough")
        answers = asking.stdout.read().splitlines()
    sys.stdout.write(f"\nthe Deployment answered {answers.count('open')} of {len(answers)} requests\n")
    assert set(answers) == {"open"}


@contextmanager
def leases_watched(lab):
    """Prints, for each, the longest time from one holder's last renewal to the next holder's first."""
    renewals, stop = {name: {} for name in ELECTED}, threading.Event()
    since = lab.get("lease", "-n", "kube-system", ELECTED[0])["metadata"]["resourceVersion"]

    def watch(revision):
        path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?watch=1&timeoutSeconds=4&resourceVersion="
        while not stop.is_set():
            for line in lab.kubectl("get", "--raw", path + revision, check=False).stdout.splitlines():
                event = json.loads(line)
                if event["type"] == "ERROR":
                    # A server that has just started lacks the history, and another has it.
                    break
                metadata, spec = event["object"]["metadata"], event["object"]["spec"]
                revision = metadata["resourceVersion"]
                if metadata["name"] in renewals and spec.get("holderIdentity"):
                    renewals[metadata["name"]][datetime.fromisoformat(spec["renewTime"])] = spec["holderIdentity"]

    thread = threading.Thread(target=watch, args=(since,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    for name, holders in renewals.items():
        gaps = [
            ((later - earlier).total_seconds(), holders[earlier] != holders[later])
            for earlier, later in pairwise(sorted(holders))
        ]
        changes = [round(seconds, 1) for seconds, has_changed in gaps if has_changed]
        sys.stdout.write(
            f"\n{name}: changes of leader took {changes} s; renewals were at most {max(gaps)[0]:.1f} s apart\n"
        )
