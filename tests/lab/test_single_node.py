"""One control-plane node and one worker, run by a wheel installed outside the checkout.

It restarts in seconds, so it takes the operations whose steps are the same on any number of nodes.
"""

import json
import signal

import pytest

from keelwright.model import paths
from keelwright.providers.lab.lab import labs_folder
from keelwright.render.objects.node import CORDONED, SHIMS
from tests.lab import by_hand, cluster_dns, history, interference, kernel_settings, moving, out_of_service, runtimes
from tests.lab.damage import raise_alarm
from tests.lab.external_etcd import start_external_etcd
from tests.lab.harness import ETCDCTL, links, running_lab, traces_of
from tests.lab.installing import build_wheel, install
from tests.lab.support_archive import check_support_archive

# A lab host has no package source, so it gets one of its own files.
REPACK_AND_REMOVE_ZSTD = """set -e
mkdir -p /srv/repo /srv/zstd/DEBIAN /etc/apt/sources.list.d; cd /srv/repo
cp -a --parents /usr/bin/zstd /srv/zstd
dpkg -s zstd | grep -v ^Status: >/srv/zstd/DEBIAN/control
chmod -R go+rX /srv; dpkg-deb -Znone -b /srv/zstd zstd.deb
{ dpkg-deb -f zstd.deb; echo Filename: ./zstd.deb; echo Size: $(wc -c <zstd.deb)
  echo SHA256: $(sha256sum <zstd.deb | cut -c -64); } >Packages
echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list.d/own.list
dpkg -r zstd
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("wheel"), links()
    binary = install(folder, build_wheel(folder))
    with running_lab("test-single", "--control-planes", "1", "--hosts-only", binary=binary) as lab:
        with lab.editing() as spec:
            spec["etcd"] = {"auxiliary": True}
        lab.up()
        yield lab
    assert (traces_of(lab.name), links()) == ([], before)


def test_it_is_healthy_and_its_controllers_hold_leases(lab):
    status = lab.json("status")
    assert status["leaders"] == {"controllerManager": "cp1", "scheduler": "cp1"}
    assert {host["kubeletVersion"] for host in status["hosts"]} == {f"v{lab.spec()['kubernetes']['version']}"}


def test_its_members_find_each_other_again_after_its_address_has_changed(lab):
    members, old = lab.members(), moving.move(lab, "cp1", 101)
    with moving.explained(lab):
        lab.apply()
        assert lab.members() == members
        moving.check_followed(lab, old)


def test_the_auxiliary_members_leave(lab):
    assert sorted(lab.members()) == ["cp1", "cp1_aux1", "cp1_aux2"]
    with lab.editing() as spec:
        del spec["etcd"]
    lab.apply()
    assert (list(lab.members()), lab.ssh("cp1", "pgrep -c -x etcd")) == (["cp1"], "1")


def test_a_support_archive_has_the_logs_and_no_secret(lab):
    check_support_archive(lab)


def test_an_operator_reads_logs_and_runs_commands_with_the_hosts_tools(lab):
    by_hand.check_tools(lab)
    by_hand.check_logs(lab)


def test_a_restart_of_the_only_api_server_needs_permission(lab):
    written = lab.file.read_text()
    with lab.editing() as spec:
        spec["kubernetes"]["apiServer"] = {"extraArgs": {"v": 1}}
    assert any(step["outage"] for step in lab.json("plan")["steps"])
    error = lab.apply(code=3)["error"]
    lab.file.write_text(written)
    assert "--allow-outage" in error["remedy"]
    assert lab.json("plan")["steps"] == []


@pytest.mark.parametrize(
    ("old", "new"),
    [("name: cp1", "name: cp2"), ("kubernetes:", "network: {pods: 10.9.0.0/16}\nkubernetes:")],
)
def test_what_a_cluster_is_built_on_cannot_be_changed(lab, old, new):
    written = lab.file.read_text()
    assert old in written
    lab.file.write_text(written.replace(old, new))
    lab.apply(code=3)
    lab.file.write_text(written)
    assert lab.json("plan")["steps"] == []


def test_deleted_and_edited_files_are_put_back_without_a_restart(lab):
    before = lab.process_ids("cp1")
    lab.ssh(
        "cp1",
        "rm /etc/kubernetes/pki/apiserver.key /opt/keelwright/kube-scheduler/current/kube-scheduler; "
        "echo junk >>/etc/keelwright/kubelet/config.json; truncate -s 100 /var/lib/keelwright/pki/ca.crt",
    )
    lab.ssh("w1", f"echo stray >{paths.RECORD}")
    assert [each["host"] for each in lab.json("reconcile", "--once")["actions"]] == ["cp1", "w1"]
    assert lab.json("plan")["steps"] == []
    assert lab.process_ids("cp1") == before
    lab.ssh("w1", f"test ! -e {paths.RECORD}")


def test_a_full_state_disk_is_named_and_its_reserve_lets_a_repair_through(lab):
    lab.ssh("cp1", f"systemctl stop kube-scheduler; fallocate -l 1T {paths.STATE}/ballast; true")
    assert [each["host"] for each in lab.json("status", code=1)["findings"] if each["code"] == "disk"] == ["cp1"]
    assert "release-reserve" in {step["action"] for step in lab.apply()["steps"]}
    assert "kube-scheduler" in lab.process_ids("cp1")
    lab.ssh("cp1", f"rm {paths.STATE}/ballast; sync")


def test_a_missing_package_is_installed_from_the_hosts_own_source(lab):
    lab.ssh("w1", REPACK_AND_REMOVE_ZSTD)
    assert "install-packages" in {step["action"] for step in lab.apply()["steps"]}
    assert "Zstandard" in lab.ssh("w1", "zstd --version")


def test_a_change_of_containerd_that_was_cut_short_restarts_the_pods_on_the_old_shim(lab):
    def shims():
        return {path for path in lab.ssh("w1", "readlink /proc/[0-9]*/exe; true").split() if "containerd-shim" in path}

    # The lab has one containerd, so a copy under another name stands for the old minor.
    link = paths.current("containerd")
    switch = "systemctl restart containerd"
    lab.ssh("w1", f"cd $(dirname {link}); cp -a debian13 debian12; ln -sfn debian12 current; {switch}")
    interference.run_pods(lab, "w1", 1)
    lab.ssh("w1", f"cd $(dirname {link}); ln -sfn debian13 current; {switch}")
    assert any("debian12" in path for path in shims())
    lab.kubectl("cordon", "w1")
    lab.kubectl("annotate", "node", "w1", f"{SHIMS}=1.6", f"{CORDONED}=true")
    lab.apply()
    assert not any("debian12" in path for path in shims())
    assert "unschedulable" not in lab.get("node", "w1")["spec"]
    interference.delete_pods(lab, "w1")


def test_a_corefile_that_coredns_rejects_reaches_no_replica(lab):
    before = cluster_dns.state(lab)
    with lab.editing() as spec:
        spec.setdefault("network", {})["dns"] = {"zones": {"corp.test": lab.address(2)}}
    lab.apply()
    assert "corp.test:53" in (good := cluster_dns.state(lab)).corefile
    assert not good.pods.keys() & before.pods.keys()
    accepted = lab.file.read_text()
    with lab.editing() as spec:
        spec["network"]["dns"]["extraPlugins"] = "no_such_plugin"
    error = lab.apply(code=1)["error"]
    lab.file.write_text(accepted)
    assert "Unknown directive 'no_such_plugin'" in error["message"]
    assert cluster_dns.state(lab) == good


def test_a_worker_gets_a_runtime_handler_and_another_data_root(lab):
    # The rest of a lab host's disk is an overlay, which cannot hold others.
    root = "/var/lib/containerd/moved"
    with runtimes.explained(lab, "w1"):
        runtimes.run_daemon(lab, "w1")
        runtimes.set_containerd(lab, "w1", {"dataRoot": root, "runtimes": {"second": {"options": {"IoUid": 7}}}})
        lab.apply()
        runtimes.await_daemon(lab, "w1")
        runtimes.check_all_pods_are_in(lab, "w1", root)
        node, options = runtimes.run_under(lab, "second")
    assert (node, options["io_uid"]) == ("w1", 7)
    lab.kubectl("delete", "daemonset", "daemon")


def test_another_cpu_manager_policy_drains_the_node_and_deletes_the_state_file(lab):
    with lab.editing() as spec:
        spec["hosts"][-1]["kubelet"] = {"config": {"cpuManagerPolicy": "static"}}
    done = [step["action"] for step in lab.apply()["steps"] if step["host"] == "w1"]
    assert done == ["cordon", "drain", "reset-state", "await-node", "configure-node"]
    assert json.loads(lab.ssh("w1", "cat /var/lib/kubelet/cpu_manager_state"))["policyName"] == "static"


def test_a_pools_sysctls_and_packages_arrive_without_a_restart(lab):
    kernel_settings.join_a_pool(lab)


def test_a_worker_is_rebooted(lab):
    lab.ssh("w1", "touch /run/before")
    lab.run("reboot", "w1", "--yes")
    assert lab.ssh("w1", "test -e /run/before || echo rebooted") == "rebooted"


def test_the_sysctls_outlast_a_reboot_and_go_back_with_their_pool(lab):
    kernel_settings.leave_the_pool(lab)


def test_a_worker_is_patched(lab):
    out_of_service.check_a_killed_patch_upgrades_a_package(lab, "w1")
    history.check_resumed(lab, "patch")


def test_a_worker_goes_through_maintenance(lab):
    out_of_service.check_a_maintenance_keeps_the_operators_cordon(lab, "w1")


def test_defrag_clears_the_alarm_of_a_full_database(lab):
    raise_alarm(lab, "cp1", "NOSPACE", lab.members()["cp1"])
    assert lab.json("etcd", "members", "--healthy", code=1)["alarms"] == ["NOSPACE"]
    lab.run("etcd", "defrag", "--yes")
    lab.run("etcd", "members", "--healthy")


def test_a_spare_is_made_and_prepared_and_runs_nothing(lab):
    lab.add_host("spare", 150, ["etcd"])
    with lab.editing() as spec:
        spec["hosts"][-1]["spare"] = True
    lab.apply()
    assert [each["state"] for each in lab.status()["spares"]] == ["ready"]
    assert lab.ssh("spare", f"ls {paths.BINARIES}; find {paths.STATE} -type f; pgrep etcd; true") == "etcd"


def test_the_ssh_provider_sees_the_same_cluster(lab, tmp_path):
    plain = tmp_path / "plain.yaml"
    plain.write_text(json.dumps({key: value for key, value in lab.spec().items() if key != "provider"}))
    assert lab.json("plan", "-f", plain, code=3)["error"]["code"] == "host-key-unknown"
    assert lab.json("status", "-f", plain, "--trust-new-host-keys")["healthy"]


def test_the_only_control_plane_node_is_replaced_while_the_workers_pods_carry_on(lab):
    lab.kubectl("run", "stayer", "--image=keelwright.local/probe:1", "--", "sleep", "inf")
    lab.kubectl("wait", "--for=condition=Ready", "pod/stayer", "--timeout=60s")

    def identities():
        container = lab.get("pod", "stayer")["status"]["containerStatuses"][0]["containerID"]
        return container, lab.get("node", "cp1")["metadata"]["uid"], lab.members()

    before = identities()
    lab.ssh("cp1", "mkdir -p /etc/kubernetes/manifests; touch /etc/kubernetes/manifests/mine.yaml")
    assert [file["path"] for file in lab.json("audit", code=1)["files"]] == ["/etc/kubernetes/manifests/mine.yaml"]
    assert lab.json("replace", "cp1", "--yes", code=3)["error"]["code"] == "outage"
    checks = lab.json("replace", "cp1", "--yes", "--allow-outage")["checks"]
    assert {check["outcome"] for check in checks} == {"passed"}
    assert identities() == before
    assert lab.json("audit")["files"] == []
    lab.kubectl("delete", "pod", "stayer", "--grace-period=1")


def test_the_users_checks_gate_a_change_and_ctrl_c_stops_one_safely(lab):
    written, labelled = lab.file.read_text(), "kubectl get node w1 --show-labels | grep tier=bad"
    with lab.editing() as spec:
        next(host for host in spec["hosts"] if host["name"] == "w1")["labels"] = {"tier": "bad"}
        spec["verify"] = {"commands": [f"PATH={labs_folder() / lab.name}/bin:$PATH; ! {labelled}"]}
    with lab.start("apply", "--yes") as process:
        next(line for line in process.stderr if "baseline ..." in line)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[1]
    assert (process.returncode, "baseline: done" in output, "write-record begun ..." in output) == (4, True, False)
    error = lab.apply(code=1)["error"]
    lab.file.write_text(written)
    assert ("command-1" in error["message"], "was undone" in error["remedy"]) == (True, True)
    assert "tier" not in lab.get("node", "w1")["metadata"]["labels"]
    history.check_undone(lab, error, "hosts[w1].labels.tier")


def test_after_a_rotation_of_everything_no_old_key_opens_anything(lab):
    def key_of_the_secret():
        return lab.ssh("cp1", f"{ETCDCTL} get /registry/secrets/default/old | grep -ao 'secretbox:v1:[-a-z0-9]*'")

    lab.mark("old")
    before = key_of_the_secret()
    old = lab.folder / "old-kubeconfig"
    old.write_text(lab.run("kubeconfig").stdout)
    lab.run("rotate", "all", "--yes", "--allow-outage", code=4)
    lab.renew_kubeconfig()
    lab.run("rotate", "all", "--finish", "--yes", "--allow-outage")
    assert lab.kubectl("get", "nodes", "--insecure-skip-tls-verify", kubeconfig=old, check=False).returncode
    assert key_of_the_secret() != before
    assert before.rpartition(":")[2] not in lab.ssh("cp1", "cat /var/lib/keelwright/pki/encryption.json")
    assert lab.marks() == {"old"}
    lab.run("exec", "cp1", "--", "kubectl get secret old && etcdctl endpoint health")
    past = lab.json("history", "--limit", "2")
    assert [run["outcome"] for run in past["runs"]] == ["paused", "done"], past
    assert [issued["state"] for issued in past["kubeconfigs"]] == ["retired", "valid"], past


def test_the_data_migrates_to_an_external_etcd(lab):
    seen = lab.mark("at-home")
    lab.move_etcd_to()
    with lab.editing() as spec:
        spec["etcd"] = {"external": start_external_etcd(lab, "cp1", 3379, tls=True)}
    assert lab.apply(code=3)["error"]["code"] == "needs-migration"
    lab.run("etcd", "migrate", "--yes")
    assert (list(lab.members()), "at-home" in lab.marks(), lab.mark("away") > seen) == (["default"], True, True)


def test_a_worker_is_renamed(lab):
    with moving.explained(lab):
        moving.check_rename(lab, "w1", "w2")
