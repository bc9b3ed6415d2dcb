"""The life of a cluster's resources, as the handlers drive it, with the run killed anywhere."""

import asyncio
from collections import Counter

from keelwright.model.access import Access
from keelwright.model.state.cloud_inventory import Backend
from tests.clouds.backing import host_key_of
from tests.clouds.stage import staged


async def _replace(stage, keep_disk, old):
    """A run that finds the new machine there does not begin again."""
    if stage.server.of_host("cp1").get("instance") == old["instance"] or (
        not keep_disk and stage.server.of_host("cp1").get("disk") == old["disk"]
    ):
        await stage.provider.delete(stage.hosts["cp1"], keep_disk=keep_disk)
    await stage.provider.create(stage.hosts["cp1"], None)
    await stage.provider.arrange([Backend("cp1")])


async def _remove(stage):
    await stage.provider.delete(stage.hosts["cp1"], keep_disk=False)
    await stage.provider.release("cp1")


COURSES = {
    "create": lambda stage, old: stage.build(),
    "replace": lambda stage, old: _replace(stage, True, old),
    "discard": lambda stage, old: _replace(stage, False, old),
    "remove": lambda stage, old: _remove(stage),
    "destroy": lambda stage, old: stage.provider.clear(keep_disks=True),
}
_KEPT = {"replace": {"internal", "external", "disk"}, "discard": {"internal", "external"}, "destroy": {"disk"}}


def run_course(stage, course, kill_at=None, seed=None):
    """On a cloud that holds nothing, and that is left so. Returns the calls that it took, and what there was."""
    server, weather = stage.server, stage.weather
    if course != "create":
        asyncio.run(stage.build())
    old, began = server.of_host("cp1"), weather.now
    if seed is not None:
        weather.storm(seed)
    if kill_at:
        stage.killed(kill_at, lambda: COURSES[course](stage, old))
    asyncio.run(COURSES[course](stage, old))
    changes = [call - began for call in weather.changes if call > began]
    calls = weather.now - began
    weather.storm(0, lag=0, failure_rate=0)

    census, new = Counter(kind for kind, _ in server.census()), server.of_host("cp1")
    assert {kind for kind in old if old[kind] == new.get(kind)} == _KEPT.get(course, set())
    if course in ("create", "replace", "discard"):
        access = stage.locate()
        assert isinstance(access, Access) and access.host_key == host_key_of(new["instance"])
        assert stage.backing.formatted == [new["disk"]]
        assert stage.backing.routes == {"10.244.0.0/24": "10.0.0.11"}
        assert stage.backing.listeners == {("10.0.0.10", 6443): [("10.0.0.11", 6443)]}
    asyncio.run(stage.provider.clear(keep_disks=False))
    assert server.census() == []
    server.forget_the_past()
    return calls, changes, census


def require_convergence(kind, course, folder, choose):
    """`choose(calls, changes)` gives pairs of a call to be killed at and a storm's seed, or None for no storm."""
    with staged(kind, folder) as stage:
        stage.use(externalAddresses=True)
        calls, changes, calm = run_course(stage, course)
        assert (course != "destroy") or calm == {"disks": 1}
        trials = choose(calls, changes)
        for kill_at, seed in trials:
            try:
                assert run_course(stage, course, kill_at, seed)[2] == calm
            except Exception as error:
                error.add_note(f"killed at call {kill_at} of {calls}, in storm {seed}: {stage.weather.calls[-12:]}")
                raise
        return len(trials)
