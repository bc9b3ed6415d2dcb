"""A swap, an upgrade and damaged etcd members on a cluster that people use. Run with `-s` for the figures."""

import pytest

from keelwright.drill.lived_in_objects import LEDGER, NAME
from keelwright.drill.webhook import MARK
from tests.lab.harness import eventually, running_lab
from tests.lab.lived_in import lived_in

OLD, NEW = "1.33.4", "1.34.3"
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-lived-in", "--kubernetes", OLD) as lab:
        yield lab


@pytest.fixture(scope="module")
def problems(lab):
    with lived_in(lab) as problems:
        yield problems


def require_unnoticed(lab, problems):
    seen = lab.last_witnessed
    assert (seen["passed"], seen["failed"], seen["lost"], seen["unjudged"]) == (True, 0, 0, 0), seen["failures"]
    assert seen["routes"]["pod"]["calls"] > seen["command"]["seconds"]
    assert problems() == []
    kinds = "pods,deployments,daemonsets,jobs,services,poddisruptionbudgets,configmaps"
    eventually(lambda: not lab.get(kinds, "-l", "keelwright/witness")["items"], "the witness has left nothing")


def starts_in_the_ledger(lab):
    return lab.kubectl("exec", "-n", NAME, "ledger-0", "--", "cat", LEDGER).stdout.split()


def test_a_swap_of_the_vip_holder_and_etcd_leader_fails_no_request(lab, problems):
    departing = lab.make_holder_lead_etcd()
    lab.add_host("cp4", 100)
    lab.witnessed("lived-in swap", "apply", *lab.drop_hosts(departing))
    require_unnoticed(lab, problems)
    assert sorted(lab.members()) == sorted(lab.hosts("etcd"))


def test_a_minor_upgrade_fails_no_request_and_the_claim_keeps_its_data(lab, problems):
    before = starts_in_the_ledger(lab)
    with lab.editing() as spec:
        spec["kubernetes"]["version"] = NEW
    lab.witnessed("lived-in upgrade", "apply")
    require_unnoticed(lab, problems)
    assert {*lab.versions("kube-apiserver").values(), *lab.versions("kubelet").values()} == {NEW}
    after = starts_in_the_ledger(lab)
    assert (after[: len(before)], len(after) > len(before)) == (before, True)
    assert lab.get("pod", "-n", NAME, "ledger-0")["metadata"]["annotations"][MARK] == "true"


def test_a_drill_has_a_member_with_a_damaged_database_and_one_with_a_damaged_log_rebuilt(lab):
    """Last, since the drill puts its own webhook in place of the fixture's."""
    before = set(lab.members().values())
    choice = ("--operations", "scheduler-flag", "--faults", "damaged-database,damaged-wal")
    result = lab.json("drill", "--lived-in", "--rounds", "2", *choice, code=None)
    assert [each["problems"] for each in result["rounds"]] == [[], []]
    assert (result["passed"], result["faulted"]) == (True, 2)
    assert set(lab.members().values()) != before
    assert lab.get("mutatingwebhookconfigurations")["items"] == []
