"""A drill: it runs its rounds on a lab, keeps the cluster file up to date, and writes the evidence."""

import asyncio
import json
import shlex
import shutil
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from markupsafe import Markup

from keelwright import config
from keelwright.cluster.facade import Cluster
from keelwright.cluster.kubeconfigs import as_yaml
from keelwright.cluster.lab import require_lab
from keelwright.drill.faults import breakages
from keelwright.drill.faults.injector import FaultInjector
from keelwright.drill.faults.schedule import FaultKind, Round, schedule
from keelwright.drill.layout import Layout, file_for
from keelwright.drill.lived_in import LivedIn
from keelwright.drill.one_round import OneRound
from keelwright.drill.operations import KINDS, WORKER
from keelwright.drill.repair_round import OneRepairRound
from keelwright.drill.report.pages import drill_page
from keelwright.drill.report.summary import tally
from keelwright.drill.verdict import DrillResult, RoundResult
from keelwright.errors import Code, InputError, KeelwrightError, RefusedError
from keelwright.files import exclusively, is_locked, write_atomically
from keelwright.model.reports.events import Emit, Note
from keelwright.model.reports.json_form import as_json
from keelwright.providers.lab.lab import Lab

# The warnings of `status` that keep a drill from starting.
_BLOCKING_WARNINGS = ("paused", "unfinished", "pending", "repair", "running", "rotation")


class Drill:
    """The constructor only reads the cluster file."""

    def __init__(
        self,
        file: Path,
        seed: int,
        rounds: int,
        operations: Sequence[str] = (),
        faults: Sequence[str] = (),
        *,
        lived_in: bool = False,
        reconcile: bool = False,
    ) -> None:
        self._file, self._seed, self._is_lived_in = file, seed, lived_in
        self._narrowed = {"--operations": operations, "--faults": faults}
        self._is_unattended = reconcile
        kinds, fault_kinds = (breakages.BREAKAGES, breakages.FAULTS) if reconcile else (tuple(KINDS), tuple(FaultKind))
        for flag, known in (("--operations", list(kinds)), ("--faults", list(map(str, fault_kinds)))):
            if unknown := [name for name in self._narrowed[flag] if name not in known]:
                raise InputError(f"{flag}: there is no {unknown[0]!r}.", f"Choose from {', '.join(known)}.")
        spec = config.load(file)
        self._name, self._first = spec.name, Layout.of(spec)
        self._original = self._written = file.read_bytes()
        self.rounds = (breakages.schedule if reconcile else schedule)(
            self._first, seed, rounds, operations or kinds, list(map(FaultKind, faults or fault_kinds))
        )
        self._results: list[RoundResult] = []
        self._sections: list[Markup] = []

    async def run(
        self, *, emit: Emit, evidence: Path | None = None, report: Path | None = None, keep_going: bool = False
    ) -> DrillResult:
        """Must run in the main thread. On a signal it heals the lab and returns the result so far."""
        lab = require_lab([self._file], None)
        if is_locked(lab.folder / "drill"):
            raise RefusedError(f"Another drill is running on {lab.name}.", "Wait for it to end.", code=Code.LOCKED)
        with exclusively(lab.folder / "drill"):
            await self._require_healthy()
            folder = _new_folder(evidence or Path(f"drill-{self._seed}-{datetime.now(UTC):%Y%m%d-%H%M%S}"))
            (folder / "cluster.yaml").write_bytes(self._original)
            emit(Note(f"Seed {self._seed}, {len(self.rounds)} rounds. The evidence goes to {folder}."))
            report = report or folder / "report.html"
            playing = asyncio.create_task(self._play(lab, folder, report, keep_going, emit))

            def interrupt() -> None:
                emit(Note("Healing, and then stopping."))
                if not playing.cancelling():
                    playing.cancel()

            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, interrupt)
            await asyncio.wait([playing])
            if not playing.cancelled():
                playing.result()
            return self._record(folder, report, interrupted=playing.cancelled())

    async def _play(self, lab: Lab, folder: Path, report: Path, keep_going: bool, emit: Emit) -> None:
        injector = FaultInjector(lab, emit)
        await injector.heal()
        async with self._tenants(lab, emit) if self._is_lived_in else nullcontext() as tenants:
            for planned in self.rounds:
                emit(Note(f"Round {planned.number}: {planned.operation.title}; {planned.fault.title}."))
                kind = OneRepairRound if self._is_unattended else OneRound
                one = kind(planned, self._file, folder / f"round-{planned.number:03}", injector, emit)
                result, section = await one.play(partial(self._write_file, planned), tenants)
                self._results.append(result)
                self._sections.append(section)
                emit(Note(_summary(result)))
                self._record(folder, report, interrupted=False)
                if planned.kind == "rotate-ca" and result.converged:
                    kubeconfig = as_yaml(await Cluster.load(self._file).kubeconfig())
                    write_atomically(lab.folder / "kubeconfig", kubeconfig.encode())
                # Later rounds would fail for the same cause.
                if not result.converged or not (result.passed or keep_going):
                    return

    @asynccontextmanager
    async def _tenants(self, lab: Lab, emit: Emit) -> AsyncIterator[LivedIn]:
        emit(Note("Adding policies, a webhook, workloads and Secrets."))
        workers = (host.name for host in self._first.hosts if host.roles == {WORKER})
        tenants = LivedIn(lambda: Cluster.load(self._file).kubeconfig(), str(lab.subnet[2]), next(workers, None))
        try:
            await tenants.install()
            yield tenants
        finally:
            await tenants.close()

    async def _require_healthy(self) -> None:
        if not shutil.which("nft") and any(each.fault.kind == FaultKind.PACKET_LOSS for each in self.rounds):
            raise InputError("Packet loss needs nft on this workstation.", "Install nftables, or narrow --faults.")
        status = await Cluster.load(self._file).status()
        findings = [each for each in status.findings if each.severity == "error" or each.code in _BLOCKING_WARNINGS]
        if findings:
            lines = (f"  {each.host or 'cluster'}: {each.message} (next: {each.next})" for each in findings)
            raise RefusedError(
                "\n".join(("A drill starts only on a healthy cluster with nothing to do.", *lines)),
                "`keelwright lab heal` undoes what a killed drill has left.",
                code=Code.UNHEALTHY,
            )

    def _write_file(self, planned: Round) -> None:
        """In place, so that the file names the cluster's hosts however the drill ends."""
        if self._file.read_bytes() != self._written:
            raise KeelwrightError(f"{self._file} was edited during the drill, and is left as it is.")
        content = file_for(planned.operation.layout, self._first, self._original)
        if content != self._written:
            write_atomically(self._file.resolve(), content, self._file.stat().st_mode & 0o777)
            self._written = content

    def _record(self, folder: Path, report: Path, *, interrupted: bool) -> DrillResult:
        failed = next((each for each in self._results if not each.passed), None)
        result = DrillResult(
            cluster=self._name,
            seed=self._seed,
            passed=not failed and len(self._results) == len(self.rounds),
            planned=len(self.rounds),
            faulted=sum(each.is_faulted for each in self._results),
            interrupted=interrupted,
            evidence=str(folder),
            report=str(report),
            repeat=self._repeat(folder, failed.number) if failed else None,
            rounds=tuple(self._results),
        )
        write_atomically(folder / "result.json", json.dumps(as_json(result), indent=2).encode(), 0o644)
        report.write_bytes(drill_page(result, self._sections))
        return result

    def _repeat(self, folder: Path, number: int) -> str:
        file = ("-f", str(self._file))
        narrowed = (word for flag, names in self._narrowed.items() if names for word in (flag, ",".join(names)))
        options = (*narrowed, *["--lived-in"] * self._is_lived_in, *["--reconcile"] * self._is_unattended)
        commands = (
            ("keelwright", "lab", "down", *file),
            ("cp", str(folder / "cluster.yaml"), str(self._file)),
            ("keelwright", "lab", "up", *file),
            ("keelwright", "drill", *file, "--seed", str(self._seed), "--rounds", str(number), *options),
        )
        return " && ".join(map(shlex.join, commands))


def _new_folder(folder: Path) -> Path:
    """Private, since the cluster file may hold secrets."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--evidence: {folder} is in use.", "Name a new or an empty folder.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder.absolute()


def _summary(result: RoundResult) -> str:
    parts = [f"Round {result.number} {'passed' if result.passed else 'FAILED'} in {result.seconds:.0f} s."]
    if not result.is_faulted:
        parts.append("Its fault did not land.")
    if seen := result.witness:
        parts.append(f"{tally(seen)}; longest gap {seen.longest_gap_seconds:.2f} s.")
    return " ".join((*parts, *result.problems))
