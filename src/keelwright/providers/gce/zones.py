"""Listing the resources of a region's zones, some of which may be unreachable."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from keelwright.errors import Code, KeelwrightError
from keelwright.providers.cloud.api import is_ours
from keelwright.providers.cloud.retries import TransientError
from keelwright.providers.gce.project import Json, Project, labels_of, last_part


@dataclass(frozen=True)
class Listing:
    found: list[Json]
    # Anything may be in these.
    unreachable: frozenset[str]


class Zones:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._latest: dict[str, frozenset[str]] = {}

    @property
    def unreachable(self) -> frozenset[str]:
        """As of the latest listing of each collection."""
        return frozenset().union(*self._latest.values())

    async def owned(self, collection: str, matching: str) -> Listing:
        listing = await self._aggregated_or_in_turn(collection, matching)
        self._latest[collection] = listing.unreachable
        ours = (each for each in listing.found if is_ours(self._project.spec, labels_of(each)))
        return Listing(list(ours), listing.unreachable)

    async def _aggregated_or_in_turn(self, collection: str, matching: str) -> Listing:
        # A zone's outage, in any region, can fail the aggregated list as a whole. The parameter against that,
        # `returnPartialSuccess`, is not in every revision of the API.
        with suppress(TransientError):
            return await self._aggregated(collection, matching, is_brief=True)
        try:
            zones = [last_part(each) for each in (await self._project.call("GET", self._project.region))["zones"]]
        except KeelwrightError as error:
            if error.code != Code.PERMISSION:
                raise
            # Without the right to list the zones, a passing failure must still pass.
            with suppress(TransientError):
                return await self._aggregated(collection, matching, is_brief=False)
            raise
        answers = await asyncio.gather(*(self._in_zone(zone, collection, matching) for zone in zones))
        if all(answer is None for answer in answers):
            return await self._aggregated(collection, matching, is_brief=False)
        failed = frozenset(zone for zone, answer in zip(zones, answers, strict=True) if answer is None)
        return Listing([each for answer in answers for each in answer or ()], failed)

    async def _aggregated(self, collection: str, matching: str, *, is_brief: bool) -> Listing:
        found, failed = [], set()
        path = f"{self._project.root}/aggregated/{collection}"
        async for page in self._project.pages(path, is_brief=is_brief, filter=matching):
            scopes = page.get("items", {})
            named = [name for name, scope in scopes.items() if _warning(scope) in ("UNREACHABLE", "PARTIAL_SUCCESS")]
            named += page.get("unreachables", ())
            if not named and _warning(page) in ("UNREACHABLE", "PARTIAL_SUCCESS"):
                raise TransientError(f"GCE has listed only a part of {path}, and does not say which.")
            failed |= self._of_region(named)
            found += [each for name in scopes if self._of_region([name]) for each in scopes[name].get(collection, ())]
        return Listing(found, frozenset(failed))

    async def _in_zone(self, zone: str, collection: str, matching: str) -> list[Json] | None:
        with suppress(TransientError):
            path = f"{self._project.root}/zones/{zone}/{collection}"
            return await self._project.listed(path, is_brief=True, filter=matching)
        return None

    def _of_region(self, scopes: Iterable[str]) -> set[str]:
        return {zone for zone in map(last_part, scopes) if zone.startswith(f"{self._project.spec.provider.region}-")}


def zone_in(link: str) -> str:
    return link.partition("/zones/")[2].partition("/")[0]


def _warning(answer: Json) -> str | None:
    return str(answer["warning"].get("code")) if "warning" in answer else None
