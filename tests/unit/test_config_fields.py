"""Each field's syntax and normal form, and the rules that span fields, seen through `load`."""

import base64
import json

import jsonschema
import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML

from keelwright.config import json_schema, load
from keelwright.errors import ClusterFileError
from keelwright.model import ports
from keelwright.model.spec.cluster import ClusterSpec

KEY = "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(32)).decode()
RECIPIENT = "age1v5mshjje4cpjwzjdkp7r0p6mar6acv4yqn46u4fudxqpkfqpqgdqx3ds3u"
ACCESS = "accessKeyId: a, secretAccessKey: b"
SCHEMA = jsonschema.Draft202012Validator(json_schema())
CP1 = "{name: cp1, address: 10.0.0.11, roles: [control-plane, etcd]}"


def cluster(**sections):
    defaults = {"name": "prod", "kubernetes": "{version: 1.34.3}", "hosts": f"[{CP1}]"}
    lines = (f"{name}: {value}\n" for name, value in (defaults | sections).items())
    return "apiVersion: keelwright/v1\nkind: Cluster\n" + "".join(lines)


def kubernetes(fields):
    return cluster(kubernetes=f"{{version: 1.34.3, {fields}}}")


def second_host(more="", name="w1", address="10.0.0.21", roles="[worker]", **sections):
    return cluster(hosts=f"[{CP1}, {{name: {name}, address: {address}, roles: {roles}, {more}}}]", **sections)


def flags(entries):
    return cluster(etcd=f"{{extraArgs: {{{entries}}}}}")


def files(*entries):
    return cluster(etcd=f"{{files: [{', '.join(f'{{{entry}}}' for entry in entries)}]}}")


def external(fields="endpoints: ['http://e1']", beside=""):
    return cluster(etcd=f"{{external: {{{fields}}}, {beside}}}", hosts=f"[{CP1.replace(', etcd', '')}]")


def endpoints(*urls):
    return external(f"endpoints: {list(urls)}")


def backup(fields):
    return cluster(backup=f"{{{fields}}}")


def bucket(to):
    return backup(f"to: '{to}', recipients: [{RECIPIENT}], s3: {{{ACCESS}}}")


def schedule(event):
    return backup(f'to: /b, schedule: "{event}"')


def lab(**more):
    return second_host(provider="{type: lab}", **more)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "cluster.yaml").write_text(text)
        return load(tmp_path / "cluster.yaml")

    return read


NORMAL_FORMS = [
    (cluster(kubernetes="{version: v1.34.3}"), "kubernetes.version", "1.34.3"),
    (cluster(etcd="{version: v3.5.21}"), "etcd.version", "3.5.21"),
    (cluster(kubernetes="{version: 1.36.0}"), "kubernetes.version", "1.36.0"),
    (cluster(kubernetes="{version: 1.99.0, allowNewerMinor: true}"), "kubernetes.version", "1.99.0"),
    (cluster(etcd="{version: 3.99.0, allowNewerMinor: true}"), "etcd.version", "3.99.0"),
    *((cluster(etcd=f"{{version: {version}}}"), "etcd.version", version) for version in ("3.4.23", "3.6.14")),
    (cluster(name="no"), "name", "no"),
    (second_host(name="w1.example.com"), "hosts.1.name", "w1.example.com"),
    (second_host(roles="[Worker, ETCD, worker]"), "hosts.1.roles", ["etcd", "worker"]),
    (
        second_host(roles="[master, Control-Plane]", endpoint="{address: 10.0.0.10}"),
        "hosts.1.roles",
        ["control-plane"],
    ),
    (flags("a: 0.10, b: 0600, c: 1e3"), "etcd.extraArgs", {"a": ["0.10"], "b": ["0600"], "c": ["1e3"]}),
    (flags("a: True, b: 'True', c: off"), "etcd.extraArgs", {"a": ["true"], "b": ["True"], "c": ["off"]}),
    (flags("--a: [1, x], -v: null, c: ''"), "etcd.extraArgs", {"a": ["1", "x"], "v": None, "c": [""]}),
    (cluster(etcd="{env: {A: 010, B: true, C: ''}}"), "etcd.env", {"A": "010", "B": "true", "C": ""}),
    *(
        (files(f"path: /etc/a, content: x, mode: {mode}"), "etcd.files.0.mode", "0644")
        for mode in ("0644", "644", "0o644", "'644'")
    ),
    (files("path: /etc/a, content: ''"), "etcd.files.0.content", ""),
    (files("path: /running/a, content: x"), "etcd.files.0.path", "/running/a"),
    (files("path: /a, content: x", "path: /a, content: x, mode: 600"), "etcd.files.1.mode", "0600"),
    (
        kubernetes("kubelet: {config: {maxPods: 010, runOnce: no, podCIDR: '1', memoryThrottlingFactor: 0.5}}"),
        "kubernetes.kubelet.config",
        {"maxPods": 8, "runOnce": False, "podCIDR": "1", "memoryThrottlingFactor": 0.5},
    ),
    (
        kubernetes("kubelet: {config: {clusterDNS: [a, ~], evictionHard: {f: 10Mi}}}"),
        "kubernetes.kubelet.config",
        {"clusterDNS": ["a", None], "evictionHard": {"f": "10Mi"}},
    ),
    (kubernetes("proxy: {enabled: False}"), "kubernetes.proxy.enabled", False),
    (second_host("labels: {a.io/b: 1.10, c: }"), "hosts.1.labels", {"a.io/b": "1.10", "c": ""}),
    (
        second_host("taints: ['a=b:NoSchedule', 'a:NoExecute', {key: c, effect: NoExecute}]"),
        "hosts.1.taints",
        [
            {"key": "a", "value": "b", "effect": "NoSchedule"},
            {"key": "a", "value": "", "effect": "NoExecute"},
            {"key": "c", "value": "", "effect": "NoExecute"},
        ],
    ),
    (second_host("zone: 1", roles="[etcd]"), "hosts.1.zone", "1"),
    (cluster(endpoint="{address: API.example.com., mode: external}"), "endpoint.address", "api.example.com"),
    (cluster(endpoint="{address: 10.0.0.11, mode: external, port: 2379}"), "endpoint.port", 2379),
    (cluster(endpoint="{address: 10.0.0.10, names: [a.b, 1.2.3.4]}"), "endpoint.names", ["a.b", "1.2.3.4"]),
    (cluster(endpoint="{address: 10.0.0.10, interface: bond0.12, routerId: 255}"), "endpoint.routerId", 255),
    (cluster(network="{services: 10.96.0.0/28}"), "network.services", "10.96.0.0/28"),
    (second_host(roles="[etcd]", network="{pods: 10.244.0.0/24}"), "network.pods", "10.244.0.0/24"),
    (cluster(network=""), "network.pods", "10.244.0.0/16"),
    (cluster(ssh=f"{{hostKey: {KEY} root@cp1, host: my_alias}}"), "ssh.hostKey", f"{KEY} root@cp1"),
    (lab(address="10.0.0.254", endpoint="{address: 10.0.0.3}"), "provider.type", "lab"),
    (cluster(etcd="{auxiliary: True}"), "etcd.auxiliary", True),
    (
        endpoints("http://E1.example.com/", "http://10.0.0.31:12379"),
        "etcd.external.endpoints",
        ["http://e1.example.com:2379", "http://10.0.0.31:12379"],
    ),
    (external(beside="version: 3.5.21, auxiliary: false, extraArgs: {}"), "etcd.version", "3.5.21"),
    (backup("to: /var/backups/k8s/"), "backup.to", "/var/backups/k8s"),
    (backup("to: /var/lib/keelwright/backups"), "backup.to", "/var/lib/keelwright/backups"),
    (bucket("s3://my.bucket/a/b/"), "backup.to", "s3://my.bucket/a/b"),
    (bucket("s3://bucket/"), "backup.to", "s3://bucket"),
    (cluster(upgrade="{strategy: replace, batchSize: 5}"), "upgrade.batchSize", 5),
    (cluster(upgrade="{beforeDrain: [true, ./a b], afterReady: }"), "upgrade.beforeDrain", ["true", "./a b"]),
    (cluster(upgrade=""), "upgrade.drainTimeoutSeconds", 300),
    (cluster(pki="{leafLifetime: 1h30m}"), "pki.leafLifetime", "1h30m"),
    (backup("schedule: never"), "backup.schedule", "never"),
    (backup(f"recipients: [{KEY} ada@laptop]"), "backup.recipients", [KEY]),
    (backup("keep: 1000"), "backup.keep", 1000),
    (backup(f"recipients: [{RECIPIENT}]"), "backup.recipients", [RECIPIENT]),
    (backup(f"s3: {{{ACCESS}, endpoint: 'https://S3.example.com/'}}"), "backup.s3.endpoint", "https://s3.example.com"),
    (backup("s3: {accessKeyId: 007, secretAccessKey: b}"), "backup.s3.accessKeyId", "007"),
    (schedule(" Mon..Fri  *:0/15 UTC"), "backup.schedule", "Mon..Fri *:0/15 UTC"),
]


@pytest.mark.parametrize(("text", "field", "expected"), NORMAL_FORMS, ids=[row[1] for row in NORMAL_FORMS])
def test_a_value_gets_its_normal_form_and_survives_being_recorded(read, text, field, expected):
    spec = read(text)
    dumped = spec.model_dump(mode="json")
    found = dumped
    for step in field.split("."):
        found = found[int(step) if step.isdigit() else step]
    assert found == expected
    assert ClusterSpec.model_validate(dumped) == spec
    assert ClusterSpec.model_validate(spec.model_dump(mode="json", exclude_unset=True)) == spec
    assert ClusterSpec.model_validate_json(spec.model_dump_json()) == spec
    assert read(json.dumps(dumped)) == spec
    SCHEMA.validate(dumped)
    SCHEMA.validate(YAML(typ="safe").load(text))


BAD_FIELDS = [
    (cluster(name="Prod"), "name", "DNS label"),
    (cluster(name="a" * 33), "name", "at most 32"),
    (cluster(name=""), "name", "missing"),
    (cluster(kubernetes="{version: 1.30}"), "kubernetes.version", "unquoted 1.30"),
    (cluster(kubernetes="{version: '1.34'}"), "kubernetes.version", "x.y.z"),
    (cluster(kubernetes="{}"), "kubernetes.version", "required"),
    (cluster(kubernetes="1.34.3"), "kubernetes", "Expected a mapping"),
    (second_host(name="W1"), "hosts[1].name", "lower-case"),
    (second_host(name="a." * 32 + "a"), "hosts[1].name", "at most 63"),
    (second_host(address="10.0.0.21/24"), "hosts[1].address", "not an IPv4 address"),
    (second_host(address="'fd00::1'"), "hosts[1].address", "IPv6 alone is not supported"),
    (second_host(roles="[]"), "hosts[1].roles", "no role"),
    (second_host(roles="worker"), "hosts[1].roles", "Expected a list"),
    (second_host(roles="[worker, boss]"), "hosts[1].roles[1]", "not a role"),
    (second_host("labels: {a/b/c: x}"), "hosts[1].labels.a/b/c", "key"),
    (second_host("labels: {a: x y}"), "hosts[1].labels.a", "value"),
    (second_host("taints: [a=b]"), "hosts[1].taints[0]", "no effect"),
    (second_host("taints: [a=b: NoSchedule]"), "hosts[1].taints[0]", "space after the colon"),
    (second_host("taints: ['a:Never']"), "hosts[1].taints[0].effect", "NoSchedule"),
    (second_host("taints: [{key: a, efect: NoExecute}]"), "hosts[1].taints[0].efect", "`effect`?"),
    (second_host("zone: ''"), "hosts[1].zone", "value"),
    (flags("a=b: c"), "etcd.extraArgs", "name of a flag"),
    (flags("a: {b: c}"), "etcd.extraArgs.a", "single value"),
    (flags("a: []"), "etcd.extraArgs.a", "null"),
    (flags("a: [b, null]"), "etcd.extraArgs.a[1]", "missing"),
    (cluster(etcd="{extraArgs: [--a=b]}"), "etcd.extraArgs", "Expected a mapping"),
    (cluster(etcd="{env: {1A: b}}"), "etcd.env", "environment variable"),
    (cluster(etcd="{env: {A: [b]}}"), "etcd.env.A", "single value"),
    (files("path: etc/a, content: x"), "etcd.files[0].path", "absolute"),
    (files("path: /etc//a, content: x"), "etcd.files[0].path", "absolute"),
    (files("path: /etc/a b, content: x"), "etcd.files[0].path", "absolute"),
    (files("path: /etc/a"), "etcd.files[0]", "neither"),
    (files("path: /etc/a, content: x, source: y"), "etcd.files[0]", "both"),
    (files("path: /etc/a, content: '', source: y"), "etcd.files[0]", "both"),
    (files("path: /etc/a, content: x, mode: rw"), "etcd.files[0].mode", "octal"),
    (kubernetes("apiServer: {port: 65536}"), "kubernetes.apiServer.port", "1 to 65535"),
    (kubernetes("apiServer: {port: true}"), "kubernetes.apiServer.port", "whole number"),
    (kubernetes("proxy: {enabled: maybe}"), "kubernetes.proxy.enabled", "true or false"),
    (kubernetes("kubelet: {config: [a]}"), "kubernetes.kubelet.config", "Expected a mapping"),
    (kubernetes("apiserver: {}"), "kubernetes.apiserver", "`apiServer`?"),
    (cluster(plugins="[]"), "plugins", "The fields here are: apiVersion"),
    (cluster(endpoint="{address: 10.0.0.10, routerId: 0}"), "endpoint.routerId", "1 to 255"),
    (cluster(endpoint="{address: 10.0.0.10, interface: 'a b'}"), "endpoint.interface", "interface name"),
    (cluster(endpoint="{address: 10.0.0.10, names: ['https://a']}"), "endpoint.names[0]", "DNS name"),
    (cluster(endpoint="{address: a.b, mode: dns}"), "endpoint.mode", "'vip', 'external' or 'local'"),
    (cluster(network="{pods: 'fd00::/48'}"), "network.pods", "IPv6 alone is not supported"),
    (cluster(network="{pods: 10.244.0.0}"), "network.pods", "prefix length"),
    (cluster(network="{nodePrefix: 32}"), "network.nodePrefix", "8 to 30"),
    (cluster(network="{mtu: 100}"), "network.mtu", "576"),
    (cluster(ssh="{user: -o}"), "ssh.user", "user name"),
    (cluster(ssh="{host: ops@cp1}"), "ssh.host", "own fields"),
    (cluster(upgrade="{strategy: rolling}"), "upgrade.strategy", "'in-place' or 'replace'"),
    (cluster(upgrade="{batchSize: 0}"), "upgrade.batchSize", "1 to 10000"),
    (cluster(upgrade="{drainTimeoutSeconds: 5m}"), "upgrade.drainTimeoutSeconds", "whole number"),
    (cluster(upgrade="{afterReady: ./a}"), "upgrade.afterReady", "Expected a list"),
    *((cluster(pki=f"{{leafLifetime: {time}}}"), "pki.leafLifetime", "90d") for time in ("90", "1y", "3M", "1.5h")),
    (cluster(etcd="{auxiliary: 2}"), "etcd.auxiliary", "true or false"),
    (external(""), "etcd.external.endpoints", "required"),
    (endpoints(), "etcd.external.endpoints", "empty"),
    (external("endpoints: 'http://e1'"), "etcd.external.endpoints", "Expected a list"),
    *(
        (endpoints(url), "etcd.external.endpoints[0]", "URL of one server")
        for url in ("e1:2379", "unix://e1", "http://e1/v3", "http://a:b@e1", "http://e1,http://e2", "http://e1 x")
    ),
    (endpoints("http://[fd00::1]:2379"), "etcd.external.endpoints[0]", "IPv6"),
    *((backup(f"to: '{to}'"), "backup.to", "neither") for to in ("backups", "~/b", "https://s3.example.com/b", "")),
    (backup("to: /a b"), "backup.to", "plain absolute path"),
    *((bucket(to), "backup.to", "name of a bucket") for to in ("s3://", "s3://Bucket/a", "s3://id:secret@bucket")),
    (bucket("s3://bucket//a"), "backup.to", "prefix"),
    *((backup(f"keep: {count}"), "backup.keep", "1 to 1000") for count in (0, 1001, "all")),
    *((schedule(event), "backup.schedule", "calendar event") for event in ("", "daily; id", "%h", "$X")),
    (schedule(r"daily\nUnit=x"), "backup.schedule", "one line"),
    (schedule("@daily"), "backup.schedule", "crontab"),
    (backup(f"recipients: {RECIPIENT}"), "backup.recipients", "Expected a list"),
    *((backup(f"recipients: [{key}]"), "backup.recipients[0]", "X25519") for key in (RECIPIENT[:-1], "ssh-dss AAAA")),
    (backup("recipients: [AGE-SECRET-KEY-1QQQ]"), "backup.recipients[0]", "age-keygen -y"),
    (backup("s3: {accessKeyId: a}"), "backup.s3.secretAccessKey", "required"),
    (backup("s3: {accessKeyId: a, secretAccessKey: ''}"), "backup.s3.secretAccessKey", "empty"),
    *(
        (backup(f"s3: {{secretAccessKey: b, accessKeyId: {{{where}}}}}"), "backup.s3.accessKeyId", "{env: NAME} or")
        for where in ("", "vault: a", "env: A, file: a")
    ),
    (backup("s3: {secretAccessKey: b, accessKeyId: {env: $A}}"), "backup.s3.accessKeyId", "without a '$'"),
    (backup(f"s3: {{{ACCESS}, endpoint: s3.example.com}}"), "backup.s3.endpoint", "https://"),
    (backup(f"s3: {{{ACCESS}, region: 'eu west'}}"), "backup.s3.region", "region"),
]

BEYOND_THE_SCHEMA = [
    (cluster(kubernetes="{version: 1.29.0}"), "kubernetes.version", "not supported"),
    (cluster(kubernetes="{version: 1.99.0}"), "kubernetes.version", "kubernetes.allowNewerMinor: true"),
    (cluster(kubernetes="{version: 2.0.0, allowNewerMinor: true}"), "kubernetes.version", "not supported"),
    (cluster(kubernetes="{version: 1.30.3, allowNewerMinor: true}"), "kubernetes.version", "not supported"),
    (cluster(etcd="{version: 3.99.0}"), "etcd.version", "etcd.allowNewerMinor: true"),
    (cluster(etcd="{version: 4.0.0, allowNewerMinor: true}"), "etcd.version", "not supported"),
    (second_host(address="10.0.0.021"), "hosts[1].address", "leading zeros"),
    (second_host(address="0.0.0.0"), "hosts[1].address", "unicast"),
    (cluster(endpoint="{address: api.example.com}"), "endpoint.address", "mode: external"),
    (cluster(endpoint="{address: 10.0.0.300, mode: external}"), "endpoint.address", "IPv4"),
    (cluster(network="{pods: 10.244.1.0/16}"), "network.pods", "10.244.0.0/16?"),
    (cluster(ssh=f"{{hostKey: {KEY[:-4]}}}"), "ssh.hostKey", "whole OpenSSH public key"),
    (cluster(ssh=f"{{hostKey: cp1 {KEY}}}"), "ssh.hostKey", "begins with"),
    (flags(r'a: "b\nc"'), "etcd.extraArgs.a", "control character"),
    (cluster(etcd=r'{env: {A: "b\tc"}}'), "etcd.env.A", "control character"),
    (files(r'path: /a, content: "\0"'), "etcd.files[0].content", "NUL"),
    (kubernetes(r'kubelet: {config: {a: ["\0"]}}'), "kubernetes.kubelet.config.a[0]", "NUL"),
    (kubernetes("kubelet: {config: {a: 1e999}}"), "kubernetes.kubelet.config.a", "finite"),
    (files("path: /etc/../run/a, content: x"), "etcd.files[0].path", "'..'"),
    (files("path: /etc/a, content: x, mode: 0649"), "etcd.files[0].mode", "octal"),
    (second_host(name="cp1"), "hosts[1].name", "hosts[0] is already named cp1"),
    (second_host(address="10.0.0.11"), "hosts[1].address", "host cp1"),
    (cluster(hosts="[{name: a, address: 10.0.0.1, roles: [etcd]}]"), "hosts", "role control-plane"),
    (cluster(hosts="[{name: a, address: 10.0.0.1, roles: [master]}]"), "hosts", "role etcd"),
    (second_host(roles="[master]"), "endpoint", "more than one control-plane node"),
    (cluster(endpoint="{address: 10.0.0.11}"), "endpoint.address", "host cp1"),
    (
        cluster(network="{services: 10.244.8.0/24}"),
        "network.services",
        "default pod range 10.244.0.0/16 and the service range 10.244.8.0/24",
    ),
    (cluster(network="{pods: 10.0.0.0/16}"), "network.pods", "10.0.0.0/16 with host cp1 (10.0.0.11)"),
    (second_host(address="10.100.0.1"), "hosts[1].address", "service range 10.96.0.0/12 with host w1"),
    (cluster(endpoint="{address: 10.244.0.9}"), "endpoint.address", "10.244.0.0/16 with the VIP"),
    (second_host(network="{pods: 10.244.0.0/24}"), "network.pods", "room for 1 of 2"),
    (cluster(network="{nodePrefix: 15}"), "network.nodePrefix", "room for 0 of 1"),
    (cluster(network="{services: 10.96.0.0/29}"), "network.services", "too small"),
    (cluster(network="{services: 10.96.0.0/11}"), "network.services", "too large"),
    *(
        (kubernetes(f"apiServer: {{port: {port}}}"), "kubernetes.apiServer.port", owner)
        for port, owner in ports.OWNERS.items()
    ),
    (cluster(endpoint="{address: 10.0.0.10, port: 7443}"), "endpoint.port", "taken"),
    (cluster(endpoint="{address: a.b, mode: external, routerId: 1}"), "endpoint.routerId", "no VIP"),
    (cluster(endpoint="{address: a.b, mode: external, interface: e}"), "endpoint.interface", "no VIP"),
    (second_host("labels: {a: b}", roles="[etcd]"), "hosts[1].labels", "no kubelet"),
    (second_host("taints: ['a:NoExecute']", roles="[etcd]"), "hosts[1].taints", "no kubelet"),
    (second_host("taints: ['a=b:NoExecute', {key: a, effect: NoExecute}]"), "hosts[1].taints[1]", "already"),
    (second_host("zone: a, labels: {topology.kubernetes.io/zone: b}"), "hosts[1].zone", "another zone"),
    (second_host(ssh="{host: gate}"), "ssh.host", "every host"),
    (flags("v: 1, --v: 2"), "etcd.extraArgs.--v", "already given"),
    (files("path: /a, content: x", "path: /a, content: y"), "etcd.files[1].path", "different content"),
    (files("path: /a, content: x", "path: /a, content: x, mode: 644"), "etcd.files[1].path", "mode"),
    (files("path: /a, content: x", "path: /a/b, content: x"), "etcd.files[1].path", "makes it a file"),
    (files("path: /etc/kubernetes, content: x"), "etcd.files[0].path", "is a folder"),
    *(
        (files(f"path: {folder}/a, content: x"), "etcd.files[0].path", f"inside {folder}")
        for folder in (
            *("/var/lib/keelwright", "/opt/keelwright", "/etc/keelwright", "/etc/kubernetes/pki"),
            *("/etc/systemd/system", "/run", "/var/run", "/proc", "/sys", "/dev"),
        )
    ),
    (lab(address="10.0.1.21"), "hosts[1].address", "outside the lab's network 10.0.0.0/24"),
    (lab(endpoint="{address: 10.0.1.10}"), "endpoint.address", "outside"),
    *((lab(address=f"10.0.0.{last}"), "hosts[1].address", ".3 to .254") for last in (0, 1, 2, 255)),
    (lab(more="ssh: {host: gate}"), "hosts[1].ssh.host", "Lab hosts"),
    (cluster(provider="{type: lab}").replace("10.0.0.", "192.0.2."), "hosts[0].address", "private"),
    (endpoints("http://e1", "http://e1:2379"), "etcd.external.endpoints[1]", "already"),
    (endpoints("http://e1", "https://e2"), "etcd.external.endpoints[1]", "one scheme"),
    (endpoints("http://e1:65536"), "etcd.external.endpoints[0]", "1 to 65535"),
    (endpoints("http://10.0.0.300"), "etcd.external.endpoints[0]", "IPv4"),
    (endpoints("https://e1"), "etcd.external.ca", "the CA"),
    (cluster(etcd="{external: {endpoints: ['http://e1']}}"), "hosts[0].roles", "host cp1 cannot have the role etcd"),
    (external().replace("external", "extrenal"), "etcd.extrenal", "`external`?"),
    (external(beside="auxiliary: true"), "etcd.auxiliary", "does not run"),
    (external(beside="extraArgs: {a: b}"), "etcd.extraArgs", "does not run"),
    (external(beside="volumes: [{hostPath: /srv/a}]"), "etcd.volumes", "does not run"),
    (external(beside="env: {A: b}"), "etcd.env", "does not run"),
    (external(beside="files: [{path: /a, content: x}]"), "etcd.files", "does not run"),
    (backup(f"to: 's3://bucket', s3: {{{ACCESS}}}"), "backup.recipients", "encrypted"),
    (backup(f"to: 's3://bucket', s3: {{{ACCESS}}}, recipients: []"), "backup.recipients", "encrypted"),
    (backup(f"to: 's3://bucket', recipients: [{RECIPIENT}]"), "backup.s3", "access key"),
    (bucket("s3://bucket/a/../b"), "backup.to", "prefix"),
    (backup("to: /run/backups"), "backup.to", "emptied at boot"),
    (backup("to: /var/lib/keelwright/etcd"), "backup.to", "Keelwright manages"),
    (
        backup(f"recipients: [{RECIPIENT[:4]}{RECIPIENT[4:54][::-1]}{RECIPIENT[54:]}]"),
        "backup.recipients[0]",
        "checksum",
    ),
    *((schedule(line), "backup.schedule", "crontab") for line in ("30 2 * * *", "*/5 * * * MON-FRI")),
    *((cluster(pki=f"{{leafLifetime: {time}}}"), "pki.leafLifetime", "1m to 3650d") for time in ("59s", "3651d")),
    (cluster(upgrade="{beforeDrain: [' ']}"), "upgrade.beforeDrain[0]", "empty"),
    (schedule("every day"), "backup.schedule", "systemd-analyze"),
    (schedule("02:30 Europe/Atlantis"), "backup.schedule", "time zone"),
    (schedule("24:00"), "backup.schedule", "bad hour"),
]
MISTAKES = BAD_FIELDS + BEYOND_THE_SCHEMA


@pytest.mark.parametrize(("text", "field", "words"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_one_mistake_gives_one_problem_with_its_field_cause_and_remedy(read, text, field, words):
    with pytest.raises(ClusterFileError) as raised:
        read(text)
    (problem,) = raised.value.problems
    assert problem.field == field
    assert words in f"{problem.message} {problem.remedy}"
    assert problem.remedy


@pytest.mark.parametrize("text", [row[0] for row in BAD_FIELDS], ids=[row[1] for row in BAD_FIELDS])
def test_the_schema_refuses_a_bad_field_too(text):
    assert not SCHEMA.is_valid(YAML(typ="safe").load(text))


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (second_host(roles="[master]", endpont="{address: 10.0.0.10}"), "endpont"),
        (second_host(address="10.244.0.1", network="{pod: 10.1.0.0/16}"), "network.pod"),
        (second_host(address="10.244.0.1", network="10.1.0.0/16"), "network"),
        (cluster(hosts="[{name: a, address: 10.0.0.1, roles: [mastr, etcd]}]"), "hosts[0].roles[0]"),
    ],
)
def test_a_broken_field_is_not_taken_for_an_absent_one(read, text, field):
    with pytest.raises(ClusterFileError) as raised:
        read(text)
    assert [problem.field for problem in raised.value.problems] == [field]


@pytest.mark.parametrize(
    ("pki", "seconds"), [("", 3650 * 86400), ("{leafLifetime: 1h30m}", 5400), ("{leafLifetime: 1m}", 60)]
)
def test_the_leaves_lifetime_in_seconds(read, pki, seconds):
    assert read(cluster(pki=pki)).pki.leaf_lifetime_seconds == seconds


def test_the_fields_that_count_as_set_are_those_that_were_written(read):
    spec = read(cluster(network="{nodePrefix: 24}", ssh=""))
    assert spec.model_fields_set == {"api_version", "kind", "name", "kubernetes", "hosts", "network"}
    assert spec.network.model_fields_set == {"node_prefix"}


def test_a_spec_made_in_code_follows_the_same_rules_and_keeps_its_secrets():
    data = YAML(typ="safe").load(files("path: /a, source: b"))
    data["etcd"] |= {"extraArgs": {"a": True, "b": 3}, "env": {"A": "hunter2"}}
    spec = ClusterSpec.model_validate(data)
    assert spec.etcd.extra_args == {"a": ("true",), "b": ("3",)}
    assert ClusterSpec.model_validate(spec.model_dump(mode="json")) == spec
    assert "hunter2" not in repr(spec)
    data["etcd"]["files"][0]["content"] = "hunter2"
    with pytest.raises(ValidationError, match="both") as raised:
        ClusterSpec.model_validate(data)
    assert "hunter2" not in str(raised.value)


def test_the_schema_is_valid_and_describes_every_field():
    jsonschema.Draft202012Validator.check_schema(SCHEMA.schema)
    for section in (SCHEMA.schema, *SCHEMA.schema["$defs"].values()):
        for name, field in section["properties"].items():
            assert field["description"], name


@pytest.mark.parametrize(
    ("sections", "field"),
    [
        ({"provider": "{image: debian13}"}, "provider.image"),
        ({"provider": "{type: lab, image: ubuntu}"}, "provider.image"),
        ({"verify": "{commands: ['  ']}"}, "verify.commands[0]"),
        ({"verify": "{timeoutSeconds: 0}"}, "verify.timeoutSeconds"),
    ],
)
def test_a_bad_image_or_check_is_named(tmp_path, sections, field):
    path = tmp_path / "cluster.yaml"
    path.write_text(cluster(**sections))
    with pytest.raises(ClusterFileError) as caught:
        load(path)
    assert [problem.field for problem in caught.value.problems] == [field]
