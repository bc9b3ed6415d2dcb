"""Taking, listing, verifying and reading a cluster's backups."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path, PurePosixPath

from keelwright.backup import age
from keelwright.backup.folders import Folder, HostFolder, LocalFolder, Location
from keelwright.backup.reading import read_backup
from keelwright.backup.saving import save, surplus
from keelwright.backup.streams import Stream
from keelwright.cluster.backup_objects.comparing import compare
from keelwright.cluster.backup_objects.restorable import restorable_objects
from keelwright.cluster.backup_objects.stored import Selection, StoredObjects, stored_objects
from keelwright.cluster.backup_verification import verify_backup
from keelwright.engine.facts import gather_facts, require_record
from keelwright.errors import Code, InputError, KeelwrightError, UnreachableError
from keelwright.fleet import Fleet, unobserved_because
from keelwright.model.reports.backup_diff import BackupDiff
from keelwright.model.reports.events import Emit, Note, activity, ignore
from keelwright.model.reports.plans import UnreachableHost
from keelwright.model.shell import Dialogue
from keelwright.model.spec.backup import S3_SCHEME
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import (
    DEFAULT_FOLDER,
    BackupList,
    BackupName,
    CreatedBackup,
    GoodBackup,
    ListedBackup,
    OpenBackup,
    VerifiedBackup,
    destination_of,
    is_in_state_folder,
    require_recipients,
    series_of,
)
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Record
from keelwright.observe import observe
from keelwright.plan.recording import recorded
from keelwright.plan.substitutions import substituted
from keelwright.render.components.backup_script import ARCHIVE_FOLLOWS, noting_script, streaming_script
from keelwright.render.context import RenderContext

Fleets = Callable[[], AbstractAsyncContextManager[Fleet]]


async def open_backup(
    location: str, identities: Sequence[Path], spec: ClusterSpec | None, fleet: Fleet | None
) -> OpenBackup:
    """Reads it to its end. Only one on a host needs `spec` and `fleet`, which must stay open while it is used."""
    where = Location.parse(location)
    return await read_backup(await _folder(where.parent, spec, fleet), where.path.name, identities)


class Backups:
    """Without a cluster's file and fleets, it reaches only the workstation, and S3 by the environment."""

    def __init__(self, spec: ClusterSpec | None = None, emit: Emit = ignore, fleets: Fleets | None = None) -> None:
        self._spec, self._emit, self._fleets = spec, emit, fleets

    async def create(
        self,
        to: str | None = None,
        *,
        keep: int | None = None,
        recipients: Sequence[str] = (),
        unencrypted: bool = False,
    ) -> CreatedBackup:
        """It takes no lock, since it changes nothing that a plan looks at, and it needs no API server.

        `recipients` are public keys or files of them, added to the file's. Without any, the backup leaves the control
        plane's state folders only if `unencrypted`.
        """
        if not (self._spec and self._fleets):
            raise InputError("A backup is taken of a cluster.", "Name its file with -f.")
        settings = self._spec.backup
        if keep is not None and keep < 1:
            raise InputError(f"--keep {keep} would leave no backup.", "Give 1 or more.")
        chosen = None if to is None else Location.parse(to)
        readers = (*settings.recipients, *(key for each in recipients for key in age.recipients_in(each)))
        require_recipients(str(chosen or settings.to), readers)
        place = chosen or self._own_folder(self._spec.control_planes[0].name)
        is_exposed = not (readers or self._is_state_folder(place))
        if is_exposed and not (unencrypted or (settings.unencrypted and chosen is None)):
            raise InputError(
                f"A backup holds every key of the cluster, and would reach {chosen or settings.to} unencrypted.",
                "Name an age or SSH public key, as in --recipient ~/.ssh/id_ed25519.pub, or pass --unencrypted.",
                code=Code.NO_RECIPIENTS,
            )
        encryption = age.encryption(readers) if readers else None
        async with self._fleets() as fleet:
            folder = None
            if chosen or place.kind == "s3":
                # A destination that cannot be used should cost no snapshot.
                folder = await _folder(place, self._spec, fleet, self._emit if self._is_own(place) else ignore)
                await folder.sizes()
            record, control_planes = await _record_and_holders(fleet, self._spec)
            async with self._archive(fleet, record, control_planes) as (host, archive):
                folder = folder or await _folder(self._own_folder(host), self._spec, fleet)
                with activity(self._emit, f"Write the backup to {folder.location} and read it back"):
                    saved = await save(archive, host, folder, series_of(record), encryption)
            good = GoodBackup(saved.name.taken, str(folder.location / str(saved.name)))
            if is_exposed:
                self._emit(Note("warning: the backup holds every key, and is not encrypted."))
            await self._remember(fleet, host, good)
            if keep is None and self._is_own(folder.location) and settings.may_prune(good.location):
                keep = settings.keep
            pruned = await _prune(folder, saved.name, keep, record.journal.backup) if keep else ()
        return CreatedBackup(
            good.location, good.time, host, saved.manifest.revision, saved.bytes, saved.name.encrypted, pruned
        )

    async def list(self, source: str | None = None) -> BackupList:
        """List every cluster's backups, newest first. The default place is the file's, on all control-plane nodes."""
        if source is not None:
            locations = [Location.parse(source)]
        elif self._spec:
            names = [host.name for host in (await self._substituted(self._spec)).control_planes]
            locations = [*dict.fromkeys(map(self._own_folder, names))]
            if (stored := destination_of(self._spec.backup)) != (self._spec.backup.to or stored):
                locations += [Location("host", name, PurePosixPath(stored)) for name in names]
        else:
            raise InputError("There is no place to list.", "Pass --from, or name a cluster file with -f.")
        if locations[0].kind == "local" and not Path(locations[0].path).is_dir():
            raise InputError(f"{locations[0]} is not a folder.", "Name the one that `backup create` wrote to.")
        async with self._fleet_for(locations[0]) as fleet:
            answers = await asyncio.gather(*(self._listing(each, fleet) for each in locations), return_exceptions=True)
        backups: list[ListedBackup] = []
        unreachable: list[UnreachableHost] = []
        for location, answer in zip(locations, answers, strict=True):
            if not isinstance(answer, BaseException):
                backups += answer
            elif isinstance(answer, UnreachableError) and len(unreachable) + 1 < len(locations):
                unreachable.append(
                    UnreachableHost(location.place, unobserved_because(location.place, answer.message).reason)
                )
            else:
                raise answer
        return BackupList(tuple(sorted(backups, key=lambda each: each.taken, reverse=True)), tuple(unreachable))

    async def verify(self, location: str, identities: Sequence[Path] = ()) -> VerifiedBackup:
        async with self._fleet_for(Location.parse(location)) as fleet:
            with activity(self._emit, "Read the backup"):
                backup = await open_backup(location, identities, self._spec, fleet)
            with activity(self._emit, "Restore it into a scratch etcd"):
                return await verify_backup(backup, self._spec, self._emit)

    @asynccontextmanager
    async def _opened(
        self, location: str | None, identities: Sequence[Path], scratch: Path
    ) -> AsyncIterator[OpenBackup]:
        """Without a location, a new one in `scratch`. The hosts are not told of it, since it will not be kept."""
        if location is None:
            assert self._spec
            assert self._fleets
            folder = LocalFolder(Location.parse(str(scratch)))
            async with self._fleets() as fleet:
                record, control_planes = await _record_and_holders(fleet, self._spec)
                async with self._archive(fleet, record, control_planes) as (host, archive):
                    saved = await save(archive, host, folder, series_of(record), None)
            location = str(folder.location / str(saved.name))
        async with self._fleet_for(Location.parse(location)) as reading:
            yield await open_backup(location, identities, self._spec, reading)

    async def get(
        self,
        location: str,
        kind: str | None = None,
        name: str | None = None,
        *,
        namespace: str | None = "default",
        identities: Sequence[Path] = (),
    ) -> AsyncGenerator[KubeObject, None]:
        """Objects for `kubectl apply`. Without `kind` a whole namespace, and without `namespace` from all of them."""
        selection = Selection.of(kind, name, namespace)
        if not (kind or namespace):
            raise InputError("Nothing was asked for.", "Name a kind of object, or one namespace.")
        async with self._objects(location, identities) as stored:
            async for body in restorable_objects(stored, selection, self._emit):
                yield body

    async def diff(
        self,
        location: str,
        kind: str | None = None,
        name: str | None = None,
        *,
        namespace: str | None = None,
        identities: Sequence[Path] = (),
    ) -> BackupDiff:
        """What was added, changed and deleted since the backup. It names fields, and never shows their values."""
        selection = Selection.of(kind, name, namespace)
        if not (self._spec and self._fleets):
            raise InputError("A backup is compared with a cluster.", "Name its file with -f.")
        async with self._fleets() as fleet:
            record, control_planes = await _record_and_holders(fleet, self._spec)
            live = await fleet.any_api_server(control_planes)
            async with self._objects(location, identities) as stored:
                if stored.backup.record.cluster_uid != record.cluster_uid:
                    self._emit(Note(f"warning: the backup is of another cluster, {stored.backup.record.spec.name}."))
                with activity(self._emit, "Compare it with the cluster"):
                    return await compare(stored, live, selection)

    @asynccontextmanager
    async def _objects(self, location: str, identities: Sequence[Path]) -> AsyncIterator[StoredObjects]:
        async with self._fleet_for(Location.parse(location)) as fleet:
            with activity(self._emit, "Read the backup"):
                backup = await open_backup(location, identities, self._spec, fleet)
            async with stored_objects(backup, self._spec, self._emit) as stored:
                yield stored

    def _own_folder(self, control_plane: str) -> Location:
        to = (self._spec and self._spec.backup.to) or DEFAULT_FOLDER
        return Location.parse(to) if to.startswith(S3_SCHEME) else Location("host", control_plane, PurePosixPath(to))

    def _is_state_folder(self, location: Location) -> bool:
        control_planes = [host.name for host in self._spec.all_hosts if host.is_control_plane] if self._spec else []
        return location.kind == "host" and location.place in control_planes and is_in_state_folder(str(location.path))

    def _is_own(self, location: Location) -> bool:
        if not (self._spec and (self._spec.backup.to or location.kind == "host")):
            return False
        own = self._own_folder(location.place)
        return location == own if "s3" in (location.kind, own.kind) else location.path == own.path

    @asynccontextmanager
    async def _archive(
        self, fleet: Fleet, record: Record, control_planes: Sequence[str]
    ) -> AsyncIterator[tuple[str, Stream]]:
        """From the first of these that can take a snapshot."""
        errors = []
        for name in control_planes:
            script = streaming_script(
                RenderContext(record), record.hosts[name].host, is_last_resort=name == control_planes[-1]
            )
            async with AsyncExitStack() as stack:
                try:
                    with activity(self._emit, f"Take a snapshot on {name}"):
                        running = await stack.enter_async_context(fleet.shell(name).converse(script, "take a backup"))
                        while await running.read_line() != ARCHIVE_FOLLOWS:
                            pass
                except KeelwrightError as error:
                    errors.append(error.message)
                    continue
                yield name, _output_of(running)
                return
        raise KeelwrightError(
            "\n".join(("No control-plane node could take a backup.", *errors)),
            "No backup was written or deleted. `keelwright status` shows the state of etcd and the disks.",
            code=Code.NO_SNAPSHOT,
        )

    async def _substituted(self, spec: ClusterSpec) -> ClusterSpec:
        """A spare that stands in for a control-plane node takes backups too."""
        if not (self._fleets and any(spare.is_control_plane for spare in spec.spares)):
            return spec
        async with self._fleets() as fleet:
            return substituted(spec, recorded(await gather_facts(fleet, spec)))

    async def _remember(self, fleet: Fleet, host: str, good: GoodBackup) -> None:
        try:
            await fleet.shell(host).run(noting_script(good), "note the backup")
        except KeelwrightError as error:
            self._emit(Note(f"warning: the backup is good, but `status` will not know of it. {error.message}"))

    async def _listing(self, location: Location, fleet: Fleet | None) -> tuple[ListedBackup, ...]:
        sizes = await (await _folder(location, self._spec, fleet)).sizes()
        return tuple(
            ListedBackup(str(location / file), name.cluster, name.taken, size, name.encrypted)
            for file, size in sizes.items()
            if (name := BackupName.parse(file)) and not name.partial
        )

    @asynccontextmanager
    async def _fleet_for(self, location: Location) -> AsyncIterator[Fleet | None]:
        if location.kind == "host" and self._fleets:
            async with self._fleets() as fleet:
                yield fleet
        else:
            yield None


async def _record_and_holders(fleet: Fleet, spec: ClusterSpec) -> tuple[Record, list[str]]:
    """Return the control-plane nodes with the newest record: a copy that lags may lack a key."""
    await fleet.reach(spec.control_planes)
    snapshot = await observe(fleet, hosts_only=True)
    if not snapshot.record or snapshot.record.record.journal.substitutions:
        snapshot = await gather_facts(fleet, spec)
    record = require_record(fleet, spec, snapshot, "`keelwright apply` makes one.")
    holders = (name for name, state in snapshot.hosts.items() if state.record == snapshot.record)
    return record, sorted(name for name in holders if name in record.hosts)


async def _output_of(script: Dialogue) -> Stream:
    while chunk := await script.read_bytes():
        yield chunk


async def _prune(folder: Folder, newest: BackupName, keep: int, rollback_backup: str | None) -> tuple[str, ...]:
    try:
        names = [
            name
            for name in surplus(await folder.sizes(), newest, keep)
            if str(folder.location / name) != rollback_backup
        ]
        refusals = []
        for name in names:
            try:
                await folder.delete(name)
            except KeelwrightError as error:
                # One that is held must not keep the others.
                refusals.append(error)
        if refusals:
            raise refusals[0]
    except KeelwrightError as error:
        message = f"{folder.location / str(newest)} is good, but older ones were not pruned. {error.message}"
        is_bucket = folder.location.kind == "s3"
        remedy = f"{error.remedy} If the bucket is meant to refuse deletes, set `backup.s3.prune: false`."
        raise KeelwrightError(message, remedy if is_bucket else error.remedy, code=Code.NOT_PRUNED) from error
    return tuple(str(folder.location / name) for name in names)


async def _folder(location: Location, spec: ClusterSpec | None, fleet: Fleet | None, emit: Emit = ignore) -> Folder:
    if location.kind == "local":
        return LocalFolder(location)
    if location.kind == "s3":
        from keelwright.backup.s3 import S3Folder

        return S3Folder(location, spec.backup.s3, "".join(spec.trust), emit) if spec else S3Folder(location, None)
    if not (spec and fleet):
        raise InputError(f"{location} is on a host, which only a cluster file leads to.", "Name one with -f.")
    hosts = fleet.hosts | {host.name: host for host in spec.all_hosts}
    if location.place not in hosts:
        raise InputError(
            f"{location}: the cluster file has no host {location.place}.", f"It has {', '.join(sorted(hosts))}."
        )
    await fleet.reach([hosts[location.place]])
    if refusal := fleet.untrusted.get(location.place):
        raise refusal
    return HostFolder(location, fleet.shell(location.place))
