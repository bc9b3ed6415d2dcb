"""Settings that cannot work together: `validate` refuses them, a file with them still loads, and each remedy works."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from keelwright.cli import app
from keelwright.config import load

FILE = """\
apiVersion: keelwright/v1
kind: Cluster
name: prod
hosts:
  - {name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}
  - {name: "w[1-3]", address: 192.0.2.21, roles: [worker]}
  - {name: g1, address: 192.0.2.31, roles: [worker], pool: big}
pools: [{name: big}]
kubernetes:
  version: 1.34.3
"""
METALLB = "\naddons: [{name: a, items: [{preset: metallb, addressPools: [{addresses: [192.0.2.64/28]}]}]}]"


def flags(written, component="apiServer"):
    return f"{component}: {{extraArgs: {{{written}}}}}"


def config(written):
    return f"kubelet: {{config: {{{written}}}}}"


PLUGINS, OFF = "enable-admission-plugins", "proxy: {enabled: false}"
SOFT = "evictionSoft: {memory.available: 1Gi}"
# What is wrong, words of the remedy, and the same once that has been followed.
CASES = {
    "no proxy": (OFF, "`network.cni: none`", OFF + "\nnetwork: {cni: none}"),
    "another proxy": (OFF, "proxy.replacedBy", "proxy: {enabled: false, replacedBy: kube-router}" + METALLB),
    "proxy mode": (flags("proxy-mode: userspace", "proxy"), "nftables", flags("proxy-mode: nftables", "proxy")),
    "arp": (
        flags("proxy-mode: ipvs", "proxy") + METALLB,
        "`ipvs-strict-arp: true`",
        flags("proxy-mode: ipvs, ipvs-strict-arp: true", "proxy") + METALLB,
    ),
    "pulls": (flags(f"{PLUGINS}: [Priority, AlwaysPullImages]"), "Remove AlwaysPull", flags(f"{PLUGINS}: Priority")),
    "old plugin": (flags(f"{PLUGINS}: 'Priority,PodSecurityPolicy'"), "Remove PodSec", flags(f"{PLUGINS}: Priority")),
    "no limits": (
        flags(f"{PLUGINS}: EventRateLimit"),
        "`admission-control-config-file`",
        flags(f"{PLUGINS}: EventRateLimit, admission-control-config-file: /srv/a"),
    ),
    "both lists": (
        flags("disable-admission-plugins: NodeRestriction"),
        f"`{PLUGINS}: null`",
        flags(f"disable-admission-plugins: NodeRestriction, {PLUGINS}: null"),
    ),
    "authorizers": (
        flags("authorization-config: /srv/a"),
        "`authorization-mode: null`",
        flags("authorization-config: /srv/a, authorization-mode: null"),
    ),
    "no webhook": (
        flags("authorization-mode: 'Node,RBAC,Webhook'"),
        "remove Webhook",
        flags("authorization-mode: 'Node,RBAC'"),
    ),
    "unused webhook": (
        flags("authorization-webhook-config-file: /srv/a"),
        "`authorization-mode: Node,RBAC,Webhook`",
        flags("authorization-webhook-config-file: /srv/a, authorization-mode: 'Node,RBAC,Webhook'"),
    ),
    "no node": (flags("authorization-mode: RBAC"), "Write Node,RBAC", flags("authorization-mode: 'Node,RBAC'")),
    "oidc": (flags("oidc-client-id: a"), "authentication.jwt", ""),
    "anonymous": (flags("anonymous-auth: false"), "Remove it", ""),
    "old flag": (flags("pod-eviction-timeout: 1m", "controllerManager"), "Remove it", ""),
    "old cloud": (flags("cloud-provider: aws", "kubelet"), "Remove it", ""),
    "soft": (
        config(SOFT),
        "`evictionSoftGracePeriod: {memory.available: 1m}`",
        config(SOFT + ", evictionSoftGracePeriod: {memory.available: 1m}"),
    ),
    "cgroup": (
        config("enforceNodeAllocatable: [pods, kube-reserved]"),
        "`kubeReservedCgroup`",
        config("enforceNodeAllocatable: [pods, kube-reserved], kubeReservedCgroup: /kube.slice"),
    ),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def validated(text):
    Path("cluster.yaml").write_text(text)
    return CliRunner().invoke(app, ["validate"], catch_exceptions=False)


@pytest.mark.parametrize(("wrong", "remedy", "right"), CASES.values(), ids=CASES)
def test_a_conflict_is_refused_at_its_line_and_its_remedy_works(wrong, remedy, right):
    result = validated(f"{FILE}  {wrong}\n")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 2 and line.startswith("cluster.yaml:11: kubernetes.") and remedy in line
    assert load(Path("cluster.yaml")).name == "prod"
    assert validated(f"{FILE}  {right}\n").exit_code == 0


@pytest.mark.parametrize(
    ("owner", "place"),
    [("{name: big", "8: pools[0]"), ("{name: g1", "7: hosts[2]"), ('{name: "w[1-3]"', "6: hosts[1]")],
)
def test_a_kubelets_conflict_is_told_once_where_it_is_written(owner, place):
    (line,) = validated(FILE.replace(owner, f"{owner}, {config(SOFT)}")).stderr.splitlines()
    assert line.startswith(f"cluster.yaml:{place}.kubelet.config.evictionSoft: ")


def test_a_flag_is_refused_only_from_the_release_that_dropped_it():
    text = f"{FILE}  {flags('cloud-provider: external')}\n"
    assert [validated(text.replace("1.34.3", each)).exit_code for each in ("1.32.3", "1.33.4")] == [0, 2]


def test_a_replacement_for_a_kube_proxy_that_runs_is_a_mistake():
    assert "still runs" in validated(FILE + "  proxy: {replacedBy: kube-router}\n").stderr
