"""`status` of a modelled world, and an operator who pastes its next command."""

import shlex
from dataclasses import replace
from functools import cache
from pathlib import Path

import typer

from keelwright.cli import app
from keelwright.config.addon_files import read_addons
from keelwright.errors import Code, RefusedError
from keelwright.model.machines import NoAccess
from keelwright.model.reports.status import Status
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.kube import Lease
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe.status.report import status_of
from keelwright.observe.status.signs import Signs
from keelwright.plan.checks.consent import Consent, require_consent
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.planner import plan
from tests.simulation.cluster_files import bootstrap_keys
from tests.simulation.observer import gather_facts
from tests.simulation.run import Outcome, Run
from tests.simulation.world import World

FILES = (Path("base.yaml"), Path("ann's prod.yaml"))
UNKNOWN_KEY = str(Code.HOST_KEY_UNKNOWN)
READ_ONLY = ("status", "logs", "ssh", "verify", "etcd members", "backup list")


def status(world: World, spec: ClusterSpec, signs: Signs | None = None) -> Status:
    world.settle()
    snapshot = _as_real(world, spec, gather_facts(world, spec))
    request = ApplyRequest(spec, "status", keys=bootstrap_keys(spec), addon_contents=read_addons(spec))
    try:
        planned = plan(request, snapshot)
    except RefusedError as refusal:
        planned = refusal
    return status_of(spec, snapshot, planned, signs=signs, request=request, files=FILES)


def _as_real(world: World, spec: ClusterSpec, snapshot: Snapshot) -> Snapshot:
    """With what no plan needs, and the model's observer leaves out."""
    unobserved = dict(snapshot.unobserved)
    for name, why in snapshot.unobserved.items():
        if why.alive:
            unobserved[name] = replace(why, remedy="Correct the login.")
        elif spec.provider.type == "lab" and not why.absent:
            unobserved[name] = replace(why, reason=NoAccess.OFF.value)
    if (kube := snapshot.kube) is None:
        return replace(snapshot, unobserved=unobserved)
    leases = {component: Lease(f"{name}_1", snapshot.taken, 15) for component, name in world.leases.items()}
    return replace(snapshot, unobserved=unobserved, kube=replace(kube, leases=leases))


@cache
def _program():
    return typer.main.get_command(app)


def parsed(line: str) -> tuple[str, dict]:
    """By the real command line's parser, which fails on a placeholder, on prose and on an option that it lacks."""
    program, *words = shlex.split(line)
    assert program == "keelwright" and shlex.join((program, *words)) == line
    command, name = _program(), []
    while hasattr(command, "commands"):
        name.append(words.pop(0))
        command = command.commands[name[-1]]
    options = command.make_context(name[-1], words).params
    assert tuple(map(Path, options["files"])) == FILES, line
    return " ".join(name), options


def paste(world: World, spec: ClusterSpec, line: str) -> Outcome | None:
    """None for a command that has no plan. The operator consents to nothing but what the line says."""
    name, given = parsed(line)
    if name == "lab start":
        for host in given["hosts"]:
            world[host].power_on()
    if name in (*READ_ONLY, "lab start"):
        return None
    fenced, is_preview = frozenset(given.get("fenced") or ()), name == "plan"
    options = {"fenced": fenced} | {key: given[key] for key in ("retry", "finish") if key in given}
    if name.startswith("rotate"):
        name, options["subject"] = name.split()
    elif name.startswith("maintenance"):
        options["host"] = given["host"]
    elif name in ("reboot", "replace"):
        options["hosts"] = tuple(given.get("hosts") or [given["host"]])
    removals = frozenset(given.get("allow_remove") or ()) | (fenced if name == "recover" else frozenset())
    outage = bool(given.get("allow_outage"))

    def with_consent(request, snapshot):
        planned = plan(request, snapshot)
        if not (is_preview or getattr(request, "is_undo", False)):
            consent = Consent(removals, outage or request.implies_outage)
            require_consent(planned, snapshot, consent, losses_of(request, planned, snapshot))
        return planned

    if is_preview:
        request = ApplyRequest(spec, "plan", keys=bootstrap_keys(spec), addon_contents=read_addons(spec), **options)
        with_consent(request, gather_facts(world, spec))
        return None
    return Run(world, planner=with_consent).run(spec, name.removeprefix("etcd "), allow_outage=outage, **options)
