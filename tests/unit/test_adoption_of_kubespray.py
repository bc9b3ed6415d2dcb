"""From what Kubespray has on its hosts to a cluster file and a plan, and the files that other files name."""

import json
from dataclasses import replace

import pytest

from keelwright import config
from keelwright.errors import InputError, RefusedError
from keelwright.importers.live import describe, inheritance_of
from keelwright.importers.live.named_files import unread_files
from keelwright.model import paths
from keelwright.model.state.kubeadm import EtcdUnit, manifest_path
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import Facts, HostState, Snapshot
from keelwright.model.steps import WriteFiles
from keelwright.model.steps.takeover import TakeOver
from keelwright.plan import plan
from keelwright.plan.desired_files import desired_services
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.recording import with_journal
from keelwright.render.context import RenderContext
from tests.unit import kubespray_layout as layout
from tests.unit import samples
from tests.unit.test_adoption import ADDRESSES, CONTROL_PLANES, PKI, described, host, hosts, loaded, manifest, node

MEMBERS = {name: ADDRESSES[name] for name in CONTROL_PLANES}
ADOPTED = "/etc/kubernetes/adopted/kube-apiserver"


def words(flags):
    return [f"{name}={value}" for name, value in flags.items()]


def kubespray_host(name, members=MEMBERS, **etcd):
    usual, address = host(name), ADDRESSES[name]
    usual = replace(
        usual,
        kubelet_command=("/usr/local/bin/kubelet", *layout.kubelet_flags(name, address)),
        kubelet_config=json.dumps(layout.kubelet_config(address)),
        pki_folder=layout.SSL,
    )
    if name not in CONTROL_PLANES:
        files = {layout.PROXY_MANIFEST: layout.proxy_manifest("nginx")}
        return replace(usual, files=files, kubelet_server_url="https://localhost:6443")
    ca, client = samples.keys().authorities[Trust.ETCD], f"{layout.ETCD_SSL}/node-{name}"
    own = {f"{layout.ETCD_SSL}/ca.pem": ca.public, f"{client}.pem": ca.public, f"{client}-key.pem": ca.private}
    server = layout.API_FLAGS | dict(zip(("etcd-cafile", "etcd-certfile", "etcd-keyfile"), own, strict=True))
    server |= {
        "advertise-address": address,
        "service-cluster-ip-range": "10.233.0.0/18",
        "client-ca-file": f"{layout.SSL}/ca.crt",
        "service-account-key-file": f"{layout.SSL}/sa.pub",
        "etcd-servers": ",".join(f"https://{each}:2379" for each in members.values()),
    }
    controllers = layout.CONTROLLER_FLAGS | {"cluster-name": "cluster.local", "cluster-cidr": "10.233.64.0/18"}
    files = {path: text for path, text in usual.files.items() if "etcd" not in path} | {
        manifest_path("kube-apiserver"): manifest("kube-apiserver", words(server), (layout.SSL, layout.ETCD_SSL)),
        manifest_path("kube-controller-manager"): manifest("kube-controller-manager", words(controllers)),
        manifest_path("kube-scheduler"): manifest(
            "kube-scheduler", words(layout.SCHEDULER_FLAGS), (layout.SCHEDULER_CONFIG,)
        ),
        f"{layout.ETCD_SSL}/ca.pem": ca.public,
        f"{layout.ETCD_SSL}/ca-key.pem": ca.private,
    }
    named = {"kube-apiserver": own, "kube-scheduler": {layout.SCHEDULER_CONFIG: layout.SCHEDULER_SETTINGS}}
    environment = layout.etcd_environment(name, members) if name in members else {}
    environment |= {key: value.format(address) for key, value in etcd.items()}
    unit = EtcdUnit("3.5.21", ("/usr/local/bin/etcd",), tuple(words(environment))) if name in members else None
    return replace(usual, files=files, named_files=named, etcd_unit=unit, server_url="https://192.0.2.11:6443")


def kubespray(**settings):
    return {name: kubespray_host(name, **settings) for name in ADDRESSES}


def planned(found, folder):
    description = describe({name: node(name) for name in found}, found, {}, "files")
    states = {name: HostState(of_kubeadm=each.running) for name, each in found.items()}
    for name, each in found.items():
        own = {"etcd"} if each.etcd_unit else {"api-balancer"} if layout.PROXY_MANIFEST in each.files else set()
        states[name] = replace(states[name], of_kubespray=frozenset(own))
    request = ApplyRequest(loaded(description, folder), "run")
    return plan(request, Snapshot(samples.NOW, states, inheritance=inheritance_of(found)))


def files_once_taken_over(record, name):
    record = with_journal(record, takeover=None)
    services = desired_services(RenderContext(record), record.spec.host_named(name), Facts())
    return {file.path: file.content for service in services for file in service.files}


def test_a_default_cluster_is_described_whole(tmp_path):
    spec = loaded(described(kubespray()), tmp_path)
    kubernetes = spec.kubernetes
    assert (spec.name, kubernetes.controller_manager.extra_args["cluster-name"]) == (
        "cluster-local",
        ("cluster.local",),
    )
    assert (spec.endpoint.mode, spec.server_url, str(spec.network.pods)) == (
        "local",
        "https://192.0.2.11:6443",
        "10.233.64.0/18",
    )
    assert kubernetes.controller_manager.extra_args["allocate-node-cidrs"] is None
    assert (kubernetes.api_server.extra_args, kubernetes.api_server.volumes) == ({"bind-address": ("::",)}, ())
    assert ([each.name for each in spec.etcd_hosts], spec.etcd.version) == (list(CONTROL_PLANES), "3.5.21")
    assert spec.etcd.extra_args.keys() == {
        "auto-compaction-retention",
        "election-timeout",
        "heartbeat-interval",
        "snapshot-count",
    }
    assert kubernetes.kubelet.config["clusterDNS"] == [layout.NODE_DNS]
    assert not any(spec.settings_for(each).kubelet.config.get("address") for each in spec.hosts)
    (settings,) = kubernetes.scheduler.files
    assert json.loads(settings.content)["clientConnection"] == {
        "kubeconfig": "/etc/keelwright/kube-scheduler/kubeconfig"
    }
    assert kubernetes.scheduler.extra_args["config"] == (settings.path,) != (layout.SCHEDULER_CONFIG,)


def test_etcds_own_ca_and_folder_are_inherited_and_its_settings_are_in_the_digest():
    found = inheritance_of(kubespray())
    assert (found.keys.authorities, found.etcd_data) == (samples.keys().authorities, "/var/lib/etcd")
    assert inheritance_of(kubespray(ETCD_MAX_WALS="6")).digest != found.digest


def test_etcd_stays_external_if_a_member_is_on_no_node(tmp_path):
    spec = loaded(described(kubespray(members={"cp1": ADDRESSES["cp1"], "etcd2": "192.0.2.32"})), tmp_path)
    assert (len(spec.etcd.external.endpoints), spec.etcd_hosts) == (2, ())


def test_etcds_metrics_on_each_hosts_address_become_one_setting():
    found = kubespray(ETCD_LISTEN_METRICS_URLS="http://{}:2381,http://127.0.0.1:2381")
    assert described(found).cluster["etcd"]["extraArgs"]["listen-metrics-urls"] == "http://0.0.0.0:2381"


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("cp2", {"running": frozenset({"kubelet", "kube-apiserver"})}, "cp2: its etcd does not run"),
        ("w1", {"files": {}}, "w1: it reaches the API on localhost, through a proxy that is not"),
    ],
)
def test_what_cannot_be_taken_over_is_named(name, changes, cause):
    found = {each: replace(held, server_url="https://127.0.0.1:6443") for each, held in kubespray().items()}
    with pytest.raises(RefusedError, match=cause):
        described(found | {name: replace(found[name], **changes)})


def test_etcds_unit_and_the_proxys_port_are_left_alone_until_their_turn(tmp_path):
    steps = planned(kubespray(), tmp_path).steps
    early = [file for step in steps if isinstance(step, WriteFiles) for each in step.rewrites for file in each.write]
    assert not [file.path for file in early if file.path.endswith("/etcd.service") or "127.0.0.1:6443" in file.content]
    *_, member, proxy = (step for step in steps if isinstance(step, TakeOver))
    assert (member.is_unit, proxy.component, proxy.host) == (True, "api-balancer", "w1")
    balancer = paths.config("api-balancer", "haproxy.cfg")
    assert "bind 127.0.0.1:6443" in files_once_taken_over(steps[0].record, "w1")[balancer]
    assert "bind 127.0.0.1:6443" not in files_once_taken_over(steps[0].record, "cp1")[balancer]


def test_one_control_plane_node_has_one_outage_and_the_plan_says_so(tmp_path):
    found = {"cp1": host("cp1")}
    request = ApplyRequest(loaded(describe({"cp1": node("cp1") | {"spec": {}}}, found, {}, "files"), tmp_path), "run")
    states = {"cp1": HostState(of_kubeadm=found["cp1"].running)}
    whole = plan(request, Snapshot(samples.NOW, states, inheritance=inheritance_of(found)))
    assert [step.component for step in whole.steps if isinstance(step, TakeOver)][1:3] == ["etcd", "kube-apiserver"]
    assert any("the API is down once" in warning for warning in whole.warnings)


def test_a_second_service_account_key_is_kept_beside_ours(tmp_path):
    flags = (f"service-account-key-file={PKI}/old.pub", f"service-account-key-file={PKI}/sa.pub")
    server = loaded(described(hosts(api=flags, named={f"{PKI}/old.pub": "old"})), tmp_path).kubernetes.api_server
    assert server.extra_args["service-account-key-file"] == (f"{paths.PKI}/sa.pub", f"{ADOPTED}{PKI}/old.pub")
    assert [each.content for each in server.files] == ["old"]


def test_the_files_that_a_webhooks_kubeconfig_names_come_with_it(tmp_path):
    user = {"client-certificate": f"{PKI}/front-proxy-client.crt", "client-key": f"{PKI}/front-proxy-client.key"}
    hook = {"clusters": [{"cluster": {"certificate-authority": "pki/hook-ca.crt"}}], "users": [{"user": user}]}
    named = {
        "/etc/kubernetes/admission.yaml": "plugins: [{name: ImagePolicyWebhook, path: images.yaml}]",
        "/etc/kubernetes/images.yaml": "imagePolicy: {kubeConfigFile: /etc/kubernetes/hook.yaml}",
        "/etc/kubernetes/hook.yaml": json.dumps(hook),
        f"{PKI}/hook-ca.crt": "the hook's CA",
    }
    found = hosts(api=("admission-control-config-file=/etc/kubernetes/admission.yaml",), named=named)
    server = loaded(described(found), tmp_path).kubernetes.api_server
    texts = {each.path: each.content for each in server.files}
    admission = json.loads(texts[server.extra_args["admission-control-config-file"][0]])
    hook = json.loads(texts[json.loads(texts[admission["plugins"][0]["path"]])["imagePolicy"]["kubeConfigFile"]])
    assert texts[hook["clusters"][0]["cluster"]["certificate-authority"]] == "the hook's CA"
    assert hook["users"][0]["user"]["client-key"] == f"{paths.PKI}/front-proxy-client.key"


def test_a_flag_that_names_several_files_keeps_them_all(tmp_path):
    named = {f"{PKI}/sni.crt": "certificate", f"{PKI}/sni.key": "key"}
    found = hosts(api=(f"tls-sni-cert-key={PKI}/sni.crt,{PKI}/sni.key:a.test",), named=named)
    server = loaded(described(found), tmp_path).kubernetes.api_server
    assert server.extra_args["tls-sni-cert-key"] == (f"{ADOPTED}{PKI}/sni.crt,{ADOPTED}{PKI}/sni.key:a.test",)
    assert [each.content for each in server.files] == ["certificate", "key"]


def test_a_file_among_the_certificates_that_cannot_be_carried_over_stops_it():
    named = {"/etc/hook.yaml": f"users: [{{user: {{tokenFile: {PKI}/token}}}}]"}
    with pytest.raises(RefusedError, match=f"/etc/hook.yaml names {PKI}/token"):
        described(hosts(api=("audit-webhook-config-file=/etc/hook.yaml",), named=named))


def test_named_files_are_asked_for_until_none_is_left():
    named = {"/etc/a/hook.yaml": "users: [{user: {client-key: ../key}}]\nconditions: [{path: /livez}]"}
    flags = ("audit-webhook-config-file=/etc/a/hook.yaml", "audit-log-path=/var/log/a", "tls-sni-cert-key=/c,/k:a")
    asked = {path for component, path in unread_files(host("cp1", flags, named)) if component == "kube-apiserver"}
    assert asked == {"/etc/key", "/c", "/k"}


def with_kube_vip():
    def pod(name):
        kubeconfig = f"/etc/kubernetes/{'super-' * (name == 'cp1')}admin.conf"
        spec = {"containers": [{"name": "kube-vip", "env": [{"name": "vip_nodename", "value": name}]}]}
        spec["volumes"] = [{"hostPath": {"path": kubeconfig}}]
        return json.dumps({"kind": "Pod", "metadata": {"name": "kube-vip"}, "spec": spec})

    return {name: host(name, files={"/etc/kubernetes/manifests/kube-vip.yaml": pod(name)}) for name in ADDRESSES}


def test_kube_vip_gets_a_manifest_for_new_nodes_only(tmp_path):
    (pod,) = loaded(described(with_kube_vip()), tmp_path).static_pods
    assert pod.except_hosts == CONTROL_PLANES
    assert ("spec.nodeName" in pod.content, "cp1" in pod.content, "super-" in pod.content) == (True, False, False)


def test_kube_vips_kubeconfig_is_ours_once_the_takeover_is_complete(tmp_path):
    steps = planned(with_kube_vip(), tmp_path).steps
    early = {file.path for step in steps if isinstance(step, TakeOver) for file in step.rewrite.write}
    assert not early & {"/etc/kubernetes/admin.conf", "/etc/kubernetes/manifests/kube-vip.yaml"}
    assert "client-key-data" in files_once_taken_over(steps[0].record, "cp2")["/etc/kubernetes/admin.conf"]
    assert "/etc/kubernetes/admin.conf" not in files_once_taken_over(steps[0].record, "w1")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("mode: external", "mode: local", "the address is localhost"),
        ("[control-plane]", "[worker]", "Only control-plane"),
    ],
)
def test_the_new_fields_are_checked(tmp_path, old, new, cause):
    loaded(description := described(with_kube_vip()), tmp_path)
    (tmp_path / "cluster.yaml").write_text(description.text.replace(old, new))
    with pytest.raises(InputError, match=cause):
        config.load(tmp_path / "cluster.yaml")
