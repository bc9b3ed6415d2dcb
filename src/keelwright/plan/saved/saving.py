"""Makes a saved plan of a plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan, Step, WriteRecord
from keelwright.plan.checks.consent import removed_hosts
from keelwright.plan.checks.evictions import Blocker
from keelwright.plan.checks.losses import Loss
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.recording import recorded
from keelwright.plan.review.remainder import later_steps, records_ahead
from keelwright.plan.saved import digests, scope
from keelwright.plan.saved.document import (
    ClusterFile,
    Eviction,
    KeySource,
    Losses,
    Options,
    Origin,
    SavedPlan,
    keyed,
)
from keelwright.plan.substitutions import with_substitutions

_CONSENTS, _IN_THE_WAY = "The saved plan consents to that.", "That stands in the way of the drain."


@dataclass(frozen=True)
class Workstation:
    """What saving and checking a plan need to know of the machine that Keelwright runs on."""

    version: str
    # The cluster files by path, in their order.
    files: Mapping[str, bytes] = field(repr=False)
    # The key for a cluster that does not exist yet. It is called only if the plan needs it.
    operator_key: Callable[[], str | None]


def file_digest(key: bytes, content: bytes) -> str:
    return keyed(key, "file", content.hex())


def options_of(request: ApplyRequest) -> Options:
    return Options(
        fenced=tuple(sorted(request.fenced)),
        overwrite=tuple(sorted(request.overwrite)),
        retry=request.retry,
        drop_old_endpoint=request.drop_old_endpoint,
        allow_removed_apis=request.upgrade.allow_removed_apis,
    )


def saved_plan(
    request: ApplyRequest,
    snapshot: Snapshot,
    plan: Plan,
    losses: Sequence[Loss],
    blockers: Sequence[Blocker],
    workstation: Workstation,
) -> tuple[SavedPlan, list[str]]:
    """Also returns the warnings that show the losses that it consents to."""
    later = later_steps(request, snapshot, plan, records_ahead(request, snapshot, plan))
    losses = list({loss.consent: loss for loss in (*removed_hosts(plan, snapshot), *losses)}.values())
    warnings = [f"This would {loss.effect}. {_CONSENTS}" for loss in losses]
    # No option gets a pod past admission, so no plan does.
    warnings += (f"{each}. {_IN_THE_WAY if each.kind == 'admission' else _CONSENTS}" for each in blockers)
    steps = (*plan.steps, *_under_new_names(plan), *later)
    return _signed(request, snapshot, steps, _losses(losses, blockers), workstation), warnings


def _under_new_names(plan: Plan) -> Iterator[Step]:
    """What follows a rename is forecast, and shown, under the name that the host has now."""
    new_names: dict[str | None, str] = {}
    for step in plan.steps:
        if isinstance(step, WriteRecord):
            new_names |= {old: new for new, old in step.record.journal.moves.former_names.items()}
        elif step.host in new_names:
            yield replace(step, host=new_names[step.host])


def _signed(
    request: ApplyRequest, snapshot: Snapshot, steps: Sequence[Step], losses: Losses, workstation: Workstation
) -> SavedPlan:
    record, plan_id = recorded(snapshot), request.uid("saved plan")
    source: KeySource
    if record:
        source, key = "cluster", digests.cluster_key(record.keys.service_account, plan_id)
    elif digests.needs_key(request):
        secret = workstation.operator_key()
        assert secret, "one is made if there is none"
        source, key = "operator", digests.key_from(secret, plan_id)
    else:
        source, key = "none", digests.key_from("", plan_id)
    runs = digests.changing_runs(record)
    return SavedPlan(
        id=plan_id,
        keelwright=workstation.version,
        created=snapshot.taken.replace(microsecond=0),
        operator=request.operator,
        cluster=Origin(
            name=request.spec.name,
            uid=record.cluster_uid if record else None,
            last_run=runs[-1].id if runs else None,
            state=digests.state_digest(snapshot, key),
            unreachable=tuple(sorted(filter(snapshot.is_unreachable, snapshot.unobserved))),
        ),
        files=tuple(
            ClusterFile(path=path, digest=None if source == "none" else file_digest(key, content))
            for path, content in workstation.files.items()
        ),
        inputs=digests.input_digests(with_substitutions(request, snapshot), key),
        options=options_of(request),
        losses=losses,
        steps=scope.listed(steps),
        key=source,
        key_check=digests.key_check(key),
        signature="0" * 64,
    ).signed(key)


def _losses(losses: Sequence[Loss], blockers: Sequence[Blocker]) -> Losses:
    def names(option: str) -> tuple[str, ...]:
        return tuple(sorted({loss.name for loss in losses if loss.option == option}))

    evictions = (Eviction(kind=each.kind, workload=each.workload) for each in blockers if each.kind != "admission")
    return Losses(
        remove=names("--allow-remove"),
        downgrade=names("--allow-downgrade"),
        overwrite=names("--overwrite"),
        evict=tuple(dict.fromkeys(evictions)),
    )
