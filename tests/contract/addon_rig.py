"""The add-ons' planner and steps on a real API server, with a real sshd as the control-plane node that runs helm."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from keelwright.artifacts import cache_for
from keelwright.clients.kube import ApiError
from keelwright.config.addon_files import read_addons
from keelwright.engine.review import addon_removals
from keelwright.engine.rounds import run_round
from keelwright.execute import Context, execute, fetch_artifacts
from keelwright.fleet import Fleet
from keelwright.hoststate.lock import Lock
from keelwright.model.state.kube import KubeState
from keelwright.model.state.record import seal
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Plan
from keelwright.observe.addons import observe_addons
from keelwright.observe.diffs.addons import addon_changes
from keelwright.observe.diffs.files import file_changes
from keelwright.observe.status.addons import addon_findings
from keelwright.plan.context import PlanContext
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.operations.rollback import RollbackRequest
from keelwright.plan.phases.addons import AddonWork
from keelwright.plan.recording import resolved
from tests.contract.bare_processes import HOST
from tests.unit import samples
from tests.unit.addon_samples import spec_with


class Rig:
    """Each call is a run of its own, with a new connection and a new lock."""

    def __init__(self, host, port, folder, namespace, helm):
        self.host, self.folder, self.namespace, self._helm = host, folder, namespace, helm
        # More of the cluster file.
        self.sections = {}
        record = samples.record(hosts=[HOST], kubernetes={"version": "1.34.3", "apiServer": {"port": port}})
        self._record = record.model_copy(update={"dependencies": {**record.dependencies, "helm": helm.version}})

    def apply(self, *groups, command="apply"):
        """Returns the titles of the steps. A rollback is given the earlier groups, and none of their files."""
        return asyncio.run(self.applying(*groups, command=command))

    async def applying(self, *groups, command="apply"):
        async with self._run() as context:
            _, work = await self._planned(context, groups, command)
            # As at a bootstrap, where there is no record yet.
            await fetch_artifacts(replace(context, sealed=None), work.steps)

            async def act(step):
                await execute(context, step)
                return True

            kubelet = asyncio.create_task(self._end_pods(await context.fleet.kube("cp1")))
            try:
                await run_round(work.steps, act)
            finally:
                kubelet.cancel()
            return [step.title for step in work.steps]

    def plan(self, *groups):
        """Each step's reason and changes."""

        async def plan():
            async with self._run() as context:
                snapshot, work = await self._planned(context, groups, "apply")
                return [(step.reason, await addon_changes(context.fleet, snapshot, step)) for step in work.steps]

        return asyncio.run(plan())

    def removals(self, *groups):
        """What a plan says that goes with the add-ons."""

        async def removals():
            async with self._run() as context:
                snapshot, work = await self._planned(context, groups, "apply")
                plan = Plan.of(work.steps)
                return await addon_removals(
                    context.fleet, snapshot, plan, await file_changes(context.fleet, snapshot, plan)
                )

        return asyncio.run(removals())

    def findings(self):
        return [finding.message for finding in addon_findings(self._record.spec, self.ask(observe_addons))]

    def ask(self, question):
        """Returns what a coroutine function makes of a client of the API server."""

        async def ask():
            async with self._run() as context:
                return await question(await context.fleet.kube("cp1"))

        return asyncio.run(ask())

    async def _planned(self, context, groups, command):
        placed = ([{"namespace": self.namespace, **item} for item in each] for each in groups)
        spec = spec_with(self.folder, *placed, **self.sections)
        request = ApplyRequest(spec, "run", addon_contents=read_addons(spec)).resolved(Snapshot(samples.NOW, {}))
        recorded = self._record.spec.model_copy(update={"addons": resolved(request.spec, {}).addons})
        self._record = self._record.model_copy(update={"spec": recorded})
        kube = KubeState(addons=await observe_addons(await context.fleet.kube("cp1")))
        snapshot = Snapshot(samples.NOW, {"cp1": HostState(artifacts={self._helm})}, record=context.sealed, kube=kube)
        request, contents = (
            (request, request.addon_contents) if command == "apply" else (RollbackRequest(spec, "run"), {})
        )
        return snapshot, AddonWork(request, PlanContext(self._record, snapshot), contents)

    @asynccontextmanager
    async def _run(self):
        fleet, lock = Fleet(None), Lock("a test")
        cache = cache_for(spec_with(self.folder, **self.sections), lambda _: None)
        async with self.host.login() as shell:
            fleet.hosts["cp1"], fleet.shells["cp1"] = self._record.spec.hosts[0], shell
            fleet.adopt_record(self._record)
            await lock.cover([shell], least_token=1)
            try:
                yield Context(fleet, lock, cache, seal(self._record, None, 1))
            finally:
                await lock.release()
                await fleet.close()

    async def _end_pods(self, client):
        """No kubelet runs here. A pod's `ends` annotation says in which phase one would have left it."""
        root = f"/api/v1/namespaces/{self.namespace}"
        while True:
            for pod in await client.items(f"{root}/pods"):
                metadata = pod["metadata"]
                if pod["status"]["phase"] == "Pending" and (phase := metadata.get("annotations", {}).get("ends")):
                    about = {"kind": "Pod", **{key: metadata[key] for key in ("namespace", "name", "uid")}}
                    event = {"metadata": {"generateName": "e"}, "involvedObject": about, "reason": "Ran"}
                    with suppress(ApiError):
                        await client.create(
                            f"{root}/events", {**event, "message": str(pod["spec"]["containers"][0]["args"])}
                        )
                        await client.replace(
                            f"{root}/pods/{metadata['name']}/status", {**pod, "status": {"phase": phase}}
                        )
            await asyncio.sleep(0.2)
