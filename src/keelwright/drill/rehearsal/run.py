"""One rehearsal: read the backup, make it harmless, restore it in a lab, change it there, and compare."""

import secrets
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from keelwright import pki
from keelwright.artifacts import default_cache_folder
from keelwright.clients.etcd.reading import contents, current_revision
from keelwright.clients.log import tolerating
from keelwright.clients.tasks import in_thread
from keelwright.cluster.backups import Backups
from keelwright.cluster.facade import Cluster
from keelwright.cluster.kubeconfigs import as_yaml
from keelwright.cluster.runner import Runner
from keelwright.cluster.scratch_etcd import ScratchEtcd, restored_etcd
from keelwright.drill.rehearsal import inventory, removed_apis, results, verdict
from keelwright.drill.rehearsal.change import Change
from keelwright.drill.rehearsal.copy_file import Copier, CopyFiles
from keelwright.drill.rehearsal.inventory import Inventory
from keelwright.drill.rehearsal.results import Rehearsal
from keelwright.drill.rehearsal.sample import sample_of
from keelwright.drill.rehearsal.set_aside import Omissions, Why
from keelwright.drill.rehearsal.snapshot import SnapshotEditor, backup_of_copy
from keelwright.drill.rehearsal.timing import Stopwatch
from keelwright.drill.rehearsal.workspace import Workspace, require_workstation, workspace
from keelwright.drill.report.pages import rehearsal_page
from keelwright.drill.report.step_log import Step
from keelwright.drill.witness.history import History
from keelwright.drill.witness.judge import judge
from keelwright.drill.witness.wiring import witness_cluster
from keelwright.errors import Code, InputError, KeelwrightError, RefusedError
from keelwright.files import write_atomically
from keelwright.model.listing import abridged
from keelwright.model.reports.plans import PlanReport
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.addons import Contents
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.losses import Loss
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.operations.restore import RestoreRequest
from keelwright.plan.request import UpgradeOptions
from keelwright.providers.lab.image import ensure_image
from keelwright.providers.lab.provider import processor_share
from keelwright.render.context import RenderContext
from keelwright.verify.context import all_of

_OWN_ENCRYPTION = "encryption-provider-config"


async def rehearse(
    cluster: Cluster,
    *,
    backup: str | None = None,
    identities: Sequence[Path] = (),
    sample: int = 1,
    keep: bool = False,
    allow_outage: bool = False,
    allow_removed_apis: bool = False,
    overwrite: Collection[str] = (),
    report: str | Path | None = None,
) -> Rehearsal:
    """Try the cluster's file on a lab copy of `backup`, or of a fresh one. `report` is the path of an HTML page.

    Only bad input raises. Any other failure is in the result.
    """
    if sample < 1:
        raise InputError(f"A sample of {sample} would leave out every worker.", "Give 1 or more.")
    require_workstation()
    production = cluster._runner
    async with workspace(production.emit, keep=keep) as place:
        run = _Run(production, place, sample, _Options(allow_outage, allow_removed_apis, frozenset(overwrite)))
        try:
            await run.perform(backup, identities)
        except KeelwrightError as error:
            if isinstance(error, InputError) and run.report.backup is None:
                raise
            run.problems.append(
                f"{error.message} {error.remedy}".strip() if run.report.backup is None else error.message
            )
        result = await run.result()
    if report is not None:
        Path(report).write_bytes(rehearsal_page(result, run.history, run.steps))
    return result


@dataclass(frozen=True)
class _Options:
    allow_outage: bool
    allow_removed_apis: bool
    overwrite: frozenset[str]


@dataclass(frozen=True)
class _NotedConsent(Consent):
    """A copy has nothing to lose. What it was asked for is what `apply` will ask for."""

    asked: set[str] = field(default_factory=set)

    def covers(self, loss: Loss) -> bool:
        self.asked.add(loss.consent)
        return True


@dataclass(frozen=True)
class _Copy:
    """All that the rest of a rehearsal knows. None of it leads to production."""

    backup: OpenBackup
    before: ClusterSpec
    # None: the file has no change that the copy can show.
    after: ClusterSpec | None
    addon_contents: Mapping[str, Contents]


class _Run:
    def __init__(self, production: Runner, place: Workspace, sample: int, options: _Options) -> None:
        self._production, self._place, self._sample, self._options = production, place, sample, options
        self._clock, self._omitted = Stopwatch(production.emit), Omissions()
        self._limits = list(verdict.LIMITS)
        self.problems: list[str] = []
        # It is filled in as the phases end, so that a failure reports all that is known by then.
        self.report = Rehearsal(passed=False, cluster=production.spec.name)
        self.history: History | None = None
        self.steps: list[Step] = []

    async def perform(self, location: str | None, identities: Sequence[Path]) -> None:
        copy = await self._prepare(location, identities)
        with self._clock.phase("Boot the lab's hosts"):
            await self._boot(copy.before)
        with self._clock.phase("Restore the backup"):
            runner = self._runner(copy.before)
            request = runner.request(RestoreRequest, backup=copy.backup, former=Snapshot(datetime.now(UTC), {}))
            await runner.run(request, None, restoring=copy.backup)
        self._note(recovery_seconds=self._clock.phases[-1].seconds)
        with self._clock.phase("Read the objects"):
            before, after = await self._inventory(copy.before, with_storage=True), None
        self._note(objects=before.count)
        try:
            if copy.after:
                await self._change(copy.after, copy.addon_contents)
                with self._clock.phase("Read the objects again"):
                    after = await self._inventory(copy.after, with_storage=False)
        finally:
            self._compare(copy, before, after)

    async def result(self) -> Rehearsal:
        return replace(
            self.report,
            passed=not self.problems,
            problems=tuple(dict.fromkeys(self.problems)),
            phases=tuple(self._clock.phases),
            set_aside=self._omitted.listed(),
            limits=tuple(self._limits),
            kept=await self._kept() if self._place.is_kept else None,
        )

    def _note(self, **facts: Any) -> None:
        self.report = replace(self.report, **facts)

    def _runner(self, copy: ClusterSpec) -> Runner:
        return Runner(copy, self._place.folder, self._clock, trust_new_host_keys=False)

    async def _prepare(self, location: str | None, identities: Sequence[Path]) -> _Copy:
        production, scratch = self._production, self._place.folder / "scratch"
        scratch.mkdir()
        addon_contents = await production.addon_contents()
        with self._clock.phase("Read the backup" if location else "Take a backup"):
            backups = Backups(production.spec, self._clock, production.fleet)
            async with backups._opened(location, identities, scratch) as backup:
                _require_same_name(backup, production.spec)
                etcd = await restored_etcd(backup, production.spec, self._clock, scratch)
        # Production's connections are closed, and nothing below has its file's logins or addresses.
        version = RenderContext(backup.record).stored_version
        self._note(backup=results.RehearsedBackup(location, backup.taken, version, backup.snapshot_bytes))
        with self._clock.phase("Make the copy harmless"):
            change = Change.of(backup.record, production.spec, addon_contents)
            files = await self._copy_files(change)
            snapshot = self._place.folder / "snapshot"
            async with etcd.serving(backup):
                await self._edit(etcd, backup.record, files.record, files.after)
                await etcd.save(snapshot)
            await in_thread(shutil.rmtree, scratch)
            prepared = await backup_of_copy(backup, files.record, snapshot)
        return _Copy(prepared, files.before, files.after, change.addon_contents)

    async def _copy_files(self, change: Change) -> CopyFiles:
        subnet = await in_thread(self._place.connect, change.ranges)
        sample = sample_of(change.before, change.after, subnet, self._sample)
        keys = await in_thread(pki.new_keys, datetime.now(UTC))
        files = Copier(self._place.name, change, sample, self._omitted).files(keys, secrets.token_hex(16))
        self._note(hosts=sample.hosts, changes=files.changes)
        return files

    async def _edit(self, etcd: ScratchEtcd, saved: Record, copy: Record, after: ClusterSpec | None) -> None:
        prefix = RenderContext(copy).etcd_prefix
        editor = SnapshotEditor(etcd, prefix, self._omitted)
        later = RenderContext(copy.model_copy(update={"spec": after or copy.spec})).etcd_prefix
        await editor.add_guard(self._place.name, {prefix, later})
        await editor.remove_production()
        if copy.spec.network.dns.enabled:
            await editor.remove_dns()
        had, has = (_OWN_ENCRYPTION in each.spec.kubernetes.api_server.extra_args for each in (saved, copy))
        if had and not has:
            await editor.remove_undecryptable(copy.keys)

    async def _boot(self, spec: ClusterSpec) -> None:
        self._write_file(spec)
        name, lab = spec.provider.image, self._place.lab
        image = await in_thread(ensure_image, default_cache_folder(), self._clock, name)
        # Each has ended before this returns, or a host could come up after the lab was erased.
        boots = (
            in_thread(lab.create, host.name, host.address, image, name, processor_share(spec, host))
            for host in spec.hosts
        )
        await all_of(*boots)

    async def _inventory(self, spec: ClusterSpec, *, with_storage: bool) -> Inventory:
        async with self._runner(spec).observed() as (fleet, _, record):
            client = await fleet.any_api_server(record.state_replicas)
            found = await inventory.take_inventory(client)
            if found.foreign_pods:
                self.problems.append(f"The copy has admitted these pods: {abridged(found.foreign_pods, 10)}.")
            if with_storage:
                etcd, prefix = await fleet.etcd_cluster(record), RenderContext(record).etcd_prefix.encode()
                async for page in contents(etcd, prefix, await current_revision(etcd), move_on=True):
                    stored = (
                        (each.key.removeprefix(prefix).decode(errors="replace"), each.value) for each in page.entries
                    )
                    found.uses += filter(None, (removed_apis.stored_use(*each) for each in stored))
        return found

    async def _change(self, spec: ClusterSpec, addon_contents: Mapping[str, Contents]) -> None:
        runner, has_outage = self._runner(spec), False
        consent = _NotedConsent(outage=True, force_drain=True, delete_emptydir_data=True)
        request = runner.request(
            ApplyRequest,
            overwrite=self._options.overwrite,
            # The copy's API servers have had no clients but Keelwright.
            upgrade=UpgradeOptions(allow_removed_apis=True),
            addon_contents=addon_contents,
            is_expanded=True,
        )

        async def confirm(plan: PlanReport) -> bool:
            nonlocal has_outage
            has_outage = plan.outage
            return True

        async def apply() -> int:
            try:
                with self._clock.phase("Apply the change"):
                    await runner.run(request, confirm, consent)
            except KeelwrightError as error:
                # The rest of the remedy is advice for a cluster that is still there.
                undone = error.remedy.partition(". ")[0].rstrip(".")
                self.problems.append(f"The change failed: {error.message}" + (f"\n{undone}." if undone else ""))
                return error.exit_code
            finally:
                self.steps = self._clock.steps
            self._write_file(spec)
            return 0

        self.history = await witness_cluster(spec, apply, emit=self._clock)
        seen = judge(self.history)
        self.problems += verdict.witness_problems(seen, has_outage=has_outage, allow_outage=self._options.allow_outage)
        self._limits += verdict.witness_limits(seen)
        self._note(witness=seen, consent=(*sorted(consent.asked), *["--allow-outage"] * has_outage))

    def _compare(self, copy: _Copy, before: Inventory, after: Inventory | None) -> None:
        old, new = (spec.kubernetes.version for spec in (copy.before, copy.after or copy.before))
        last = after or before
        # A release that the change has upgraded is judged as it is now.
        uses = [*last.uses, *(use for use in before.uses if use.source != "helm")]
        removed = list(removed_apis.removed_apis(uses, old, new, before.served - last.served, last.served))
        if self._options.allow_removed_apis:
            removed = [replace(each, blocks=False) for each in removed]
        unloadable = tuple(inventory.unloadable(before, after))
        changed = tuple(inventory.changed_objects(before, after)) if after else ()
        self.problems += verdict.object_problems(unloadable, removed)
        self._note(changed_objects=changed, unloadable=unloadable, removed_apis=tuple(removed))
        self._omitted.name(Why.CONVERSIONS, *before.unconverted, *last.unconverted)
        if unreadable := removed_apis.unreadable_releases(uses):
            self._limits.append(f"These Helm releases could not be read: {abridged(unreadable, 10)}.")

    def _write_file(self, spec: ClusterSpec) -> None:
        """For the other commands, after --keep. The record has no add-on's files, so neither has this."""
        document = spec.model_dump(mode="json", exclude_defaults=True, exclude={"addons"})
        document.setdefault("artifacts", {})["source"] = spec.artifacts.source
        write_atomically(self._place.cluster_file, as_yaml(document).encode())

    async def _kept(self) -> results.KeptCopy:
        place = self._place
        kept = results.KeptCopy(place.name, str(place.cluster_file))
        with tolerating(KeelwrightError):
            kubeconfig = await Cluster.load(place.cluster_file).kubeconfig()
            write_atomically(path := place.lab.folder / "kubeconfig", as_yaml(kubeconfig).encode())
            return replace(kept, kubeconfig=str(path))
        return kept


def _require_same_name(backup: OpenBackup, file: ClusterSpec) -> None:
    if backup.record.spec.name != file.name:
        raise RefusedError(
            f"The backup is of {backup.record.spec.name}, and the file is for {file.name}.",
            "Name a backup of this cluster.",
            code=Code.FOREIGN_BACKUP,
        )
