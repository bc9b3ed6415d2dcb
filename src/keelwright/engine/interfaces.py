"""All I/O that the engine does. The product implements it over SSH, and the simulation over a model of hosts."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from keelwright.model.reports.plans import PlanReport
from keelwright.model.reports.results import Check
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.cloud_inventory import CloudInventory
from keelwright.model.state.record import Enrolled, Record
from keelwright.model.state.snapshot import HostState, Snapshot, Unobserved
from keelwright.model.steps import Plan, Step
from keelwright.plan.checks.evictions import Blocker
from keelwright.plan.checks.losses import Loss
from keelwright.plan.request import Request

Planner = Callable[[Request, Snapshot], Awaitable[Plan]]
# Is shown the first plan before anything changes, and answers whether to go on.
Confirm = Callable[[PlanReport], Awaitable[bool]]


class Observer(Protocol):
    @property
    def hosts(self) -> Mapping[str, Host]:
        """Those that it has been asked to observe, and has not been told to forget."""

    def forget(self, name: str) -> None: ...

    async def observe(self, hosts: Sequence[Host]) -> Snapshot:
        """In a run that changes the cluster, it locks the hosts first."""

    async def reconnect(self) -> list[str]:
        """Log in again wherever the connection has dropped. Returns those hosts if all are back, or else none."""

    async def reach_spares(self, spares: Sequence[Host]) -> None:
        """Connect to them ahead of `observe_spares`, while the hosts are being observed."""

    async def observe_spares(self, spares: Sequence[Host]) -> dict[str, HostState | Unobserved]:
        """No failure of a spare is an error."""

    async def provider_hosts(self, spec: ClusterSpec) -> list[Host]:
        """The machines that the provider created for this cluster, apart from those of the file."""

    async def has_returned(self, gone: Enrolled, record: Record) -> bool:
        """Whether a host that was removed while unreachable answers again, with the same identity."""

    async def is_endpoint_taken(self, spec: ClusterSpec) -> bool: ...

    async def cloud_inventory(self) -> CloudInventory | None: ...

    async def inspect(self, spec: ClusterSpec, snapshot: Snapshot) -> Snapshot:
        """Add the facts that only the plan of a change needs."""

    async def review(self, request: Request, snapshot: Snapshot, plan: Plan) -> tuple[list[Loss], PlanReport]:
        """The hosts' own files and the manual edits that the plan would overwrite, and the plan as it is shown."""


class Executor(Protocol):
    @property
    def record(self) -> Record | None:
        """The newest: as observed, or as a step has written it since."""

    @property
    def checks(self) -> tuple[Check, ...]:
        """The results of the last verification."""

    def update(self, snapshot: Snapshot) -> None:
        """The next steps act on this snapshot."""

    async def prepare(self, plan: Plan) -> None:
        """Fetch what the plan needs, before its first round runs."""

    async def failed_precondition(self, step: Step) -> str | None:
        """Why the step's guard does not hold now, if it does not."""

    async def execute(self, step: Step) -> None: ...

    async def drain_blockers(self, nodes: Sequence[str]) -> list[Blocker]: ...

    async def uncordon(self, node: str) -> None: ...
