"""What a support archive of a healthy lab must hold, and what it must not."""

import base64
import hashlib
import json
import re
import tarfile
import tempfile
from pathlib import Path

PLANTED = "planted-in-a-pod-and-nowhere-else"
_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "diagnosed", "annotations": {"note": PLANTED}},
    "spec": {
        # It stays pending, so it needs no image and leaves at once.
        "nodeSelector": {"no-such": "node"},
        "containers": [{"name": "a", "image": "keelwright.local/probe:1", "env": [{"name": "A", "value": PLANTED}]}],
    },
}


def unpacked(archive):
    """The index and the entries' text, once it is seen that the one lists exactly the others."""
    with tarfile.open(archive) as opened:
        files = {each.name.removeprefix("diagnosis/"): opened.extractfile(each).read() for each in opened}
    index = json.loads(files["index.json"])
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in files.items() if path != "index.json"}
    assert (index["format"], {entry["path"]: entry["sha256"] for entry in index["entries"]}) == (1, digests)
    return index, {path: content.decode() for path, content in files.items()}


def leaks(files, secrets):
    forms = {form for secret in secrets for form in (secret, base64.b64encode(secret.encode()).decode().rstrip("="))}
    return sorted({path for path, text in files.items() for form in forms if form in text})


def check_support_archive(lab, *file_secrets):
    """`file_secrets` are values of six letters or more from the cluster file, such as those of `env`."""
    control_plane = lab.hosts("control-plane")[0]
    keys = json.loads(lab.ssh(control_plane, "tail -n +2 /var/lib/keelwright/record"))["keys"]
    pems = lab.ssh(control_plane, "find /var/lib/keelwright/pki -name '*.key' -exec cat {} +")
    secrets = [keys["leafSeed"], *(key["secret"] for key in keys["encryption"])]
    secrets += re.findall(r"^[A-Za-z0-9+/]{64}$", pems, re.MULTILINE)
    assert len(secrets) > 10
    output = f"marker-of-the-leak {' '.join(secrets[:2])} {secrets[-1]}"
    logger = f"systemd-run -q --unit keelwright-leak sh -c 'echo {output}; sleep 1'"
    lab.ssh(control_plane, f"{logger}; sleep 1; journalctl --sync")
    lab.kubectl("create", "-f", "-", stdin=json.dumps(_POD))
    try:
        with tempfile.TemporaryDirectory() as folder:
            report = lab.json("diagnose", "--out", f"{folder}/support.tar.gz")
            index, files = unpacked(Path(report["file"]))
    finally:
        lab.kubectl("delete", "pod", "diagnosed")

    assert index["gaps"] == []
    assert leaks(files, [*secrets, *file_secrets, PLANTED, "PRIVATE KEY-----"]) == []
    assert (
        "marker-of-the-leak [redacted] [redacted] [redacted]" in files[f"hosts/{control_plane}/journal/keelwright.log"]
    )
    assert json.loads(files["status.json"])["name"] == lab.name
    assert "steps" in json.loads(files["plan.json"])
    assert json.loads(files["history.json"])["runs"]
    assert "--etcd-servers" in files[f"hosts/{control_plane}/files/etc/systemd/system/kube-apiserver.service"]
    for host in lab.hosts():
        assert lab.address(host) in files[f"hosts/{host}/addresses.txt"]

    def names(kind):
        return {item["metadata"]["name"] for item in json.loads(files[f"kubernetes/{kind}.json"])["items"]}

    assert names("nodes") == {*lab.hosts("control-plane"), *lab.hosts("worker")}
    assert all(files[f"hosts/{node}/journal/kubelet.log"] for node in names("nodes"))
    assert "diagnosed" in names("pods")
    assert json.loads(files["kubernetes/events.json"])["items"]
