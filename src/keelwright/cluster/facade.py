"""One cluster, and everything that can be done with it."""

import getpass
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self

from keelwright import config, pki
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.engine import Engine, Planner, describe, survey
from keelwright.engine.survey import require_trusted
from keelwright.errors import InputError, KeelwrightError, RefusedError
from keelwright.execute import Context
from keelwright.fleet import Fleet
from keelwright.model.certificates import ADMIN_GROUP, Leaf
from keelwright.model.events import Emit, Note, ignore
from keelwright.model.record import Record, Trust
from keelwright.model.reports import Outcome, PlanReport, Status, Verdict
from keelwright.model.snapshot import Snapshot
from keelwright.model.spec import ClusterSpec
from keelwright.model.steps import Plan
from keelwright.observe import observe
from keelwright.observe.status import status_of
from keelwright.plan import Draw, plan
from keelwright.plan.refusals import described, require_one_cluster
from keelwright.plan.teardown import plan_teardown
from keelwright.providers import load_provider
from keelwright.render.credentials import portable_kubeconfig
from keelwright.store.lock import Lock
from keelwright.verify import verify

# Is shown the plan before anything changes, and answers whether to go on.
Confirm = Callable[[PlanReport], Awaitable[bool]]


class Cluster:
    """It keeps nothing between calls: each one connects to the hosts and learns all from them."""

    def __init__(self, spec: ClusterSpec, *, emit: Emit = ignore, trust_new_host_keys: bool = False) -> None:
        self._spec, self._emit, self._trust_new_host_keys = spec, emit, trust_new_host_keys

    @classmethod
    def load(cls, path: str | Path, *, emit: Emit = ignore, trust_new_host_keys: bool = False) -> Self:
        return cls(config.load(Path(path)), emit=emit, trust_new_host_keys=trust_new_host_keys)

    async def plan(self) -> PlanReport:
        async with self._fleet() as fleet:
            snapshot = await survey(fleet, self._spec.hosts)
            require_trusted(fleet)
            return await describe(fleet, snapshot, self._plan(snapshot))

    async def apply(self, *, confirm: Confirm | None = None, allow_outage: bool = False) -> Outcome:
        def planner(snapshot: Snapshot) -> Plan:
            planned = self._plan(snapshot)
            if not allow_outage and (outages := [step.title for step in planned.steps if step.outage]):
                raise RefusedError(
                    f"The API would be down during {', '.join(outages)}: no other host can stand in.",
                    "Pass --allow-outage to accept that.",
                    code="outage",
                )
            return planned

        return await self._converge("apply", planner, confirm)

    async def destroy(
        self, *, confirm: Confirm | None = None, fenced: Collection[str] = (), discard_data: bool = False
    ) -> Outcome:
        planner = partial(plan_teardown, self._spec, fenced=fenced, discard_data=discard_data)
        return await self._converge("destroy", planner, confirm)

    async def status(self) -> Status:
        async with self._fleet() as fleet:
            snapshot = await survey(fleet, self._spec.hosts)
        try:
            return status_of(self._spec, snapshot, self._plan(snapshot))
        except RefusedError as refusal:
            return status_of(self._spec, snapshot, refusal)

    async def verify(self, *, patience: float = 30) -> Verdict:
        async with self._fleet() as fleet:
            snapshot = await survey(fleet, self._spec.hosts)
            self._require_record(fleet, snapshot)
            return await verify(fleet, snapshot, patience)

    async def kubeconfig(
        self,
        *,
        user: str | None = None,
        groups: Sequence[str] | None = None,
        ttl: timedelta = timedelta(days=365),
    ) -> dict[str, Any]:
        """An administrator's, unless `user` or `groups` is given: a named user has only the rights bound to it."""
        if groups is None:
            groups = (ADMIN_GROUP,) if user is None else ()
        user = "admin" if user is None else user
        for name in (user, *groups):
            if not (0 < len(name.encode()) <= 64 and name.isprintable()):
                raise InputError(f"{name!r} cannot stand in a certificate.", "Use 1 to 64 printable characters.")
        async with self._fleet() as fleet:
            await fleet.reach(self._spec.masters)
            record = self._require_record(fleet, await observe(fleet, hosts_only=True))
        pair = pki.issue_fresh(Leaf(user, Trust.KUBERNETES, user, tuple(groups)), record.keys, datetime.now(UTC), ttl)
        server = "https://{}:{}".format(*record.spec.front_door)
        return portable_kubeconfig(record.spec.name, server, record.keys, user, pair)

    def _plan(self, snapshot: Snapshot) -> Plan:
        keys = None if snapshot.record else pki.new_keys(snapshot.taken)
        return plan(self._spec, snapshot, Draw(secrets.token_hex(16), keys))

    def _require_record(self, fleet: Fleet, snapshot: Snapshot) -> Record:
        require_one_cluster(self._spec, snapshot)
        if snapshot.record:
            return snapshot.record.record
        require_trusted(fleet)
        silent = f" {described(snapshot, sorted(snapshot.unseen))}." if snapshot.unseen else ""
        raise KeelwrightError(
            f"No master that answers holds a cluster.{silent}",
            "`keelwright apply` makes one.",
            code="no-cluster",
        )

    async def _converge(self, command: str, planner: Planner, confirm: Confirm | None) -> Outcome:
        async def approve(report: PlanReport) -> None:
            if confirm and not await confirm(report):
                raise RefusedError("The plan was declined.", code="declined")

        holder = f"{getpass.getuser()}@{socket.gethostname()} (`{command}`, process {os.getpid()}, "
        holder += f"since {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC)"
        cache = ArtifactCache(default_cache_folder(), lambda line: self._emit(Note(line)))
        async with self._fleet() as fleet:
            engine = Engine(Context(fleet, Lock(holder), cache), self._spec.hosts, self._emit)
            return await engine.converge(planner, approve)

    @asynccontextmanager
    async def _fleet(self) -> AsyncIterator[Fleet]:
        provider = load_provider(self._spec, default_cache_folder(), self._emit)
        fleet = Fleet(provider, trust_new_keys=self._trust_new_host_keys)
        try:
            yield fleet
        finally:
            await fleet.close()
