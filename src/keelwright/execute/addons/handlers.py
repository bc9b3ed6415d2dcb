"""The add-on steps. Each records its attempt in the cluster first, so that the next run can finish it."""

import base64
from collections.abc import Iterable
from functools import partial

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.charts import fetch_chart, fetch_preset_chart
from keelwright.bundle.index import Key
from keelwright.clients.log import tolerating
from keelwright.clients.preset_copies import foreign_copy
from keelwright.clients.waits import waiting
from keelwright.config.addon_parsing import package_of
from keelwright.errors import Code, KeelwrightError, UnreachableError
from keelwright.execute.addons.api import AddonApi
from keelwright.execute.addons.charts import Release
from keelwright.execute.addons.evidence import evidence
from keelwright.execute.addons.manifests import Objects
from keelwright.execute.addons.presets import PRIVILEGED_LABELS
from keelwright.execute.context import Context, handler
from keelwright.model import steps
from keelwright.model.catalog.presets import PRIVILEGED
from keelwright.model.reports.events import Note
from keelwright.model.spec.addons import Addon
from keelwright.model.state.addons import ARCHIVE, Contents, Entry, Failure, Package
from keelwright.render.addons.diffs import without_secrets

_REMEDY = "Fix the add-on and run this again, or go back with `keelwright rollback`."


async def fetch_charts(context: Context, planned: Iterable[steps.Step]) -> None:
    """Runs before any change, so that an unavailable chart leaves the cluster untouched.

    It skips an add-on that is only repaired: a repository that is down must not block the repair of the hosts.
    """
    for step in planned:
        if isinstance(step, steps.ApplyAddon) and step.contents and step.entry.digest != step.addon.digest:
            await _package_with_chart(context, step, step.contents)


@handler
async def apply_addon(context: Context, step: steps.ApplyAddon) -> None:
    addon, api = step.addon, AddonApi(context)
    async with context.addons.joined():
        # An add-on earlier in this round may have brought a copy that no plan could see.
        if addon.preset and (copy := await api.call(partial(foreign_copy, preset=addon.preset))):
            context.emit(Note(f"The preset {addon.name} is left out: the cluster has another copy, with the {copy}."))
            return
        if addon.preset in PRIVILEGED:
            await api.ensure_namespace(addon.namespace, PRIVILEGED_LABELS)
        package = (
            await _package_with_chart(context, step, step.contents)
            if step.contents
            else await api.package(addon.name, addon.digest)
        )
        if package is None:
            raise KeelwrightError(
                f"The cluster's copy of the add-on {addon.name} is damaged.", "Apply a file that has that version."
            )
        await api.save_package(addon.name, addon.digest, package)
        settings = {"position": step.position, "timeout_seconds": addon.timeout_seconds}
        installer = await _installer(context, api, step, step.entry.model_copy(update=settings), step.heirs)
        with waiting(hide=partial(without_secrets, package=package)):
            try:
                entry = await installer.install(addon, package)
            except UnreachableError:
                raise
            except KeelwrightError as error:
                raise await _rolled_back(api, installer, step, package, error) from None
        done = {"digest": addon.digest, "bootstrap_only": addon.bootstrap_only, "attempt": None, "failure": None}
        await api.save_entry(entry.model_copy(update=done))


@handler
async def record_addon(context: Context, step: steps.RecordAddon) -> None:
    await AddonApi(context).save_entry(step.entry)


@handler
async def remove_addon(context: Context, step: steps.RemoveAddon) -> None:
    api = AddonApi(context)
    async with context.addons.joined():
        if not step.entry.bootstrap_only:
            try:
                await (await _installer(context, api, step, step.entry)).remove()
            except UnreachableError:
                raise
            except KeelwrightError as error:
                message = f"The add-on {step.entry.name} could not be removed: {error.message}"
                raise KeelwrightError(message, "Fix that, and run this again.", code=Code.ADDON) from None
        await api.delete_entry(step.entry)


@handler
async def prune_packages(context: Context, step: steps.PrunePackages) -> None:
    api = AddonApi(context)
    for name, digest in step.packages:
        await api.delete_package(name, digest)


async def _installer(
    context: Context,
    api: AddonApi,
    step: steps.AddonStep,
    entry: Entry,
    heirs: Iterable[tuple[Addon, Contents | None]] = (),
) -> Release | Objects:
    if entry.is_chart:
        return Release(context, api, step.control_plane, entry)
    claimed = []
    for heir, contents in heirs if entry.paths else ():
        package = package_of(contents) if contents else await api.package(heir.name, heir.digest)
        claimed += [(body, heir.namespace) for body in (package.objects if package else ())]
    return Objects(api, entry, claimed)


async def _package_with_chart(context: Context, step: steps.ApplyAddon, contents: Contents) -> Package:
    package = package_of(contents)
    if not (contents.chart and contents.chart.repository):
        return package
    if context.bundle:
        archive = await context.bundle.read(Key.of_chart(contents.chart))
    elif step.addon.preset:
        archive = await fetch_preset_chart(context.artifacts, contents.chart)
    else:
        archive = await fetch_chart(context.artifacts, default_cache_folder(), contents.chart, step.helm)
    return package.model_copy(update={"chart_files": {ARCHIVE: base64.b64encode(archive).decode()}})


async def _rolled_back(
    api: AddonApi, installer: Release | Objects, step: steps.ApplyAddon, package: Package, error: KeelwrightError
) -> KeelwrightError:
    """Rolls the add-on back, and returns the error to report."""
    addon, cause = step.addon, error.message.rstrip(".")
    lines = [f"The add-on {addon.name} failed: {cause}."]
    with tolerating(KeelwrightError):
        suspects = await installer.suspects()
        lines += await api.call(lambda client: evidence(client, suspects))
    try:
        entry, outcome = await installer.roll_back(addon)
        entry = entry.model_copy(update={"attempt": None})
    except KeelwrightError as second:
        entry, outcome = installer.entry, f"Rolling it back failed too: {second.message.rstrip('.')}."
    with tolerating(KeelwrightError):
        failure = Failure(digest=addon.digest, cause=without_secrets(cause, package)[:300])
        await api.save_entry(entry.model_copy(update={"failure": failure}))
    return KeelwrightError(without_secrets("\n".join((*lines, outcome)), package), _REMEDY, code=Code.ADDON)
