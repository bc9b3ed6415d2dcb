"""The life of a cluster's resources, as the handlers drive it, with the run killed anywhere."""

import asyncio
import gc
import multiprocessing
from collections import Counter

from keelwright.model.access import Access
from keelwright.model.state.cloud_inventory import Backend
from tests.clouds.backing import host_key_of
from tests.clouds.stage import require_no_complaints, staged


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


OPERATIONS = {
    "create": lambda stage, old: stage.build(),
    "replace": lambda stage, old: _replace(stage, True, old),
    "discard": lambda stage, old: _replace(stage, False, old),
    "remove": lambda stage, old: _remove(stage),
    "destroy": lambda stage, old: stage.provider.clear(keep_disks=True),
}
_KEPT = {"replace": {"internal", "external", "disk"}, "discard": {"internal", "external"}, "destroy": {"disk"}}


def _prepare(stage, operation):
    if operation != "create":
        asyncio.run(stage.build())


def run_operation(stage, operation, kill_at=None, seed=None):
    """On a cloud that was prepared for it. Returns its calls, those that changed something, and what it left."""
    server, weather = stage.server, stage.weather
    old, began = server.of_host("cp1"), weather.now
    if seed is not None:
        weather.storm(seed)
    if kill_at:
        stage.killed(kill_at, lambda: OPERATIONS[operation](stage, old))
    asyncio.run(OPERATIONS[operation](stage, old))
    changes = [call - began for call in weather.changes if call > began]
    calls = weather.now - began
    weather.storm(0, lag=0, failure_rate=0)

    kinds, new = Counter(kind for kind, _ in server.inventory()), server.of_host("cp1")
    assert {kind for kind in old if old[kind] == new.get(kind)} == _KEPT.get(operation, set())
    if operation in ("create", "replace", "discard"):
        access = stage.locate()
        assert isinstance(access, Access) and access.host_key == host_key_of(new["instance"])
        assert stage.backing.formatted == [new["disk"]]
        assert stage.backing.routes == {"10.244.0.0/24": "10.0.0.11"}
        assert stage.backing.listeners == {("10.0.0.10", 6443): [("10.0.0.11", 6443)]}
    inventory = asyncio.run(stage.provider.inventory())
    return calls, changes, (kinds, set(new), inventory.machines, inventory.disks, inventory.resources)


def _require_all_can_be_deleted(stage):
    asyncio.run(stage.provider.clear(keep_disks=False))
    assert stage.server.inventory() == []


def _trial(stage, operation, kill_at, seed, calm):
    """It ends a process of its own, and so need not clean up."""
    stage.server.start()
    try:
        assert run_operation(stage, operation, kill_at, seed)[2] == calm
        if seed is None:
            _require_all_can_be_deleted(stage)
        require_no_complaints(stage.server)
    except Exception as error:
        error.add_note(f"The last calls: {stage.weather.calls[-12:]}. The stand-in: {stage.server.errors[:5]}")
        raise


def require_convergence(kind, operation, folder, choose):
    """`choose(calls, changes)` gives pairs of a call to be killed at and a storm's seed, or None for no storm."""
    with staged(kind, folder) as stage:
        stage.server.changes_only_by_calls = True
        stage.use(externalAddresses=True)
        _prepare(stage, operation)
        calls, changes, calm = run_operation(stage, operation)
        assert (operation != "destroy") or calm[0] == {"disks": 1}
        _require_all_can_be_deleted(stage)
        stage.server.forget_the_past()

        # To build the cloud takes more calls than most operations do, so each trial gets a forked copy of one.
        _prepare(stage, operation)
        trials = choose(calls, changes)
        with stage.server.paused():
            # Otherwise each copy's first full collection would touch, and so copy, all of its memory.
            gc.freeze()
            try:
                for kill_at, seed in trials:
                    copy = multiprocessing.get_context("fork").Process(
                        target=_trial, args=(stage, operation, kill_at, seed, calm), daemon=True
                    )
                    copy.start()
                    copy.join()
                    assert copy.exitcode == 0, f"killed at call {kill_at} of {calls}, in storm {seed}: see stderr"
            finally:
                gc.unfreeze()
        return len(trials)
