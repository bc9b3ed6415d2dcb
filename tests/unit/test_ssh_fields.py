"""The section `ssh`: its spellings, and what of it is the operator's own."""

import json

import jsonschema
import pytest

from keelwright import config
from keelwright.config.schema import json_schema
from keelwright.errors import ClusterFileError
from keelwright.model.access import Access, access_to
from keelwright.plan.recording import resolved

CP1 = {"name": "cp1", "address": "192.0.2.11", "roles": ["control-plane", "etcd"]}
W1 = {"name": "w1", "address": "192.0.2.21", "roles": ["worker"]}


@pytest.fixture
def load(tmp_path):
    def loaded(ssh, *workers):
        written = {"apiVersion": "keelwright/v1", "kind": "Cluster", "name": "a", "kubernetes": {"version": "1.34.3"}}
        written |= {"ssh": ssh, "hosts": [CP1, *(W1 | {"ssh": each} for each in workers)]}
        (tmp_path / "cluster.yaml").write_text(json.dumps(written))
        spec = config.load(tmp_path / "cluster.yaml")
        jsonschema.validate(written, json_schema())
        return spec

    return loaded


@pytest.mark.parametrize(
    ("written", "hops"),
    [
        ("gate", [Access("gate")]),
        ("carol@corp.test@gate:2222", [Access("gate", 2222, "carol@corp.test")]),
        ("ssh://[2001:db8::1]:22", [Access("2001:db8::1", 22)]),
        ({"host": "gate", "user": "carol"}, [Access("gate", None, "carol")]),
        ("a, b:2", [Access("a"), Access("b", 2)]),
        (["a", {"host": "b", "port": 2}], [Access("a"), Access("b", 2)]),
        ("none", []),
    ],
)
def test_the_spellings_of_a_jump(load, written, hops):
    spec = load({"jump": "other"}, {"jump": written})
    assert [access_to(spec, host).jumps for host in spec.hosts] == [(Access("other"),), tuple(hops)]


@pytest.mark.parametrize(
    ("written", "output"),
    [
        ("gate -p 22", "not a jump host"),
        ("carol:hunter2@gate", "not a jump host"),
        ("-oProxyCommand", "not a host for SSH"),
        ("gate:0", "from 1 to 65535"),
        ({"user": "carol"}, "Add `host`"),
        ({"host": "gate", "identityfile": "k"}, "Did you mean `identityFile`"),
        (["gate"] * 9, "more than 8"),
    ],
)
def test_a_wrong_jump_is_explained(load, written, output):
    with pytest.raises(ClusterFileError, match=f"ssh.jump.*{output}") as raised:
        load({"jump": written})
    assert "hunter2" not in raised.value.message


@pytest.mark.parametrize("shape", [lambda hop: hop, lambda hop: ["first", hop]])
def test_a_jumps_key_is_relative_to_the_file(load, tmp_path, shape):
    spec = load({"jump": shape({"host": "gate", "identityFile": "keys/gate"})})
    assert spec.ssh.jump[-1].identity_file == str(tmp_path / "keys/gate")


def login(who, gate="gate"):
    jump = {"host": gate, "user": who, "identityFile": f"/{who}/gate"}
    return {"user": who, "identityFile": f"/{who}/key", "sudoPassword": f"{who}'s own", "jump": jump}


def test_who_logs_in_is_no_change_and_the_way_is_one(load):
    carol, dave = (resolved(load(login(who), login(who)), {}) for who in ("carol", "dave"))
    assert carol == dave
    assert carol.model_dump_json().count("carol") == 1
    assert carol != resolved(load(login("carol"), login("carol", "other")), {})
    assert "'s own" not in repr(spec := load(login("carol"))) + repr(access_to(spec, spec.hosts[0]))


def test_a_host_that_has_left_is_reached_its_recorded_way_with_this_operators_logins(load, monkeypatch):
    monkeypatch.setenv("MINE", "dave's own\n")
    left = resolved(load({}, login("carol") | {"port": 2222}), {}).hosts[1]
    access = access_to(load(login("dave") | {"sudoPassword": {"env": "MINE"}}), left)
    assert (access.port, access.user, access.second_user) == (2222, "carol", "dave")
    assert (access.identity_file, access.sudo_password) == ("/dave/key", "dave's own")
    assert access.jumps == (Access("gate", None, "dave", "/dave/gate"),)
