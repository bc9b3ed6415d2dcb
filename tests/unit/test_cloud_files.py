"""Cluster files for the clouds, and the pure parts of their providers."""

import re
from collections import Counter
from pathlib import Path

import pytest
from pyrage import x25519
from ruamel.yaml import YAML

from keelwright.config import load
from keelwright.errors import ClusterFileError
from keelwright.providers.cloud.creation import spread
from keelwright.providers.cloud.first_boot import host_key_in, report_in
from tests.clouds.backing import host_key_of
from tests.clouds.gce_catalog import ACCOUNT

EXAMPLE = re.search("```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/how-to/clouds.md").read_text(), re.DOTALL)[
    1
]
AWS = {"type": "aws", "region": "eu-central-1", "network": "vpc-0a", "image": "ami-0a", "project": None, "zones": None}


def named(*names):
    roles = ["control-plane", "etcd", "worker"]
    return [{"name": name, "address": f"10.0.0.2{index}", "roles": roles} for index, name in enumerate(names)]


def account(**fields):
    return {"serviceAccount": {"email": ACCOUNT, **fields}}


def loaded(tmp_path, provider=None, **sections):
    document = YAML(typ="safe").load(EXAMPLE) | sections
    settings = document["provider"] | (provider or {})
    document["provider"] = {key: value for key, value in settings.items() if value is not None}
    YAML(typ="safe").dump(document, tmp_path / "cluster.yaml")
    return load(tmp_path / "cluster.yaml")


def test_the_example_is_valid_and_so_is_its_twin_on_aws(tmp_path):
    assert loaded(tmp_path).provider.is_cloud
    assert loaded(tmp_path, AWS | {"allowFrom": ["192.0.2.7"]}).provider.allow_from == ("192.0.2.7/32",)


@pytest.mark.parametrize(
    ("provider", "sections", "field"),
    [
        ({"project": None}, {}, "provider.project"),
        ({"sshKeys": []}, {}, "provider.sshKeys"),
        ({"sshKeys": ["~/.ssh/id_ed25519.pub"]}, {}, "provider.sshKeys[0]"),
        ({"allowFrom": ["10.0.0.1/8"]}, {}, "provider.allowFrom[0]"),
        ({"image": "debian13"}, {}, "provider.image"),
        ({"region": "europe-west1-b"}, {}, "provider.region"),
        ({"zones": None}, {}, "provider.zones"),
        ({"zones": ["us-east1-b"]}, {}, "provider.zones[0]"),
        ({"zones": ["europe-west10-a"]}, {}, "provider.zones[0]"),
        ({"stateDiskSize": "20G"}, {}, "provider.stateDiskSize"),
        (AWS | {"zones": ["eu-central-1a"]}, {}, "provider.zones"),
        (AWS | {"diskType": "st1"}, {}, "provider.diskType"),
        (AWS | {"diskType": "standard", "rootDiskSize": 2000}, {}, "provider.rootDiskSize"),
        (AWS | {"diskType": "gp2", "diskIops": 3000}, {}, "provider.diskIops"),
        (AWS | {"diskType": "io1", "diskIops": 1001}, {}, "provider.diskIops"),
        (AWS | {"diskIops": 2999}, {}, "provider.diskIops"),
        (AWS | {"diskIops": "many"}, {}, "provider.diskIops"),
        (AWS | {"metadataHopLimit": 0}, {}, "provider.metadataHopLimit"),
        (AWS | {"instanceProfile": "nodes"}, {}, "provider.instanceProfile"),
        (AWS | {"instanceProfile": {"worker": "arn:aws:iam::1:x/y"}}, {}, "provider.instanceProfile.worker"),
        ({"instanceProfile": {"worker": "nodes"}}, {}, "provider.instanceProfile"),
        (AWS | {"network": "main"}, {}, "provider.network"),
        (AWS | {"osLogin": False}, {}, "provider.osLogin"),
        ({"serviceAccount": {"email": "ann@example.com"}}, {}, "provider.serviceAccount.email"),
        ({"serviceAccount": {"email": ACCOUNT, "scopes": []}}, {}, "provider.serviceAccount.scopes"),
        ({"serviceAccount": {"email": ACCOUNT, "scopes": ["a b"]}}, {}, "provider.serviceAccount.scopes[0]"),
        ({"serviceAccount": {"email": ACCOUNT, "roles": ["master"]}}, {}, "provider.serviceAccount.roles[0]"),
        ({"serviceAccount": ACCOUNT}, {}, "provider.serviceAccount"),
        ({"cloudController": "external"}, {"hosts": named("1st")}, "hosts[0].name"),
        ({"cloudController": "external"}, {"hosts": named("a.one", "a.two", "b")}, "hosts[1].name"),
        ({}, {"endpoint": {"address": "10.0.0.10"}}, "endpoint.mode"),
        ({}, {"endpoint": {"mode": "external", "address": "api.example.com"}}, "endpoint.address"),
        ({}, {"endpoint": {"mode": "external", "address": "10.0.0.11"}}, "endpoint.address"),
    ],
)
def test_a_mistake_is_named(tmp_path, provider, sections, field):
    with pytest.raises(ClusterFileError) as caught:
        loaded(tmp_path, provider, **sections)
    assert [problem.field for problem in caught.value.problems] == [field]


@pytest.mark.parametrize(
    ("cloud", "lacking", "remedy", "mended"),
    [
        ("aws", AWS, "instanceProfile.controlPlane", {"instanceProfile": {"controlPlane": "a"}}),
        ("aws", AWS | {"instanceProfile": {"worker": "a"}}, "controlPlane", {"instanceProfile": {"controlPlane": "a"}}),
        ("gce", {}, "`provider.serviceAccount`", account()),
        ("gce", account(roles=["worker"]), "Add control-plane", account(roles=["worker", "control-plane"])),
        ("gce", account(scopes=["compute"]), "devstorage.read_write", account(scopes=["devstorage.read_write"])),
    ],
)
def test_backups_need_the_identity_that_they_are_to_use(tmp_path, cloud, lacking, remedy, mended):
    recipients = [str(x25519.Identity.generate().to_public())]
    backup = {"to": "s3://ops/prod", "recipients": recipients, "s3": {"instanceIdentity": cloud}}
    with pytest.raises(ClusterFileError) as caught:
        loaded(tmp_path, lacking, backup=backup)
    (problem,) = caught.value.problems
    assert problem.field == "backup.s3.instanceIdentity" and remedy in problem.remedy
    assert loaded(tmp_path, lacking | mended, backup=backup).backup.s3.instance_identity == cloud


def test_a_clouds_settings_are_not_ignored_without_its_type(tmp_path):
    with pytest.raises(ClusterFileError) as caught:
        loaded(tmp_path, {"type": None})
    assert {"provider.region", "hosts[3].machineType"} <= {problem.field for problem in caught.value.problems}


def test_control_plane_nodes_are_spread_whatever_was_placed_first(tmp_path):
    hosts = loaded(tmp_path).hosts
    whole = spread(hosts, "abc", {})
    for placed in ({}, {"cp3": whole["cp3"]}, {"cp2": "a", "w1": "b"}):
        zones = spread(hosts[::-1], "abc", placed)
        assert zones.items() >= placed.items()
        assert Counter(zones[name] for name in ("cp1", "cp2", "cp3")) == Counter("abc")


def test_a_line_that_the_kernel_cut_in_two_is_passed_over():
    line = f"keelwright-boot: ready: {host_key_of('a')}.\r\n"
    assert report_in(f"{line[:60]}[ 9.1] eth0: up\r\n{line[60:]}") is None
    assert host_key_in(report_in(f"{line[:60]}\n[ 9.2] cloud-init[7]: {line}").key_label) == host_key_of("a")
