"""A round of `drill --reconcile`, in which no other command changes the cluster."""

import asyncio
import re
from dataclasses import replace

from keelwright.drill.child import Children
from keelwright.drill.faults.breakages import RECONCILE, RepairRound
from keelwright.drill.one_round import OneRound
from keelwright.drill.verdict import SETTLING_SECONDS, RoundResult, Run
from keelwright.drill.witness.results import Report
from keelwright.model.reports.events import Note

# It outlasts the lock of a run that was cut off, and a host's boot.
_SECONDS_TO_CONVERGE = 300
_PAUSE_SECONDS = 1
_HEALTHY = re.compile(rb"UTC  \S+: healthy$", re.MULTILINE)


class OneRepairRound(OneRound):
    # From the breakage until `reconcile` has said that all is well.
    _broken = 0.0, 0.0

    async def _act(self, children: Children) -> None:
        assert isinstance(self._planned, RepairRound)
        began, breakage = children.now(), self._planned.breakage
        if not await self._injector.do_damage(breakage.host, breakage.act):
            self._problems.append("The lab could not do the damage, so there was nothing to repair.")
            return
        self._emit(Note(f"  {self._planned.operation.title}"))
        run = await self._faulted_run(children)
        # A pass observes after its last step, so then its word covers the whole fault.
        healed = self._injection.healed if self._injection else began
        is_well = self._is_well(run) and any(step.began > healed for step in children.steps.read())
        await self._injector.heal()
        while not is_well and children.now() - began < _SECONDS_TO_CONVERGE:
            is_well = self._is_well(run := await self._run(children, *RECONCILE))
            await asyncio.sleep(0 if is_well else _PAUSE_SECONDS)
        self._broken = began, children.now()
        if not is_well:
            self._problems.append(f"`reconcile` did not repair it in {_SECONDS_TO_CONVERGE} s ({run.log}).")
            return
        if not children.steps.read():
            self._problems.append("`reconcile` ran no step, so it never saw the damage.")
        await self._check(children)

    def _is_well(self, run: Run) -> bool:
        """It also exits with 0 when another run has the lock."""
        return run.exit_code == 0 and bool(_HEALTHY.search((self._folder.parent / run.log).read_bytes()))

    def _judged(self, report: Report | None) -> RoundResult:
        """What serves clients may fail requests for as long as it is broken. Nothing excuses a loss."""
        assert isinstance(self._planned, RepairRound)
        if not (report and self._planned.breakage.is_serving):
            return super()._judged(report)
        began, ended = self._broken
        rest = tuple(
            each
            for each in report.incidents
            if each.kind != "failed" or not began - each.seconds <= each.at <= ended + SETTLING_SECONDS
        )
        excused = len(report.incidents) - len(rest)
        result = super()._judged(replace(report, incidents=rest, failed=report.failed - excused))
        assert result.witness
        return replace(result, excused=result.excused + excused, witness=replace(result.witness, failed=report.failed))
