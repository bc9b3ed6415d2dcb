"""A release of Kubernetes in which one program is broken, offered by a cache of the test's own."""

import asyncio
import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from keelwright.artifacts import ArtifactCache
from keelwright.artifacts.blobs import BlobStore
from keelwright.model.catalog.artifacts import Artifact

CRASHING = "#!/bin/sh\necho 'Error: this build is broken'\nexit 1\n"
# The real one, which holds its lease and is healthy, but answers to a name that no pod asks for.
IDLE_SCHEDULER = """#!/bin/sh
cp /opt/keelwright/kube-scheduler/{installed}/kube-scheduler /var/tmp/idle-scheduler
cat >/var/tmp/idle.yaml <<END
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {{kubeconfig: /etc/keelwright/kube-scheduler/kubeconfig}}
profiles: [{{schedulerName: nobody}}]
END
exec /var/tmp/idle-scheduler "$@" --config=/var/tmp/idle.yaml
"""


@contextmanager
def offering(lab, version, *, like, broken, script):
    shared = lab.cache
    asyncio.run(ArtifactCache(shared).get(Artifact(broken, like)))
    with tempfile.TemporaryDirectory(dir=shared) as name:
        lab.cache = own = Path(name)
        subprocess.run(["cp", "-al", shared / "blobs", own], check=True)
        shutil.copytree(shared / "index", own / "index")
        (own / "lab-images").symlink_to(shared / "lab-images")
        for entry in list(own.glob(f"index/*/*/kube*_{like}_*.json")):
            renamed = json.loads(entry.read_text()) | {"version": version}
            entry.with_name(entry.name.replace(like, version)).write_text(json.dumps(renamed))
        (own / broken).write_text(script)
        BlobStore(own, "packages").add(Artifact(broken, version), "amd64", {broken: own / broken}, own)
        try:
            yield
        finally:
            lab.cache = shared
