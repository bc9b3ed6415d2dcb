"""Keeps the workers' rendered files, which most stages of an upgrade and most rounds of a run leave as they are."""

from collections import deque

from keelwright.model.services import Service
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Facts
from keelwright.model.state.upgrades import Upgrade, UpgradeStage
from keelwright.plan.desired_files import desired_services
from keelwright.render.context import RenderContext


class WorkerFiles:
    """It renders from the very values that it is looked up by, so what it has kept cannot be out of date."""

    def __init__(self, record: Record) -> None:
        self.record, self._context = record, RenderContext(record)
        self._rendered: dict[str, tuple[Host, Facts, tuple[Service, ...]]] = {}

    def of(self, host: Host, facts: Facts) -> tuple[Service, ...]:
        known = self._rendered.get(host.name)
        if not (known and known[:2] == (host, facts.lasting)):
            known = host, facts.lasting, desired_services(self._context, host, facts.lasting)
            self._rendered[host.name] = known
        return known[2]


# One for the nodes before an upgrade reaches them, and one for afterwards.
_RECENT = deque[WorkerFiles](maxlen=2)


def worker_files(record: Record) -> WorkerFiles:
    wanted = as_workers_see_it(record)
    for each in tuple(_RECENT):
        if each.record == wanted:
            # The plan's other records share most objects with this one, which makes them quick to compare.
            each.record = wanted
            return each
    _RECENT.append(files := WorkerFiles(wanted))
    return files


def as_workers_see_it(record: Record) -> Record:
    """Without what changes as a run goes on and shows in no file of a worker."""
    upgrade, dependencies = _for_nodes(record)
    progress = {"previous": None, "changing_file": False, "past_return": False, "failed_before": (), "backup": None}
    journal = record.journal.model_copy(update={**progress, "upgrade": upgrade, "history": ()})
    chain = {"generation": 0, "ancestors": (), "lock_token": 0, "written_under": None, "stage": Stage.CHANGING}
    return record.model_copy(update={**chain, "journal": journal, "dependencies": dependencies})


def _for_nodes(record: Record) -> tuple[Upgrade | None, dict[str, str]]:
    """Workers know only whether the nodes' turn has come. With their last turn, the upgrade is over for them."""
    upgrade, dependencies = record.journal.upgrade, dict(record.dependencies)
    hops = tuple(hop for hop in upgrade.hops if hop.subject == "kubernetes") if upgrade else ()
    if not (upgrade and hops):
        return None, dependencies
    is_their_turn = upgrade.stage == UpgradeStage.NODES
    if is_their_turn and len(hops) == 1 and upgrade.after == record.spec:
        return None, {**dependencies, **hops[0].dependencies}
    stage = UpgradeStage.NODES if is_their_turn else UpgradeStage.STAGING
    return Upgrade(hops=hops, stage=stage, before=upgrade.before, after=upgrade.after), dependencies
