"""Default backups, secret flags, and what hosts keep when they leave, on one cluster."""

import pytest

from tests.lab.harness import running_lab

STATE = "/var/lib/keelwright"


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-secrets", "--hosts-only") as lab:
        with lab.editing() as spec:
            # It looks like a password, and only raises the log level of a source file that does not exist.
            spec["kubernetes"]["scheduler"] = {"extraArgs": {"vmodule": "hunter2password=1"}}
        lab.up()
        yield lab


def codes(lab):
    return {each["code"] for each in lab.status()["findings"]}


def test_a_secret_flag_reaches_its_process_and_is_in_no_unit(lab):
    assert "hunter2" not in lab.ssh("cp1", "systemctl cat kube-scheduler; systemctl show kube-scheduler")
    assert "hunter2" in lab.ssh(
        "cp1", "tr '\\0' ' ' </proc/$(systemctl show --value -p MainPID kube-scheduler)/cmdline"
    )


def test_every_control_plane_node_has_a_daily_backup_and_a_failing_one_is_an_error(lab):
    assert not codes(lab) & {"backup", "backup-stale"}
    for host in lab.hosts("control-plane"):
        lab.ssh(host, "systemctl is-active keelwright-backup-run.timer && systemctl start keelwright-backup-run")
    assert len({each["location"].split("/")[2] for each in lab.json("backup", "list")["backups"]}) == 3
    lab.ssh("cp1", f"mv {STATE}/backups {STATE}/b; touch {STATE}/backups; ! systemctl start keelwright-backup-run")
    assert ("error", "backup") in {(each["severity"], each["code"]) for each in lab.json("status", code=1)["findings"]}
    lab.ssh("cp1", f"rm {STATE}/backups; mv {STATE}/b {STATE}/backups; systemctl start keelwright-backup-run")
    assert "backup" not in codes(lab)


def test_a_demoted_control_plane_node_keeps_no_key_of_the_cluster(lab):
    holding = f"grep -rls leafSeed {STATE}; find {STATE} -name '*.tar.zst'"
    lab.run("backup", "create", "--to", f"host://cp3{STATE}/backups")
    assert ".tar.zst" in lab.ssh("cp3", holding)
    lab.set_roles("cp3", "etcd", "worker")
    lab.apply("--allow-remove", "control-plane/cp3")
    assert lab.ssh("cp3", holding) == ""


def test_a_removed_workers_certificate_cannot_register_it(lab):
    for suffix in ("crt", "key"):
        (lab.folder / f"w1.{suffix}").write_text(lab.ssh("w1", f"cat {STATE}/pki/kubelet-client.{suffix}") + "\n")
    lab.apply(*lab.drop_hosts("w1"))
    as_w1 = ("--user=w1", f"--client-certificate={lab.folder}/w1.crt", f"--client-key={lab.folder}/w1.key")
    lab.kubectl("config", "set-credentials", "w1")
    node = '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w1"}}'
    output = lab.kubectl(*as_w1, "create", "--validate=false", "-f", "-", stdin=node, check=False).stderr
    assert "was removed from the cluster" in output
