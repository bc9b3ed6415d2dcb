"""`import kubeadm`: what is carried over, what never is, and how the file is read."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from keelwright.cli import app
from keelwright.config import load
from keelwright.errors import InputError
from keelwright.importers import Choices, from_kubeadm, writing
from keelwright.importers.machines import Machine, give_valid_names
from keelwright.importers.source import Findings, SourceError
from keelwright.model import yaml_loader
from keelwright.model.spec.syntax.values import host_name
from keelwright.model.state.record import Trust
from tests.contract.awkward import awkward_text, seeded
from tests.unit import samples
from tests.unit.foreign_files import KUBEADM, SAVINGS, mistyped, nested_aliases, slips, write

HEADING = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\nkubernetesVersion: 1.34.3\n"
KUBELET = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
TOKEN, KEY = "hunter.2222222222222222", "ab" * 32
WHOLE = f"""\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{{token: {TOKEN}}}]
certificateKey: {KEY}
localAPIEndpoint: {{advertiseAddress: 192.0.2.11, bindPort: 6444}}
nodeRegistration:
  name: CP1
  taints: []
  kubeletExtraArgs: [{{name: v, value: "2"}}, {{name: root-dir, value: /srv/kubelet}}]
skipPhases: [addon/coredns]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {{token: {TOKEN}, apiServerEndpoint: "192.0.2.11:6444"}}
nodeRegistration:
  name: w1
  taints: [{{key: gpu, effect: NoSchedule}}]
  kubeletExtraArgs:
    - {{name: v, value: "2"}}
    - {{name: node-ip, value: 192.0.2.21}}
    - {{name: node-labels, value: "disk=ssd,spot="}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: edge
kubernetesVersion: v1.33.4
controlPlaneEndpoint: k8s.example.com:443
certificateValidityPeriod: 2160h0m0s
caCertificateValidityPeriod: 87600h0m0s
imageRepository: registry.example.com
networking: {{podSubnet: "10.32.0.0/16,fd00::/56", serviceSubnet: 10.33.0.0/20, dnsDomain: edge.local}}
apiServer:
  certSANs: [k8s.example.com, 192.0.2.10, "::1"]
  extraArgs:
    - {{name: service-account-issuer, value: "https://a.example.com"}}
    - {{name: service-account-issuer, value: "https://b.example.com"}}
    - {{name: etcd-servers, value: "https://192.0.2.11:2379"}}
    - {{name: service-account-max-token-expiration, value: 24h}}
  extraEnvs:
    - {{name: GOGC, value: "200"}}
    - {{name: AWS_SECRET_ACCESS_KEY, value: hunter2}}
    - {{name: HTTPS_PROXY, value: "http://me:hunter2@proxy.example.com"}}
    - {{name: NODE, valueFrom: {{fieldRef: {{fieldPath: spec.nodeName}}}}}}
controllerManager:
  extraArgs: [{{name: node-cidr-mask-size, value: "25"}}]
etcd:
  local:
    imageTag: 3.5.16-0
    extraArgs: [{{name: quota-backend-bytes, value: "4294967296"}}, {{name: initial-cluster-token, value: hunter2}}]
{KUBELET}maxPods: 100
serializeImagePulls: no
kubeReserved: {{cpu: "1"}}
clusterDNS: [10.96.0.10]
staticPodURLHeader: {{Authorization: [hunter2]}}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
ipvs: {{strictARP: true, syncPeriod: 30s}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ResetConfiguration
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def imported(saved, *hosts):
    write(Path(), {"kubeadm.yaml": saved})
    return from_kubeadm(Path("kubeadm.yaml"), Choices(), hosts)


def loaded(text):
    write(Path(), {"cluster.yaml": text})
    return load(Path("cluster.yaml"))


def run(saved, *words):
    write(Path(), {"kubeadm.yaml": saved})
    return CliRunner().invoke(app, ["import", "kubeadm", "kubeadm.yaml", *words], catch_exceptions=False)


def test_every_kind_of_document_is_carried_over():
    result = imported(WHOLE)
    assert result.valid and loaded(result.text).name == "edge"
    assert result.cluster["kubernetes"] == {
        "version": "1.33.4",
        "apiServer": {
            "port": 6444,
            "extraArgs": {
                "service-account-issuer": ["https://a.example.com", "https://b.example.com"],
                "service-account-max-token-expiration": "24h",
            },
            "env": {"GOGC": "200"},
        },
        "kubelet": {
            "extraArgs": {"v": "2"},
            "config": {"maxPods": 100, "serializeImagePulls": False, "kubeReserved": {"cpu": "1"}},
        },
        "proxy": {"extraArgs": {"proxy-mode": "ipvs", "ipvs-strict-arp": "true", "ipvs-sync-period": "30s"}},
    }
    assert list(result.cluster["endpoint"].values()) == ["k8s.example.com", 443, "external", ["192.0.2.10"]]
    assert list(result.cluster["network"].values()) == [
        "10.32.0.0/16",
        "10.33.0.0/20",
        "edge.local",
        {"enabled": False},
        25,
    ]
    assert result.cluster["etcd"] == {"version": "3.5.16", "extraArgs": {"quota-backend-bytes": "4294967296"}}
    assert result.cluster["pki"] == {"leafLifetime": "2160h0m0s"}
    assert [list(host.values()) for host in result.cluster["hosts"]] == [
        ["cp1", "192.0.2.11", ["control-plane", "etcd", "worker"]],
        ["w1", "192.0.2.21", ["worker"], {"disk": "ssd", "spot": ""}, ["gpu:NoSchedule"]],
    ]


def test_what_is_left_out_is_named_and_no_secret_appears():
    printed = run(WHOLE, "-o", "json").stdout
    assert "hunter" not in printed and KEY not in printed
    left_out = " ".join(json.loads(printed)["leftOut"])
    names = "bootstrapTokens certificateKey root-dir imageRepository etcd-servers HTTPS_PROXY clusterDNS"
    assert [name for name in names.split() if name not in left_out] == []


def test_flags_as_a_mapping_give_the_same_as_a_list():
    mapped = KUBEADM.replace("v1beta4", "v1beta3").replace("- name: event-ttl\n      value:", "event-ttl:")
    assert imported(mapped) == imported(KUBEADM)


ISSUER = "https://login.example.com/staff"


def with_oidc(**flags):
    entries = [{"name": f"oidc-{name.replace('_', '-')}", "value": value} for name, value in flags.items()]
    return imported(f"{HEADING}apiServer: {{extraArgs: {entries}}}", "cp1=192.0.2.11")


@pytest.mark.parametrize(
    ("flags", "claim", "prefix"),
    [
        ({}, "sub", f"{ISSUER}#"),
        ({"username_claim": "email"}, "email", ""),
        ({"username_claim": "name", "username_prefix": "-"}, "name", ""),
        ({"username_claim": "email", "username_prefix": "oidc:"}, "email", "oidc:"),
    ],
)
def test_oidc_users_keep_their_names(flags, claim, prefix):
    kubernetes = loaded(with_oidc(issuer_url=ISSUER, client_id="007", **flags).text).kubernetes
    (jwt,) = kubernetes.authentication.jwt
    assert (jwt.claim_mappings.username.claim, jwt.claim_mappings.username.prefix) == (claim, prefix)
    assert (jwt.issuer.url, jwt.issuer.audiences, kubernetes.api_server.extra_args) == (ISSUER, ("007",), {})


def test_the_other_oidc_flags_are_carried_over_or_named():
    write(Path(), {"ca": samples.keys().authorities[Trust.ETCD].public})
    flags = {"ca_file": "ca", "groups_claim": "teams", "required_claim": "hd=a,b=c", "signing_algs": "ES256"}
    result = with_oidc(issuer_url=ISSUER, client_id="k8s", **flags)
    (jwt,) = loaded(result.text).kubernetes.authentication.jwt
    assert "BEGIN CERTIFICATE" in jwt.issuer.certificate_authority and jwt.claim_mappings.groups.claim == "teams"
    assert [(rule.claim, rule.required_value) for rule in jwt.claim_validation_rules] == [("hd", "a,b=c")]
    assert ["oidc-signing-algs" in note for note in result.left_out] == [True]
    assert "needs both" in with_oidc(client_id="k8s").left_out[0]


def test_an_external_etcd_is_valid_once_its_files_are_at_hand():
    text = HEADING + "etcd: {external: {endpoints: ['https://192.0.2.31:2379'], caFile: ca, certFile: c, keyFile: k}}"
    before = imported(text, "cp1=192.0.2.11")
    assert [note.partition(":")[0] for note in before.missing] == [f"etcd.external.{n}" for n in ("ca", "cert", "key")]
    pair = samples.keys().authorities[Trust.ETCD]
    write(Path(), {"ca": pair.public, "c": pair.public, "k": pair.private})
    after = imported(text, "cp1=192.0.2.11")
    assert after.valid and "PRIVATE" not in after.text
    assert loaded(after.text).etcd_hosts == ()


def test_options_supply_hosts_and_win_over_the_file():
    hosts = ["--host=first=192.0.2.11", "--host=cp2=192.0.2.12", "--host=w1=192.0.2.21:Worker,etcd"]
    result = run(KUBEADM, *hosts, "--endpoint=192.0.2.10:8443", "--kubernetes=1.32.1", "--name=007")
    spec = loaded(result.stdout)
    assert (spec.name, spec.kubernetes.version, spec.vip, spec.endpoint.port) == ("007", "1.32.1", "192.0.2.10", 8443)
    assert [host.name for host in spec.control_planes] == ["cp2", "first"]
    assert [host.name for host in spec.etcd_hosts] == ["w1"]


def test_a_single_control_plane_node_becomes_the_endpoint_to_keep_its_names():
    spec = loaded(imported(KUBEADM + "  certSANs: [k8s.example.com]\n").text)
    assert (spec.main_endpoint, spec.vip, spec.endpoint.names) == (("192.0.2.11", 6443), None, ("k8s.example.com",))


@pytest.mark.parametrize("version", ["stable-1.34", "${VERSION}", "v1.28.2"])
def test_placeholders_and_old_versions_are_named_as_missing(version):
    text = KUBEADM.replace("192.0.2.11", "1.2.3.4").replace("cp1", "node").replace("v1.34.3", version)
    result = run(text)
    assert result.exit_code == 0 and "--host" in result.stderr and "--kubernetes" in result.stderr
    assert "hosts: []" in result.stdout


@pytest.mark.parametrize(
    "option", ["--host=cp1", "--host=cp1=cp1", "--host=a=192.0.2.9:boss", "--endpoint=[::1]:1", "--kubernetes=1.34"]
)
def test_a_wrong_option_is_named(option):
    result = run(KUBEADM, option)
    assert result.exit_code == 2 and option.partition("=")[0] in result.stderr


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_another_way_of_saving_gives_the_same_result(save):
    assert imported(save(KUBEADM)) == imported(KUBEADM)


REFUSED = {
    "unquoted 1.30": (KUBEADM.replace("v1.34.3", "1.30"), 9, "unquoted 1.30"),
    "misspelt field": (KUBEADM.replace("podSubnet", "podsubnet"), 11, "`podSubnet`?"),
    "misspelt section": (KUBEADM.replace("networking", "networkng"), 10, "`networking`?"),
    "misspelt kind": (KUBEADM.replace("ClusterConf", "ClustrConf"), 8, "`ClusterConfiguration`?"),
    "misspelt entry": (KUBEADM.replace("value:", "vaule:"), 14, "`value`?"),
    "duplicate key": (KUBEADM + "networking: {}\n", 16, "already on line 10"),
    "duplicate document": (f"{KUBEADM}---\n{HEADING}", 18, "already a ClusterConfiguration on line 8"),
    "no kind": (KUBEADM + "---\ndns: {}\n", 17, "no `kind`"),
    "tab": (KUBEADM.replace("  podSubnet", "\tpodSubnet"), 11, "tab"),
    "unknown version": (HEADING.replace("v1beta3", "v1"), 1, "Write kubeadm.k8s.io/v1beta4"),
    "ancient kind": (HEADING.replace("Cluster", "Master"), 2, "too old"),
    "config map": ("apiVersion: v1\nkind: ConfigMap\n", 1, "kubeadm-config"),
    "empty": ("", 1, "no ClusterConfiguration"),
    "list": ("- a\n", 1, "found a list"),
    "wrong mode": (WHOLE.replace("mode: ipvs", "mode: ipvs."), 62, "no such mode"),
    "wrong range": (KUBEADM.replace("/16", ""), 11, "IPv4 range"),
    "aliases": (nested_aliases(), 7, "aliases expanded"),
    "too large": (KUBEADM + "#" * 10 * 2**20, 1, "10 MB"),
}


@pytest.mark.parametrize(("saved", "line", "words"), REFUSED.values(), ids=REFUSED)
def test_a_slip_is_named_with_its_line(saved, line, words):
    with pytest.raises(SourceError) as raised:
        imported(saved)
    (problem,) = raised.value.problems
    assert problem.line == line
    assert words in f"{problem.message} {problem.remedy}"


@seeded(40)
@given(slips)
def test_a_mistyped_file_is_refused_or_judged_as_validate_judges_the_result(edits):
    try:
        result = imported(mistyped(WHOLE, edits))
    except InputError:
        return
    spec = None
    with contextlib.suppress(InputError):
        spec = loaded(result.text)
    assert result.valid == (spec is not None)
    assert TOKEN not in result.text and KEY not in result.text


LOOKALIKES = ["no", "010", "1e3", "null", "~", "12:30", "0x1f", "1_000", "-", "a,b", "<<", "=", ".inf"]


@seeded(60)
@given(st.just(LOOKALIKES) | st.lists(awkward_text, max_size=3))
def test_any_setting_comes_back_from_the_printed_file_unchanged(texts):
    setting, text = {text: [text, {"plain": text}, [text]] for text in texts}, "".join(texts)
    printed = writing.comments(text, {"Assumed": [writing.printable(text)]}) + writing.as_yaml(setting)
    tree, errors = yaml_loader.parse_one(printed, yaml_loader.CLUSTER_FILE)
    assert (tree.plain(typed=True), errors) == (setting, [])


@seeded(50)
@given(st.lists(st.text("aA_.-é" * 2, min_size=1, max_size=4) | st.text("a.", min_size=62, max_size=70), unique=True))
def test_any_names_become_distinct_node_names(names):
    machines = [Machine(name, None, set()) for name in names]
    give_valid_names(machines, Findings())
    assert len({host_name(machine.name) for machine in machines}) == len(names)


@pytest.mark.parametrize("name", ["Z\u00fcrich_1", "Zu\u0308rich_1"], ids=["composed", "decomposed"])
def test_a_name_loses_its_accents_however_they_were_saved(name):
    assert imported(KUBEADM.replace("cp1", name)).cluster["hosts"][0]["name"] == "zurich-1"


def join(name, flags, taints="[]"):
    registration = f"{{name: '{name}', kubeletExtraArgs: {{v: 2, {flags}}}, taints: {taints}}}"
    return f"---\napiVersion: kubeadm.k8s.io/v1beta3\nkind: JoinConfiguration\nnodeRegistration: {registration}\n"


GPU = "[{key: nvidia.com/gpu, effect: NoSchedule}]"


def with_hosts(text, *hosts):
    write(Path(), {"kubeadm.yaml": HEADING + text})
    return from_kubeadm(Path("kubeadm.yaml"), Choices(), ("cp1=192.0.2.11", *hosts))


def test_joins_that_are_alike_become_a_pool_and_a_lone_one_keeps_its_flags():
    joins = [join(f"w{n}", f"node-ip: 192.0.2.2{n}, max-pods: 50, node-labels: 'rack=r{n}'", GPU) for n in (1, 2)]
    result = with_hosts("".join(joins) + join("w3", "node-ip: 192.0.2.23, max-pods: 9"))
    spec = loaded(result.text)
    assert result.cluster["pools"] == [
        {"name": "gpu", "taints": ["nvidia.com/gpu:NoSchedule"], "kubelet": {"extraArgs": {"max-pods": "50"}}}
    ]
    found = [(host.pool, (own := spec.settings_for(host)).kubelet.extra_args, own.labels) for host in spec.hosts]
    assert found == [
        (None, {"v": ("2",)}, {}),
        ("gpu", {"v": ("2",), "max-pods": ("50",)}, {"rack": "r1"}),
        ("gpu", {"v": ("2",), "max-pods": ("50",)}, {"rack": "r2"}),
        (None, {"v": ("2",), "max-pods": ("9",)}, {}),
    ]


def test_a_join_without_a_name_is_for_the_workers_from_the_command_line():
    text = join("", "max-pods: 50", GPU) + join("w3", "node-ip: 192.0.2.23")
    result = with_hosts(text, "w1=192.0.2.21:worker", "w2=192.0.2.22:worker")
    assert [host.pool for host in loaded(result.text).hosts] == [None, "gpu", "gpu", None]
    assert "max-pods" in " ".join(with_hosts(text).left_out)


def test_a_kubelet_setting_that_validate_would_reject_is_left_out():
    result = with_hosts(
        KUBELET + "maxPod: 5\nmemorySwap: {swapBehaviour: NoSwap}\nreservedMemory: [{a: 1}]\nrunOnce: no\n"
    )
    assert (result.valid, loaded(result.text).kubernetes.kubelet.config) == (True, {"runOnce": False})
    assert "Did you mean `maxPods`?" in " ".join(result.left_out)


def config_map(key, text):
    block = "".join(f"    {line}\n" for line in text.splitlines())
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  {key}: |\n{block}"


def test_the_config_maps_of_a_cluster_give_the_same_as_their_documents():
    kubelet = KUBELET.removeprefix("---\n") + "maxPods: 50\nsyncFrequency: 0s\nlogging: {}\n"
    maps = [yaml_loader.load(config_map(*each)) for each in (("ClusterConfiguration", HEADING), ("kubelet", kubelet))]
    listed = imported(json.dumps({"apiVersion": "v1", "kind": "List", "items": maps}), "cp1=192.0.2.11")
    assert listed.valid and listed.cluster == with_hosts(KUBELET + "maxPods: 50\n").cluster
    with pytest.raises(SourceError, match=r"kubeadm\.yaml:9: networking\.podSubnet"):
        imported(config_map("ClusterConfiguration", HEADING + "networking: {podSubnet: x}"))


def test_an_older_format_is_read_as_it_is():
    assert imported(KUBEADM.replace("v1beta4", "v1beta2")) == imported(KUBEADM)


def test_without_kube_proxy_the_pod_network_is_the_users():
    cluster = with_hosts("proxy: {disabled: true}\n").cluster
    assert (cluster["network"], cluster["kubernetes"]["proxy"]) == ({"cni": "none"}, {"enabled": False})


def test_flags_that_cannot_work_are_left_out_and_the_others_get_what_they_need():
    result = with_hosts(
        "apiServer:\n  extraArgs:\n    enable-admission-plugins: AlwaysPullImages,PodNodeSelector,EventRateLimit\n"
        "    insecure-port: 0\n    authorization-config: /in/a.yaml\n    secure-port: 6444\n"
        "    token-auth-file: /etc/kubernetes/pki/tokens\n"
        "  extraVolumes: [{name: a, hostPath: /srv/a/, mountPath: /in, readOnly: true}, {name: b, hostPath: /srv/b}]\n"
        "controllerManager: {extraArgs: {cluster-cidr: 10.32.0.0/16, cloud-provider: aws}}\n"
    )
    assert result.valid and result.cluster["network"] == {"pods": "10.32.0.0/16"}
    assert result.cluster["kubernetes"] == {
        "version": "1.34.3",
        "apiServer": {
            "port": 6444,
            "extraArgs": {
                "enable-admission-plugins": "NodeRestriction,PodNodeSelector",
                "authorization-config": "/in/a.yaml",
                "authorization-mode": None,
                "token-auth-file": "/etc/kubernetes/pki/tokens",
            },
            "volumes": [{"hostPath": "/srv/a", "mountPath": "/in"}, {"hostPath": "/srv/b", "readOnly": False}],
        },
    }
    notes = " ".join(result.left_out + result.assumed)
    named = "CoreDNS EventRateLimit insecure-port cloud-provider /srv/a/a.yaml /etc/kubernetes/extra"
    assert [word for word in named.split() if word not in notes] == []


@pytest.mark.parametrize(
    ("written_for", "is_kept", "is_named"), [("34", True, False), ("32", True, True), ("25", False, True)]
)
def test_the_gates_of_another_release_are_named(written_for, is_kept, is_named):
    text = HEADING.replace("34", written_for) + "scheduler: {extraArgs: {feature-gates: One=true}}\n"
    write(Path(), {"kubeadm.yaml": text + KUBELET + "featureGates: {Two: true}\n"})
    result = from_kubeadm(Path("kubeadm.yaml"), Choices(kubernetes="1.34.3"), ["cp1=192.0.2.11"])
    assert [gate in str(result.cluster) for gate in ("One", "Two")] == [is_kept] * 2
    assert ("One, Two" in " ".join(result.assumed + result.warnings)) == is_named


def test_a_registry_and_a_data_folder_point_to_their_counterparts_unless_they_are_the_defaults():
    text = "imageRepository: {}\netcd: {{local: {{dataDir: {}}}}}\n"
    mirror, folder = with_hosts(text.format("cache.test/k8s", "/fast")).left_out
    assert "`artifacts.mirror`" in mirror and "mount the disk at /var/lib/keelwright" in folder
    assert with_hosts(text.format("registry.k8s.io", "/var/lib/etcd")).left_out == []


def test_dual_stack_is_kept_if_every_node_has_both_addresses():
    ranges = "networking: {podSubnet: 'fd00:32::/56,10.32.0.0/16', serviceSubnet: 'fd00:33::/112,10.33.0.0/20'}\n"
    init = join("cp1", "node-ip: '192.0.2.11,2001:db8::11'").replace("Join", "Init")
    spec = loaded(imported(HEADING + ranges + init).text)
    assert (spec.network.pod_ranges.texts[0], spec.hosts[0].addresses.texts[1]) == ("fd00:32::/56", "2001:db8::11")
    assert "given for w1" in " ".join(imported(HEADING + ranges + init, "w1=192.0.2.21:worker").left_out)


def test_a_node_without_a_name_is_named_on_stderr_with_an_option_that_adds_it():
    text = KUBEADM + join("", "max-pods: 50")
    option = re.search(r"--host \S+\w", run(text).stderr)[0].replace("NAME=ADDRESS", "w1=192.0.2.21")
    result = run(text, *option.split())
    assert (result.stderr, [host.name for host in loaded(result.stdout).hosts]) == ("", ["cp1", "w1"])


def test_an_endpoint_on_a_port_that_is_taken_is_moved_by_the_option_in_the_note():
    said = run(KUBEADM, "--endpoint", "192.0.2.10:7443").stderr
    spec = loaded(run(KUBEADM, *re.search(r"Pass (--endpoint .*)\.", said)[1].split()).stdout)
    assert (spec.main_endpoint, spec.vip) == (("192.0.2.10", 6443), "192.0.2.10")


def test_a_volume_whose_path_cannot_be_written_is_only_left_out():
    result = with_hosts("scheduler: {extraVolumes: [{hostPath: /srv/a, mountPath: /my files}]}\n")
    assert result.valid and "scheduler" not in result.cluster["kubernetes"] and "mountPath" in result.left_out[0]


def test_a_renamed_host_gets_its_address_under_the_name_that_the_note_uses():
    text = KUBEADM + join("Big_One", "max-pods: 50")
    name = re.search(r"address of (\S+):", imported(text).missing[0])[1]
    assert imported(text, f"{name}=192.0.2.21").valid
