"""Keelwright's side, through its command line."""

import asyncio
import json
import subprocess
import sys
import time
from statistics import median

from benchmarks.versus import floors
from benchmarks.versus.load import SECONDS_OF_LOAD, failovers_counted, processors_filled
from benchmarks.versus.turn import NEW, OLD, SPARE, SPARE_LAST_BYTE, timed
from keelwright import config
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.cluster.runner import Runner, planned
from keelwright.model.catalog.artifacts import Artifact, revised
from keelwright.model.catalog.version_rules import default_etcd, dependencies
from keelwright.model.reports.events import ignore
from keelwright.model.services import KUBERNETES_BINARIES
from keelwright.model.steps import Plan, Upload
from keelwright.model.steps.tools import UploadTool
from keelwright.plan.operations.apply import ApplyRequest
from tests.lab.kubeadm_cluster import ssh_command

REPEATS = 5
_DELIVERIES = (Upload, UploadTool)
_PYTHON = (sys.executable, "-c", "pass")
_KEELWRIGHT = (sys.executable, "-m", "keelwright")


def take(turn):
    if "help" in turn.operations:
        turn.record("help", _medians({"help": (*_KEELWRIGHT, "--help"), "python": _PYTHON}))
    due = set(turn.operations) - {"help"}
    if due:
        asyncio.run(_fill_the_cache([OLD, NEW] if "upgrade" in due else [OLD]))
    # A creation delivers and starts at the same time, so each figure needs one of its own.
    if {"create-staged", "create"} <= due:
        _in_a_lab(turn, first := due & {"create-staged", "floor"})
        due -= first
    if due:
        _in_a_lab(turn, due)


def _in_a_lab(turn, due):
    with turn.booted_hosts() as lab:
        _create(turn, lab, "create-staged" if "create-staged" in due else "create")
        kubeconfig = lab.json("kubeconfig")
        if "floor" in due:
            turn.record("floor", floors.starts(lab))
        if "plan-status" in due:
            lab.await_health()
            commands = {
                "plan": (*_KEELWRIGHT, "plan", "--exit-code", "-f", lab.file),
                "status": (*_KEELWRIGHT, "status", "-f", lab.file),
                "ssh": (*ssh_command(lab, "cp1"), "true"),
                "python": _PYTHON,
            }
            turn.record("plan-status", _medians(commands))
        if "swap" in due:
            departing = lab.make_holder_lead_etcd()
            lab.add_host(SPARE, SPARE_LAST_BYTE)
            lab.up("--hosts-only")
            consent = lab.drop_hosts(departing)
            turn.record("swap", turn.witnessed("swap", kubeconfig, _apply, turn, lab, "swap", *consent))
        if "upgrade" in due:
            with lab.editing() as spec:
                spec["kubernetes"]["version"] = NEW
            turn.record("upgrade", turn.witnessed("upgrade", kubeconfig, _apply, turn, lab, "upgrade"))
        if "load" in due:
            with failovers_counted(lab) as failovers, processors_filled(lab) as use:
                figures = turn.witnessed("load", kubeconfig, time.sleep, SECONDS_OF_LOAD)
            turn.record("load", figures | failovers | use)
        if "power-loss" in due:
            lab.await_health()
            turn.cut_power(lab, kubeconfig, lab.make_holder_lead_etcd())


def _create(turn, lab, operation):
    if is_staged := operation == "create-staged":
        asyncio.run(stage(lab.file))
    began = time.monotonic()
    steps = _apply(turn, lab, operation)
    seconds = time.monotonic() - began
    delivered = {step["action"] for step in steps} & {kind.action for kind in _DELIVERIES}
    assert not (is_staged and delivered), "staging left something out"
    turn.record(operation, {"seconds": seconds})


async def stage(file):
    """Carries out the deliveries in the plan of a creation, and none of its other steps."""
    runner = Runner(config.load(file), file.parent, ignore, trust_new_host_keys=False)

    def uploads(request, snapshot):
        return Plan((tuple(step for step in planned(request, snapshot).steps if isinstance(step, _DELIVERIES)),))

    await runner.run(runner.request(ApplyRequest), None, planner=uploads)


def _apply(turn, lab, operation, *options):
    """Returns its steps."""
    log = turn.file(f"{operation}.log")
    with log.open("w") as progress, lab.start("apply", "--yes", "-o", "json", *options, stderr=progress) as process:
        try:
            outcome = process.communicate(timeout=1700)[0]
        finally:
            process.kill()
    assert process.returncode == 0, f"`apply` exited {process.returncode}: see {log}"
    return json.loads(outcome)["steps"]


async def _fill_the_cache(versions):
    """Downloads are no part of any figure."""
    cache, wanted = ArtifactCache(default_cache_folder()), {Artifact("etcd", default_etcd(OLD))}
    for version in versions:
        wanted |= {Artifact(name, version) for name in KUBERNETES_BINARIES}
        wanted |= {revised(Artifact(*each)) for each in dependencies(version).items()}
    await asyncio.gather(*map(cache.get, wanted))


def _medians(commands):
    """They take turns, after one pass that fills the caches."""

    def run(command):
        # With a timeout, `subprocess` would poll for the end and so add to the time.
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, f"{command} exited {done.returncode}\n{done.stdout}{done.stderr}"

    _, *passes = [{name: timed(run, command) for name, command in commands.items()} for _ in range(1 + REPEATS)]
    return {name: median(each[name] for each in passes) for name in commands}
