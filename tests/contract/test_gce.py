"""What is particular to Compute Engine: its zones, its guest agent, its machine series and its policies."""

import asyncio
from dataclasses import replace

import pytest

from keelwright.errors import InputError, KeelwrightError
from keelwright.model import machines
from keelwright.model.access import Access
from keelwright.model.machines import NoAccess, wanted_build
from keelwright.model.state import cloud_inventory
from keelwright.model.state.cloud_inventory import Backend
from tests.clouds.gce_catalog import ACCOUNT, ARM_IMAGE, FAMILY, IMAGES, ROOT, ZONES, metadata_of
from tests.clouds.stage import staged
from tests.contract.test_clouds import failure, require_documented

run = asyncio.run
B, C, D = ZONES
THREE = ("cp1", "cp2", "cp3")


@pytest.fixture
def stage(tmp_path):
    with staged("gce", tmp_path) as made:
        yield made


def check(stage, *, keeps_disk=True):
    wanted = [machines.WantedMachine(host, stage.spec.provider, keeps_disk) for host in stage.spec.hosts]
    return stage.provider.check(wanted)


def on_first_host(**fields):
    return lambda document: document["hosts"][0].update(fields)


def as_released(stage, host):
    """Without what Keelwright 0.1.0 did not write."""
    metadata = stage.server.instance(host)["metadata"]
    metadata["items"] = [each for each in metadata["items"] if each["key"] in ("startup-script", "keelwright-image")]


@pytest.mark.parametrize("lists_partially", [True, False])
def test_an_outage_in_another_region_stops_nothing(stage, lists_partially):
    stage.server.silent_zones, stage.server.lists_partially = ["us-east1-b"], lists_partially
    run(stage.build())
    assert isinstance(stage.locate(), Access) and Backend("cp1") in run(stage.provider.inventory()).resources
    run(stage.provider.clear(keep_disks=False))
    assert stage.server.inventory() == []


@pytest.mark.parametrize("lists_partially", [True, False])
def test_a_machine_in_an_unreachable_zone_is_unknown_and_another_can_take_its_place(stage, lists_partially):
    stage.use("cp1", "cp2")
    run(stage.build())
    before = stage.server.of_host("cp1")
    stage.server.silent_zones, stage.server.lists_partially = [B], lists_partially
    stage.use("cp1", "cp2")
    assert isinstance(stage.locate("cp2"), Access)
    assert stage.locate("cp1") is NoAccess.UNKNOWN
    inventory = run(stage.provider.inventory())
    assert (inventory.unknown, inventory.unreachable_zones, set(inventory.instances)) == ({"cp1"}, {B}, {"cp2"})
    assert run(stage.provider.withdraw("cp2")) is False

    lost = stage.hosts["cp1"]
    for work in (stage.provider.create(lost, None), stage.provider.delete(lost, keep_disk=False)):
        assert B in failure(work).message
    assert B in failure(stage.provider.clear(keep_disks=True)).message
    assert B in failure(check(stage), InputError).message

    stage.use("cp2", "cp3", zones=[B, C])
    assert stage.locate("cp3") is NoAccess.ABSENT
    run(stage.create())
    run(stage.provider.arrange([Backend("cp3")]))
    assert stage.server.zone_of("cp3") == C and stage.server.of_host("cp1") == before
    assert len(stage.backing.listeners["10.0.0.10", 6443]) == 3


def test_a_zone_that_is_still_listed_and_answers_nothing_does_not_hide_the_other_backends(stage):
    stage.use("cp1", "cp2")
    run(stage.build())
    stage.server.failing_zones = [B]
    assert run(stage.provider.inventory()).of_kind(Backend) == {Backend("cp2")}
    stage.server.failing_zones = [B, C]
    assert "listNetworkEndpoints" in failure(stage.provider.inventory()).message


def test_a_disk_without_its_machine_is_unknown_too_even_in_a_zone_that_the_file_has_dropped(stage):
    run(stage.create())
    stage.server.terminate("cp1")
    before, stage.server.silent_zones = stage.server.inventory(), [B]
    stage.use(zones=[C, D])
    assert stage.locate() is NoAccess.UNKNOWN
    assert "state disk" in failure(stage.create()).message and stage.server.inventory() == before


def test_a_creation_that_stops_during_an_outage_goes_on_in_a_zone_that_answers(stage):
    stage.server.silent_zones, stage.weather.refusals = [B], {"disks.insert": "quota"}
    assert failure(stage.create()).code == "quota" and stage.server.of_host("cp1").keys() == {"internal"}
    stage.weather.refusals = {}
    stage.use()
    assert stage.locate() is NoAccess.ABSENT
    run(stage.create())
    assert stage.server.zone_of("cp1") == C


def test_a_host_elsewhere_is_replaced_with_a_blank_disk_during_an_outage(stage):
    run(stage.create())
    before, stage.server.silent_zones = stage.server.of_host("cp1"), [D]
    stage.use()
    run(stage.provider.delete(stage.hosts["cp1"], keep_disk=False))
    run(stage.create())
    assert stage.server.of_host("cp1")["disk"] != before["disk"]


def test_disks_that_cannot_be_listed_are_not_reported_as_deleted(stage):
    run(stage.create())
    run(stage.provider.clear(keep_disks=True))
    stage.server.silent_zones = [B]
    assert "state disks may be left" in failure(stage.provider.clear(keep_disks=False)).message


@pytest.mark.parametrize("inherited", [{"ssh-keys": "intern:ssh-ed25519 AAAA"}, {"enable-oslogin": "TRUE"}])
def test_the_projects_logins_reach_no_new_machine_and_are_taken_off_an_old_one(stage, inherited):
    stage.server.project_metadata = inherited
    run(stage.create())
    assert not stage.server.ways_in("cp1")
    blocks = run(stage.provider.inventory()).of_kind(cloud_inventory.Metadata)

    as_released(stage, "cp1")
    stage.server.instance("cp1")["metadata"]["items"].append({"key": "team", "value": "shop"})
    before, access = stage.server.of_host("cp1"), stage.locate()
    assert stage.server.ways_in("cp1") and not run(stage.provider.inventory()).of_kind(cloud_inventory.Metadata)
    assert access.image == wanted_build(stage.spec.provider, stage.hosts["cp1"]) == f"{IMAGES[0]} on e2-standard-2"
    run(stage.provider.arrange(list(blocks)))
    assert not stage.server.ways_in("cp1") and metadata_of(stage.server.instance("cp1"))["team"] == "shop"
    assert (stage.server.of_host("cp1"), stage.locate()) == (before, access)
    run(stage.provider.arrange(remove=list(blocks)))
    assert stage.server.ways_in("cp1")
    require_documented(stage)


@pytest.mark.parametrize(
    "settings", [{"projectSshKeys": True}, {"edit": lambda document: document.update(ssh={"user": "intern"})}]
)
def test_a_login_that_the_file_relies_on_stays(stage, settings):
    stage.server.project_metadata = {"ssh-keys": "intern:ssh-ed25519 AAAA"}
    stage.use(**settings)
    run(stage.create())
    assert stage.server.ways_in("cp1") == {"intern"}


def test_a_policy_that_requires_os_login_does_not_stop_a_creation(stage):
    stage.server.constraints = {"requireOsLogin"}
    run(stage.create())
    assert metadata_of(stage.server.instance("cp1"))["block-project-ssh-keys"] == "TRUE"
    block = cloud_inventory.Metadata("cp1", "enable-oslogin", "FALSE")
    assert "provider.osLogin: true" in failure(stage.provider.arrange([block])).remedy


def test_an_organisation_policy_is_named_and_not_waited_for(stage):
    stage.server.constraints = {"vmCanIpForward"}
    error = failure(stage.create())
    assert stage.weather.calls.count("instances.insert") == 1
    assert error.code == "permission" and "vmCanIpForward" in error.message


@pytest.mark.parametrize(
    ("machine_type", "image", "disk_type"),
    [
        ("n4-standard-2", FAMILY, "hyperdisk-balanced"),
        ("c4a-standard-2", ARM_IMAGE, "hyperdisk-balanced"),
        ("g2-standard-4", FAMILY, "pd-ssd"),
    ],
)
def test_each_series_gets_what_it_needs(stage, machine_type, image, disk_type):
    stage.use(image=image, edit=on_first_host(machineType=machine_type))
    run(stage.create())
    (disk,) = (each for each in stage.server.things.values() if "-state-" in each["name"])
    assert disk["type"].endswith(f"/{disk_type}")
    run(check(stage))
    require_documented(stage)


def test_a_machine_that_cannot_be_made_is_refused_while_the_old_one_runs(stage):
    stage.use(*THREE)
    run(stage.create())
    server, began = stage.server, len(stage.weather.changes)
    server.offered[IMAGES[1]]["deprecated"] = {"state": "OBSOLETE", "replacement": FAMILY}
    server.offered[FAMILY]["diskSizeGb"], server.quotas["CPUS"] = "50", 12
    for settings, told in (
        ({"image": IMAGES[0] + "9"}, "provider.image: GCE has no"),
        ({"image": "global/images/own"}, "provider.image: GCE has no global/images/own"),
        ({"image": IMAGES[1]}, f"is OBSOLETE, and no machine can be made from it. Write its successor, {FAMILY}."),
        ({"image": ARM_IMAGE}, "e2-standard-2 is X86_64, and provider.image is for ARM64"),
        ({"image": FAMILY}, "provider.rootDiskSize"),
        ({"machineType": "e2-huge"}, f"provider.machineType: {B} has no machine type e2-huge"),
        ({"machineType": "t2a-standard-2", "image": ARM_IMAGE}, f"{D} has no machine type"),
        ({"machineType": "n4-standard-2"}, "n4-standard-2 cannot attach the state disk"),
        ({"edit": on_first_host(machineType="n4-standard-2")}, "cp1: machineType: n4-standard-2 cannot attach"),
        ({"diskType": "hyperdisk-balanced"}, "e2-standard-2, which cannot boot from hyperdisk-balanced"),
        ({"diskType": "pd-fast"}, "has no disk type pd-fast"),
        ({"machineType": "e2-standard-8"}, "need 18 more of the quota CPUS in europe-west1, and 6 of 12 are left"),
        ({"serviceAccount": {"email": f"no-{ACCOUNT}"}}, "does not exist, or you lack iam.serviceAccounts.actAs"),
    ):
        stage.use(*THREE, **settings)
        error = failure(check(stage), InputError)
        assert told in f"{error.message} {error.remedy}"

    server.offered[IMAGES[1]]["deprecated"]["state"] = "DEPRECATED"
    stage.use(*THREE, image=IMAGES[1], machineType="e2-standard-4", serviceAccount={"email": ACCOUNT})
    asked = stage.weather.now
    run(check(stage))
    assert stage.weather.calls[asked:].count("images.get") == 1
    stage.use(*THREE, machineType="n4-standard-2")
    run(check(stage, keeps_disk=False))
    server.instance("cp2")["deletionProtection"] = True
    assert "protected against deletion" in failure(check(stage, keeps_disk=False), InputError).message
    assert len(stage.weather.changes) == began
    require_documented(stage)


def test_a_check_that_is_denied_does_not_pass_and_a_creation_does_not_need_it(stage):
    stage.weather.refusals = dict.fromkeys(("machineTypes.get", "diskTypes.get", "images.get", "regions.get"), "denied")
    run(stage.create())
    error = failure(check(stage))
    assert error.code == "permission" and not isinstance(error, InputError)


def test_another_zone_can_be_chosen_when_one_is_sold_out(stage):
    stage.server.sold_out_zones = {B}
    assert "another machine type or zone" in failure(stage.create()).remedy
    stage.use(edit=on_first_host(zone=C))
    run(stage.create())
    before, stage.server.sold_out_zones = stage.server.of_host("cp1")["disk"], {C}
    stage.server.terminate("cp1")
    failure(stage.create())
    assert stage.server.of_host("cp1")["disk"] == before


def test_a_backend_that_a_killed_run_left_draining_is_put_back(stage):
    stage.use("cp1", "cp2")
    run(stage.build())
    stage.server.calls_to_drain = 10**6
    with pytest.raises(KeelwrightError):
        run(stage.provider.withdraw("cp1"))
    assert run(stage.provider.inventory()).of_kind(Backend) == {Backend("cp2")}
    assert run(stage.provider.withdraw("cp2")) is False
    stage.server.inventory()
    run(stage.provider.arrange([Backend("cp1")]))
    assert len(stage.backing.listeners["10.0.0.10", 6443]) == 2


def test_only_the_hosts_of_its_roles_get_the_service_account_and_a_change_replaces_them(stage):
    def with_worker(document):
        document["hosts"][1]["roles"] = ["worker"]

    def outdated():
        settings = stage.spec.provider
        return [name for name, host in stage.hosts.items() if stage.locate(name).image != wanted_build(settings, host)]

    stage.use("cp1", "cp2", edit=with_worker, serviceAccount={"email": ACCOUNT})
    run(stage.create())
    control_plane, worker = map(stage.server.instance, stage.hosts)
    everything = "https://www.googleapis.com/auth/cloud-platform"
    assert control_plane["serviceAccounts"] == [{"email": ACCOUNT, "scopes": [everything]}]
    assert "serviceAccounts" not in worker
    worker["serviceAccounts"] = [{"email": f"by-hand-{ACCOUNT}"}]
    for account, names in (
        ({"email": ACCOUNT, "scopes": [everything]}, []),
        ({"email": ACCOUNT, "scopes": ["compute"]}, ["cp1"]),
        ({"email": ACCOUNT, "roles": ["control-plane", "worker"]}, ["cp2"]),
        (None, ["cp1"]),
    ):
        stage.use("cp1", "cp2", edit=with_worker, serviceAccount=account)
        assert outdated() == names


def test_for_the_cloud_controller_an_instance_is_named_as_its_node(stage):
    run(stage.build())
    disk, old = stage.server.of_host("cp1")["disk"], run(stage.provider.inventory()).instances["cp1"]
    stage.use(cloudController="external")
    host, taken = stage.hosts["cp1"], f"{ROOT}/zones/{B}/instances/cp1"
    assert stage.locate().image != wanted_build(stage.spec.provider, host)
    stage.server.things[taken] = {"name": "cp1", "id": "0", "status": "TERMINATED", "selfLink": taken, "zone": B}
    assert "has another of that name" in failure(check(stage), InputError).message
    del stage.server.things[taken]

    run(check(stage))
    run(stage.provider.delete(host, keep_disk=True))
    run(stage.build())
    assert run(stage.provider.inventory()).instances == {"cp1": replace(old, id="cp1")}
    assert stage.locate().image == wanted_build(stage.spec.provider, host)
    assert stage.server.of_host("cp1")["disk"] == disk
    assert "keelwright-shop" in stage.server.instance("cp1")["tags"]["items"]
    stage.use()
    run(stage.provider.clear(keep_disks=False))
    assert stage.server.inventory() == []
