"""A stale file destroys nothing that the command does not name."""

import pytest

from keelwright.config.addon_files import read_addons
from keelwright.errors import RefusedError
from keelwright.model.steps import Plan, WriteRecord
from keelwright.plan import plan
from keelwright.plan.checks.consent import Consent, require_consent
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.operations.apply import ApplyRequest, desired_record
from keelwright.plan.operations.destroy import DestroyRequest
from keelwright.plan.operations.rollback import RollbackRequest
from tests.simulation.addon_operations import chart, with_addons
from tests.simulation.cluster_files import cluster, kubernetes
from tests.simulation.observer import gather_facts
from tests.simulation.operations import ONE, THREE
from tests.simulation.scenarios import built, succeed

CHART = with_addons([chart("db", "2.0.0")])
BACKUPS = {"to": "/srv/backups", "schedule": "hourly", "keep": 30, "unencrypted": True}


def small(**sections):
    return cluster("cp1 w1", **sections)


def consented(world, spec, consent, command="apply"):
    request = (
        ApplyRequest(spec, "run", addon_contents=read_addons(spec))
        if command == "apply"
        else RollbackRequest(spec, "run")
    )
    snapshot = gather_facts(world, spec)
    wanted = plan(request, snapshot)
    return require_consent(wanted, snapshot, consent, losses_of(request, wanted, snapshot))


LOSSES = {
    "an add-on": (CHART, with_addons(), "--allow-remove addon/db"),
    "a namespace": (CHART, with_addons([chart("db", "2.0.0", namespace="typo")]), "--allow-remove addon/db"),
    "a chart's version": (CHART, with_addons([chart("db", "2.0.0-rc.1")]), "--allow-downgrade addon/db"),
    "members": (THREE, cluster("cp1 cp2:c cp3:c w1"), "--allow-remove etcd/cp2 --allow-remove etcd/cp3"),
    "an API server": (THREE, cluster("cp1 cp2 cp3:ew w1"), "--allow-remove control-plane/cp3"),
    "DNS and a host": (
        ONE,
        cluster("cp1", network={"dns": {"enabled": False}}),
        "--allow-remove w1 --allow-remove dns",
    ),
    "kube-proxy": (
        ONE,
        small(kubernetes=kubernetes(proxy={"enabled": False, "replacedBy": "mine"})),
        "--allow-remove kube-proxy",
    ),
    "backups": (
        small(backup=BACKUPS),
        ONE,
        "--allow-remove backup/schedule --allow-remove backup/to --allow-remove backup/keep",
    ),
    "a patch": (ONE, small(kubernetes={"version": "1.34.0"}), "--allow-downgrade kubernetes"),
    "a runtime": (
        *(small(artifacts={"versions": {"runc": each}}) for each in ("1.4.3", "1.3.6")),
        "--allow-downgrade runc",
    ),
}


@pytest.mark.parametrize(("applied", "stale", "options"), LOSSES.values(), ids=LOSSES)
def test_a_loss_is_refused_until_it_is_named(applied, stale, options):
    world = built(applied)
    with pytest.raises(RefusedError) as refusal:
        consented(world, stale, Consent(frozenset({"other"}), outage=True))
    assert refusal.value.remedy == f"If that is meant, pass {options}."
    names = frozenset(options.split()[1::2])
    as_removal, as_downgrade = Consent(names, True), Consent(outage=True, downgrades=names)
    right, wrong = (as_removal, as_downgrade) if "remove" in options else (as_downgrade, as_removal)
    assert consented(world, stale, right).steps
    with pytest.raises(RefusedError):
        consented(world, stale, wrong)


@pytest.mark.parametrize(
    ("applied", "changed"),
    [
        pytest.param(THREE, cluster("cp1 cp2 cp3:c w1:we"), id="a member moves"),
        pytest.param(CHART, with_addons([chart("db", "10.0.0")]), id="a chart is upgraded"),
        pytest.param(with_addons([chart("db", bootstrapOnly=True)]), with_addons(), id="an add-on is only forgotten"),
    ],
)
def test_what_loses_nothing_needs_no_name(applied, changed):
    assert consented(built(applied), changed, Consent()).steps


def test_turning_the_default_backups_off_is_a_loss():
    snapshot, off = gather_facts(built(ONE), ONE), small(backup={"schedule": "never"})
    record = desired_record(ApplyRequest(off, "run"), snapshot.record.record)
    losses = losses_of(ApplyRequest(off, "run"), Plan.of([WriteRecord(reason="", record=record, holders=())]), snapshot)
    assert [loss.consent for loss in losses] == ["--allow-remove backup/schedule"]


def test_a_rollback_may_lower_a_version_but_must_name_what_it_uninstalls():
    world, newer = built(CHART), with_addons([chart("db", "3.0.0"), chart("new")])
    succeed(world, newer)
    with pytest.raises(RefusedError, match=r"^This would uninstall the add-on new\.$"):
        consented(world, newer, Consent(), "rollback")


@pytest.mark.parametrize("given", [None, "", "staging"])
def test_destroy_needs_the_name_of_the_cluster(given):
    snapshot = gather_facts(built(ONE), ONE)
    with pytest.raises(RefusedError, match="destroy the cluster prod"):
        plan(DestroyRequest(ONE, "run", name=given), snapshot)
    assert plan(DestroyRequest(ONE, "run", name="prod"), snapshot).steps
