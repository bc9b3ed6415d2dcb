"""One side's part of a round: what both sides do alike."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.versus.results import Measurement
from keelwright.drill.witness.judge import judge
from keelwright.drill.witness.routes import DirectRoute
from keelwright.drill.witness.run import witness
from keelwright.drill.witness.wire import Credentials
from keelwright.model.reports.json_form import as_json
from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.harness import running_lab
from tests.lab.kubeadm_cluster import ssh_command

OLD, NEW = "1.33.4", "1.34.3"
SPARE, SPARE_LAST_BYTE = "cp4", 104
# Twice the witness's timeout, so that every request that hangs has ended.
SECONDS_WITHOUT_POWER = 20
_COUNTED = "acknowledged failed idleCloseRaces deferred lost longestGapSeconds slowestSeconds longestStallSeconds"


def timed(work, *arguments):
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


class Turn:
    def __init__(self, results, number, side, operations):
        self._results, self._number, self._side, self.operations = results, number, side, operations
        self._name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{side}-{number}"
        describe = ["git", "describe", "--always", "--dirty"]
        self._commit = subprocess.run(describe, cwd=Path(__file__).parent, capture_output=True, text=True).stdout

    def file(self, name):
        """Beside the results."""
        return self._results.file.with_name(f"{self._name}-{name}")

    def record(self, operation, figures):
        if operation in self.operations:
            figures = {name: round(value, 4) for name, value in figures.items()}
            where = {"side": self._side, "operation": operation, "round": self._number}
            self._results.add(
                Measurement(**where, figures=figures, taken=datetime.now(UTC), commit=self._commit.strip())
            )
            print(f"round {self._number}, {self._side}, {operation}: {figures}", file=sys.stderr, flush=True)

    @contextmanager
    def booted_hosts(self):
        with running_lab("bench", "--hosts-only", "--kubernetes", OLD) as lab:
            try:
                yield lab
            except Exception:
                self._keep_journals(lab)
                raise

    def witnessed(self, operation, kubeconfig, work, *arguments):
        """Returns the time that the work took, and what the endpoint's clients saw of it."""
        server = urlsplit(kubeconfig["clusters"][0]["cluster"]["server"])
        routes = [DirectRoute("endpoint", [(server.hostname, server.port)])]
        began, ended = threading.Event(), threading.Event()

        async def wait_for_the_work():
            began.set()
            await asyncio.to_thread(ended.wait)
            return 0

        # The work stays in the main thread, where a signal ends it.
        with ThreadPoolExecutor() as pool:
            history = pool.submit(
                asyncio.run, witness(routes, Credentials.from_kubeconfig(kubeconfig), wait_for_the_work)
            )
            history.add_done_callback(lambda _: began.set())
            try:
                began.wait()
                if history.done():
                    raise history.exception()
                seconds = timed(work, *arguments)
            finally:
                ended.set()
        report = as_json(judge(history.result()))
        self.file(f"{operation}-witness.json").write_text(json.dumps(report, indent=2))
        return {"seconds": seconds, "troubles": len(report["troubles"])} | {k: report[k] for k in _COUNTED.split()}

    def cut_power(self, lab, kubeconfig, victim):
        def cut():
            Machines(lab.name).machine(victim).power_off()
            time.sleep(SECONDS_WITHOUT_POWER)

        self.record("power-loss", self.witnessed("power-loss", kubeconfig, cut))

    def _keep_journals(self, lab):
        """The lab is about to go, and with it the cause of the failure."""
        for machine in Machines(lab.name).machines():
            if machine.is_on:
                with self.file(f"{machine.name}-journal.log").open("w") as file, suppress(subprocess.TimeoutExpired):
                    command = [*ssh_command(lab, machine.name), "journalctl --no-pager -n 3000"]
                    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, timeout=20)
