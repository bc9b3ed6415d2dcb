"""One round: the operation and its fault, the recovery and the checks, all under the witness."""

import asyncio
import shutil
from asyncio.subprocess import Process
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from markupsafe import Markup

from keelwright import config
from keelwright.drill import verdict
from keelwright.drill.child import Children
from keelwright.drill.faults.injector import FaultInjector
from keelwright.drill.faults.schedule import DAMAGE, Round
from keelwright.drill.lived_in import LivedIn
from keelwright.drill.operations import APPLY
from keelwright.drill.report.pages import round_section
from keelwright.drill.verdict import Injection, RoundResult, Run
from keelwright.drill.witness.history import History, to_json
from keelwright.drill.witness.judge import judge
from keelwright.drill.witness.results import Figures, Report
from keelwright.drill.witness.wiring import witness_cluster
from keelwright.errors import KeelwrightError
from keelwright.model.reports.events import Emit, Note

MOST_ATTEMPTS = 5
# Five of them outlast the lock of a run that was cut off.
_RETRY_SECONDS = 8


class OneRound:
    def __init__(self, planned: Round, file: Path, folder: Path, injector: FaultInjector, emit: Emit) -> None:
        self._planned, self._file, self._folder, self._injector, self._emit = planned, file, folder, injector, emit
        self._words = planned.operation.words + ((str(folder / "backup"),) if planned.kind == "backup" else ())
        self._children: Children | None = None
        self._injection: Injection | None = None
        self._problems: list[str] = []
        self._has_converged = False

    async def play(self, edit_file: Callable[[], None], tenants: LivedIn | None = None) -> tuple[RoundResult, Markup]:
        """Also returns its part of the report, so that its history need not be kept."""

        async def action() -> int:
            # First, so that its clock is the witness's.
            self._children = Children(self._file, self._folder)
            edit_file()
            shutil.copyfile(self._file, self._folder / "cluster.yaml")
            try:
                await self._act(self._children)
            except KeelwrightError as error:
                self._problems.append(f"The lab failed. {error.message}")
            return 0

        self._folder.mkdir()
        history: History | None = None
        try:
            history = await witness_cluster(config.load(self._file), action, from_host=self._planned.vantage)
            if tenants and self._has_converged:
                self._problems += await tenants.problems()
        except KeelwrightError as error:
            self._problems.append(error.message)
        finally:
            await self._injector.heal()
            # A backup holds the cluster's keys, and is of no use as evidence.
            shutil.rmtree(self._folder / "backup", ignore_errors=True)
        seen = (history, judge(history)) if history else None
        result = self._judged(seen[1] if seen else None)
        section = round_section(result, seen, self._children.steps.read() if self._children else ())
        if not result.passed:
            if history:
                (self._folder / "history.json").write_bytes(to_json(history))
            children = self._children or Children(self._file, self._folder)
            await children.run("diagnose", "--out", str(self._folder))
        return result, section

    async def _act(self, children: Children) -> None:
        first = await self._faulted_run(children)
        if not await self._recover(children, first):
            self._problems.append(
                f"The cluster did not converge in {MOST_ATTEMPTS} attempts ({children.runs[-1].log})."
            )
            return
        await self._check(children)

    async def _check(self, children: Children) -> None:
        verified = await self._run(children, "verify", "--patience", "60s")
        planned = await self._run(children, "plan", "--exit-code")
        if verified.exit_code:
            self._problems.append(f"`verify` failed afterwards ({verified.log}).")
        if planned.exit_code:
            self._problems.append(f"`plan` is not empty afterwards ({planned.log}).")
        self._has_converged = not (verified.exit_code or planned.exit_code)

    async def _faulted_run(self, children: Children) -> Run:
        injecting: list[asyncio.Task[Injection | None]] = []

        def started(process: Process) -> None:
            midway = self._planned.kind == "upgrade"
            strike = self._injector.strike(self._planned.fault, process, children, verifies_midway=midway)
            injecting.append(asyncio.create_task(strike))

        try:
            run = await self._run(children, *self._words, started=started)
            self._injection = await injecting[0]
        finally:
            for task in injecting:
                task.cancel()
        return run

    async def _recover(self, children: Children, first: Run) -> bool:
        """Retry until the operation is done, and a command that began after the fault has succeeded."""
        operation = self._planned.operation
        is_apply = operation.words[0] == "apply"
        is_done = first.exit_code == operation.exit_code
        is_damaged = self._injection is not None and self._planned.fault.kind in DAMAGE
        if is_done and not is_damaged and not (self._injection and self._planned.fault.seconds):
            return True
        for attempt in range(MOST_ATTEMPTS):
            await asyncio.sleep(_RETRY_SECONDS if attempt else 0)
            # A full disk can be cleared only while its host is up.
            await self._injector.heal()
            if not (is_done or is_apply):
                is_done = (await self._run(children, *self._words)).exit_code == operation.exit_code
                # These two repair nothing.
                if is_done and not is_damaged and self._planned.kind not in ("backup", "defrag"):
                    return True
            has_applied = (await self._run(children, *(self._words if is_apply else APPLY))).exit_code == 0
            # The file is the one that the rollback leads to.
            if has_applied and (is_done or is_apply or self._planned.kind == "rollback"):
                return True
        return False

    async def _run(self, children: Children, *words: str, started: Callable[[Process], None] | None = None) -> Run:
        run = await children.run(*words, started=started)
        self._emit(Note(f"  {run.command}: exit {run.exit_code} ({run.ended - run.began:.1f} s)"))
        return run

    def _judged(self, report: Report | None) -> RoundResult:
        planned, strike = self._planned, self._injection
        runs = tuple(self._children.runs if self._children else ())
        problems = self._problems + list(
            verdict.command_problems(runs, planned.fault, strike, planned.operation.exit_code)
        )
        figures, excused = None, 0
        if report:
            problems += verdict.client_problems(report, planned.fault, strike)
            figures = Figures(**{each.name: getattr(report, each.name) for each in fields(Figures)})
            excused = verdict.excused(report, planned.fault, strike)
        return RoundResult(
            number=planned.number,
            kind=planned.kind,
            operation=planned.operation.title,
            fault=planned.fault,
            strike=strike,
            passed=not problems,
            problems=tuple(problems),
            converged=self._has_converged,
            seconds=runs[-1].ended if runs else 0,
            runs=runs,
            excused=excused,
            witness=figures,
        )
