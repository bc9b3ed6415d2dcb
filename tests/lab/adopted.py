"""A lab whose cluster kubeadm has made."""

from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.harness import Lab


class Adopted(Lab):
    """Its file is the one that `adopt` writes, with `provider: ssh`."""

    def environment(self):
        return super().environment() | {"HOME": str(self.folder)}

    def ssh(self, host, script, code=0):
        return self.run("lab", "ssh", "--name", self.name, host, "--", script, code=code).stdout.strip()

    def adopt(self, address, code=0):
        key = Machines(self.name).login_key
        report = self.json(
            "adopt", "--host", f"root@{address}", "--identity-file", key, "--trust-new-host-keys", code=code
        )
        if self.file.exists():
            # Outside the lab's provider, the default is the projects' own sites.
            with self.editing() as spec:
                spec["artifacts"] = {"source": "packages"}
        return report

    def workloads(self):
        pods = self.get("pods", "--all-namespaces", "-l", "tier!=control-plane,!keelwright.local/verify")["items"]
        return {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["containerID"] for pod in pods}
