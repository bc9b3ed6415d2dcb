"""Injecting a round's fault at its moment, and healing."""

import asyncio
from asyncio.subprocess import Process
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from keelwright.clients.log import tolerating
from keelwright.drill.child import Children
from keelwright.drill.faults.schedule import AGAINST_KEELWRIGHT, Fault, FaultKind
from keelwright.drill.report.step_log import Step
from keelwright.drill.verdict import Injection
from keelwright.errors import KeelwrightError
from keelwright.model.reports.events import Emit, Note
from keelwright.providers.lab import faults
from keelwright.providers.lab.lab import Lab
from keelwright.providers.lab.programs import run

T = TypeVar("T")
_POLL_SECONDS = 0.02


def eligible_steps(fault: Fault, steps: Sequence[Step], *, verifies_midway: bool = False) -> list[Step]:
    """The started steps during which the fault may be injected: its own, later ones, and the final `verify`."""
    counted, found = 0, []
    for step in steps:
        counts = fault.step_host in (None, step.host)
        counted += counts
        if (counts and counted >= fault.step) or (step.activity == "verify" and not verifies_midway):
            found.append(step)
    return found


class FaultInjector:
    def __init__(self, lab: Lab, emit: Emit) -> None:
        self._lab, self._emit = lab, emit
        # One thread, so that healing comes after an injection that an interruption has left running.
        self._thread = ThreadPoolExecutor(1)

    async def heal(self) -> None:
        await self._do(self._lab.heal)

    async def do_damage(self, name: str, act: str | FaultKind) -> bool:
        """`act` is a kind of damage to etcd's files, or a script for the host."""
        if isinstance(act, FaultKind):
            return await self._do(lambda: self._inject_into(name, Fault(act, name, 0, None, 0), 0))
        await self._do(lambda: run(*self._lab.ssh_command(name, [f"set -e; {act}"])))
        return True

    async def strike(
        self, fault: Fault, process: Process, children: Children, *, verifies_midway: bool
    ) -> Injection | None:
        """Returns when the fault is over. What cannot be done at one step is tried at the next."""
        tried = 0
        while process.returncode is None:
            due = eligible_steps(fault, children.steps.read(), verifies_midway=verifies_midway)
            if len(due) == tried:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            tried = len(due)
            await asyncio.sleep(fault.delay)
            began, during = children.now(), children.steps.read()[-1].title
            if process.returncode is None and await self._inject(fault, process):
                # A command that has failed by now was still running when the fault came.
                landed = process.returncode in (None, -9, 1, 3)
                self._emit(Note(f"  {fault.title}, during `{during}`"))
                if fault.kind not in AGAINST_KEELWRIGHT:
                    await asyncio.sleep(fault.seconds)
                    await self.heal()
                return Injection(began, children.now(), during, landed)
        return None

    async def _inject(self, fault: Fault, process: Process) -> bool:
        if fault.kind == FaultKind.SIGKILL:
            with suppress(ProcessLookupError):
                process.kill()
            return await process.wait() == -9
        names = [fault.host] if fault.host else [machine.name for machine in self._lab.machines()]
        return await self._do(lambda: sum(self._inject_into(name, fault, process.pid) for name in names) > 0)

    def _inject_into(self, name: str, fault: Fault, client: int) -> bool:
        machine = self._lab.machine(name)
        if fault.kind == FaultKind.DROPPED_SSH:
            # The host may be going down, and its namespace with it.
            with tolerating(KeelwrightError, FileNotFoundError):
                return faults.drop_ssh(machine, client)
            return False
        with self._lab.machine_lock(name):
            if not (machine.has_booted and machine.init_process()):
                return False
            match fault.kind:
                case FaultKind.POWER_LOSS:
                    faults.cut_power(machine)
                case FaultKind.PARTITION:
                    machine.set_isolated(True)
                case FaultKind.PACKET_LOSS:
                    faults.lose_packets(machine, fault.percent or 0)
                case FaultKind.FULL_DISK:
                    return faults.fill_disk(machine)
                case FaultKind.DAMAGED_DATABASE:
                    return faults.damage_database(machine)
                case FaultKind.DAMAGED_WAL:
                    return faults.damage_wal(machine)
                case _:
                    return faults.pause(machine, fault.program or "")
            return True

    async def _do(self, work: Callable[[], T]) -> T:
        """Run `work` off the event loop, which carries the witness's traffic. Cancelling does not stop it."""
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))
