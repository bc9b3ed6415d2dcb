"""`plan --out` and `apply --plan` in a modelled world. Each plan goes through its file's bytes."""

import asyncio
from random import Random

from keelwright.config.addon_files import read_addons
from keelwright.engine.facts import discover
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.planner import plan
from keelwright.plan.request import UpgradeOptions
from keelwright.plan.saved import document
from keelwright.plan.saved.approval import under
from keelwright.plan.saved.document import SavedPlan
from keelwright.plan.saved.saving import Workstation, saved_plan
from tests.simulation.cluster_files import bootstrap_keys
from tests.simulation.failures import require
from tests.simulation.observer import WorldObserver, gather_facts
from tests.simulation.run import Outcome, Run
from tests.simulation.scenarios import Operation, supply
from tests.simulation.world import World

WORKSTATION = Workstation("1.0.0", {}, lambda: "the key of this operator")
KILLED = (
    "change a flag",
    "swap the control-plane node that leads and holds the VIP",
    "upgrade by a minor",
    "create three control-plane nodes",
)
# What they restart or remove is known only once their first rounds are done.
NEED_TWO_PLANS = (
    "take over from kubeadm",
    "take over a single node from kubeadm",
    "take over from Kubespray",
    "take over one control-plane node from Kubespray",
    "take over from kubeadm beside an external etcd",
)


def saved_with_warnings(
    world: World, spec: ClusterSpec, workstation: Workstation = WORKSTATION, **options
) -> tuple[SavedPlan, list[str]]:
    supply(world, spec)
    world.runs += 1
    options |= {"keys": bootstrap_keys(spec), "addon_contents": read_addons(spec)}
    request, observer = ApplyRequest(spec, f"run-{world.runs}", "ann@ci", **options), WorldObserver(world, spec)

    async def observed():
        return [await observer.inspect(spec, await discover(observer, spec))]

    (snapshot,) = asyncio.run(observed())
    wanted = plan(request, snapshot)
    made, warnings = saved_plan(request, snapshot, wanted, losses_of(request, wanted, snapshot), (), workstation)
    return document.decode(document.encode(made), "saved.plan"), warnings


def saved(world: World, spec: ClusterSpec, workstation: Workstation = WORKSTATION, **options) -> SavedPlan:
    return saved_with_warnings(world, spec, workstation, **options)[0]


def applied_under(
    approved: SavedPlan,
    world: World,
    spec: ClusterSpec,
    seed: object = 0,
    on_progress=lambda _: None,
    workstation: Workstation = WORKSTATION,
    **options,
) -> Outcome:
    run = Run(world, seed, on_progress)
    return run.run(spec, operator="ann@ci", under=lambda request: under(approved, request, workstation), **options)


class SavedOperation:
    """An `apply` of the catalogue, with a saved plan in the place of all its consent."""

    def __init__(self, operation: Operation, seed: int = 0) -> None:
        self.operation, self.moments, self.end = operation, list[World](), operation.begin()
        options = {name: value for name, value in operation.options.items() if name != "allow_outage"}
        self._at_apply = {"upgrade": options.get("upgrade", UpgradeOptions())}
        self.plan = saved(self.end, operation.spec, **options)
        self.outcome = self._run(self.end, seed, lambda now: self.moments.append(now.copy()))

    def check_undisturbed(self) -> None:
        require(self.outcome.code == self.operation.ends, str(self.outcome))
        self.operation.check_end(self.end.copy())

    def resume(self, index: int) -> None:
        world = self.moments[index].copy()
        if Random(index).random() < 0.3:
            # The operator is slow, and a handover ends by itself.
            for machine in world.machines.values():
                machine.handover = None
        # A run that was killed after its last write has applied the plan.
        sealed = gather_facts(world, self.operation.spec).record
        was_over = sealed == gather_facts(self.end, self.operation.spec).record
        outcome = self._run(world, index)
        require(outcome.code == self.operation.ends or (was_over and outcome.code == "plan-applied"), str(outcome))
        self.operation.check_end(world)

    def _run(self, world: World, seed: int, on_progress=lambda _: None) -> Outcome:
        return applied_under(self.plan, world, self.operation.spec, seed, on_progress, **self._at_apply)
