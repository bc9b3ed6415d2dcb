"""A cluster from `source: upstream`, with a cold cache and a mirror that is not always well."""

import json

from keelwright.model.catalog.artifacts import PAUSE_IMAGE
from keelwright.render.components.containerd import CTR
from tests.contract.filled_mirror import filled_mirror
from tests.contract.release_server import Answer
from tests.lab.harness import eventually, running_lab


def runs(lab, name, image):
    """Lab hosts reach no registry, so the image must be on the node."""
    lab.kubectl(
        "run", name, f"--image={image}", "--restart=Never", "--image-pull-policy=Never", "--command", "--", "true"
    )
    eventually(lambda: lab.get("pod", name)["status"]["phase"] == "Succeeded", f"a pod has run {image}", 60)


def test_a_cluster_is_founded_from_a_mirror(tmp_path):
    with running_lab("kwupstream", "--control-planes", "1", "--workers", "1", "--hosts-only") as lab:
        version = lab.spec()["kubernetes"]["version"]
        with filled_mirror(tmp_path, version) as mirror:
            shared, lab.cache = lab.cache, tmp_path / "cache"
            lab.cache.mkdir()
            (lab.cache / "lab-images").symlink_to(shared / "lab-images")
            mirror.registry.push("example.test/team/tagged", "1", mirror.probe)
            pinned = f"example.test/pinned@{mirror.registry.push('example.test/pinned', '1', mirror.probe)}"
            with lab.editing() as spec:
                spec |= mirror.sections
                # No package has kube-router, which this source would bring.
                spec["network"] = {"policy": "reject"}
                spec["artifacts"]["extraImages"] = ["example.test/team/tagged:1"]

            kubelet = f"dl.k8s.io/release/v{version}/bin/linux/amd64/kubelet"
            mirror.files.script[kubelet] = [Answer(body=b"not the kubelet")] * 2
            assert json.loads(lab.run("apply", "--yes", "-o", "json", code=1).stdout)["error"]["code"] == "wrong-digest"
            for host in lab.hosts():
                assert not lab.ssh(host, "ls -d /opt/keelwright/*/* /var/lib/keelwright/record 2>/dev/null || true")

            mirror.files.script[kubelet] = [Answer(cut_at=5_000_000), Answer(503)]
            assert lab.up()["checks"]
            assert mirror.files.headers_sent(kubelet, "Range")[-1] == "bytes=5000000-"
            assert not list(lab.cache.glob("index/*/packages"))
            assert lab.ssh("w1", "readlink /opt/keelwright/containerd/current").endswith("1.7.24")
            runs(lab, "tagged", "example.test/team/tagged:1")

            processes = lab.process_ids("w1")
            lab.ssh("w1", f"{CTR} -n k8s.io images remove {PAUSE_IMAGE}")
            with lab.editing() as spec:
                spec["artifacts"]["extraImages"].append(pinned)
                del spec["artifacts"]["source"]
            lab.apply()
            assert PAUSE_IMAGE in lab.ssh("w1", f"{CTR} -n k8s.io images list -q").split()
            assert lab.process_ids("w1") == processes
            runs(lab, "pinned", pinned)

            with lab.editing() as spec:
                spec["artifacts"] |= {"mirror": mirror.files.url, "deadline": "forever"}
            assert not lab.json("plan")["steps"]
            with lab.editing() as spec:
                spec["artifacts"] = {"source": "packages"}
            assert "created with upstream" in lab.run("apply", "--yes", code=3).stderr
