"""One etcd member, through its JSON gateway."""

import asyncio
import base64
import math
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from ssl import PROTOCOL_TLS_CLIENT, SSLContext
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_core import from_json, to_json

from keelwright.clients.log import cause_of, logged
from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.model import ports
from keelwright.model.state.snapshot import Member, MemberStatus

Json = dict[str, Any]
# Keelwright's own keys. No copy includes them.
OWN_PREFIX = b"/keelwright/"
COMPACTED = "required revision has been compacted"
# etcd sends nothing while it rewrites its file, which may hold 8 GiB.
_REWRITE_TIMEOUT = 900
# The streams' own heartbeats are counted under the id 0.
_RECEIVED = re.compile(r'^etcd_network_peer_received_bytes_total\{From="([1-9a-f][0-9a-f]*)"\} (.+)', re.MULTILINE)


class EtcdError(KeelwrightError):
    """The member answered with an error. `output` is etcd's own message."""

    def __init__(self, host: str, output: str) -> None:
        super().__init__(f"{host}: etcd said: {output}")
        self.output = output


class OversizeError(KeelwrightError):
    """The answer was longer than the caller would hold, and was cut off. `beginning` is what had come."""

    def __init__(self, host: str, beginning: Json) -> None:
        super().__init__(f"{host}: etcd's answer is too long.")
        self.beginning = beginning


class EtcdClient:
    """Without `tls` it speaks plain HTTP. The certificate must bear `server_name`, or else the URL's host."""

    def __init__(self, host: str, url: str, tls: SSLContext | None, server_name: str | None = None) -> None:
        self.host = host
        self._http = httpx2.AsyncClient(
            base_url=f"{url}/v3/", verify=tls or SSLContext(PROTOCOL_TLS_CLIENT), trust_env=False
        )
        self._extensions = {"sni_hostname": server_name} if server_name else {}

    async def status(self) -> MemberStatus:
        answer = await self.call("maintenance/status", {}, timeout=3)
        header = answer["header"]
        return MemberStatus(
            cluster_id=_hex(header["cluster_id"]),
            member_id=_hex(header["member_id"]),
            leader_id=_hex(answer["leader"]) if "leader" in answer else None,
            version=answer["version"],
            revision=int(header.get("revision", 0)),
            log_index=int(answer.get("raftIndex", 0)),
            applied_index=int(answer.get("raftAppliedIndex", 0)),
            database_bytes=int(answer.get("dbSize", 0)),
            alarms=tuple(error.split("alarm:")[1].strip() for error in answer.get("errors", ()) if "alarm:" in error),
            term=int(answer.get("raftTerm", 0)),
            used_bytes=int(answer.get("dbSizeInUse", 0)),
            learner=answer.get("isLearner", False),
        )

    async def members(self) -> tuple[Member, ...]:
        answer = await self.call("cluster/member/list", {}, timeout=3)
        return tuple(sorted(map(_member, answer["members"]), key=lambda member: member.address))

    async def connected_peers(self, seconds: float = 1) -> frozenset[str]:
        """The ids of the members that send to this one within `seconds`: its leader, or as the leader all that live.

        etcd's own gauge of active peers will not do. On 3.5 it goes on counting one whose connections are only silent.
        """
        before = await self._received_bytes()
        await asyncio.sleep(seconds)
        return frozenset(peer for peer, count in (await self._received_bytes()).items() if count != before.get(peer))

    async def _received_bytes(self) -> dict[str, str]:
        try:
            url = self._http.base_url.join("/metrics")
            response = (await self._http.get(url, timeout=3, extensions=self._extensions)).raise_for_status()
        except (httpx2.HTTPError, OSError) as error:
            raise UnreachableError(f"{self.host}: etcd did not give its metrics ({cause_of(error)}).") from error
        return dict(_RECEIVED.findall(response.text))

    async def add_learner(self, peer_url: str) -> tuple[Member, ...]:
        """Returns the new member list."""
        answer = await self.call("cluster/member/add", {"peerURLs": [peer_url], "isLearner": True})
        return tuple(map(_member, answer["members"]))

    async def promote(self, member_id: str) -> None:
        await self.call("cluster/member/promote", {"ID": str(int(member_id, 16))})

    async def remove(self, member_id: str) -> None:
        await self.call("cluster/member/remove", {"ID": str(int(member_id, 16))})

    async def update_peer_url(self, member_id: str, peer_url: str) -> None:
        await self.call("cluster/member/update", {"ID": str(int(member_id, 16)), "peerURLs": [peer_url]})

    async def move_leader(self, member_id: str) -> None:
        """Only the leader takes this."""
        await self.call("maintenance/transfer-leadership", {"targetID": str(int(member_id, 16))})

    async def value(self, key: str) -> bytes | None:
        answer = await self.call("kv/range", {"key": encoded(key.encode())})
        return base64.b64decode(answer["kvs"][0].get("value", "")) if answer.get("kvs") else None

    async def hash_at(self, revision: int) -> tuple[int, int]:
        """The revision up to which the history is compacted, and the hash of the rest."""
        answer = await self.call("maintenance/hashkv", {"revision": str(revision)}, timeout=60)
        return int(answer.get("compact_revision", 0)), int(answer.get("hash", 0))

    async def count_at(self, revision: int) -> tuple[int, int]:
        """The revision, and how many keys this very member had at it."""
        every_key = {"key": encoded(b"\0"), "range_end": encoded(b"\0"), "revision": str(revision)}
        answer = await self.call("kv/range", {**every_key, "count_only": True, "serializable": True}, timeout=60)
        return revision, int(answer.get("count", 0))

    async def compact(self, revision: int, *, physical: bool = True) -> None:
        """The history is gone for clients either way. `physical` also waits until its pages are free."""
        try:
            await self.call("kv/compaction", {"revision": str(revision), "physical": physical}, _REWRITE_TIMEOUT)
        except EtcdError as error:
            if COMPACTED not in error.output:
                raise

    async def defragment(self) -> None:
        """This member serves nothing meanwhile."""
        await self.call("maintenance/defragment", {}, _REWRITE_TIMEOUT)

    async def disarm_alarms(self, kind: str = "NOSPACE") -> None:
        """Disarm this kind of alarm on every member."""
        for alarm in (await self.call("maintenance/alarm", {"action": "GET"})).get("alarms", ()):
            if alarm.get("alarm") == kind:
                await self.call("maintenance/alarm", {**alarm, "action": "DEACTIVATE"})

    async def try_write(self) -> None:
        key = {"key": encoded(OWN_PREFIX + b"write-test")}
        await self.call("kv/put", key)
        await self.call("kv/deleterange", key)

    async def close(self) -> None:
        await self._http.aclose()

    async def call(self, route: str, request: Json, timeout: float = 10, *, most_bytes: float = math.inf) -> Json:
        """`timeout` limits the wait for each chunk, so an answer that keeps coming may take any time."""
        body = bytearray()
        async with self._answer(route, request, timeout) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > most_bytes:
                    raise OversizeError(self.host, self._parsed(body, partial=True))
        return self._parsed(body)

    async def stream(self, route: str, request: Json, timeout: float = 10) -> AsyncGenerator[Json, None]:
        async with self._answer(route, request, timeout) as response:
            async for line in response.aiter_lines():
                message = self._parsed(line.encode())
                if "result" not in message:
                    raise EtcdError(self.host, line[:200])
                yield message["result"]

    @asynccontextmanager
    async def _answer(self, route: str, request: Json, timeout: float) -> AsyncIterator[httpx2.Response]:
        try:
            with logged(self.host, f"etcd {route}") as call:
                async with self._http.stream(
                    "POST", route, content=to_json(request), timeout=timeout, extensions=self._extensions
                ) as response:
                    call.status = str(response.status_code)
                    if response.is_error:
                        output = self._parsed(await response.aread()).get("message", response.reason_phrase)
                        raise EtcdError(self.host, output)
                    yield response
        except (httpx2.HTTPError, OSError) as error:
            raise UnreachableError(f"{self.host}: etcd did not answer ({cause_of(error)}).") from error

    def _parsed(self, body: bytes | bytearray, *, partial: bool = False) -> Json:
        with suppress(ValueError):
            if isinstance(answer := from_json(body, cache_strings="keys", allow_partial=partial), dict):
                return answer
        raise EtcdError(self.host, body[:200].decode(errors="replace").strip())


def encoded(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def _hex(decimal: str) -> str:
    return f"{int(decimal):x}"


def _member(entry: Json) -> Member:
    peer = urlsplit(entry["peerURLs"][0])
    address, port = peer.hostname or "", peer.port or ports.ETCD_PEER
    return Member(_hex(entry["ID"]), entry.get("name", ""), address, entry.get("isLearner", False), port)
