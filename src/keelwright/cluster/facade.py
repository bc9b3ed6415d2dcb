"""One cluster, and everything that can be done with it."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

from keelwright import config, pki
from keelwright.clients.etcd import EtcdClient
from keelwright.clients.ssh import AskPassword
from keelwright.cluster import patching, status
from keelwright.cluster.access import commands, logs
from keelwright.cluster.history import read_history
from keelwright.cluster.monitoring import SCRAPER, prometheus_files
from keelwright.cluster.runner import Runner
from keelwright.engine.interfaces import Confirm
from keelwright.errors import Code, InputError, PausedError
from keelwright.model.certificates import ADMIN_GROUP, Leaf
from keelwright.model.reports.commands import ExecReport, OnOutput
from keelwright.model.reports.events import Emit, activity, ignore
from keelwright.model.reports.history import History
from keelwright.model.reports.patches import PatchOutcome
from keelwright.model.reports.plans import PlanReport
from keelwright.model.reports.repairs import ReconcileReport
from keelwright.model.reports.results import Audit, Outcome, Verdict
from keelwright.model.reports.status import EtcdStatus, Status
from keelwright.model.selection import Selection
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.host_operations import RebootPolicy
from keelwright.model.state.record import Trust
from keelwright.model.timeouts import DRAIN_PATIENCE, EXEC_PARALLEL, EXEC_TIMEOUT
from keelwright.observe.status.audit import audit
from keelwright.observe.status.report import etcd_status
from keelwright.plan.checks.consent import Consent
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.operations.defrag import DefragRequest
from keelwright.plan.operations.destroy import DestroyRequest
from keelwright.plan.operations.maintenance import EndRequest
from keelwright.plan.operations.migrate import MigrateRequest
from keelwright.plan.operations.recover import RecoverRequest
from keelwright.plan.operations.replace import ReplaceRequest
from keelwright.plan.operations.restore import RestoreRequest
from keelwright.plan.operations.rollback import RollbackRequest
from keelwright.plan.operations.rotate import RotateRequest
from keelwright.plan.request import Rotated, UpgradeOptions
from keelwright.render.credentials import portable_kubeconfig
from keelwright.render.prometheus import CERT_FILE

if TYPE_CHECKING:
    from keelwright.cluster.backups import Backups
    from keelwright.cluster.diagnosis import Diagnosis

__all__ = ["Cluster", "Confirm"]


class Cluster:
    """It keeps nothing between calls but passwords: each one connects to the hosts and learns all from them.

    The calls that change something take `confirm`, which is shown the plan first. `ask_sudo_password` is given a user
    and a host, once for each user whose sudo wants a password that the file lacks.
    """

    def __init__(
        self,
        spec: Mapping[str, Any] | ClusterSpec,
        *,
        folder: str | Path = ".",
        emit: Emit = ignore,
        trust_new_host_keys: bool = False,
        ask_sudo_password: AskPassword | None = None,
    ) -> None:
        settings = emit, trust_new_host_keys, ask_sudo_password
        if isinstance(spec, ClusterSpec):
            self._runner = Runner(spec, Path(folder), *settings)
        else:
            self._runner = Runner.of(config.from_mappings([spec], Path(folder)), *settings)
        self._spec = self._runner.spec

    @classmethod
    def load(
        cls,
        path: str | Path,
        *more: str | Path,
        emit: Emit = ignore,
        trust_new_host_keys: bool = False,
        ask_sudo_password: AskPassword | None = None,
    ) -> Self:
        """From one cluster file, or from several that are merged in order."""
        return cls._of(config.from_files(*map(Path, (path, *more))), emit, trust_new_host_keys, ask_sudo_password)

    @classmethod
    def from_mapping(
        cls,
        mapping: Mapping[str, Any],
        *more: Mapping[str, Any],
        folder: str | Path = ".",
        emit: Emit = ignore,
        trust_new_host_keys: bool = False,
        ask_sudo_password: AskPassword | None = None,
    ) -> Self:
        """From the fields of a cluster file, with all of its checks. Relative paths start at `folder`."""
        loaded = config.from_mappings((mapping, *more), Path(folder))
        return cls._of(loaded, emit, trust_new_host_keys, ask_sudo_password)

    @classmethod
    def _of(cls, loaded: config.Loaded, emit: Emit, trust_new_host_keys: bool, ask: AskPassword | None) -> Self:
        cluster = cls(loaded.spec, emit=emit, trust_new_host_keys=trust_new_host_keys, ask_sudo_password=ask)
        cluster._runner = Runner.of(loaded, emit, trust_new_host_keys, ask)
        return cluster

    @property
    def backups(self) -> "Backups":
        # Its ciphers take time to import, which no other command should wait for.
        from keelwright.cluster.backups import Backups

        return Backups(self._spec, self._runner.emit, self._runner.fleet)

    @property
    def name(self) -> str:
        return self._spec.name

    @property
    def host_names(self) -> tuple[str, ...]:
        return tuple(host.name for host in self._spec.sorted_hosts)

    def stop(self) -> None:
        """Let the call that is changing the cluster finish the steps that it has begun, and raise PausedError."""
        self._runner.stop.set()

    async def plan(
        self,
        *,
        fenced: Collection[str] = (),
        retry: bool = False,
        drop_old_endpoint: bool = False,
        overwrite: Collection[str] = (),
        allow_removed_apis: bool = False,
        out: str | Path | None = None,
        allow_remove: Collection[str] = (),
        allow_downgrade: Collection[str] = (),
        allow_outage: bool = False,
        force_drain: bool = False,
        delete_emptydir_data: bool = False,
    ) -> PlanReport:
        """With `out`, it also saves the plan to that file, for `apply`. Consent only removes warnings."""
        if out is not None:
            from keelwright.cluster.saved_plans import require_replaceable

            require_replaceable(out := Path(out))
        request = self._runner.request(
            ApplyRequest,
            fenced=frozenset(fenced),
            retry=retry,
            overwrite=frozenset(overwrite),
            drop_old_endpoint=drop_old_endpoint,
            upgrade=UpgradeOptions(allow_removed_apis=allow_removed_apis),
            addon_contents=await self._runner.addon_contents(),
        )
        consent = Consent(
            frozenset(allow_remove),
            allow_outage,
            frozenset(allow_downgrade),
            frozenset(overwrite),
            force_drain=force_drain,
            delete_emptydir_data=delete_emptydir_data,
        )
        return await self._runner.preview(request, out, consent)

    async def apply(
        self,
        *,
        confirm: Confirm | None = None,
        allow_remove: Collection[str] = (),
        allow_outage: bool = False,
        fenced: Collection[str] = (),
        retry: bool = False,
        drop_old_endpoint: bool = False,
        drain_patience: float = DRAIN_PATIENCE,
        force_drain: bool = False,
        delete_emptydir_data: bool = False,
        pause_after_canary: bool = False,
        pause_before_commit: bool = False,
        allow_removed_apis: bool = False,
        allow_downgrade: Collection[str] = (),
        overwrite: Collection[str] = (),
        plan: str | Path | None = None,
    ) -> Outcome:
        """With `plan`, a file that `plan` has saved is the consent, for what it showed and for nothing else."""
        request = self._runner.request(
            ApplyRequest,
            fenced=frozenset(fenced),
            retry=retry,
            overwrite=frozenset(overwrite),
            drop_old_endpoint=drop_old_endpoint,
            upgrade=UpgradeOptions(pause_after_canary, pause_before_commit, allow_removed_apis),
            addon_contents=await self._runner.addon_contents(),
        )
        consent = Consent(
            frozenset(allow_remove),
            allow_outage,
            frozenset(allow_downgrade),
            frozenset(overwrite),
            force_drain=force_drain,
            delete_emptydir_data=delete_emptydir_data,
        )
        if plan is not None:
            from keelwright.cluster.saved_plans import run_under

            request, consent = run_under(Path(plan), self._runner.files, request, consent, self._runner.emit)
        return await self._runner.run(request, confirm, consent, drain_patience)

    async def rollback(
        self,
        *,
        confirm: Confirm | None = None,
        allow_remove: Collection[str] = (),
        allow_outage: bool = False,
        fenced: Collection[str] = (),
        drain_patience: float = DRAIN_PATIENCE,
        force_drain: bool = False,
        delete_emptydir_data: bool = False,
        overwrite: Collection[str] = (),
    ) -> Outcome:
        request = self._runner.request(RollbackRequest, fenced=frozenset(fenced), overwrite=frozenset(overwrite))
        consent = Consent(
            frozenset(allow_remove),
            allow_outage,
            overwrites=frozenset(overwrite),
            force_drain=force_drain,
            delete_emptydir_data=delete_emptydir_data,
        )
        return await self._runner.run(request, confirm, consent, drain_patience)

    async def reboot(
        self,
        hosts: Sequence[str] = (),
        *,
        all: bool = False,  # noqa: A002 - it is the name of the option
        pools: Sequence[str] = (),
        selector: str | None = None,
        batch: int = 1,
        confirm: Confirm | None = None,
        allow_outage: bool = False,
        drain_patience: float = DRAIN_PATIENCE,
        force_drain: bool = False,
        delete_emptydir_data: bool = False,
    ) -> Outcome:
        request = patching.reboot_request(self._runner, Selection(hosts, all, pools, selector), batch)
        consent = Consent(outage=allow_outage, force_drain=force_drain, delete_emptydir_data=delete_emptydir_data)
        return await self._runner.run(request, confirm, consent, drain_patience)

    async def patch(
        self,
        hosts: Sequence[str] = (),
        *,
        all: bool = False,  # noqa: A002 - it is the name of the option
        pools: Sequence[str] = (),
        selector: str | None = None,
        run: str | None = None,
        reboot: RebootPolicy = "if-needed",
        batch: int | None = None,
        confirm: Confirm | None = None,
        allow_outage: bool = False,
        drain_patience: float = DRAIN_PATIENCE,
        force_drain: bool = False,
        delete_emptydir_data: bool = False,
    ) -> PatchOutcome:
        request = patching.patch_request(self._runner, Selection(hosts, all, pools, selector), batch, run, reboot)
        consent = Consent(outage=allow_outage, force_drain=force_drain, delete_emptydir_data=delete_emptydir_data)
        outcome = await self._runner.run(request, confirm, consent, drain_patience)
        return await patching.with_reports(self._runner, outcome, request.hosts)

    async def start_maintenance(
        self,
        host: str,
        *,
        reason: str = "",
        confirm: Confirm | None = None,
        drain_patience: float = DRAIN_PATIENCE,
        force_drain: bool = False,
        delete_emptydir_data: bool = False,
    ) -> Outcome:
        request = patching.start_request(self._runner, host, reason)
        consent = Consent(force_drain=force_drain, delete_emptydir_data=delete_emptydir_data)
        return await self._runner.run(request, confirm, consent, drain_patience)

    async def end_maintenance(self, host: str, *, confirm: Confirm | None = None) -> Outcome:
        return await self._runner.run(self._runner.request(EndRequest, host=host), confirm)

    async def replace(
        self,
        host: str,
        *,
        confirm: Confirm | None = None,
        discard_data: bool = False,
        allow_outage: bool = False,
        drain_patience: float = DRAIN_PATIENCE,
        force_drain: bool = False,
        delete_emptydir_data: bool = False,
    ) -> Outcome:
        request = self._runner.request(ReplaceRequest, hosts=(host,), discard_data=discard_data)
        consent = Consent(outage=allow_outage, force_drain=force_drain, delete_emptydir_data=delete_emptydir_data)
        return await self._runner.run(request, confirm, consent, drain_patience)

    async def rotate(
        self, what: Rotated, *, confirm: Confirm | None = None, finish: bool = False, allow_outage: bool = False
    ) -> Outcome:
        """For `ca`, `service-account-key` and `all`, PausedError comes before old keys are retired, unless `finish`."""
        if what not in get_args(Rotated):
            raise InputError(f"{what!r} cannot be rotated.", f"Choose from {', '.join(get_args(Rotated))}.")
        makes_cas = what in ("ca", "all")
        keys = pki.new_keys(datetime.now(UTC), self._spec.pki) if makes_cas else pki.new_keys(datetime.now(UTC))
        request = self._runner.request(RotateRequest, subject=what, finish=finish, keys=keys)
        try:
            return await self._runner.run(request, confirm, Consent(outage=allow_outage))
        except PausedError as pause:
            if pause.code == Code.STOPPED:
                raise
            pods = await self._runner.pods_with_old_credentials()
            raise PausedError(f"{pause.message} {pods}".strip(), pause.remedy) from None

    async def migrate_etcd(self, *, confirm: Confirm | None = None, allow_remove: Collection[str] = ()) -> Outcome:
        return await self._runner.run(self._runner.request(MigrateRequest), confirm, Consent(frozenset(allow_remove)))

    async def defragment_etcd(self, *, confirm: Confirm | None = None) -> Outcome:
        return await self._runner.run(self._runner.request(DefragRequest), confirm)

    async def recover(
        self,
        *,
        confirm: Confirm | None = None,
        fenced: Collection[str] = (),
        distrust: Collection[str] = (),
        allow_remove: Collection[str] = (),
    ) -> Outcome:
        request = self._runner.request(RecoverRequest, fenced=frozenset(fenced), distrusted=frozenset(distrust))
        return await self._runner.run(request, confirm, Consent(frozenset({*allow_remove, *fenced})))

    async def restore(
        self,
        location: str,
        *,
        confirm: Confirm | None = None,
        identities: Sequence[Path] = (),
        fenced: Collection[str] = (),
        allow_remove: Collection[str] = (),
    ) -> Outcome:
        from keelwright.cluster.backups import open_backup

        async with self._runner.fleet() as fleet:
            # The backup is read to its end first, so that a bad one is refused while everything still runs.
            with activity(self._runner.emit, "Read the backup"):
                backup = await open_backup(location, identities, self._spec, fleet)
            former = await self._runner.observe_former_hosts(backup.record)
            request = self._runner.request(RestoreRequest, backup=backup, former=former, fenced=frozenset(fenced))
            consent = Consent(frozenset({*allow_remove, *fenced}))
            return await self._runner.run(request, confirm, consent, restoring=backup)

    async def destroy(
        self,
        *,
        name: str | None = None,
        confirm: Confirm | None = None,
        fenced: Collection[str] = (),
        discard_data: bool = False,
    ) -> Outcome:
        """It is refused unless `name` is the cluster's."""
        request = self._runner.request(DestroyRequest, name=name, fenced=frozenset(fenced), discard_data=discard_data)
        return await self._runner.run(request, confirm)

    async def reconcile(self, *, every: float = 60, metrics_file: str | Path | None = None) -> ReconcileReport:
        """One pass of repairs towards the file that was last applied. `every` is how often you call it, in seconds."""
        from keelwright.cluster.reconcile import one_pass

        return await one_pass(self._runner, every, metrics_file)

    def keep_reconciling(
        self, *, every: float = 60, metrics_file: str | Path | None = None
    ) -> AsyncGenerator[ReconcileReport, None]:
        """The report of each pass, with a pause of `every` seconds in between, until `stop` is called."""
        from keelwright.cluster.reconcile import passes

        return passes(self._runner, every, metrics_file)

    async def status(self) -> Status:
        return await status.status(self._runner)

    def watch_status(self, *, interval: float = 5) -> AsyncGenerator[Status, None]:
        """A new status after each pause of `interval` seconds, over the same connections."""
        return status.watch(self._runner, interval)

    async def etcd_members(self) -> EtcdStatus:
        async with self._runner.observed() as (_, snapshot, _):
            return etcd_status(snapshot)

    async def verify(self, *, patience: float = 30) -> Verdict:
        return await self._runner.verify(patience)

    async def audit(self) -> Audit:
        async with self._runner.observed() as (fleet, snapshot, record):
            return await audit(fleet, snapshot, record)

    async def diagnose(self, out: str | Path = ".") -> "Diagnosis":
        """Write a support archive without secrets, to a file or into a folder. It takes no lock."""
        from keelwright.cluster.diagnosis import diagnose

        return await diagnose(self._runner, Path(out), {"status.json": self.status, "plan.json": self.plan})

    def logs(
        self,
        host: str,
        component: str,
        *,
        follow: bool = False,
        since: datetime | timedelta | None = None,
        lines: int | None = None,
    ) -> AsyncGenerator[str, None]:
        """The lines of a component's log, the oldest first. `lines` keeps only the last ones."""
        return logs.read(self._runner, host, component, follow=follow, since=since, lines=lines)

    async def exec(
        self,
        command: str | Sequence[str],
        hosts: Sequence[str] = (),
        *,
        all: bool = False,  # noqa: A002 - it is the name of the option
        pools: Sequence[str] = (),
        selector: str | None = None,
        parallel: int = EXEC_PARALLEL,
        timeout: float | None = EXEC_TIMEOUT,
        on_output: OnOutput | None = None,
    ) -> ExecReport:
        """Run a command as root, without the lock. A host's failure is in the result, and raises no error."""
        chosen = Selection(hosts, all, pools, selector).of(self._spec)
        return await commands.run_on(self._runner, chosen, command, parallel, timeout, on_output)

    async def history(self, *, limit: int | None = None) -> History:
        """With `limit`, only that many of the newest runs, and of the newest kubeconfigs. It takes no lock."""
        if limit is not None and limit < 1:
            raise InputError(f"A limit of {limit} would list nothing.", "Give 1 or more.")
        async with self._runner.at_record() as (fleet, record):
            return await read_history(fleet, record, limit)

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
        leaf = Leaf(user, Trust.KUBERNETES, user, tuple(groups))
        async with self._runner.at_record() as (fleet, record):
            pair = pki.issue_fresh(leaf, record.keys, datetime.now(UTC), ttl)
            await self._runner.log_issue(fleet, record, leaf, pair.public, "kubeconfig")
        server = record.spec.server_url
        return portable_kubeconfig(record.spec.name, server, record.keys, user, pair)

    async def prometheus_files(self, *, ttl: timedelta = timedelta(days=365)) -> dict[str, str]:
        """By name: a scrape configuration, the credentials that it names, and the alert rules."""
        async with self._runner.at_record() as (fleet, record):
            files = prometheus_files(record, ttl)
            await self._runner.log_issue(fleet, record, SCRAPER, files[CERT_FILE], "monitoring export")
        return files

    @asynccontextmanager
    async def etcd_client(self) -> AsyncIterator[EtcdClient]:
        """A voter of the etcd that the API servers use. It takes no lock."""
        async with self._runner.observed() as (fleet, _, record):
            yield await fleet.etcd_cluster(record)
