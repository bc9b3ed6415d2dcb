"""A cluster that nobody touches, and one that was bootstrapped with earlier defaults."""

from keelwright.model import services as named
from keelwright.plan.operations.rotate import lifetime_of
from tests.simulation.cluster_files import cluster
from tests.simulation.events import aged
from tests.simulation.scenarios import built, refusal, succeed

PLAIN = cluster("cp1 cp2:c")


def test_it_has_backups_and_serves_for_as_long_as_its_cas_last():
    world = built(PLAIN)
    aged(days=3640)(world)
    world.settle()
    assert world.api_servers == {"cp1", "cp2"}
    assert all(named.BACKUP in world[name].processes for name in ("cp1", "cp2"))


def test_the_former_lifetime_outlasts_a_repair_and_a_reboot_and_not_an_apply():
    def days():
        return lifetime_of(world["cp1"].record.record.keys).days

    world = built(cluster("cp1 cp2:c", pki={"leafLifetime": "365d"}))
    world["cp2"].stop(named.SCHEDULER)
    succeed(world, PLAIN)
    succeed(world, PLAIN, "reboot", hosts=("cp2",))
    assert days() == 365
    succeed(world, PLAIN, allow_outage=True)
    assert days() == 3650


def test_a_new_destination_that_would_get_the_keys_in_the_clear_is_refused():
    assert refusal(built(PLAIN), cluster("cp1 cp2:c", backup={"to": "/srv/b"})).code == "no-recipients"
