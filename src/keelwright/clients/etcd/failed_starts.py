"""What a member's log says about why it does not start."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from keelwright import hostscripts
from keelwright.model.reports.terminal import last_line
from keelwright.model.shell import Shell
from keelwright.model.state.member_names import Slot

_SERVING = "serving client traffic"
_DIFFERS = "found different hash values from remote peer"
_FATAL = '"level":"(fatal|panic)"|^panic: |^fatal error: '
# Only what etcd and bbolt say of the content of their files. A bad flag or a full disk is no reason to rebuild.
_DAMAGE = re.compile(
    r"crc mismatch|wal: (max entry size limit exceeded|slice bounds out of range|snapshot (not found|mismatch))"
    r"|wal: (file not found|conflicting metadata found)|proto: (illegal|wrong wireType|\w+: (illegal|wiretype))"
    r"|failed to (recover v3 backend from snapshot|unmarshal mvccpb\.KeyValue)"
    r"|invalid database|checksum error|file size too small|invalid (freelist page|page type)"
    r"|freepages: failed to get all reachable pages|Page expected to be: \d+|page \d+ already freed"
    r"|Was the raft log corrupted, truncated, or lost"
    # All that it says if the head of its log is gone, or the end of its database.
    r"|cannot use none as id|nil pointer dereference|^fatal error: fault"
)


@dataclass(frozen=True)
class FailedStart:
    # etcd's error, if it cannot read its own files.
    unreadable: str | None = None
    # The peer URLs of the members whose hash differed from its own. The ids in those lines are 0.
    differs_from: frozenset[str] = frozenset()


async def why_it_fails(shell: Shell, slot: Slot) -> FailedStart:
    pattern = f"{_SERVING}|{_DIFFERS}|{_FATAL}"
    script = hostscripts.call("observe/etcd-log.sh", DATA=slot.data, UNIT=slot.component, PATTERN=pattern)
    return parse(await shell.run(script, "read etcd's log", timeout=20))


def parse(log: str) -> FailedStart:
    unreadable, peers = None, set()
    for line in log.rpartition(_SERVING)[2].splitlines():
        if _DIFFERS in line:
            peers.update(re.findall(r'"remote-peer-endpoints":\["([^"]+)"', line))
        elif re.search(_FATAL, line) and _DAMAGE.search(output := _message(line)):
            unreadable = last_line(output)[:200]
    return FailedStart(unreadable, frozenset(peers))


def _message(line: str) -> str:
    with suppress(ValueError, KeyError, TypeError):
        entry = json.loads(line)
        return f"{entry['msg']}: {entry['error']}" if "error" in entry else str(entry["msg"])
    return line
