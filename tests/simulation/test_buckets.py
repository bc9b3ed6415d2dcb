"""What changes on the hosts when the backup script or the bucket's settings do."""

import pytest
from pyrage import x25519

from keelwright.model.services import BACKUP
from keelwright.model.steps import Restart, Stop, WriteFiles
from keelwright.render.components.backup import CREDENTIALS, SCRIPT
from tests.simulation.cluster_files import cluster
from tests.simulation.end_state import check_matches
from tests.simulation.scenarios import built, succeed

BUCKET = {"to": "s3://bucket/prod", "recipients": [str(x25519.Identity.generate().to_public())]}
SPEC = cluster("cp1 cp2 cp3", backup=BUCKET | {"s3": {"accessKeyId": "id", "secretAccessKey": "secret"}})


def test_an_older_cluster_gets_the_new_script_and_nothing_else_happens():
    world, older = built(SPEC), dict.fromkeys((SCRIPT, CREDENTIALS), "of an earlier Keelwright")
    for machine in world.machines.values():
        machine.files = machine.files | older
        machine.change(BACKUP, loaded={**machine.unit(BACKUP).loaded, **older})
    outcome = succeed(world, SPEC)
    assert sorted(outcome.hosts_of(WriteFiles)) == ["cp1", "cp2", "cp3"]
    assert not any(isinstance(step, Restart | Stop) for step in outcome.steps)
    check_matches(world, SPEC)


@pytest.mark.parametrize("cloud", ["aws", "gce"])
def test_the_move_to_an_identity_replaces_the_key_and_restarts_nothing(cloud):
    world, keyless = built(SPEC), cluster("cp1 cp2 cp3", backup=BUCKET | {"s3": {"instanceIdentity": cloud}})
    with_key = world["cp1"].files[CREDENTIALS]
    assert not any(isinstance(step, Restart | Stop) for step in succeed(world, keyless).steps)
    assert all(machine.files[CREDENTIALS] != with_key for machine in world.machines.values())
    check_matches(world, keyless)
