"""A cloud's load balancer in the simulation. The product's own code takes hosts out of it and puts them back.

Its invariant: unless a step is an outage that the operator has accepted, it leaves at least one healthy backend.
"""

from contextvars import ContextVar
from types import SimpleNamespace

from keelwright.execute.endpoint.cloud import out_of_balancer
from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.cloud_inventory import Backend, Balancer
from keelwright.providers.cloud.provider import CloudProvider
from tests.simulation.executor import WorldExecutor
from tests.simulation.failures import require

_STEP: ContextVar[steps.Step] = ContextVar("step")


def healthy_backends(cloud) -> set[Backend]:
    return {each for each in cloud.of(Backend) if _is_ready(cloud, each.host, named.API_SERVER)}


def _is_ready(cloud, name: str, component: str) -> bool:
    return cloud.world.answers(name) and cloud.world.is_ready(name, component)


def _require_a_backend(cloud, step: steps.Step, before: set[Backend]) -> None:
    if before and cloud.of(Balancer) and not step.outage:
        require(healthy_backends(cloud), f"{step.title} leaves the balancer without a healthy backend")


def executor_behind_balancer(cloud) -> type[WorldExecutor]:
    """`cloud` has a `world`, its `resources`, and `of` to select from them."""

    class Executor(WorldExecutor):
        def __init__(self, *arguments) -> None:
            super().__init__(*arguments)

            async def is_ready(name: str, component: str) -> bool:
                return _is_ready(cloud, name, component)

            fleet = SimpleNamespace(
                provider=CloudProvider(None, None, {}, _Backends(cloud, self), None), is_ready=is_ready
            )
            self._real_context = SimpleNamespace(fleet=fleet, lock=SimpleNamespace(require_kept=lambda: None))

        async def execute(self, step: steps.Step) -> None:
            _STEP.set(step)
            async with out_of_balancer(self._real_context, step):
                await super().execute(step)

        def _move(self, step, progress, *, is_new):
            before = healthy_backends(cloud)
            result = super()._move(step, progress, is_new=is_new)
            if not self.request.ends_service:
                _require_a_backend(cloud, step, before)
            return result

        async def call_cloud(self) -> None:
            """Other steps may move during each call, and the run may be killed."""
            self._on_progress(self._world)
            await self.scheduler.turn(_STEP.get().key)

    return Executor


class _Backends:
    def __init__(self, cloud, executor) -> None:
        self._cloud, self._executor = cloud, executor

    async def observe(self) -> set[Backend]:
        await self._executor.call_cloud()
        return self._cloud.of(Backend)

    async def serving(self) -> set[Backend]:
        await self._executor.call_cloud()
        return healthy_backends(self._cloud)

    async def draining(self) -> set[Backend]:
        await self._executor.call_cloud()
        return set()

    async def add(self, resource: Backend) -> None:
        await self._executor.call_cloud()
        self._cloud.resources.add(resource)

    async def remove(self, resource: Backend) -> None:
        await self._executor.call_cloud()
        before = healthy_backends(self._cloud)
        self._cloud.resources.discard(resource)
        _require_a_backend(self._cloud, _STEP.get(), before)
