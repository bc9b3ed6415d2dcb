"""The hand edits that applying an add-on again would discard."""

from collections.abc import AsyncIterator, Iterable
from urllib.parse import quote

from keelwright.clients.kube import ApiError, KubeClient
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.state.addons import Entry
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan
from keelwright.model.steps.addons import ApplyAddon
from keelwright.plan.checks.hand_edits import spared
from keelwright.plan.checks.losses import Loss
from keelwright.render.addons import storage
from keelwright.render.addons.manifests import title_of
from keelwright.render.addons.releases import DEPLOYED, objects_in, release_secrets, revisions_among

# Field managers that people use. What a controller sets, such as replicas or a CA bundle, it sets again.
_EDITORS = ("kubectl", "k9s")


async def addon_edits(fleet: Fleet, snapshot: Snapshot, plan: Plan) -> list[Loss]:
    entries = [step.entry for step in plan.steps if isinstance(step, ApplyAddon)]
    # An attempt that was cut short has been accepted, and has changed the objects itself.
    entries = [entry for entry in entries if entry.digest and not entry.attempt]
    if not (entries and snapshot.record):
        return []
    client, losses = await fleet.any_api_server(snapshot.record.record.state_replicas), []
    for entry in entries:
        edited: list[str] = []
        # Secrets that cannot be read stop the add-on's own step too, and must not hold up the repair of the hosts.
        with tolerating(ApiError):
            edited = await edits_of(client, entry)
        if edited:
            effect = f"discard what was changed by hand in the add-on {entry.name}: {', '.join(edited)}"
            losses.append(Loss(f"addon/{entry.name}", effect, "--overwrite"))
    return losses


async def edits_of(client: KubeClient, entry: Entry) -> list[str]:
    bodies: Iterable[KubeObject] = ()
    if entry.is_chart:
        revisions = revisions_among(await client.metadata(*release_secrets(entry)))
        for revision in [each for each in revisions if each.status == DEPLOYED][-1:]:
            if revision.number != entry.revision:
                return [f"revision {revision.number} of its release"]
            secret = await client.get(f"{release_secrets(entry)[0]}/{revision.secret}")
            try:
                bodies = list(objects_in(secret))
            except KeelwrightError:
                return ["perhaps any object, since its release's manifest cannot be read"]
    elif entry.digest:
        parts = await client.items(storage.SECRETS, labelSelector=storage.package_selector(entry.name, entry.digest))
        bodies = package.objects if (package := storage.package_in(parts)) else ()
    manager = "helm" if entry.is_chart else f"keelwright-{entry.name}"
    return [
        title_of(live)
        async for body, live in _with_live(client, bodies, entry.namespace)
        if spared(live, body, manager, lambda name: name.startswith(_EDITORS)) != body
    ]


async def _with_live(
    client: KubeClient, bodies: Iterable[KubeObject], namespace: str
) -> AsyncIterator[tuple[KubeObject, KubeObject]]:
    served: dict[str, list[KubeObject]] = {}
    for body in bodies:
        root, metadata = f"/{'apis' if '/' in body['apiVersion'] else 'api'}/{body['apiVersion']}", body["metadata"]
        # The add-on's own API may be what is to be repaired.
        with tolerating(KeelwrightError):
            if root not in served:
                served[root] = (await client.find(root) or {}).get("resources", [])
            for resource in (each for each in served[root] if each["kind"] == body["kind"] and "/" not in each["name"]):
                place = f"/namespaces/{quote(metadata.get('namespace') or namespace)}" if resource["namespaced"] else ""
                if live := await client.find(f"{root}{place}/{resource['name']}/{quote(metadata['name'], safe=':')}"):
                    yield body, live
