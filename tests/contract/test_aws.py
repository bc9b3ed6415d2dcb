"""Where AWS is stricter or slower than one would think, against its stand-in."""

import asyncio
import re
from pathlib import Path

import pytest

from keelwright.errors import InputError, KeelwrightError
from keelwright.execute.host.machine_checks import require_machines_can_be_made, require_replacements_can_be_made
from keelwright.model import steps
from keelwright.model.machines import wanted_build
from keelwright.model.state.cloud_inventory import Backend, Balancer, InstanceOption, Option, PodRoute
from tests.clouds.aws_rules import Image
from tests.clouds.aws_server import DELAY
from tests.clouds.stage import staged

run = asyncio.run
ENDPOINT = Balancer("10.0.0.10", 6443, 6443)
PAGE = Path(__file__).parents[2] / "docs/how-to/clouds.md"


@pytest.fixture
def stage(tmp_path):
    with staged("aws", tmp_path) as made:
        yield made


def failure(work, kind=KeelwrightError):
    with pytest.raises(kind) as caught:
        run(work)
    return caught.value


def documented():
    rows = re.findall(r"^\| `(ec2|elasticloadbalancing|iam):`[^|]*\|(.*)\|$", PAGE.read_text(), re.MULTILINE)
    return {f"{service}:{action}" for service, actions in rows for action in re.findall(r"`(\w+)`", actions)}


def replacement(stage, host_uid="of a host that answers"):
    host = stage.hosts["cp1"]
    deletion = steps.DeleteMachine(host="cp1", reason="", machine=host, keep_disk=True, host_uid=host_uid)
    creation = steps.CreateMachine(host="cp1", reason="", machine=host, settings=stage.spec.provider)
    return [deletion, creation]


def check_replacement(stage, **options):
    return require_replacements_can_be_made(stage.provider, replacement(stage, **options))


def balanced(stage):
    run(stage.create())
    run(stage.provider.arrange([ENDPOINT]))
    run(stage.provider.arrange(list(map(Backend, stage.hosts))))


def options(stage):
    return {(each.option, each.value) for each in run(stage.provider.inventory()).of_kind(InstanceOption)}


def test_the_documented_permissions_are_exactly_those_that_the_calls_need(stage):
    stage.server.policy = documented()
    stage.use("cp1", "cp2", externalAddresses=True)
    balanced(stage)
    rule, route = stage.resources()[0][0], PodRoute("cp1", "10.244.0.0/24")
    run(stage.provider.arrange([rule, route]))
    run(stage.provider.arrange([PodRoute("cp2", route.pods)], [rule]))
    run(check_replacement(stage))
    run(stage.provider.withdraw("cp1"))
    run(stage.provider.power_cycle(stage.hosts["cp1"]))
    for option, value in ((Option.PROFILE, "nodes"), (Option.PROFILE, "Masters"), (Option.HOP_LIMIT, "2")):
        run(stage.provider.arrange([InstanceOption("cp1", option, value)]))
    run(stage.provider.arrange(remove=[InstanceOption("cp1", Option.PROFILE, "Masters")]))
    run(stage.provider.clear(keep_disks=False))
    assert stage.server.needed == documented()

    # Then no call that the code can make has been left out above.
    source = "".join(each.read_text() for each in (PAGE.parents[2] / "src/keelwright/providers/aws").glob("*.py"))
    known = {name for client in stage.provider._api._account._clients.values() for name in actions_of(client)}
    assert known & set(re.findall(r'"(\w+)"', source)) == set(stage.weather.calls)


def actions_of(client):
    return client.meta.service_model.operation_names


def test_a_denial_names_the_permission_that_is_missing_and_not_the_call(stage):
    stage.server.policy = documented() - {"ec2:DescribeVpcs"}
    assert failure(stage.provider.arrange([ENDPOINT])).remedy.startswith("Allow ec2:DescribeVpcs.")


def test_a_control_plane_node_gets_no_new_connection_once_it_is_withdrawn_even_from_an_older_balancer(stage):
    stage.use("cp1", "cp2")
    balanced(stage)
    (group,) = stage.server.elb.target_groups.values()
    older_policy = documented() - {"elasticloadbalancing:DescribeTargetGroupAttributes"}
    for delay, policy, afterwards in ((None, None, 180), (30, None, 180), (30, older_policy, 180), (300, None, 300)):
        group.attributes[DELAY], stage.server.policy = str(delay or group.attributes[DELAY]), policy
        assert run(stage.provider.withdraw("cp1"))
        assert stage.backing.listeners["10.0.0.10", 6443] == [("10.0.0.75", 6443)]
        assert int(group.attributes[DELAY]) == afterwards
        run(stage.provider.arrange([Backend("cp1")]))


def test_a_deprecated_image_still_boots(stage):
    stage.server.catalog[stage.spec.provider.image].is_deprecated = True
    run(stage.create())
    run(check_replacement(stage))
    assert stage.locate().image == wanted_build(stage.spec.provider, stage.hosts["cp1"])


@pytest.mark.parametrize(
    ("settings", "iops"), [({"diskType": "io1"}, 1000), ({"diskType": "io2"}, 3000), ({"diskIops": 5000}, 5000)]
)
def test_volumes_get_the_iops_that_their_type_needs(stage, settings, iops):
    stage.use(**settings)
    run(stage.create())
    assert int(stage.server.ec2.volumes[stage.server.of_host("cp1")["disk"]].iops) == iops


def test_a_machine_that_cannot_be_made_is_refused_before_the_old_one_is_touched(stage):
    run(stage.create())
    before, image = stage.server.inventory(), stage.spec.provider.image
    for settings, described, told in (
        ({"image": "ami-09"}, Image(), "provider.image: eu-central-1 has no image ami-09"),
        ({}, Image(state="disabled"), "is disabled"),
        ({}, Image(architecture="x86_64_mac"), "is not a Linux image"),
        ({}, Image(size=50), "provider.rootDiskSize"),
        ({}, Image(has_ena=False), "ENA"),
        ({"machineType": "m6g.large"}, Image(), f"m6g.large is arm64, but the image {image} is x86_64"),
        ({"machineType": "m6g.large"}, Image("arm64", boot_mode="legacy-bios"), "cannot boot with legacy-bios"),
        ({"machineType": "m6i.huge"}, Image(), "has no instance type m6i.huge"),
        ({"machineType": "m4.large"}, Image(), "not built on Nitro"),
        ({"machineType": "dl2q.24xlarge"}, Image(), "is not offered in eu-central-1a"),
        ({"diskType": "pd-ssd"}, Image(), "provider.diskType"),
        ({"instanceProfile": {"controlPlane": "typo"}}, Image(), "(typo)"),
        ({"edit": lambda file: file["hosts"][0].update(address="10.0.0.63")}, Image(), "AWS reserves 10.0.0.63"),
    ):
        stage.server.catalog[image] = described
        stage.use(**settings)
        assert told in failure(check_replacement(stage), InputError).message
    stage.server.catalog[image] = Image("arm64", boot_mode="uefi")
    stage.use(machineType="m6g.large")
    run(check_replacement(stage))
    assert stage.server.inventory() == before


def test_a_check_that_is_denied_protects_a_working_machine_and_holds_up_no_repair(stage):
    run(stage.create())
    stage.use(instanceProfile={"controlPlane": "Masters"})
    for permission in ("ec2:DescribeInstanceTypes", "iam:PassRole"):
        stage.server.policy = documented() - {permission}
        assert permission in failure(check_replacement(stage)).remedy
        run(check_replacement(stage, host_uid=None))
        (warning,) = run(require_machines_can_be_made(stage.provider, replacement(stage), is_preview=True))
        assert permission in warning


def test_an_instance_is_made_with_its_options_and_they_change_while_it_runs(stage):
    stage.use(
        instanceProfile={"controlPlane": "Masters", "worker": "nodes"}, metadataHopLimit=2, cloudController="external"
    )
    run(stage.create())
    server, instance = stage.server, stage.server.of_host("cp1")["instance"]
    assert options(stage) == {(Option.PROFILE, "Masters"), (Option.HOP_LIMIT, "2"), (Option.CLUSTER_TAG, "owned")}
    assert server.ec2.tags[instance]["kubernetes.io/cluster/shop"] == "owned"

    stage.weather.storm(1)
    changed = [InstanceOption("cp1", Option.PROFILE, "nodes"), InstanceOption("cp1", Option.HOP_LIMIT, "3")]
    run(stage.provider.arrange(changed))
    assert (server.profile_of, server.hop_limit_of) == ({instance: "nodes"}, {instance: 3})
    assert (
        "spells Nodes as nodes"
        in failure(stage.provider.arrange([InstanceOption("cp1", Option.PROFILE, "Nodes")])).message
    )
    run(stage.provider.arrange(remove=[*changed, InstanceOption("cp1", Option.CLUSTER_TAG, "owned")]))
    assert options(stage) == set() and "kubernetes.io/cluster/shop" not in server.ec2.tags[instance]
    assert (server.profile_of, server.hop_limit_of) == ({instance: None}, {instance: 1})


def test_options_that_were_set_by_hand_are_not_ours_to_remove(stage):
    run(stage.create())
    instance = stage.server.of_host("cp1")["instance"]
    assert (stage.server.profile_of[instance], stage.server.hop_limit_of[instance]) == (None, 1)
    stage.server.profile_of[instance], stage.server.hop_limit_of[instance] = "nodes", 2
    assert options(stage) == set()
