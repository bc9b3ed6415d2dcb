"""The bundle that a cluster file names. It is read only when it is needed, and then verified once."""

import asyncio
import hashlib
import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from keelwright.artifacts.formats.archive import Archive, unpack
from keelwright.artifacts.retries import RetryPolicy
from keelwright.bundle import on_hosts, transfer
from keelwright.bundle.checking import Scan, Scanner, check_file, chunks_of, damaged, index_of
from keelwright.bundle.index import Index, Key, Member
from keelwright.bundle.transfer import NoDataError, Piece, Route, fetch_pieces, unreadable
from keelwright.clients.tasks import in_thread
from keelwright.errors import Code, RefusedError, UnreachableError
from keelwright.model.catalog.artifacts import POLICY_CONTROLLER, Artifact, images_in
from keelwright.model.catalog.presets import remedy_for_default
from keelwright.model.shell import Shell
from keelwright.model.spec.bundle import BundleUrl
from keelwright.model.spec.cluster import ClusterSpec

_EVERYTHING = (Piece(0, None),)


def require_members(index: Index, keys: Collection[Key], place: str) -> None:
    if not (missing := sorted(set(keys) - index.by_key.keys())):
        return
    remedy = (
        f"It has Kubernetes {', '.join(index.versions_of('kubelet')) or 'of no version'} "
        f"for {', '.join(index.architectures) or 'no architecture'}, from `source: {index.source}`. "
        "Build one from this cluster file: see `keelwright bundle build --help` for upgrades and other hosts."
    )
    if any(key.kind in ("listing", "package") for key in missing):
        remedy += " Packages that a host already has need not be in it."
    if any(key.name == POLICY_CONTROLLER.name for key in missing):
        remedy += " A cluster needs no kube-router if its file has `network.policy: reject`, or `ignore`."
    remedy += remedy_for_default(image for key in missing for image in images_in(Artifact(key.name, key.version)))
    listed = "".join(f"\n  {key}" for key in missing)
    raise RefusedError(f"The bundle {place} lacks:{listed}", remedy, code=Code.BUNDLE_LACKS)


class Bundle(ABC):
    def __init__(self, place: str, note: Callable[[str], None]) -> None:
        self.place, self._note = place, note
        self._index: Index | None = None
        self._opening = asyncio.Lock()

    async def index(self, readers: Sequence[Shell] = ()) -> Index:
        """`readers` are hosts that may read it instead of the workstation. Their result is trusted."""
        async with self._opening:
            if self._index is None:
                self._note(f"Checking the bundle {self.place}")
                self._index = await self._check(readers)
                if self._index.outdated:
                    self._note(self._index.outdated)
            return self._index

    async def member(self, key: Key) -> Member:
        require_members(index := await self.index(), [key], self.place)
        return index.by_key[key]

    async def read(self, key: Key) -> bytes:
        member = await self.member(key)
        content = b"".join([chunk async for chunk in self._chunks([member])])
        if hashlib.sha256(content).hexdigest() != member.sha256:
            raise damaged(self.place, f"its copy of {key} was altered")
        return content

    async def unpack(self, artifact: Artifact, into: Path, arch: str = "amd64") -> None:
        """On the workstation, as `ArtifactCache.unpack` does."""
        member = await self.member(key := Key.of_artifact(artifact, arch))
        into.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=into) as file:
            file.write(await self.read(key))
            file.flush()
            await in_thread(unpack, Archive(artifact, Path(file.name), member.sha256, member.size), into)

    async def put(self, shell: Shell, files: Mapping[str, Key], activity: str, *, before: str, after: str = "") -> None:
        """`before` enters the folder that gets these files. `after` runs once the host has checked their digests."""
        members = [(name, await self.member(key)) for name, key in files.items()]
        in_order = dict(sorted(members, key=lambda each: each[1].offset))
        await self._put(shell, in_order, activity, before, after)

    async def _put(self, shell: Shell, files: Mapping[str, Member], activity: str, before: str, after: str) -> None:
        async with shell.converse(f"{before}\n{on_hosts.receiving_script(files, None)}{after}", activity) as host:
            async for chunk in self._chunks(list(files.values())):
                await host.send(chunk)
            await host.finish()

    @abstractmethod
    async def _check(self, readers: Sequence[Shell]) -> Index: ...

    @abstractmethod
    def _chunks(self, members: Sequence[Member]) -> AsyncIterator[bytes]: ...


class LocalBundle(Bundle):
    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        super().__init__(str(path), note)
        self._path = path

    async def _check(self, readers: Sequence[Shell]) -> Index:
        return (await in_thread(check_file, self._path))[0]

    async def _chunks(self, members: Sequence[Member]) -> AsyncIterator[bytes]:
        with self._path.open("rb") as file:
            for member in members:
                for chunk in chunks_of(file, member):
                    yield chunk


class ServedBundle(Bundle):
    """The user's digest covers the whole file, so one machine reads all of it, and that verifies the index."""

    def __init__(self, address: BundleUrl, route: Route, deadline: float, note: Callable[[str], None]) -> None:
        super().__init__(str(address), note)
        self._sha256, self._route = address.sha256, route
        self._retries = RetryPolicy(deadline, note, longest_wait=20)
        # Hosts without curl all ask for the same packages.
        self._downloaded: dict[str, bytes] = {}
        self._downloading = asyncio.Lock()

    async def _check(self, readers: Sequence[Shell]) -> Index:
        async def attempt() -> Scan:
            causes = []
            for shell in (*readers, None):
                try:
                    return await (self._read_on(shell) if shell else self._read_here())
                except NoDataError as error:
                    causes.append(str(error))
            raise unreadable(self.place, "; ".join(filter(None, causes)))

        return index_of(await self._retries.run(attempt), self.place, self._sha256)

    async def _put(self, shell: Shell, files: Mapping[str, Member], activity: str, before: str, after: str) -> None:
        if not await on_hosts.has_curl(shell):
            await super()._put(shell, files, activity, before, after)
            return
        script = f"{before}\n{on_hosts.receiving_script(files, self._route)}{after}"
        async with shell.converse(script, activity) as host:
            attempt = partial(on_hosts.request, host)
            await fetch_pieces(attempt, _pieces(files.values()), self.place, shell.name, self._retries)
            await host.finish()

    async def _read_on(self, shell: Shell) -> Scan:
        try:
            if not await on_hosts.has_curl(shell):
                raise NoDataError
            async with shell.converse(on_hosts.scan_script(self._route), "read the bundle") as host:
                attempt = partial(on_hosts.request, host)
                size = await fetch_pieces(attempt, _EVERYTHING, self.place, shell.name, self._retries, fail_fast=True)
                return on_hosts.parse_scan(await host.finish(), size)
        except UnreachableError as error:
            if error.code != UnreachableError.default_code:
                raise
            raise NoDataError(f"{shell.name} is unreachable") from None

    async def _read_here(self) -> Scan:
        scanner = Scanner()
        await self._fetch(_EVERYTHING, scanner.feed, fail_fast=True)
        return scanner.scan()

    async def _chunks(self, members: Sequence[Member]) -> AsyncIterator[bytes]:
        async with self._downloading:
            if new := [member for member in members if member.sha256 not in self._downloaded]:
                content = io.BytesIO()
                await self._fetch(_pieces(new), content.write)
                content.seek(0)
                self._downloaded |= {member.sha256: content.read(member.size) for member in new}
        for member in members:
            yield self._downloaded[member.sha256]

    async def _fetch(self, pieces: Sequence[Piece], sink: Callable[[bytes], object], fail_fast: bool = False) -> None:
        async with transfer.client_for(self._route) as client:
            attempt = partial(transfer.request, client, self._route.url, sink)
            await fetch_pieces(attempt, pieces, self.place, "the workstation", self._retries, fail_fast=fail_fast)


def _pieces(members: Iterable[Member]) -> list[Piece]:
    return [Piece(member.offset, member.size) for member in members]


def _names_an_address(url: str) -> bool:
    """As with containerd and the API server, the proxy is used for names and not for IP addresses."""
    try:
        ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return False
    return True


def bundle_of(spec: ClusterSpec, note: Callable[[str], None]) -> Bundle | None:
    place = spec.artifacts.bundle
    if not isinstance(place, BundleUrl):
        return LocalBundle(Path(place), note) if place else None
    proxy = spec.http_proxy.https if place.url.startswith("https:") else spec.http_proxy.http
    if _names_an_address(place.url):
        proxy = None
    route = Route(place.url, "\n".join(spec.trust), proxy, ("localhost", *spec.http_proxy.no_proxy))
    return ServedBundle(place, route, spec.artifacts.deadline_seconds, note)
