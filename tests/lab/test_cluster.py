"""One cluster of three control-plane nodes and a worker, from its creation to its destruction.

Each test leaves it healthy for the next.
"""

import json
import random
import subprocess
from pathlib import Path

import pytest

from keelwright.model import paths
from tests.lab import api_service, history, interference
from tests.lab.damage import damage_database, raise_alarm, reads_intact_value
from tests.lab.harness import BINARIES, ETCDCTL, OF_A_BUSY_LAB, eventually, running_lab

OLD, NEW = "1.33.4", "1.34.3"
DNS_PODS = ("--namespace=kube-system", "--selector=k8s-app=kube-dns")
CONTROL_PLANES = ("cp1", "cp2", "cp3")
# One is drawn from each stage of a creation.
KILL_POINTS = (
    ("write-record founding ...", "cp2: enroll ...", "cp1: write-files ..."),
    ("cp3: start etcd ...", "forbid-empty-etcd ...", "write-record changing ..."),
    ("start kube-apiserver: done", "load-images ...", "start kubelet ..."),
    ("verify ...",),
)


@pytest.fixture(scope="module")
def lab():
    """Made by runs that are killed, so that every test below also proves the resumed creation."""
    with running_lab("test-cluster", "--hosts-only", "--kubernetes", OLD) as lab:
        draw, lab.cluster_uids = random.Random(2), set()
        for points in KILL_POINTS:
            lab.kill_at(draw.choice(points), "apply", "--yes")
            lab.cluster_uids |= set(uids(lab))
        lab.up()
        yield lab


def uids(lab):
    script = 'grep -oh \'"clusterUid":"[0-9a-f]*"\' /var/lib/keelwright/record /var/lib/keelwright/identity.json; true'
    return lab.ssh("cp1", script).split()


def failures(lab):
    verdict = lab.json("verify", "--patience", "5s", code=1)
    return {check["name"]: check["detail"] for check in verdict["checks"] if check["outcome"] == "failed"}


def leftovers(lab):
    kinds = "pods,services,secrets,serviceaccounts"
    return lab.get(kinds, "--all-namespaces", "-l", "keelwright.local/verify")["items"]


def test_killed_runs_founded_one_cluster_and_left_nothing_of_their_checks(lab):
    assert len(lab.cluster_uids | set(uids(lab))) == 1
    assert leftovers(lab) == []


def test_a_minor_upgrade_runs_the_hooks_goes_on_after_a_kill_and_then_has_no_way_back(lab):
    with lab.editing() as spec:
        spec["kubernetes"]["version"] = NEW
        spec["upgrade"] = {"afterReady": ['echo "$KEELWRIGHT_HOST" >>hooks']}
    shown = lab.json("plan")
    pods = json.loads(lab.kubectl("get", "pods", "--all-namespaces", "-o", "json").stdout)["items"]
    on_nodes = {(pod["spec"].get("nodeName"), "{namespace}/{name}".format_map(pod["metadata"])) for pod in pods}
    evicted = {(each["node"], each["pod"]) for each in shown["evictions"]}
    assert {each for each in on_nodes if "/coredns-" in each[1]} <= evicted <= on_nodes
    assert {"verb": "drain", "subject": "", "host": "w1", "detail": ""} in shown["effects"]
    lab.kill_at("w1: drain ...", "apply", "--yes")
    lab.apply()
    assert {*lab.versions("kube-apiserver").values(), *lab.versions("kubelet").values()} == {NEW}
    assert "Server servers/cp2 is DOWN, changed from CLI" in lab.ssh("w1", "journalctl -q -o cat -u api-balancer")
    assert (lab.folder / "hooks").read_text().split() == lab.hosts()
    assert lab.ssh("cp1", "pgrep -c -f -- '--emulated-versio[n]'; true") == "0"
    assert lab.run("exec", "--all", "--", "kubectl version --client").stdout.count(f"Version: v{NEW}") == 4
    backup = lab.json("backup", "list")["backups"][0]
    assert backup["location"] in lab.json("rollback", "--yes", code=3)["error"]["remedy"]


def test_every_host_runs_the_real_binaries_and_kubectl_sees_ready_nodes(lab):
    for host, wanted in (("cp2", BINARIES["cp"] | BINARIES["node"]), ("w1", BINARIES["node"])):
        running = {path.rpartition("/")[2] for path in lab.ssh(host, "readlink /proc/[0-9]*/exe; true").split()}
        assert running & (BINARIES["cp"] | BINARIES["node"]) == wanted
    rows = [line.split()[:2] for line in lab.kubectl("get", "nodes", "--no-headers").stdout.splitlines()]
    assert rows == [[name, "Ready"] for name in (*CONTROL_PLANES, "w1")]


def test_a_second_apply_plans_nothing_and_restarts_nothing_in_any_order_of_hosts(lab):
    before = {host: lab.process_ids(host) for host in ("cp1", "w1")}
    with lab.editing() as spec:
        spec["hosts"].reverse()
    assert lab.json("plan", "--exit-code")["steps"] == []
    assert lab.apply()["steps"] == []
    assert {host: lab.process_ids(host) for host in before} == before


def test_status_names_who_holds_the_vip_and_who_leads(lab):
    status = lab.json("status")
    (holder,) = status["endpoint"]["holders"]
    assert lab.ssh(holder, f"ip -o address show to {lab.address(10)}")
    (leader,) = (member["host"] for member in status["etcd"]["members"] if member["leader"])
    own = json.loads(lab.ssh(leader, f"{ETCDCTL} endpoint status -w json"))[0]["Status"]
    assert (own["leader"], f"{own['header']['cluster_id']:x}") == (
        own["header"]["member_id"],
        status["etcd"]["clusterId"],
    )
    for key, lease in (("scheduler", "kube-scheduler"), ("controllerManager", "kube-controller-manager")):
        identity = lab.get("lease", "-n", "kube-system", lease)["spec"]["holderIdentity"]
        assert identity.startswith(f"{status['leaders'][key]}_")
    assert (status["healthy"], {each["code"] for each in status["findings"]} - OF_A_BUSY_LAB) == (True, {"end-of-life"})
    assert (status["tolerance"]["failures"], status["lockHolder"]) == (1, None)


def test_the_defaults_are_secure(lab):
    ask = "curl -s -o /dev/null -w '%{http_code}' --cacert /etc/kubernetes/pki/ca.crt"
    api = f"https://{lab.address(10)}:6443"
    codes = lab.ssh("w1", f"for path in readyz version api; do {ask} {api}/$path; echo; done")
    assert codes.split() == ["200", "401", "401"]
    assert lab.ssh("w1", f"{ask} https://{lab.address('w1')}:10250/pods") == "401"
    keys = lab.ssh("w1", "grep -rl 'PRIVATE KEY' /var/lib/keelwright /etc/keelwright | xargs -n1 basename")
    assert sorted(keys.split()) == ["kube-proxy-client.key", "kubelet-client.key", "kubelet.key"]
    as_kubelet = "--cert /etc/kubernetes/pki/kubelet-client.crt --key /etc/kubernetes/pki/kubelet-client.key"
    assert lab.ssh("w1", f"{ask} -k {as_kubelet} https://{lab.address('cp1')}:2379/version; true") == "000"
    assert lab.ssh("w1", f"{ask} {as_kubelet} {api}/api/v1/secrets") == "403"
    assert int(lab.ssh("cp1", 'grep -c \'"resource":"secrets"\' /var/log/kubernetes/audit.log')) > 0


def test_a_named_user_has_only_the_rights_that_are_bound_to_it(lab, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(lab.run("kubeconfig", "--user", "dev", "--group", "team", "--ttl", "1h").stdout)
    who = json.loads(lab.kubectl("auth", "whoami", "-o", "json", kubeconfig=kubeconfig).stdout)["status"]["userInfo"]
    assert (who["username"], who["groups"][0]) == ("dev", "team")
    assert "Forbidden" in lab.kubectl("get", "nodes", check=False, kubeconfig=kubeconfig).stderr
    assert history.last_kubeconfig(lab) == ("dev", ["team"], "valid")


def test_labels_taints_flags_files_and_environment_reach_their_places(lab):
    awkward = 'a "b" $HOME %i \\ ;#'
    lab.kubectl("label", "node", "w1", "theirs=kept")
    with lab.editing() as spec:
        worker = next(host for host in spec["hosts"] if host["name"] == "w1")
        worker |= {"labels": {"tier": "gold"}, "taints": ["spot=yes:PreferNoSchedule"], "zone": "a"}
        spec["kubernetes"]["scheduler"] = {
            "extraArgs": {"v": 1, "log-flush-frequency": ["4s", "6s"], "profiling": None},
            "files": [{"path": "/etc/extra/note", "content": f"hush\n{awkward}", "mode": "0640"}],
            "env": {"NOTE": f"hush {awkward}"},
        }
    shown = lab.run("plan", "--verbose").stdout
    assert "--v=1" in shown
    assert "+ kubernetes.scheduler.extraArgs.v: 1" in shown
    assert "one at a time: restart kube-scheduler" in shown
    assert "hush" not in shown + lab.run("plan", "-o", "json").stdout
    before = lab.process_ids("cp2")
    lab.run("plan", "--out", "saved.plan")
    assert "hush" not in (lab.folder / "saved.plan").read_text()
    lab.run("apply", "--plan", "saved.plan")

    after = lab.process_ids("cp2")
    assert {unit for unit in before if before[unit] != after[unit]} == {"kube-scheduler"}
    process = f"/proc/{after['kube-scheduler']}"
    flags = lab.ssh("cp2", f"cat {process}/cmdline").split("\0")
    assert {"--v=1", "--log-flush-frequency=4s", "--log-flush-frequency=6s"} <= set(flags)
    assert "--profiling=false" not in flags
    assert f"NOTE=hush {awkward}" in lab.ssh("cp2", f"cat {process}/environ").split("\0")
    assert lab.ssh("cp2", "stat -c %a /etc/extra/note; cat /etc/extra/note") == f"640\nhush\n{awkward}"
    node = lab.get("node", "w1")
    assert {"tier": "gold", "theirs": "kept", "topology.kubernetes.io/zone": "a"}.items() <= node["metadata"][
        "labels"
    ].items()
    assert node["spec"]["taints"] == [{"key": "spot", "value": "yes", "effect": "PreferNoSchedule"}]
    assert lab.get("node", "cp1")["spec"]["taints"][0]["key"] == "node-role.kubernetes.io/control-plane"


@pytest.mark.long
def test_verify_names_stopped_schedulers(lab):
    for host in CONTROL_PLANES:
        lab.ssh(host, "systemctl stop kube-scheduler")
    failed = failures(lab)
    assert lab.kubectl("get", "--raw", "/readyz").stdout == "ok"
    assert "no scheduler placed" in failed["pods"]
    assert "kube-scheduler is stopped on cp1, cp2, cp3" in failed["leases"]
    assert leftovers(lab) == []
    assert {step["action"] for step in lab.apply()["steps"]} == {"write-record", "start", "verify"}


@pytest.mark.long
def test_verify_names_a_stopped_kubelet(lab):
    lab.ssh("w1", "systemctl stop kubelet")
    failed = failures(lab)
    lab.ssh("w1", "systemctl start kubelet")
    assert "kubelet is stopped on w1" in failed["pods"]
    assert leftovers(lab) == []


@pytest.mark.long
def test_verify_names_a_kube_proxy_that_is_stopped_or_is_healthy_and_does_nothing(lab):
    lab.ssh("cp2", "systemctl stop kube-proxy")
    # Its health endpoint stays green while a rule of somebody else's bypasses all of its own.
    bypass = "PREROUTING -p tcp --dport 80 -j ACCEPT"
    lab.ssh("w1", f"iptables -t nat -I {bypass}")
    failed = failures(lab)
    lab.ssh("w1", f"iptables -t nat -D {bypass}")
    lab.ssh("cp2", "systemctl start kube-proxy")
    assert "kube-proxy is stopped on cp2" in failed["service"]
    assert "`keelwright logs w1 kube-proxy`" in failed["service"]
    assert failed.keys() == {"components", "service"}


@pytest.fixture(scope="class")
def busy_worker(lab):
    interference.run_pods(lab, "w1", 15)
    yield "w1"
    interference.delete_pods(lab, "w1")
    lab.await_health()


class TestABusyWorker:
    def test_every_container_is_in_its_own_cgroups(self, lab, busy_worker):
        assert lab.ssh(busy_worker, interference.STRAYS) == ""

    @pytest.mark.long
    def test_twenty_restarts_of_containerd_restart_no_pod_even_one_that_systemd_has_moved(self, lab, busy_worker):
        move = """
            for own in /sys/fs/cgroup/devices/kubepods.slice/*besteffort*/*/*.scope; do
              for process in $(cat $own/cgroup.procs); do echo $process >$own/../cgroup.procs; done
            done 2>/dev/null; true
        """
        lab.ssh(busy_worker, move)
        interference.check_containerd_restarts(lab, busy_worker, 15)
        assert lab.ssh(busy_worker, interference.STRAYS) == ""

    @pytest.mark.parametrize(
        "damage",
        [
            "nft flush ruleset",
            "iptables -F; iptables -t nat -F",
            "nft flush table inet keelwright; ip route flush proto 75; rm /opt/cni/bin/bridge",
            "sysctl -w net.ipv4.ip_forward=0 net.bridge.bridge-nf-call-iptables=0",
        ],
    )
    def test_what_the_host_takes_from_the_pod_network_is_put_back(self, lab, busy_worker, damage):
        interference.check_network_is_put_back(lab, busy_worker, damage)


def test_status_names_a_kernel_setting_that_cannot_be_put_back(lab):
    setting = "/proc/sys/net/bridge/bridge-nf-call-iptables"
    lab.ssh("w1", f"echo 0 >/run/zero; mount --bind -o ro /run/zero {setting}")
    findings = lab.json("status", code=1)["findings"]
    lab.ssh("w1", f"umount {setting}")
    (finding,) = (each for each in findings if each["severity"] == "error")
    assert (finding["host"], "net.bridge.bridge-nf-call-iptables is not 1" in finding["message"]) == ("w1", True)
    lab.await_health()


def test_a_deleted_vip_comes_back_on_its_holder_and_its_connections_go_on(lab):
    interference.check_vip_is_put_back(lab)


def test_a_second_operator_is_told_who_holds_the_lock_and_a_killed_one_blocks_nobody(lab):
    lab.ssh("w1", "systemctl stop kube-proxy")
    with lab.start("apply", "--yes") as first:
        next(line for line in first.stderr if line.startswith("["))
        subprocess.run(["kill", "-STOP", str(first.pid)], check=True)
        error = lab.apply(code=3)["error"]
        first.kill()
    assert (error["code"], f"process {first.pid}" in error["message"]) == ("locked", True)
    assert lab.apply()["checks"]


@pytest.mark.long
def test_every_kind_of_component_is_restarted_when_it_hangs(lab):
    hung = {
        "cp1": ("etcd", "kube-scheduler", "keepalived", "etcd-balancer"),
        "cp2": ("kube-apiserver", "kube-controller-manager", "containerd"),
        "w1": ("kubelet", "kube-proxy", "api-balancer"),
    }
    before = {host: lab.process_ids(host) for host in hung}
    for host, units in hung.items():
        ids = " ".join(str(before[host][unit]) for unit in units)
        children = "$(pgrep -x haproxy)" if host == "w1" else "$(pgrep -f etcd-balancer/[h]aproxy)" * (host == "cp1")
        lab.ssh(host, f"kill -STOP {ids} {children}")

    def restarted(host):
        now = lab.process_ids(host)
        return all(now.get(unit, before[host][unit]) != before[host][unit] for unit in hung[host])

    for host in hung:
        eventually(lambda host=host: restarted(host), f"{hung[host]} are restarted on {host}")
    lab.await_health()
    # Its etcd was gone, which is no reason to restart an API server.
    assert lab.process_ids("cp1")["kube-apiserver"] == before["cp1"]["kube-apiserver"]


def test_a_crashed_api_server_leaves_the_service_until_it_is_ready_again(lab):
    everyone = set(map(lab.address, CONTROL_PLANES))
    assert api_service.listed(lab) == everyone
    before = api_service.times_taken_out(lab, "cp2", by=CONTROL_PLANES)
    lab.ssh("cp2", "systemctl kill --kill-who=main --signal=KILL kube-apiserver")
    eventually(lambda: api_service.times_taken_out(lab, "cp2", by=CONTROL_PLANES) > before, "it is taken out", 30)
    eventually(lambda: api_service.listed(lab) == everyone, "it is back")
    lab.await_health()


def test_the_vip_leaves_a_control_plane_node_that_cannot_serve_it(lab):
    (holder,) = lab.status()["endpoint"]["holders"]
    lab.ssh(holder, "systemctl stop api-balancer")
    eventually(lambda: len(now := lab.status()["endpoint"]["holders"]) == 1 and now != [holder], "the VIP moves")
    assert lab.kubectl("get", "--raw", "/readyz").stdout == "ok"
    lab.ssh(holder, "systemctl start api-balancer")


def test_writes_survive_the_death_of_the_vip_holder_and_then_of_every_host(lab):
    victim = lab.make_holder_lead_etcd()
    lab.kubectl("create", "secret", "generic", "before", "--from-literal=a=1")
    survivors = set(CONTROL_PLANES) - {victim}
    before = api_service.times_taken_out(lab, victim, by=survivors)
    lab.run("lab", "kill", victim)
    names = (f"after-{number}" for number in range(1000))
    written = eventually(
        lambda: lab.kubectl("create", "secret", "generic", next(names), "-o", "name", check=False).stdout.strip(),
        "a write goes through the endpoint",
    )
    status = lab.json("status", code=1)
    assert [host["name"] for host in status["hosts"] if not host["reachable"]] == [victim]
    eventually(lambda: api_service.times_taken_out(lab, victim, by=survivors) > before, "it is taken out", 30)

    for host in lab.hosts():
        lab.run("lab", "kill", host)
    for host in lab.hosts():
        lab.run("lab", "start", host)
    lab.await_health()
    assert len(lab.get("secret/before", written)["items"]) == 2
    assert lab.json("verify", "--patience", "90s")["passed"]
    assert lab.json("plan")["steps"] == []


def test_etcd_does_not_start_without_its_data(lab):
    lab.ssh("cp3", "systemctl stop etcd; mv /var/lib/keelwright/etcd /var/lib/keelwright/away")
    lab.ssh("cp3", "systemctl start etcd", code=1)
    assert lab.ssh("cp3", "systemctl stop etcd; ls /var/lib/keelwright | grep -cx etcd; true") == "0"
    lab.ssh("cp3", "mv /var/lib/keelwright/away /var/lib/keelwright/etcd; systemctl start etcd")


@pytest.mark.long
def test_a_flag_that_the_api_server_rejects_is_undone_on_the_first_host(lab):
    good, before = lab.file.read_text(), {host: lab.process_ids(host)["kube-apiserver"] for host in CONTROL_PLANES}
    with lab.editing() as spec:
        spec["kubernetes"]["apiServer"] = {"extraArgs": {"no-such-flag": 1}}
    output = lab.witnessed("bad flag", "apply", code=1)
    assert "unknown flag: --no-such-flag" in output
    assert "The change was undone" in output
    assert sum(lab.process_ids(host)["kube-apiserver"] != before[host] for host in CONTROL_PLANES) == 1
    assert lab.apply(code=3)["error"]["code"] == "rolled-back"
    lab.file.write_text(good)
    assert lab.json("plan")["steps"] == []
    assert [run["command"] for run in lab.json("history")["runs"][-2:]] == ["apply", "rollback"]


@pytest.mark.long
def test_a_control_plane_node_with_blank_disks_becomes_a_new_member(lab):
    before = lab.members()
    lab.run("lab", "wipe", "cp3")
    lab.apply()
    after = lab.members()
    assert [host for host in CONTROL_PLANES if after[host] != before[host]] == ["cp3"]


def test_a_damaged_member_is_named_and_rebuilt_and_its_alarm_is_cleared(lab):
    before = lab.members()
    damage_database(lab, "cp1")
    # etcd's own check would raise it within minutes.
    raise_alarm(lab, "cp2", "CORRUPT", before["cp1"])
    lab.ssh("cp3", f"rm {paths.RECORD}")
    findings = lab.status()["findings"]
    assert {each["host"] for each in findings if each["code"] == "etcd-damaged"} == {"cp1"}, findings
    lab.apply()
    after = lab.members()
    assert [host for host in CONTROL_PLANES if after[host] != before[host]] == ["cp1"]
    assert reads_intact_value(lab, "cp1")
    assert lab.ssh("cp3", f"cksum <{paths.RECORD}") == lab.ssh("cp2", f"cksum <{paths.RECORD}")


def test_a_restore_brings_back_the_backup_under_a_new_store_and_ends_old_watches(lab):
    lab.mark("saved")
    backup = lab.json("backup", "create", "--unencrypted", "--to", "backups")["location"]
    assert lab.json("backup", "verify", backup)["decryptedSecret"]
    seen, store = lab.mark("unsaved"), lab.etcd_cluster_id()
    (lab.folder / "cut.tar.zst").write_bytes(Path(backup).read_bytes()[:-100])
    running = lab.process_ids("cp1")
    lab.run("backup", "restore", "cut.tar.zst", "--yes", code=3)
    assert lab.process_ids("cp1") == running

    lab.kill_at("restore-etcd ...", "backup", "restore", backup, "--yes")
    lab.apply()
    assert {"saved", "unsaved"} & lab.marks() == {"saved"}
    assert (lab.etcd_cluster_id() != store, sorted(lab.members())) == (True, list(CONTROL_PLANES))
    assert lab.mark("later") > seen
    watch = lab.kubectl("get", "--raw", f"/api/v1/secrets?watch=1&timeoutSeconds=3&resourceVersion={seen}")
    assert json.loads(watch.stdout)["object"]["code"] == 410


def test_a_swap_of_the_vip_holder_and_etcd_leader_that_is_killed_twice_fails_no_request(lab):
    departing = lab.make_holder_lead_etcd()
    address = lab.address(departing)
    lab.add_host("cp4", 100)
    consent = lab.drop_hosts(departing)
    assert "--allow-remove" in lab.apply(code=3)["error"]["remedy"]
    shown = lab.run("plan", *consent).stdout
    assert (f"{departing}: host, etcd member" in shown, "--allow-remove" in shown) == (True, False), shown
    assert len(shown.splitlines()) <= 40, shown
    lab.witnessed("killed swap", "apply", *consent, killed_at=("cp4: add-learner: done", "hand-over-vip: done"))
    assert sorted(lab.members()) == sorted(lab.hosts("etcd"))
    assert lab.mentions_of(address) == []
    assert lab.json("rollback", "--yes", code=3)["error"]["code"] == "past-return"


def test_recovery_goes_on_from_the_survivor_and_the_old_majority_is_cleared_when_it_returns(lab):
    *lost, survivor = lab.hosts("control-plane")
    cluster_id, seen = lab.etcd_cluster_id(), lab.mark("before-the-loss")
    # Every replica of CoreDNS is lost with them.
    lab.kubectl("cordon", survivor, "w1")
    lab.kubectl("delete", "pods", *DNS_PODS, "--wait=false")
    eventually(lambda: {pod["spec"].get("nodeName") for pod in lab.get("pods", *DNS_PODS)["items"]} <= {*lost}, "moved")
    lab.kubectl("uncordon", survivor, "w1")
    for host in lost:
        lab.run("lab", "kill", host)
    lab.run("recover", "--yes", *(f"--fenced={host}" for host in lost))
    assert (lab.mark("recovered") > seen, lab.etcd_cluster_id() != cluster_id) == (True, True)

    for host in lost:
        lab.run("lab", "start", host)
    eventually(lambda: lab.ssh(lost[0], f"cat {paths.SUPERSEDED} 2>/dev/null; true", code=None), "it has booted")
    lab.set_roles(lost[0], "etcd")
    lab.apply(*lab.drop_hosts(lost[1]), f"--allow-remove=control-plane/{lost[0]}")
    assert (set(lab.members()), lab.marks() >= {"before-the-loss", "recovered"}) == ({survivor, lost[0]}, True)
    assert [node["metadata"]["name"] for node in lab.get("nodes")["items"]] == [survivor, "w1"]
    assert lab.ssh(lost[0], f"grep -rls leafSeed {paths.STATE}; find {paths.STATE} -name '*.tar.zst'") == ""


def test_destroy_leaves_no_process_and_sets_the_data_aside(lab):
    lab.kill_at("w1: reset-node ...", "destroy", "--yes", "--name", lab.spec()["name"])
    assert lab.apply(code=3)["error"]["code"] == "destroying"
    lab.run("destroy", "--yes", "--name", lab.spec()["name"])
    for host in (*lab.hosts("control-plane"), "w1"):
        assert lab.ssh(host, "pgrep -l 'kube|etcd|containerd|haproxy|keepalived|coredns|sleep|httpd'; true") == ""
        assert (
            lab.ssh(
                host, "ls -d /opt/keelwright /etc/keelwright /opt/cni/bin/* 2>/dev/null; ip -o link show cni0; true"
            )
            == ""
        )
    assert "etcd" in lab.ssh(lab.hosts("control-plane")[0], "ls /var/lib/keelwright/set-aside/*").split()
    assert lab.json("plan")["steps"][0]["reason"].startswith("no host belongs to a cluster")
