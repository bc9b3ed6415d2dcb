"""`rehearse`, with a lab cluster as production beside the copy. Run with `-s` for the reports."""

import base64
import gzip
import json
import shutil
import socket
import sys
from contextlib import contextmanager

import pytest

from keelwright.drill import workloads
from keelwright.drill.lived_in_objects import ADMISSION, webhook
from keelwright.drill.rehearsal.guard import REFUSAL
from keelwright.providers.lab.lab import labs_folder
from tests.lab.harness import Lab, eventually, running_lab, traces_of

OLD, NEW = "1.33.4", "1.34.3"
MARK = "/var/tmp/production-ran-here"
pytestmark = pytest.mark.timeout(1800)


def helm_release(name, api_version, kind):
    manifest = (
        f"---\n# Source: {name}/templates/a.yaml\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: old}}\n"
    )
    release = base64.b64encode(gzip.compress(json.dumps({"name": name, "manifest": manifest}).encode())).decode()
    labels = {"owner": "helm", "name": name, "status": "deployed", "version": "1"}
    metadata = {"name": f"sh.helm.release.v1.{name}.v1", "namespace": "default", "labels": labels}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"release": release}}


def privileged(name, **more):
    """It runs from an image that lab hosts have, tolerates all, and leaves a mark on its host."""
    volumes = [{"name": "host", "hostPath": {"path": "/var/tmp"}}]
    template = workloads.pod_template(
        {"app": name},
        f"touch {MARK}",
        volumes=volumes,
        tolerations=[{"operator": "Exists"}],
        securityContext={},
        **more,
    )
    template["spec"]["containers"][0] |= {
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "host", "mountPath": "/var/tmp"}],
    }
    return template


def tenants():
    def named(name):
        return {"name": name, "namespace": "kube-system"}

    absent = {"namespace": "default", "name": "absent"}
    strict = webhook({"service": absent})
    strict["webhooks"][0] |= {"failurePolicy": "Fail", "namespaceSelector": {}}
    # The witness's writes would fail if the copy called it.
    strict["webhooks"][0]["objectSelector"] = {
        "matchExpressions": [{"key": "keelwright/witness", "operator": "Exists"}]
    }
    aggregated = {"group": "shop.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    return [
        workloads.controller("DaemonSet", named("agent"), privileged("agent")),
        workloads.controller("Deployment", named("pinned"), privileged("pinned", nodeName="w1")),
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": named("bare"),
            "spec": privileged("bare", nodeName="w1")["spec"],
        },
        strict,
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1.shop.example.com"},
            "spec": aggregated | {"service": absent, "insecureSkipTLSVerify": True},
        },
        helm_release("legacy", "policy/v1beta1", "PodDisruptionBudget"),
    ]


@pytest.fixture(scope="module")
def production():
    with running_lab("test-rehearse", "--control-planes", "1", "--kubernetes", OLD) as lab:
        lab.mark("precious")
        lab.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": tenants()}))
        eventually(lambda: lab.ssh("w1", f"ls {MARK} || true"), "production's pods have left their mark")
        yield lab


@contextmanager
def untouched(lab):
    """Also puts the file back, and requires that nothing of a copy is left."""

    def state():
        files = "cd /var/lib/keelwright; cat record last-backup | sha256sum; ls backups; true"
        return [(lab.process_ids(host), lab.ssh(host, files)) for host in lab.hosts()]

    before, file = state(), lab.file.read_bytes()
    try:
        yield
    finally:
        lab.file.write_bytes(file)
    assert state() == before
    assert list(labs_folder().glob("rehearsal-*")) == []


def rehearsed(lab, name, *options, code):
    page = lab.folder / f"{name}.html"
    done = lab.run("rehearse", "-o", "json", "--report", str(page), *options, code=None)
    result = json.loads(done.stdout)
    seen = result.get("witness") and {key: result["witness"][key] for key in ("requests", "failed", "lost", "command")}
    sys.stdout.write(f"\n{name}: {json.dumps(result | {'witness': seen})}\n")
    if done.returncode != code and result.get("kept"):
        lab.run("lab", "down", "--name", result["kept"]["lab"])
    assert (done.returncode, result.get("passed")) == (code, code == 0), done.stderr[-8000:]
    assert ("passed" if code == 0 else "failed") + "</mark>" in page.read_text()
    return result


def set_aside(result):
    return {each["what"]: each["names"] or each["count"] for each in result["setAside"]}


def test_a_restore_drill_runs_none_of_productions_pods_and_erases_what_a_killed_one_left(production):
    with untouched(production):
        production.kill_at("Restore the backup", "rehearse")
        (killed,) = (folder.name.removesuffix(".work") for folder in labs_folder().glob("rehearsal-*.work"))
        assert {folder.stat().st_mode & 0o777 for folder in labs_folder().glob("rehearsal-*")} == {0o700}
        result = rehearsed(production, "drill", "--keep", code=0)
        copy = Lab(result["kept"]["lab"], production.folder / "copy")
        copy.folder.mkdir()
        try:
            assert traces_of(killed) == []
            shutil.copy(result["kept"]["file"], copy.file)
            shutil.copytree(labs_folder() / production.name / "bin", labs_folder() / copy.name / "bin")
            require_harmless(copy, production)
        finally:
            copy.down()
    assert (result["changes"], result["witness"], result["recoverySeconds"] > 0) == ([], None, True)
    assert set_aside(result)["Admission webhooks"] == ["mutatingwebhookconfigurations/lived-in"]
    assert set_aside(result)["Aggregated APIs"] == ["v1.shop.example.com"]
    assert [(each["usedBy"], each["blocks"]) for each in result["removedApis"]] == [("default/legacy", False)]


def require_harmless(copy, production):
    assert copy.marks() == {"precious"}
    assert {pod["metadata"]["name"].partition("-")[0] for pod in copy.get("pods", "-A")["items"]} <= {"coredns"}
    refused = {
        each["involvedObject"]["kind"]
        for each in copy.get("events", "-A")["items"]
        if REFUSAL in each.get("message", "")
    }
    assert refused == {"DaemonSet", "ReplicaSet"}
    theirs = production.address("cp1").rpartition(".")[0] + "."
    for host in copy.hosts():
        assert copy.ssh(host, f"ls {MARK} /var/log/pods/*_agent-* /var/log/pods/*_bare_* 2>/dev/null; true") == ""
        assert copy.ssh(host, f"grep -rlF {theirs} /etc/keelwright /var/lib/keelwright/record 2>/dev/null; true") == ""
        assert "keelwright-backup" not in copy.ssh(host, "systemctl list-timers --all")
    with socket.create_server((copy.address(2), 0)) as server:
        server.setblocking(False)
        copy.ssh("w1", f"curl -s -m 1 http://{copy.address(2)}:{server.getsockname()[1]}", code=28)
        with pytest.raises(BlockingIOError):
            server.accept()
    server = f"--server=https://{production.address(10)}:6443"
    stranger = copy.kubectl("get", "secrets", server, "--insecure-skip-tls-verify", check=False)
    assert "You must be logged in" in stranger.stderr


def test_sigterm_erases_the_copy_at_once(production):
    with untouched(production), production.start("rehearse") as process:
        next(line for line in process.stderr if "Boot the lab's hosts" in line)
        (name,) = (folder.name.removesuffix(".work") for folder in labs_folder().glob("rehearsal-*.work"))
        process.terminate()
        errors = process.communicate()[1]
    assert (process.returncode, traces_of(name)) == (130, []), errors


def test_a_bad_flag_is_caught_and_no_command_of_the_users_runs(production):
    ran = production.folder / "ran"
    with untouched(production):
        with production.editing() as spec:
            spec["kubernetes"]["scheduler"] = {"extraArgs": {"no-such-flag": "<b>1</b>"}}
            spec["verify"] = {"commands": [f"touch {ran}"]}
        result = rehearsed(production, "bad-flag", code=1)
    assert "unknown flag: --no-such-flag\nThe change was undone." in result["problems"][0]
    assert {each["path"]: each["rehearsed"] for each in result["changes"]} == {
        "kubernetes.scheduler.extraArgs.no-such-flag": True,
        "verify.commands": False,
    }
    assert (result["witness"]["lost"], result["witness"]["podTrafficSkipped"], ran.exists()) == (0, None, False)


def test_an_upgrade_from_a_stored_backup_fails_on_a_helm_release_with_a_removed_api(production):
    release = helm_release("policies", ADMISSION + "beta1", "ValidatingAdmissionPolicy")
    production.kubectl("apply", "-f", "-", stdin=json.dumps(release))
    backup = production.json("backup", "create")["location"]
    with untouched(production):
        with production.editing() as spec:
            spec["kubernetes"]["version"] = NEW
            pod = {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": "static"},
                "spec": privileged("static")["spec"],
            }
            spec["staticPods"] = [{"name": "static", "roles": ["worker"], "content": json.dumps(pod)}]
            brought = workloads.controller("DaemonSet", {"name": "brought"}, privileged("brought"))
            (production.folder / "brought.json").write_text(json.dumps(brought))
            spec["addons"] = [{"name": "more", "items": [{"name": "brought", "manifests": ["brought.json"]}]}]
        result = rehearsed(production, "upgrade", "--backup", backup, "--allow-outage", code=1)
    assert (result["witness"]["command"]["exitCode"], result["witness"]["lost"]) == (0, 0)
    assert {(each["usedBy"], each["removedIn"]) for each in result["removedApis"] if each["blocks"]} == {
        ("default/legacy", "1.25"),
        ("default/policies", "1.34"),
    }
    assert all(problem.startswith("The Helm release") for problem in result["problems"])
    changed = {(each["change"], each["resource"], each["name"]) for each in result["changedObjects"]}
    assert ("added", "daemonsets.apps", "kube-system/brought") in changed
    assert result["consent"] == ["--allow-outage"]
