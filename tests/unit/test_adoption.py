"""From what kubeadm has on its hosts to a cluster file, and from that to the plan of a takeover."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from keelwright import config
from keelwright.errors import RefusedError
from keelwright.importers.live import describe, inheritance_of
from keelwright.model.state.kubeadm import POD_NAMES, KubeadmHost, manifest_path
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps.takeover import TakeOver
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.render.objects.node import CONTROL_PLANE
from tests.unit import samples

PKI, CONTROL_PLANES = "/etc/kubernetes/pki", ("cp1", "cp2", "cp3")
ADDRESSES = {"cp1": "192.0.2.11", "cp2": "192.0.2.12", "cp3": "192.0.2.13", "w1": "192.0.2.21"}
KUBELET = "clusterDNS: [10.96.0.10]\ncgroupDriver: systemd\nsyncFrequency: 0s\nmaxPods: 200\nlogging: {verbosity: 0}\n"


def manifest(component, flags, mounts=(), **container):
    image = "example.test/etcd:3.5.21-0" if component == "etcd" else f"example.test/{component}:v1.33.4"
    container = {"image": image, "command": [component, *(f"--{flag}" for flag in flags)], **container}
    container["volumeMounts"] = [{"name": f"v{index}", "mountPath": path} for index, path in enumerate(mounts)]
    volumes = [{"name": f"v{index}", "hostPath": {"path": path}} for index, path in enumerate(mounts)]
    return json.dumps({"metadata": {"name": component}, "spec": {"containers": [container], "volumes": volumes}})


def host(name, api=(), named=None, services="10.96.0.0/12", files=None):
    command = ("/usr/bin/kubelet", "--config=/var/lib/kubelet/config.yaml", "--node-ip", ADDRESSES[name])
    if name not in CONTROL_PLANES:
        return KubeadmHost({}, {}, frozenset({"kubelet"}), command, KUBELET, "")
    keys, found = samples.keys(), {}
    for trust, stem in ((Trust.KUBERNETES, "ca"), (Trust.ETCD, "etcd/ca"), (Trust.FRONT_PROXY, "front-proxy-ca")):
        found |= {
            f"{PKI}/{stem}.crt": keys.authorities[trust].public,
            f"{PKI}/{stem}.key": keys.authorities[trust].private,
        }
    found |= {f"{PKI}/sa.pub": keys.service_account.public, f"{PKI}/sa.key": keys.service_account.private}
    found[f"{PKI}/apiserver.crt"] = samples.serving(name, ADDRESSES[name], "kubernetes", "10.96.0.1", "api.example.org")
    server = (f"advertise-address={ADDRESSES[name]}", f"service-cluster-ip-range={services}", "allow-privileged=true")
    controllers = ("allocate-node-cidrs=true", "cluster-cidr=10.244.0.0/16", "bind-address=127.0.0.1")
    found |= {
        manifest_path("kube-apiserver"): manifest("kube-apiserver", (*server, *api), (PKI, "/var/log/audit")),
        manifest_path("kube-controller-manager"): manifest("kube-controller-manager", controllers),
        manifest_path("kube-scheduler"): manifest("kube-scheduler", ()),
        manifest_path("etcd"): manifest("etcd", (f"name={name}", "data-dir=/var/lib/etcd"), ("/var/lib/etcd",)),
    }
    found = {path: text for path, text in (found | (files or {})).items() if text}
    running = frozenset({*POD_NAMES, "kubelet"})
    return KubeadmHost(found, {"kube-apiserver": named or {}}, running, command, KUBELET, "https://lb.example.org:8443")


def node(name, version="v1.33.4"):
    status = {
        "addresses": [{"type": "InternalIP", "address": ADDRESSES[name]}],
        "nodeInfo": {"kubeletVersion": version},
    }
    return {"spec": {"taints": [{"key": CONTROL_PLANE}] * (name in ("cp1", "cp2"))}, "status": status}


def hosts(**settings):
    return {name: host(name, **settings) for name in ADDRESSES}


def described(found, **nodes):
    return describe({name: node(name) for name in ADDRESSES} | nodes, found, {}, "files")


def loaded(description, folder):
    (folder / "files").mkdir()
    for name, content in description.files.items():
        (folder / "files" / name).write_text(content)
    (folder / "cluster.yaml").write_text(description.text)
    return config.load(folder / "cluster.yaml")


def test_what_was_added_by_hand_is_carried_over_and_nothing_else(tmp_path):
    hook = f"{PKI}/hook.yaml"
    description = described(hosts(api=("event-ttl=7h", f"audit-webhook-config-file={hook}"), named={hook: "hunter2\n"}))
    spec, moved = loaded(description, tmp_path), f"/etc/kubernetes/adopted/kube-apiserver{PKI}/hook.yaml"
    server = spec.kubernetes.api_server
    assert server.extra_args == {
        "bind-address": ("0.0.0.0",),
        "event-ttl": ("7h",),
        "audit-webhook-config-file": (moved,),
    }
    assert [(each.path, each.content) for each in server.files] == [(moved, "hunter2\n")]
    assert [(each.host_path, each.read_only) for each in server.volumes] == [("/var/log/audit", False)]
    assert (spec.kubernetes.kubelet.config, spec.kubernetes.controller_manager.extra_args) == ({"maxPods": 200}, {})
    assert (spec.server_url, spec.endpoint.names) == ("https://lb.example.org:8443", ("api.example.org",))
    assert [len(each.roles) for each in spec.hosts] == [2, 2, 3, 1]
    assert (spec.etcd.version, "hunter2" in description.text) == ("3.5.21", False)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"api": ("v=9",)}, "The kube-apiserver of cp1 and that of cp2 differ in --v"),
        ({"api": ("tls-cert-file=/own.crt",)}, "cp2: its kube-apiserver has --tls-cert-file=/own.crt"),
        ({"files": {manifest_path("etcd") + ".backup": manifest("etcd", ())}}, "backup is also a pod etcd"),
        ({"files": {f"{PKI}/ca.key": None}}, f"cp2: {PKI}/ca.key is missing"),
        ({"files": {f"{PKI}/sa.key": samples.keys().authorities[Trust.ETCD].private}}, "does not belong to the key"),
        ({"files": {manifest_path("kube-scheduler"): "{"}}, "is not the manifest of a pod"),
        ({"files": {manifest_path("kube-scheduler"): manifest("kube-scheduler", (), envFrom=[1])}}, "from elsewhere"),
    ],
)
def test_what_cannot_be_said_stops_it(changed, cause):
    with pytest.raises(RefusedError) as caught:
        described(hosts() | {"cp2": host("cp2", **changed)})
    assert cause in caught.value.message


def test_an_unfinished_upgrade_stops_it():
    described(hosts(), w1=node("w1", "v1.33.1"))
    with pytest.raises(RefusedError, match=r"w1's kubelet is 1\.32"):
        described(hosts(), w1=node("w1", "v1.32.3"))


def test_overlapping_ranges_only_get_a_note(tmp_path):
    description = described(hosts(services="10.244.128.0/17"))
    assert any("overlap" in note for note in description.notes)
    assert loaded(description, tmp_path).takeover


@pytest.mark.parametrize(("resources", "providers"), [(["secrets"], ["aesgcm", "identity"]), (["*.*"], ["secretbox"])])
def test_local_keys_for_secrets_go_into_the_record_and_any_other_configuration_stays_a_file(resources, providers):
    rule = {
        "resources": resources,
        "providers": [{"aesgcm": {"keys": [{"name": "a", "secret": "b"}]}}, {"identity": {}}],
    }
    found = hosts(api=("encryption-provider-config=/etc/e",), named={"/etc/e": json.dumps({"resources": [rule]})})
    assert [key.provider for key in inheritance_of(found).keys.encryption] == providers
    assert bool(described(found).files) == (resources != ["secrets"])


def snapshot_of(found):
    states = {name: HostState(of_kubeadm=each.running) for name, each in found.items()}
    return Snapshot(samples.NOW, states, inheritance=inheritance_of(found))


def test_the_plan_takes_one_component_of_one_host_at_a_time_and_keeps_the_keys(tmp_path):
    steps = plan(ApplyRequest(loaded(described(hosts()), tmp_path), "run"), snapshot_of(hosts())).steps
    turns = [step for step in steps if isinstance(step, TakeOver)]
    wanted = [("kubelet", name) for name in ADDRESSES] + [(each, name) for each in POD_NAMES for name in CONTROL_PLANES]
    assert [(step.component, step.host) for step in turns] == wanted
    assert all(earlier.key in later.after for earlier, later in pairwise(turns))
    assert turns[-1].guard.needed == 2
    assert steps[0].record.keys.authorities == samples.keys().authorities


def test_a_cluster_that_has_changed_since_or_is_not_there_is_refused(tmp_path):
    request = ApplyRequest(loaded(described(hosts()), tmp_path), "run")
    with pytest.raises(RefusedError, match="not as `adopt` read them"):
        plan(request, snapshot_of(hosts(api=("v=2",))))
    with pytest.raises(RefusedError, match="no host in the file belongs"):
        plan(request, replace(snapshot_of(hosts()), hosts=dict.fromkeys(ADDRESSES, HostState()), inheritance=None))


def test_an_external_etcd_is_named_with_credentials_in_files_of_their_own(tmp_path):
    pair = samples.keys().authorities[Trust.ETCD]
    named = {"/e/ca": pair.public, "/e/cert": pair.public, "/e/key": pair.private}
    flags = ("etcd-servers=https://192.0.2.31:2379", *(f"etcd-{path[3:]}file={path}" for path in named))
    description = described(hosts(api=flags, named=named, files={manifest_path("etcd"): None}))
    spec = loaded(description, tmp_path)
    assert (spec.etcd.external.endpoints, spec.etcd.external.key) == (("https://192.0.2.31:2379",), pair.private)
    assert (spec.etcd_hosts, "BEGIN" in description.text) == ((), False)


def fleet(kubelets, **by_node):
    """`kubelets` has each worker's configuration and further flags."""
    found, nodes = hosts(), {name: node(name) for name in CONTROL_PLANES}
    del found["w1"]
    for number, (name, (settings, *flags)) in enumerate(kubelets.items(), 21):
        worker = host("w1")
        files = {"kubelet": {"/etc/creds.yaml": f"for {name[:3]}\n"}}
        found[name] = replace(worker, named_files=files, kubelet_command=(*worker.kubelet_command, *flags))
        found[name] = replace(found[name], kubelet_config=settings)
        nodes[name] = node("w1") | by_node.get(name, {})
        nodes[name]["status"]["addresses"][0]["address"] = f"192.0.2.{number}"
    return describe(nodes, found, {}, "files")


def test_workers_that_differ_become_pools_and_each_keeps_its_settings(tmp_path):
    pinned = "maxPods: 50\ncpuManagerPolicy: static\nkubeReserved: {cpu: '1'}\n"
    flag = "--image-credential-provider-config=/etc/creds.yaml"
    kubelets = {
        "gpu-1": (pinned + "address: 192.0.2.21\n", flag),
        "gpu-2": (pinned + "address: 192.0.2.22\n", flag),
        "w1": (KUBELET,),
        "w2": ("maxPods: 200\nfeatureGates: {A: true}\n", flag),
    }
    spec = loaded(fleet(kubelets), tmp_path)
    workers = {each.name: spec.settings_for(each).kubelet for each in spec.hosts if not each.is_control_plane}
    assert [each.pool for each in spec.hosts] == [None, None, None, "gpu", "gpu", None, "workers"]
    assert spec.kubernetes.kubelet.config == workers["w1"].config == {"maxPods": 200}
    assert workers["gpu-2"].config == {
        "maxPods": 50,
        "cpuManagerPolicy": "static",
        "kubeReserved": {"cpu": "1"},
    }
    assert [[file.content for file in each.files] for each in workers.values()] == [
        ["for gpu\n"],
        ["for gpu\n"],
        [],
        ["for w2\n"],
    ]


def test_the_operators_labels_and_taints_are_carried_over_and_no_controllers(tmp_path):
    def marked(rack):
        labels = {"disk": "ssd", "rack": rack, "nvidia.com/gpu.present": "true", "kubernetes.io/os": "linux"}
        by_kubectl = {"manager": "kubectl-label", "fieldsV1": {"f:metadata": {"f:labels": {"f:rack": {}}}}}
        taints = [{"key": key, "effect": "NoSchedule"} for key in ("a.test/db", "node.kubernetes.io/unschedulable")]
        return {"metadata": {"labels": labels, "managedFields": [by_kubectl]}, "spec": {"taints": taints}}

    kubelets = dict.fromkeys(("w1", "w2"), (KUBELET, "--node-labels=disk=ssd,gone=since"))
    description = fleet(kubelets, w1=marked("r1"), w2=marked("r2"))
    assert description.cluster["pools"] == [
        {"name": "db", "labels": {"disk": "ssd"}, "taints": ["a.test/db:NoSchedule"]}
    ]
    assert [each.labels for each in loaded(description, tmp_path).hosts[3:]] == [{"rack": "r1"}, {"rack": "r2"}]


def test_a_setting_that_the_kubelet_ignores_is_left_out_with_a_note(tmp_path):
    description = fleet({"w1": (KUBELET + "maxPod: 7\n",)})
    assert any("kubelet.config.maxPod of w1" in note and "`maxPods`" in note for note in description.notes)
    assert not loaded(description, tmp_path).pools


def test_the_takeover_reserves_nothing_on_nodes_that_have_pods(tmp_path):
    steps = plan(ApplyRequest(loaded(described(hosts()), tmp_path), "run"), snapshot_of(hosts())).steps
    assert steps[0].record.spec.kubernetes.kubelet.reserve is None
