"""The simulation objects to plans that break the skew, or the trust between processes."""

from dataclasses import replace

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.steps import upgrade as upgrade_steps
from tests.simulation.catalogue import BY_NAME
from tests.simulation.failures import BrokenInvariantError
from tests.simulation.operations import THREE
from tests.simulation.scenarios import built
from tests.simulation.unsafe_plans import force, tamper, without
from tests.simulation.upgrades import BEFORE_COMMIT, BEHIND, NEW, WITH_OLD_ETCD, running


def restart_of(name, host, component, turn=-1):
    """One of an undisturbed run's own, to be taken out of its order."""
    done = BY_NAME[name].told(0).outcome.steps
    restarts = [step for step in done if type(step) is steps.Restart and step.key.endswith(f"/{component}")]
    restart = [step for step in restarts if step.host == host][turn]
    everything = replace(restart.rewrite, write=restart.rewrite.service.files)
    return replace(restart, rewrite=everything, after=frozenset())


def force_restart(world, spec, restart):
    world[restart.host].artifacts |= set(restart.rewrite.service.artifacts)
    force(world, spec, restart)


@pytest.mark.parametrize(
    ("start", "name", "component", "error_text"),
    [
        (BEHIND, "upgrade by a minor", named.SCHEDULER, "skew: kube-scheduler on cp1"),
        (BEHIND, "upgrade by a minor", named.PROXY, "skew: kube-proxy on cp1"),
        (BEHIND, "upgrade by a minor", named.KUBELET, "is not drained"),
        (THREE, "rotate ca", named.KUBELET, "does not trust"),
        (THREE, "rotate service-account-key", named.CONTROLLER_MANAGER, "rejects the tokens of kube-controller"),
        (THREE, "rotate encryption-key", named.API_SERVER, "lacks the key that"),
    ],
)
def test_a_component_that_goes_ahead_of_the_others_is_caught(start, name, component, error_text):
    with pytest.raises(BrokenInvariantError, match=error_text):
        force_restart(built(start), start, restart_of(name, "cp1", component))


def test_an_api_server_that_skips_a_minor_is_caught():
    start = running("1.31.4")
    with pytest.raises(BrokenInvariantError, match="skew"):
        force_restart(built(start), start, restart_of("upgrade by a minor", "cp1", named.API_SERVER))


def test_an_old_api_server_on_newer_data_is_caught():
    world = built(BEHIND)
    force_restart(world, BEHIND, restart_of("upgrade by a minor", "cp1", named.API_SERVER, turn=0))
    world.store.contents = world.store.contents._replace(form=34)
    with pytest.raises(BrokenInvariantError, match=r"on data that 1\.34 wrote"):
        force_restart(world, BEHIND, restart_of("upgrade by a minor", "cp2", named.API_SERVER, turn=0))


def test_going_back_to_an_etcd_that_all_members_have_left_is_caught():
    world = BY_NAME["upgrade etcd by a minor"].told(0).end.copy()
    restart = restart_of("roll back an upgrade of etcd after its canary", "cp1", named.ETCD)
    with pytest.raises(BrokenInvariantError, match=r"etcd 3\.4 on data of 3\.5"):
        force_restart(world, WITH_OLD_ETCD, restart)


def test_dropping_a_key_that_secrets_are_still_under_is_caught():
    with pytest.raises(BrokenInvariantError, match="cannot decrypt"):
        tamper(BY_NAME["rotate encryption-key"], step=without(upgrade_steps.RewriteSecrets))


def test_deleting_a_program_that_runs_is_caught():
    unsafe = upgrade_steps.PruneBinaries(host="w1", reason="", artifacts=(Artifact(named.KUBELET, NEW),))
    with pytest.raises(BrokenInvariantError, match="program that runs"):
        force(built(THREE), THREE, unsafe)


def test_an_idle_scheduler_that_does_not_lead_passes_the_canarys_gate():
    upgrade = BY_NAME["upgrade to a scheduler that is idle"]

    def led_from_elsewhere(world):
        world.leases = {**world.leases, named.SCHEDULER: "cp2"}
        upgrade.first(world)

    operation = replace(upgrade, first=led_from_elsewhere, options=BEFORE_COMMIT)
    assert operation.begin().leases[named.SCHEDULER] != "cp1"
    assert tamper(operation, step=without(upgrade_steps.TakeLead)).code == "paused"
