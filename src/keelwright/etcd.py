"""One etcd member, through its JSON gateway."""

import base64
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

import httpx2

from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.model.snapshot import Member, MemberStatus


class EtcdError(KeelwrightError):
    """The member answered, and said no. `said` is etcd's own message."""

    def __init__(self, host: str, said: str) -> None:
        super().__init__(f"{host}: etcd said: {said}")
        self.said = said


class EtcdClient:
    def __init__(self, host: str, url: str, tls: SSLContext) -> None:
        self.host = host
        self._http = httpx2.AsyncClient(base_url=f"{url}/v3/", verify=tls, trust_env=False)

    async def status(self) -> MemberStatus:
        answer = await self._call("maintenance/status", {}, patience=3)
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
        )

    async def members(self) -> tuple[Member, ...]:
        answer = await self._call("cluster/member/list", {}, patience=3)
        return tuple(sorted(map(_member, answer["members"]), key=lambda member: member.address))

    async def add_learner(self, peer_url: str) -> tuple[Member, ...]:
        """Returns the new member list."""
        answer = await self._call("cluster/member/add", {"peerURLs": [peer_url], "isLearner": True})
        return tuple(map(_member, answer["members"]))

    async def promote(self, member_id: str) -> None:
        await self._call("cluster/member/promote", {"ID": str(int(member_id, 16))})

    async def remove(self, member_id: str) -> None:
        await self._call("cluster/member/remove", {"ID": str(int(member_id, 16))})

    async def move_leader(self, member_id: str) -> None:
        """Only the leader takes this."""
        await self._call("maintenance/transfer-leadership", {"targetID": str(int(member_id, 16))})

    async def value(self, key: str) -> bytes | None:
        answer = await self._call("kv/range", {"key": base64.b64encode(key.encode()).decode()})
        return base64.b64decode(answer["kvs"][0].get("value", "")) if answer.get("kvs") else None

    async def hash_at(self, revision: int) -> tuple[int, int]:
        """The revision up to which the history is compacted, and the hash of the rest."""
        answer = await self._call("maintenance/hashkv", {"revision": str(revision)}, patience=60)
        return int(answer.get("compact_revision", 0)), int(answer.get("hash", 0))

    async def close(self) -> None:
        await self._http.aclose()

    async def _call(self, route: str, request: dict[str, Any], patience: float = 10) -> dict[str, Any]:
        try:
            response = await self._http.post(route, json=request, timeout=patience)
        except (httpx2.HTTPError, OSError) as error:
            raise UnreachableError(f"{self.host}: etcd did not answer ({type(error).__name__}).") from error
        try:
            answer: dict[str, Any] = response.json()
        except ValueError:
            raise EtcdError(self.host, response.text.strip()[:200]) from None
        if response.is_error:
            raise EtcdError(self.host, answer.get("message", response.reason_phrase))
        return answer


def _hex(decimal: str) -> str:
    return f"{int(decimal):x}"


def _member(entry: dict[str, Any]) -> Member:
    address = urlsplit(entry["peerURLs"][0]).hostname or ""
    return Member(_hex(entry["ID"]), entry.get("name", ""), address, entry.get("isLearner", False))
