"""The cluster lock, which allows one writer at a time.

On each host a shell holds `flock` for as long as heartbeats reach it. A killed holder's connections
close, which frees the lock at once; one that is cut off loses it when the heartbeats stop. Each script
that changes a host checks the holder's token first, and the next holder waits for the scripts that are
still running, so a dead run's commands cannot land late. A script that hangs is killed, which is safe
because every script must survive a power cut.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress

from keelwright import hostscripts
from keelwright.errors import Code, KeelwrightError, RefusedError, UnreachableError
from keelwright.model import paths
from keelwright.model.reports.events import Emit, Note, ignore
from keelwright.model.shell import Dialogue, Shell

HEARTBEAT_SECONDS = 5
EXPIRY_SECONDS = 30
# How long a holder that has just ended is given to let go.
_RIVAL_SECONDS = 2
# Hosts that have answered wait for the slowest in their batch, and only until the expiry.
TAKEN_AT_ONCE = 64
_SECONDS_TO_DIE = 5
# How long an operator waits for `reconcile` to make way, and how the name of such a holder begins.
_SECONDS_FOR_RECONCILE = 90
MAKES_WAY = "unattended: "


class _HeldByReconcileError(RefusedError):
    pass


class Lock:
    def __init__(self, holder: str, expiry: float = EXPIRY_SECONDS, emit: Emit = ignore) -> None:
        self._holder, self._expiry, self._emit = holder, expiry, emit
        self._held: dict[Shell, Dialogue] = {}
        self._earlier_holders: dict[Shell, str] = {}
        self._stack = AsyncExitStack()
        self._heartbeats: dict[Shell, asyncio.Task[None]] = {}
        self._last_beat = self._longest_gap = 0.0
        self.token = 0

    async def cover(self, shells: Iterable[Shell], least_token: int) -> dict[str, KeelwrightError]:
        """Extend the lock to `shells`. Returns the hosts on which it could not be tried, with the cause."""
        fresh = [shell for shell in shells if shell not in self._held]
        earlier = {shell.name for shell in self._held}
        await asyncio.gather(*(self._await_own_expiry(shell) for shell in fresh if shell.name in earlier))
        failed: dict[str, KeelwrightError] = {}
        for start in range(0, len(fresh), TAKEN_AT_ONCE):
            failed |= await self._cover_before_reconcile(fresh[start : start + TAKEN_AT_ONCE], least_token)
        return failed

    async def _await_own_expiry(self, shell: Shell) -> None:
        seconds = self._expiry + _RIVAL_SECONDS
        script = hostscripts.call("observe/await-own-lock.sh", HOLDER=self._holder, RUN=paths.RUN, WAIT=seconds)
        # Taking the lock reports whatever is wrong.
        with suppress(KeelwrightError):
            await shell.run(script, "wait for its own lock", timeout=2 * seconds)

    async def _cover_before_reconcile(self, fresh: list[Shell], least_token: int) -> dict[str, KeelwrightError]:
        deadline, has_said = time.monotonic() + _SECONDS_FOR_RECONCILE, False
        while True:
            try:
                return await self._cover(fresh, least_token)
            except _HeldByReconcileError:
                if self.token or self._holder.startswith(MAKES_WAY) or time.monotonic() > deadline:
                    raise
            if not has_said:
                self._emit(Note("`reconcile` has the lock, and has been asked to make way."))
            has_said = True
            # The hosts that were free would not wait for their token that long.
            await self._stack.aclose()

    async def _cover(self, fresh: list[Shell], least_token: int) -> dict[str, KeelwrightError]:
        answers = await asyncio.gather(*map(self._take, fresh), return_exceptions=True)
        failed: dict[str, KeelwrightError] = {}
        taken: dict[Shell, tuple[Dialogue, int]] = {}
        for shell, answer in zip(fresh, answers, strict=True):
            if isinstance(answer, RefusedError) or not isinstance(answer, KeelwrightError | tuple):
                raise answer
            if isinstance(answer, KeelwrightError):
                failed[shell.name] = answer
            else:
                taken[shell] = answer
        highest = max((token for _, token in taken.values()), default=0)
        if not self.token:
            self.token = max(highest + 1, least_token)
        elif highest > self.token:
            raise RefusedError("Another run has changed the cluster meanwhile.", "Run this again.", code=Code.LOCKED)
        errors = await asyncio.gather(*(self._hold(shell, dialogue) for shell, (dialogue, _) in taken.items()))
        return failed | {shell.name: error for shell, error in zip(taken, errors, strict=True) if error}

    def with_token_check(self, script: str) -> str:
        """Prefix `script` with the token check, so that it does nothing unless this run holds the host's lock."""
        return hostscripts.call("observe/check-token.sh", LOCK_FOLDER=paths.RUN, LOCK_TOKEN=self.token) + script

    def require_kept(self) -> None:
        """Call it before a change that checks no token. A suspended run loses the lock but keeps its connections."""
        if self._was_suspended():
            raise KeelwrightError("This run was suspended for so long that it has lost the lock.", code=Code.LOCKED)

    def write_off(self, name: str) -> None:
        """This run deletes the host. If it was the only one, nobody can take the lock until it has a successor."""
        for shell in [shell for shell in self._heartbeats if shell.name == name]:
            self._heartbeats.pop(shell).cancel()
        if not self._heartbeats:
            self._last_beat = 0.0

    async def release(self) -> None:
        for heartbeat in self._heartbeats.values():
            heartbeat.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(*self._heartbeats.values(), return_exceptions=True)
                await asyncio.gather(*(each.finish() for each in self._held.values()), return_exceptions=True)
        await self._stack.aclose()

    async def _take(self, shell: Shell) -> tuple[Dialogue, int]:
        script = hostscripts.call(
            "observe/hold-lock.sh",
            EXPIRY=self._expiry,
            HOLDER=self._holder,
            MAKES_WAY="yes" * self._holder.startswith(MAKES_WAY),
            RIVAL_SECONDS=_RIVAL_SECONDS,
            RUN=paths.RUN,
            SECONDS_TO_DIE=_SECONDS_TO_DIE,
        )
        # The hosts that have answered wait for their token no longer than the expiry.
        timeout = _RIVAL_SECONDS + self._expiry / 2
        try:
            async with asyncio.timeout(timeout):
                running = shell.converse(script, "take the lock", has_heartbeats=True)
                dialogue = await self._stack.enter_async_context(running)
                state, _, detail = (await dialogue.read_line()).partition(" ")
        except TimeoutError:
            raise UnreachableError(f"{shell.name}: could not take the lock within {timeout:.0f} s.") from None
        if state == "held":
            raise (_HeldByReconcileError if detail.startswith(MAKES_WAY) else RefusedError)(
                f"{shell.name}: the cluster is locked by {detail}.",
                f"Wait for that run to end. The lock of one that died is free within {EXPIRY_SECONDS} s.",
                code=Code.LOCKED,
            )
        self._earlier_holders[shell] = detail.partition(" after ")[2].strip()
        last_token = detail.partition(" ")[0]
        return dialogue, int(last_token) if last_token.isdigit() else 0

    async def _hold(self, shell: Shell, dialogue: Dialogue) -> KeelwrightError | None:
        holder = self._earlier_holders.pop(shell, "")
        waiting = Note(
            f"{shell.name}: waiting up to {self._expiry:.0f} s for a script that an earlier run left running."
            + (f" The lock was held by {holder}." if holder else "")
        )
        notice = asyncio.get_running_loop().call_later(self._expiry / 6, self._emit, waiting)
        timeout = 2 * self._expiry + 4 * _SECONDS_TO_DIE
        try:
            async with asyncio.timeout(timeout):
                await dialogue.send(f"{self.token}\n".encode())
                state, _, processes = (await dialogue.read_line()).partition(" ")
        except TimeoutError:
            return UnreachableError(f"{shell.name}: could not take the lock within {timeout:.0f} s.")
        except KeelwrightError as error:
            return error
        finally:
            notice.cancel()
        if state == "stuck":
            cause = f"a script of an earlier run still runs as {processes}: let it end, or reboot the host"
            return KeelwrightError(f"{shell.name}: {cause}.", code=Code.LOCKED)
        if processes:
            self._emit(Note(f"{shell.name}: killed what an earlier run had left hanging: {processes}."))
        self._held[shell] = dialogue
        self._last_beat = time.time()
        self._heartbeats[shell] = asyncio.create_task(self._beat(shell, dialogue))
        return None

    async def _beat(self, shell: Shell, dialogue: Dialogue) -> None:
        with suppress(KeelwrightError):
            while True:
                # The script prints nothing more, so this raises as soon as it has ended.
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._expiry * HEARTBEAT_SECONDS / EXPIRY_SECONDS):
                        await dialogue.read_line()
                self._note_beat()
                await dialogue.send(b"alive\n")
        # An idle connection outlasts a break in the network that the lock does not. The run takes both back together.
        if not self._was_suspended():
            shell.close()

    def _was_suspended(self) -> bool:
        return bool(self._last_beat) and max(self._longest_gap, time.time() - self._last_beat) > self._expiry

    def _note_beat(self) -> None:
        self._longest_gap = max(self._longest_gap, time.time() - self._last_beat)
        self._last_beat = time.time()
