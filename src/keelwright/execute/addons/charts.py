"""Installs, rolls back and uninstalls the Helm release of a chart add-on."""

import base64
from dataclasses import dataclass
from functools import partial

from keelwright.clients.kube import KubeClient
from keelwright.clients.waits import waiting_and_asking
from keelwright.execute.addons.api import AddonApi
from keelwright.execute.addons.helm import helm
from keelwright.execute.context import Context
from keelwright.model.reports.events import Note
from keelwright.model.spec.addons import Addon
from keelwright.model.state.addons import ARCHIVE, Attempt, Entry, Package
from keelwright.model.state.kube import KubeObject
from keelwright.render.addons.manifests import title_of, unready_because
from keelwright.render.addons.releases import (
    DEPLOYED,
    Revision,
    kept_objects,
    release_in,
    release_secrets,
    revisions_among,
    without_kept_objects,
)
from keelwright.render.addons.schemas import without_remote_schemas

_OF_HELM = "app.kubernetes.io/managed-by=Helm"
_WORKLOADS = ("apps/v1/deployments", "apps/v1/daemonsets", "apps/v1/statefulsets", "batch/v1/jobs")
_HISTORY = "--history-max=10"


@dataclass
class Release:
    context: Context
    api: AddonApi
    control_plane: str
    entry: Entry

    async def install(self, addon: Addon, package: Package) -> Entry:
        revisions = await self._revisions()
        if self.entry.attempt is None:
            # A release that others installed is taken over, and so is never uninstalled for failing.
            good = max([each for each in revisions if each.status == DEPLOYED] or revisions, default=None)
            self.entry = self.entry.model_copy(update={"attempt": Attempt(revision=good.number if good else 0)})
            await self.api.save_entry(self.entry)
        if revisions and (revisions[-1].is_cut_short or not (self._fallback or revisions[-1].status == DEPLOYED)):
            # The upgrade follows at once, so the old version need not become ready.
            await self._revert("--no-hooks")
            revisions = await self._revisions()
        values = {f"values-{index}.yaml": text.encode() for index, text in enumerate(package.values_texts)}
        chart = self._chart_files(package)
        words = ["upgrade", "--install", addon.name, "./chart.tgz" if ARCHIVE in package.chart_files else "./chart"]
        # Without --reset-values, an upgrade that has none left keeps the old ones.
        words += ["--create-namespace", "--reset-values", _HISTORY, *(f"--values={name}" for name in values)]
        words += _flags(addon, has_hooks=addon.hooks.upgrade if revisions else addon.hooks.install)
        await self._protect_data()
        with waiting_and_asking("helm upgrade is running", self._unready_workload):
            await helm(self.context, self.control_plane, self.entry, words, chart | values)
        if addon.test:
            await self._helm("test")
        found = self.entry.found_revision if self.entry.digest and self._fallback else self._fallback
        return (await self._at_last_revision()).model_copy(update={"found_revision": found})

    async def roll_back(self, addon: Addon) -> tuple[Entry, str]:
        """Returns the entry to store, and a sentence that says what was done."""
        if await self._is_untouched():
            return self.entry, "Its release was not touched."
        await self._revert(*_flags(addon, has_hooks=addon.hooks.upgrade if self._fallback else addon.hooks.install))
        if not self._fallback:
            return self.entry, "It was uninstalled."
        outcome = f"It was rolled back to revision {self._fallback}."
        return await self._at_last_revision() if self._fallback == self.entry.revision else self.entry, outcome

    async def remove(self) -> None:
        if self.entry.digest or (self.entry.attempt and not self._fallback):
            await self._uninstall("--ignore-not-found", "--wait")
        elif self._fallback and not await self._is_untouched():
            # No wait: the release that was there before may never have been ready.
            await self._revert()

    async def suspects(self) -> set[tuple[str, str]]:
        """The namespaces and names of its workloads, and of the hooks that have not succeeded."""
        entry, found = self.entry, set()
        for collection in (*(f"/apis/{each}" for each in _WORKLOADS), "/api/v1/pods"):
            for each in await self._metadata(collection, _OF_HELM):
                if self._owns(each):
                    found.add((each["namespace"], each["name"]))
        if revisions := await self._revisions():
            release = release_in(await self.api.call(lambda client: client.get(self._path_of(revisions[-1]))))
            hooks = (
                hook for hook in release.get("hooks") or () if hook["last_run"].get("phase") not in ("", "Succeeded")
            )
            found |= {(entry.namespace, hook["name"]) for hook in hooks}
        return found

    def _chart_files(self, package: Package) -> dict[str, bytes]:
        files, left_out = without_remote_schemas(
            {
                "chart.tgz" if name == ARCHIVE else f"chart/{name}": base64.b64decode(content)
                for name, content in package.chart_files.items()
            }
        )
        for path in left_out:
            cause = f"{path} refers to a schema on another server, and hosts download nothing for a chart"
            self.context.emit(Note(f"The values of the add-on {self.entry.name} are not fully checked: {cause}."))
        return files

    @property
    def _fallback(self) -> int:
        return self.entry.attempt.revision if self.entry.attempt else 0

    async def _is_untouched(self) -> bool:
        revisions = await self._revisions()
        return not revisions or (revisions[-1].number, revisions[-1].status) == (self._fallback, DEPLOYED)

    async def _revert(self, *flags: str) -> None:
        if self._fallback:
            await self._protect_data()
            await self._helm("rollback", str(self._fallback), _HISTORY, *flags)
        else:
            await self._uninstall(*(flag for flag in flags if flag != "--wait-for-jobs"))

    async def _protect_data(self) -> None:
        """An upgrade and a rollback delete what the chart no longer has, unless the live object says to keep it."""

        async def annotate(revision: Revision, client: KubeClient) -> None:
            for path, body in kept_objects(await client.get(self._path_of(revision))):
                if live := await client.find(path, only_metadata=True):
                    metadata = {key: live["metadata"][key] for key in ("name", "uid")}
                    metadata["annotations"] = {"helm.sh/resource-policy": "keep"}
                    await client.apply(
                        path, {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": metadata}
                    )

        revisions = await self._revisions()
        for revision in (each for each in revisions if each.status == DEPLOYED or each == revisions[-1]):
            await self.api.call(partial(annotate, revision))

    async def _uninstall(self, *flags: str) -> None:
        """PVCs, PVs, CRDs and namespaces stay. They keep Helm's annotations, so a later install adopts them."""

        async def disown(revision: Revision, client: KubeClient) -> None:
            secret = await client.get(self._path_of(revision))
            if (rest := without_kept_objects(secret)) != secret:
                await client.replace(self._path_of(revision), rest)

        for revision in (await self._revisions())[-1:]:
            await self.api.call(partial(disown, revision))
        await self._helm("uninstall", *flags)

    def _owns(self, metadata: KubeObject) -> bool:
        marks = metadata.get("annotations", {})
        owner = marks.get("meta.helm.sh/release-namespace"), marks.get("meta.helm.sh/release-name")
        return owner == (self.entry.namespace, self.entry.name)

    def _path_of(self, revision: Revision) -> str:
        return f"{release_secrets(self.entry)[0]}/{revision.secret}"

    async def _helm(self, verb: str, *more: str) -> None:
        with waiting_and_asking(f"helm {verb} is running", self._unready_workload):
            await helm(self.context, self.control_plane, self.entry, (verb, self.entry.name, *more))

    async def _unready_workload(self) -> str:
        """Helm does not say what it waits for, so this looks at what the release has in the cluster."""
        client = await self.context.any_api_server()
        for collection in _WORKLOADS:
            version, _, plural = collection.rpartition("/")
            for each in await client.metadata(f"/apis/{collection}", _OF_HELM):
                path = f"/apis/{version}/namespaces/{each['namespace']}/{plural}/{each['name']}"
                live = await client.find(path) if self._owns(each) else None
                if live and (cause := unready_because(live)):
                    return f"{title_of(live)} is not ready: {cause}"
        return ""

    async def _at_last_revision(self) -> Entry:
        return self.entry.model_copy(
            update={"revision": max((each.number for each in await self._revisions()), default=0)}
        )

    async def _revisions(self) -> list[Revision]:
        return revisions_among(await self._metadata(*release_secrets(self.entry)))

    async def _metadata(self, collection: str, labels: str) -> list[KubeObject]:
        return await self.api.call(lambda client: client.metadata(collection, labels))


def _flags(addon: Addon, *, has_hooks: bool) -> list[str]:
    return [*(("--wait", "--wait-for-jobs") if addon.wait else ()), *(() if has_hooks else ("--no-hooks",))]
