"""`hosts[].spare` in the cluster file."""

import json

import pytest

from keelwright.cluster.diagnosis.secrets import secrets_in, without_secrets
from keelwright.config import load
from keelwright.errors import ClusterFileError
from keelwright.model.field_changes import changed_fields
from keelwright.model.selection import Selection
from keelwright.model.spec.cluster import ClusterSpec

HEAD = "apiVersion: keelwright/v1\nkind: Cluster\nname: prod\nkubernetes: {version: 1.34.3}\nhosts:\n"
CP1 = "- {name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}\n"
SPARE = "- {name: cp0, address: 192.0.2.10, roles: [control-plane, etcd], spare: true}\n"


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "cluster.yaml").write_text("".join((HEAD, *lines)))
        return load(tmp_path / "cluster.yaml")

    return read


def test_a_spare_is_no_node_and_no_member_and_needs_no_endpoint(read):
    spec = read(SPARE, CP1, "- {name: 's[1-2]', address: 192.0.2.21, roles: [worker], spare: true}\n")
    assert spec.hosts == spec.control_planes == spec.etcd_hosts == spec.nodes == (spec.host_named("cp1"),)
    assert [each.name for each in spec.spares] == ["cp0", "s1", "s2"]
    assert [each.name for each in Selection(all=True).of(spec)] == ["cp0", "cp1", "s1", "s2"]
    assert ClusterSpec.model_validate_json(spec.model_dump_json()) == spec != read(CP1)


def test_a_plan_shows_a_spare_as_the_file_has_it(read):
    (change,) = changed_fields(read(CP1), read(CP1, SPARE))
    assert (change.path, change.kind, change.new["spare"]) == ("hosts[cp0]", "add", True)
    assert read(CP1.replace("}", ", spare: false}")) == read(CP1)


def test_a_spares_password_is_as_secret_as_a_hosts(read):
    spec = read(CP1, SPARE.replace("}", ", ssh: {sudoPassword: correct-horse}}"))
    assert "correct-horse" in secrets_in(spec).credentials
    assert "correct-horse" not in json.dumps(without_secrets(spec))


@pytest.mark.parametrize(
    ("lines", "line", "text"),
    [
        ((SPARE,), 5, "at least one host that is no spare"),
        ((CP1, SPARE.replace("true", "maybe")), 7, "hosts[1].spare"),
        ((CP1, SPARE.replace("2.10", "2.11")), 7, "already the address of host cp1"),
        ((CP1, SPARE, "provider: {type: aws}\n"), 7, "no use for a spare"),
        ((CP1, "spares: []\n"), 7, "spares"),
    ],
)
def test_mistakes(read, lines, line, text):
    with pytest.raises(ClusterFileError) as caught:
        read(*lines)
    assert line in {each.line for each in caught.value.problems if text in str(each)}, caught.value
