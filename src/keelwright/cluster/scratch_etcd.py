"""An etcd on the workstation that holds a backup's data."""

import asyncio
import base64
import json
import platform
import shutil
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from keelwright.artifacts.sources.package_clients import ProgramError, run
from keelwright.cluster.bundles import binaries_for
from keelwright.errors import Code, KeelwrightError
from keelwright.model import paths
from keelwright.model.catalog.artifacts import ARCHITECTURES, Artifact
from keelwright.model.catalog.releases import PACKAGED_ETCD
from keelwright.model.catalog.versions import Version
from keelwright.model.reports.events import Emit
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import SNAPSHOT, OpenBackup

# Sockets in a private folder, where a port would show the data to every user. etcd insists on the colon.
_CLIENT, _PEER = "unix://localhost:1", "unix://localhost:2"
_MEMBER = ("--name=scratch", "--data-dir=data", f"--initial-cluster=scratch={_PEER}")
_NO_QUOTA = f"--quota-backend-bytes={64 << 30}"
# etcd reads every key before it serves, and shows no progress meanwhile.
_SECONDS_TO_START, _BYTES_A_SECOND = 60, 2 << 20
# A Secret may have a megabyte, and a page is held several times over as it is decoded.
_PAGE = 32
_ELSEWHERE = "The backup itself is intact. Run `keelwright backup verify` on a Linux machine that can run etcd."


async def restored_etcd(backup: OpenBackup, spec: ClusterSpec | None, emit: Emit, folder: Path) -> "ScratchEtcd":
    """It has the backup's data in `folder`, and does not run yet."""
    if platform.system() != "Linux" or platform.machine() not in ARCHITECTURES:
        raise _cannot_run(f"its binaries are not for {platform.system()} on {platform.machine()}")
    artifacts = binaries_for(spec or backup.record.spec, emit, lambda: backup.record)
    await artifacts.unpack(_etcd_for(backup), folder, ARCHITECTURES[platform.machine()])
    scratch = ScratchEtcd(folder)
    await scratch.restore(backup)
    return scratch


def _etcd_for(backup: OpenBackup) -> Artifact:
    """Of the snapshot's own minor if there is one. A newer etcd reads it too, and an older one may not."""
    if backup.record.spec.artifacts.source == "upstream":
        return Artifact("etcd", backup.etcd_version)
    series = Version.parse(backup.etcd_version).series
    able = [version for version in PACKAGED_ETCD if Version.parse(version).series >= series]
    if not able:
        raise KeelwrightError(
            f"{backup.location} is intact, but there is no etcd to try it in: it is from {backup.etcd_version}, "
            f"and Keelwright has {', '.join(PACKAGED_ETCD)}.",
            "Restore its snapshot with that release's etcdutl.",
            code=Code.CANNOT_RUN_ETCD,
        )
    return Artifact("etcd", min(able, key=Version.parse))


def _cannot_run(cause: str) -> KeelwrightError:
    return KeelwrightError(
        f"This workstation cannot run a scratch etcd: {cause}.", _ELSEWHERE, code=Code.CANNOT_RUN_ETCD
    )


def does_not_restore(backup: OpenBackup, cause: str) -> KeelwrightError:
    return KeelwrightError(
        f"{backup.location} does not restore: {cause}", "Take a new backup, and verify that.", code=Code.BAD_BACKUP
    )


def _end_of(folder: str) -> str:
    return folder[:-1] + chr(ord(folder[-1]) + 1)


class ScratchEtcd:
    # For a process that runs in its folder.
    url = _CLIENT

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def restore(self, backup: OpenBackup) -> None:
        try:
            await self._run("etcd", "--version")
        except ProgramError as error:
            raise _cannot_run(error.message.splitlines()[-1].strip()) from None
        free, needed = shutil.disk_usage(self._folder).free, 2 * backup.snapshot_bytes + paths.SPARE_BYTES
        if free < needed:
            raise KeelwrightError(
                f"{self._folder} has {free >> 20} MB free, and a scratch etcd needs {needed >> 20} MB.",
                "Make room there, or set KEELWRIGHT_CACHE to a folder on a larger disk.",
            )
        with (self._folder / SNAPSHOT).open("wb") as file:
            async with aclosing(backup.snapshot()) as chunks:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
        tool = "etcdutl" if (self._folder / "etcdutl").exists() else "etcdctl"
        try:
            await self._run(tool, "snapshot", "restore", SNAPSHOT, *_MEMBER, f"--initial-advertise-peer-urls={_PEER}")
        except ProgramError as error:
            raise does_not_restore(backup, error.message.splitlines()[-1].strip()) from None

    @asynccontextmanager
    async def serving(self, backup: OpenBackup) -> AsyncIterator[None]:
        urls = [f"--{flag}={_CLIENT}" for flag in ("listen-client-urls", "advertise-client-urls")]
        urls += [f"--{flag}={_PEER}" for flag in ("listen-peer-urls", "initial-advertise-peer-urls")]
        quick = ("--heartbeat-interval=20", "--election-timeout=200", "--enable-grpc-gateway=false")
        server = asyncio.create_task(self._run("etcd", *_MEMBER, *urls, *quick, _NO_QUOTA))
        timeout = _SECONDS_TO_START + backup.snapshot_bytes // _BYTES_A_SECOND
        try:
            async with asyncio.timeout(timeout):
                while not (server.done() or await self._answers()):
                    await asyncio.sleep(0.05)
            if server.done():
                await server
            yield
        except TimeoutError:
            raise does_not_restore(backup, f"etcd did not answer within {timeout} s.") from None
        except ProgramError as error:
            raise does_not_restore(backup, error.message.partition("\n")[2]) from None
        finally:
            server.cancel()
            await asyncio.gather(server, return_exceptions=True)

    async def first_under(self, prefix: str, *options: str) -> dict[str, Any]:
        words = ("get", "--prefix", "--limit=1", "--command-timeout=60s", "-wjson", *options, "--", prefix)
        answer: dict[str, Any] = json.loads(await self._run("etcdctl", f"--endpoints={_CLIENT}", *words))
        return answer

    async def all_under(
        self, folder: str, *, revision: int = 0, page_size: int = _PAGE
    ) -> AsyncIterator[tuple[str, bytes]]:
        start, end = folder, _end_of(folder)
        while True:
            words = ("get", f"--limit={page_size}", f"--rev={revision}", "-wjson", "--", start, end)
            page = json.loads(await self._etcdctl(*words))
            for entry in page.get("kvs", ()):
                # No argument can hold the zero byte that would name the next key, so the pages overlap by one.
                if (key := base64.b64decode(entry["key"]).decode(errors="replace")) != start:
                    yield key, base64.b64decode(entry.get("value", ""))
            if not page.get("more"):
                return
            start = key

    async def keys_under(self, prefix: str) -> list[str]:
        answer = json.loads(await self._etcdctl("get", "--prefix", "--keys-only", "-wjson", "--", prefix))
        return [base64.b64decode(entry["key"]).decode(errors="replace") for entry in answer.get("kvs", ())]

    async def put(self, key: str, value: bytes) -> None:
        """From a file, since a value may be longer than an argument can be."""
        (self._folder / "value").write_bytes(value)
        words = ("./etcdctl", f"--endpoints={_CLIENT}", "--command-timeout=60s", "put", "--", key)
        await run("env", "-i", "/bin/sh", "-c", 'exec "$@" <value', "sh", *words, scratch=self._folder)

    async def delete(self, key: str) -> None:
        await self._etcdctl("del", "--", key)

    async def delete_under(self, prefix: str) -> int:
        """Returns how many keys there were."""
        return int(await self._etcdctl("del", "--prefix", "--", prefix))

    async def keep_only(self, folder: str) -> None:
        """Earlier revisions still have all the other keys."""
        await self._etcdctl("del", "--", "/", folder)
        await self._etcdctl("del", "--from-key", "--", _end_of(folder))

    async def save(self, snapshot: Path) -> None:
        await self._etcdctl("snapshot", "save", str(snapshot))

    async def _etcdctl(self, *words: str) -> str:
        return await self._run("etcdctl", f"--endpoints={_CLIENT}", "--command-timeout=1h", *words)

    async def _answers(self) -> bool:
        if (self._folder / _CLIENT.removeprefix("unix://")).exists():
            with suppress(ProgramError):
                await self._run("etcdctl", f"--endpoints={_CLIENT}", "--command-timeout=2s", "get", "health")
                return True
        return False

    async def _run(self, binary: str, *arguments: str) -> str:
        # The operator's own ETCD_ and ETCDCTL_ settings are for a real cluster.
        return await run("env", "-i", f"./{binary}", *arguments, scratch=self._folder)
