"""Which roles an inventory's hosts get from the words in their groups' names and from --role."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelwright.errors import InputError
from keelwright.importers.ansible import jumps
from keelwright.importers.ansible.inventory import InventoryHost
from keelwright.importers.ansible.roles import roles_of
from keelwright.importers.source import Findings, Value
from keelwright.model.yaml_loader import Node
from tests.contract.awkward import seeded


def placed(groups, *options):
    """`groups` reads like "a:masters,etcd b:workers c:". Returns each host's roles as initials, and the warnings."""
    pairs = (each.split(":") for each in groups.split())
    inventory = [InventoryHost(name, frozenset(filter(None, own.split(","))), {}, None) for name, own in pairs]
    roles = roles_of(inventory, options, Path("hosts"), findings := Findings())
    return " ".join(
        f"{name}:{''.join(sorted(role[0] for role in held))}" for name, held in roles.items()
    ), findings.warnings


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("kube_control_plane", "kube_node"),
        ("k3s-servers", "k3s-agents"),
        ("servers", "agents"),
        ("master", "node"),
        ("MasterNodes", "WorkerNodes"),
        ("kubemasters", "kubeworkers"),
        ("masternode", "workernode"),
        ("controllers", "minions"),
        ("cp", "compute"),
        ("eu_west_masters", "eu_west_workers2"),
        ("tag_role_control_plane", "tag_role_data_plane"),
        ("k8s.control-plane.nodes", "k8s_storage_nodes"),
    ],
)
def test_a_role_is_known_by_the_words_of_its_group(first, second):
    assert placed(f"a:{first} b:{second}") == ("a:c b:w", [])


@pytest.mark.parametrize(
    "group",
    [
        *("nfs_server", "web_servers", "servers", "jenkins_master", "billing_master", "zabbix_agents"),
        *("celery_workers", "node_exporter", "storage_nodes", "retired_workers", "broken_etcd"),
        *("ansible_controller", "non_masters", "masters_and_workers", "nodes"),
    ],
)
def test_a_group_of_something_else_gives_no_role_and_is_named(group):
    roles, (warning,) = placed(f"a:masters b:workers other:{group}")
    assert roles == "a:c b:w"
    assert ": other." in warning and f"--role {group}=worker" in warning


@pytest.mark.parametrize(
    ("groups", "roles"),
    [
        ("a:first_master b:other_masters c:workers d:gpu_workers e:gpu_nodes", "a:c b:c c:w d:w e:w"),
        ("a:masters,k8s_nodes,k8s_servers b:workers,k8s_nodes,k8s_servers", "a:c b:w"),
        ("a:kube_control_plane,kube_node b:etcd_servers", "a:cw b:e"),
        ("a:control_plane_etcd", "a:cew"),
    ],
)
def test_several_groups_add_up_but_one_of_every_machine_does_not(groups, roles):
    assert placed(groups) == (roles, [])


@pytest.mark.parametrize(
    ("options", "roles"),
    [
        (["disks=worker"], "a:c b:w c:w"),
        (["disks=Worker,etcd"], "a:c b:w c:ew"),
        (["c=none", "a=control-plane,worker"], "a:cw b:w"),
        (["disks=none", "workers=none"], "a:cw"),
        (["all=worker"], "a:cw b:w c:w"),
    ],
)
def test_the_option_maps_a_group_or_a_host(options, roles):
    assert placed("a:masters b:workers c:disks", *options) == (roles, [])


@pytest.mark.parametrize(
    ("option", "words"), [("disk=worker", "`disks`?"), ("disks", "NAME=ROLES"), ("disks=boss", "not a role")]
)
def test_a_wrong_mapping_is_named(option, words):
    with pytest.raises(InputError) as raised:
        placed("a:masters c:disks", option)
    assert words in f"{raised.value.message} {raised.value.remedy}"


def test_an_inventory_without_a_known_group_is_imported_by_following_the_error():
    with pytest.raises(InputError) as raised:
        placed("a:brains b:servers")
    assert "brains" in raised.value.message
    option = re.search(r"--role (\S+)", raised.value.remedy)[1].replace("NAME", "brains")
    assert placed("a:brains b:servers", option, "servers=worker") == ("a:c b:w", [])


@seeded(40)
@given(st.lists(st.sets(st.sampled_from(["workers", "etcd", "nodes", "site", "disks", "lb"]), max_size=3), max_size=5))
def test_every_host_has_a_role_or_is_named_with_an_option_that_gives_it_one(memberships):
    groups = "m:masters,site " + " ".join(f"h{number}:{','.join(own)}" for number, own in enumerate(memberships))
    roles, warnings = placed(groups)
    assert all(f"h{number}:" in roles or f"h{number}" in " ".join(warnings) for number in range(len(memberships)))
    options = []
    for _ in memberships:
        options += [re.search(r"--role (\S+=worker)", each)[1] for each in placed(groups, *options)[1]]
    assert len(placed(groups, *options)[0].split()) == len(memberships) + 1


def jump_of(options):
    value = Value(Node(1, options), "hosts", findings := Findings(), ("ansible_ssh_common_args",), is_optional=True)
    hops = jumps.from_options(InventoryHost("a", frozenset(), {"ansible_ssh_common_args": value}, None))
    return jumps.written(hops), " ".join(findings.left_out)


@pytest.mark.parametrize(
    ("options", "jump"),
    [
        ("-o ProxyJump=ops@gate.test:2222 -o StrictHostKeyChecking=no", "ops@gate.test:2222"),
        ("-Jone.test,[2001:db8::2]:22", "one.test,[2001:db8::2]:22"),
        ('-o ProxyCommand="ssh -W %h:%p -q -p 2222 -l ops gate.test"', "ops@gate.test:2222"),
        ("-o 'ProxyCommand ssh ops@gate.test nc %h %p'", "ops@gate.test"),
        ('-o ProxyCommand="ssh -i ~/gate -qW %h:%p gate.test"', [{"host": "gate.test", "identityFile": "~/gate"}]),
    ],
)
def test_a_jump_in_the_ssh_options_is_carried_over(options, jump):
    assert jump_of(options) == (jump, "")


@pytest.mark.parametrize(
    "options",
    [
        '-o ProxyCommand="sshpass -p hunter2 ssh -W %h:%p gate.test"',
        '-o ProxyCommand="ssh -W %h:%p gate.test; touch hunter2"',
        '-o ProxyCommand="ssh -J hunter2 -W %h:%p gate.test"',
        "-o 'hunter2",
        "-F hunter2",
    ],
)
def test_any_other_ssh_option_is_named_and_not_copied(options):
    jump, note = jump_of(options)
    assert not jump and "~/.ssh/config" in note and "hunter2" not in note
