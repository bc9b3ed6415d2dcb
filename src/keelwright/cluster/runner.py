"""The wiring behind the facade: a fleet, a lock and an engine for each call.

What only a change or a proof needs is imported then, so that `plan` and `status` do not wait for it.
"""

import asyncio
import getpass
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from keelwright import pki
from keelwright.artifacts import cache_for, default_cache_folder
from keelwright.clients.ssh import AskPassword, SudoPasswords
from keelwright.engine.facts import gather_facts, require_record
from keelwright.errors import Code, RefusedError
from keelwright.fleet import Fleet
from keelwright.model.reports.events import Emit, Note
from keelwright.model.reports.results import Outcome, PlanReport, Verdict
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.addons import Contents
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan
from keelwright.model.timeouts import DRAIN_PATIENCE
from keelwright.observe import observe
from keelwright.plan import Request, plan
from keelwright.plan.checks.consent import Consent, require_consent
from keelwright.plan.checks.hand_edits import plan_keeping_edits
from keelwright.plan.checks.losses import losses_of
from keelwright.providers import load_provider

# Is shown the plan before anything changes, and answers whether to go on.
Confirm = Callable[[PlanReport], Awaitable[bool]]


class Runner:
    def __init__(
        self, spec: ClusterSpec, folder: Path, emit: Emit, trust_new_host_keys: bool, ask: AskPassword | None = None
    ) -> None:
        self.spec, self.emit, self._trust_new_host_keys = spec, emit, trust_new_host_keys
        self._folder = folder
        self.stop = asyncio.Event()
        self.passwords = SudoPasswords(ask)

    def request(self, **options: Any) -> Request:
        return Request(self.spec, secrets.token_hex(16), _operator(), **options)

    @asynccontextmanager
    async def fleet(self, spec: ClusterSpec | None = None) -> AsyncIterator[Fleet]:
        provider = load_provider(spec or self.spec, default_cache_folder(), self.emit)
        fleet = Fleet(provider, trust_new_keys=self._trust_new_host_keys, passwords=self.passwords)
        try:
            yield fleet
        finally:
            await fleet.close()

    async def record(self) -> Record:
        async with self.fleet() as fleet:
            await fleet.reach(self.spec.control_planes)
            snapshot = await observe(fleet, hosts_only=True)
            return self.require_record(fleet, snapshot if snapshot.record else await gather_facts(fleet, self.spec))

    def require_record(self, fleet: Fleet, snapshot: Snapshot) -> Record:
        return require_record(fleet, self.spec, snapshot, "`keelwright apply` makes one.")

    async def addon_contents(self) -> dict[str, Contents]:
        if not self.spec.addons:
            return {}
        from keelwright.cluster.bundles import addon_contents

        return await addon_contents(self.spec, self.emit)

    async def verify(self, timeout: float) -> Verdict:
        from keelwright.verify import UserChecks, verify

        async with self.fleet() as fleet:
            snapshot = await gather_facts(fleet, self.spec)
            record = self.require_record(fleet, snapshot)
            checks = (await verify(fleet, snapshot, timeout, probe=self.spec.verify.pod)).checks
        return Verdict.of((*checks, *await UserChecks(self.spec, self._folder).run(record, "verify")))

    async def change(
        self, request: Request, consent: Consent, confirm: Confirm | None, drain_patience: float = DRAIN_PATIENCE
    ) -> Outcome:
        rollback = self.request(command="rollback", fenced=request.fenced, is_undo=True)
        joining: set[str] = set()

        def planner(snapshot: Snapshot) -> Plan:
            if snapshot.record:
                joining.update({host.name for host in self.spec.hosts} - snapshot.record.record.hosts.keys())
            wanted = planned(request, snapshot)
            return require_consent(wanted, snapshot, consent, losses_of(request, wanted, snapshot))

        def undo(snapshot: Snapshot) -> Plan:
            # A host that an earlier run brought may be in service by now, and is the operator's to remove.
            return require_consent(planned(rollback, snapshot), snapshot, replace(consent, removals=frozenset(joining)))

        restoring = request.restoration.backup if request.restoration else None
        return await self.converge(request.command, planner, confirm, undo, drain_patience, restoring, consent)

    async def converge(
        self,
        command: str,
        planner: Callable[[Snapshot], Plan],
        confirm: Confirm | None,
        undo: Callable[[Snapshot], Plan] | None = None,
        drain_patience: float = DRAIN_PATIENCE,
        restoring: OpenBackup | None = None,
        consent: Consent | None = None,
    ) -> Outcome:
        from keelwright.bundle.opened import bundle_of
        from keelwright.engine.gate import Gate
        from keelwright.engine.loop import Engine
        from keelwright.execute import Context
        from keelwright.hoststate.lock import Lock
        from keelwright.verify import UserChecks

        async def approve(report: PlanReport) -> None:
            if confirm and not await confirm(report):
                raise RefusedError("The plan was declined.", code=Code.DECLINED)

        holder = f"{_operator()} (`{command}`, process {os.getpid()}, since {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC)"

        def recorded() -> Record | None:
            known = restoring or context.sealed
            return known.record if known else None

        cache = cache_for(self.spec, lambda line: self.emit(Note(line)), recorded)
        self.stop.clear()
        async with self.fleet() as fleet:
            context: Context = Context(
                fleet,
                Lock(holder, emit=self.emit),
                cache,
                emit=self.emit,
                drain_patience=drain_patience,
                stop=self.stop,
                restoring=restoring,
            )
            context.bundle = bundle_of(self.spec, lambda line: self.emit(Note(line)))
            gate = Gate(fleet, UserChecks(self.spec, self._folder), self.emit)
            given = (consent or Consent()).with_standing(self.spec.upgrade)
            return await Engine(context, self.spec, gate, given).run(planner, approve, undo)


def planned(request: Request, snapshot: Snapshot) -> Plan:
    if request.command == "apply" and not snapshot.record:
        request = replace(request, keys=pki.new_keys(snapshot.taken, request.spec.pki))
    return plan_keeping_edits(partial(plan, request), snapshot, request.overwrite)


def _operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
