"""The wiring behind the facade: a fleet, a lock and an engine for each call.

What only a change or a verification needs is imported then, so that `plan` and `status` do not wait for it.
"""

import asyncio
import getpass
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from keelwright import pki
from keelwright.artifacts import cache_for, default_cache_folder
from keelwright.clients.ssh import AskPassword, SudoPasswords
from keelwright.clients.waits import reporting_waits
from keelwright.cluster.git import commits_of
from keelwright.cluster.history import log_kubeconfig, logged_run
from keelwright.config import Loaded
from keelwright.engine.facts import gather_facts, require_record
from keelwright.engine.interfaces import Confirm
from keelwright.engine.observer import FleetObserver, plan_for, require_trusted
from keelwright.errors import RefusedError
from keelwright.fleet import Fleet
from keelwright.hoststate.lock import MAKES_WAY, Lock
from keelwright.model.access import with_logins_of
from keelwright.model.certificates import Leaf
from keelwright.model.reports.events import Emit, Note
from keelwright.model.reports.plans import PlanReport
from keelwright.model.reports.results import Outcome, Verdict
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.addons import Contents
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.pod_trust import listed, older_pods
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan
from keelwright.model.timeouts import DRAIN_PATIENCE
from keelwright.observe import observe
from keelwright.observe.evictions import drain_blockers
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.operations.restore import former_hosts
from keelwright.plan.planner import plan
from keelwright.plan.request import Request
from keelwright.plan.review.consent import consent_warnings
from keelwright.plan.substitutions import with_substitutions
from keelwright.providers import load_provider

P = ParamSpec("P")
R = TypeVar("R", bound=Request)


def planned(request: Request, snapshot: Snapshot) -> Plan:
    # Keys take time to generate, so they are made only for a cluster that does not exist yet.
    if isinstance(request, ApplyRequest) and not snapshot.record:
        request = replace(request, keys=pki.new_keys(snapshot.taken, request.spec.pki))
    return plan(request, snapshot)


class Runner:
    def __init__(
        self,
        spec: ClusterSpec,
        folder: Path,
        emit: Emit,
        trust_new_host_keys: bool,
        ask: AskPassword | None = None,
    ) -> None:
        self.spec, self.emit, self._trust_new_host_keys = spec, emit, trust_new_host_keys
        # `files` are as the user named them, in order. A cluster that was made from a mapping has none.
        self.files: tuple[Path, ...] = ()
        self._folders: Path | Mapping[str, Path] = folder
        self.stop = asyncio.Event()
        self.passwords = SudoPasswords(ask)

    @classmethod
    def of(cls, loaded: Loaded, emit: Emit, trust_new_host_keys: bool, ask: AskPassword | None = None) -> Self:
        runner = cls(loaded.spec, Path(), emit, trust_new_host_keys, ask)
        runner.files, runner._folders = loaded.files, loaded.command_folders
        return runner

    def unattended(self) -> "Runner":
        """It applies no file, so it names no commit. The user's checks are for changes, and may not stop a repair."""
        runner = copy(self)
        runner.spec = self.spec.model_copy(update={"verify": self.spec.verify.model_copy(update={"commands": ()})})
        runner.files, runner.stop = (), asyncio.Event()
        return runner

    def folder_of(self, field: str) -> Path:
        """Where the user's commands of this field run."""
        return self._folders if isinstance(self._folders, Path) else self._folders[field]

    def request(
        self, kind: Callable[Concatenate[ClusterSpec, str, str, P], R], *args: P.args, **options: P.kwargs
    ) -> R:
        return kind(self.spec, secrets.token_hex(16), _operator(), *args, **options)

    @asynccontextmanager
    async def fleet(self, spec: ClusterSpec | None = None) -> AsyncIterator[Fleet]:
        provider = load_provider(spec or self.spec, default_cache_folder(), self.emit)
        fleet = Fleet(provider, trust_new_keys=self._trust_new_host_keys, passwords=self.passwords)
        try:
            yield fleet
        finally:
            await fleet.close()

    @asynccontextmanager
    async def observed(self) -> AsyncIterator[tuple[Fleet, Snapshot, Record]]:
        """A cluster that exists, without its lock."""
        async with self.fleet() as fleet:
            snapshot = await gather_facts(fleet, self.spec)
            yield fleet, snapshot, self.require_record(fleet, snapshot)

    @asynccontextmanager
    async def at_record(self) -> AsyncIterator[tuple[Fleet, Record]]:
        """It needs one control-plane node, and neither the lock nor etcd."""
        async with self.fleet() as fleet:
            await fleet.reach(self.spec.control_planes)
            snapshot = await observe(fleet, hosts_only=True)
            snapshot = snapshot if snapshot.record else await gather_facts(fleet, self.spec)
            yield fleet, self.require_record(fleet, snapshot)

    async def record(self) -> Record:
        async with self.at_record() as (_, record):
            return record

    async def log_issue(self, fleet: Fleet, record: Record, leaf: Leaf, certificate: str, command: str) -> None:
        await log_kubeconfig(fleet, record, leaf, certificate, command=command, operator=_operator(), emit=self.emit)

    def require_record(self, fleet: Fleet, snapshot: Snapshot) -> Record:
        return require_record(fleet, self.spec, snapshot, "`keelwright apply` creates one.")

    async def addon_contents(self) -> dict[str, Contents]:
        if not self.spec.addons:
            return {}
        from keelwright.cluster.bundles import addon_contents

        return await addon_contents(self.spec, self.emit)

    async def verify(self, timeout: float) -> Verdict:
        from keelwright.verify import UserChecks, verify

        with reporting_waits(self.emit):
            async with self.observed() as (fleet, snapshot, record):
                checks = (await verify(fleet, snapshot, timeout, probe=self.spec.verify.pod)).checks
            return Verdict.of((*checks, *await UserChecks(self.spec, self._folders).run(record, "verify")))

    async def preview(self, request: Request, out: Path | None = None, consent: Consent | None = None) -> PlanReport:
        """The plan, with a warning for each thing that `apply` would refuse to destroy without consent."""
        # A saved plan is the consent itself, so it must list all that needs any.
        given = consent if consent and not out else Consent(overwrites=request.overwrite)
        consent = given.with_standing(self.spec.upgrade)
        async with self.fleet() as fleet:
            observer, snapshot = FleetObserver(fleet), await gather_facts(fleet, self.spec)
            require_trusted(fleet, snapshot)
            request = with_substitutions(request, snapshot)
            snapshot = await observer.inspect(request.spec, snapshot)
            wanted = await plan_for(fleet, snapshot, partial(planned, request))
            overwritten, report = await observer.review(request, snapshot, wanted)
            losses = (*losses_of(request, wanted, snapshot), *overwritten)
            warnings = consent_warnings(wanted, snapshot, losses, consent)
            blockers = []
            if (nodes := report.drained) and snapshot.kube and snapshot.record:
                client = await fleet.any_api_server(snapshot.record.record.state_replicas)
                blockers = sorted(await drain_blockers(client, nodes, consent))
                warnings += (f"{blocker}. That stands in the way of the drain." for blocker in blockers)
        if out and isinstance(request, ApplyRequest):
            from keelwright.cluster.saved_plans import save

            warnings = save(out, self.files, request, snapshot, wanted, losses, blockers)
            report = replace(report, saved_to=str(out))
        return replace(report, warnings=(*report.warnings, *warnings))

    async def run(
        self,
        request: Request,
        confirm: Confirm | None,
        consent: Consent | None = None,
        drain_timeout: float = DRAIN_PATIENCE,
        *,
        restoring: OpenBackup | None = None,
        planner: Callable[[Request, Snapshot], Plan] = planned,
    ) -> Outcome:
        from keelwright.artifacts.optional import OptionalArtifacts
        from keelwright.bundle.opened import bundle_of
        from keelwright.cluster.tracing import telling_critical_path
        from keelwright.engine.executor import FleetExecutor
        from keelwright.engine.gate import Gate
        from keelwright.engine.loop import Engine
        from keelwright.execute import Context
        from keelwright.verify import UserChecks
        from keelwright.verify.fencing import FenceCommands

        def note(line: str) -> None:
            self.emit(Note(line))

        def recorded() -> Record | None:
            return restoring.record if restoring else executor.record

        async def plan_in_thread(request: Request, snapshot: Snapshot) -> Plan:
            return await plan_for(fleet, snapshot, partial(planner, request))

        request = replace(request, commits=await asyncio.to_thread(commits_of, self.files))
        since = f"since {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
        prefix, command = (MAKES_WAY, request.title) if request.unattended else ("", request.command)
        lock = Lock(f"{prefix}{_operator()} (`{command}`, process {os.getpid()}, {since})", emit=self.emit)
        # The local file may hold an edit that nobody has applied.
        standing = (request.spec if request.unattended else self.spec).upgrade
        cache, consent = cache_for(self.spec, note, recorded), (consent or Consent()).with_standing(standing)
        self.stop.clear()
        async with self.fleet() as fleet:
            context = Context(fleet, lock, cache, emit=self.emit, drain_patience=drain_timeout, stop=self.stop)
            context.restoring, context.bundle = restoring, bundle_of(self.spec, note)
            context.optional_artifacts = OptionalArtifacts.of(self.spec, note, recorded)
            gate = Gate(fleet, UserChecks(self.spec, self._folders), self.emit)
            executor: FleetExecutor = FleetExecutor(context, gate, consent, FenceCommands(self.spec, self._folders))
            observer = FleetObserver(fleet, lock)
            restored = restoring.history if restoring else ()
            try:
                async with logged_run(fleet, lock, request, lambda: executor.record, self.passwords, restored) as log:
                    engine = Engine(observer, plan_in_thread, executor, self.stop, self.emit, drain_timeout, log)
                    with reporting_waits(self.emit):
                        async with telling_critical_path(fleet, engine.timeline, self.emit):
                            return await engine.run(request, consent, confirm)
            finally:
                await context.relay.close()
                await lock.release()

    async def observe_former_hosts(self, saved: Record) -> Snapshot:
        """Through the provider that the backup's file names, with this operator's login."""
        async with self.fleet(with_logins_of(self.spec, saved.spec)) as fleet:

            async def reach(host: Host) -> None:
                # The provider refuses if it has given the name or the address to another machine. This one is gone.
                with suppress(RefusedError):
                    await fleet.reach([host])

            await asyncio.gather(*map(reach, former_hosts(self.spec, saved)))
            return await observe(fleet, hosts_only=True)

    async def pods_with_old_credentials(self) -> str:
        """A sentence that names the pods that a rotation waits for."""
        async with self.observed() as (fleet, _, record):
            client = await fleet.any_api_server(record.state_replicas)
            pods = await client.items("/api/v1/pods", fieldSelector="status.phase=Running")
        if not ((rotation := record.journal.rotation) and rotation.trusted_since):
            return ""
        names = older_pods(pods, rotation.trusted_since, has_own_dns=record.spec.network.dns.enabled)
        return f"Pods that started before the new keys were trusted: {listed(names) or 'none'}."


def _operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
