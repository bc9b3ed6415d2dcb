"""Holds a run to its saved plan: the same cluster, unchanged by others, the same inputs, and no further step."""

import hmac
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.model.state.record import Record, Run, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import CopyRecord, Plan
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.refusals import described
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.recording import is_by, recorded
from keelwright.plan.saved import digests
from keelwright.plan.saved.document import PLAN_AGAIN, SavedPlan, bad_plan
from keelwright.plan.saved.saving import Workstation, file_digest
from keelwright.plan.saved.scope import Scope
from keelwright.plan.substitutions import with_substitutions

KEY_VARIABLE = "KEELWRIGHT_PLAN_KEY"
_MOST_LINES, _MOST_FIELDS = 10, 3
_ASKING_FOR_AN_OPTION = (Code.REMOVAL, Code.DOWNGRADE, Code.OVERWRITE, Code.OUTAGE)


def under(saved: SavedPlan, request: ApplyRequest, workstation: Workstation) -> tuple[ApplyRequest, Consent]:
    """The request with the plan's options, and the plan as its only consent."""
    if saved.keelwright != workstation.version:
        raise RefusedError(
            f"The plan was saved by Keelwright {saved.keelwright}, and this is {workstation.version}, "
            "which may write other files to the hosts.",
            "Apply it with the same version, or save a new plan.",
            code=Code.STALE_PLAN,
        )
    if saved.cluster.name != request.spec.name:
        raise _other_cluster(
            f"The plan is for the cluster {saved.cluster.name}, and the file is for {request.spec.name}."
        )
    options, losses, scope = saved.options, saved.losses, Scope(saved.steps)
    request = replace(
        request,
        saved_plan=saved.id,
        fenced=frozenset(options.fenced),
        overwrite=frozenset(options.overwrite),
        retry=options.retry,
        drop_old_endpoint=options.drop_old_endpoint,
        upgrade=replace(request.upgrade, allow_removed_apis=options.allow_removed_apis),
    )
    return request, Consent(
        removals=frozenset(losses.remove),
        outage=scope.has_outage,
        downgrades=frozenset(losses.downgrade),
        overwrites=frozenset((*options.overwrite, *losses.overwrite)),
        evictions=frozenset((each.kind, each.workload) for each in losses.evict),
        saved_plan=Approval(saved, scope, request, workstation),
    )


class Approval:
    """It keeps no state. The record says which runs and which write were made under the plan."""

    def __init__(self, saved: SavedPlan, scope: Scope, request: ApplyRequest, workstation: Workstation) -> None:
        self._saved, self._scope, self._request, self._workstation = saved, scope, request, workstation

    def require_current(self, snapshot: Snapshot) -> None:
        record = recorded(snapshot)
        if record and is_by(record, self._request):
            # It was checked before this run wrote the record, and the lock has been held since.
            return
        self._require_same_cluster(snapshot, record)
        self._require_no_other_run(record)
        key = self._key(record)
        if not hmac.compare_digest(self._saved.signed(key).signature, self._saved.signature):
            raise bad_plan("The plan was edited after it was saved: its signature does not match.")
        if not self._has_begun(record) and digests.state_digest(snapshot, key) != self._saved.cluster.state:
            # `plan` takes no lock, so it may have seen a run halfway.
            runs = digests.changing_runs(record)[-1:]
            cause = f"A run has gone on:{_lines(list(map(_told, runs)))}" if runs else "The hosts have been reset."
            raise _stale(f"The cluster was changed after {self._saving}. {cause}")
        self._require_same_inputs(with_substitutions(self._request, snapshot), key)

    def require_shown(self, plan: Plan, snapshot: Snapshot, *, is_first: bool, has_acted: bool) -> None:
        record = recorded(snapshot)
        has_begun = self._has_begun(record)
        if is_first and record and has_begun:
            self._require_unfinished(plan, record)
        if is_first and not has_begun:
            lost = sorted({*filter(snapshot.is_unreachable, snapshot.unobserved)} - {*self._saved.cluster.unreachable})
            if lost:
                raise RefusedError(
                    f"The plan was saved while these hosts answered: {described(snapshot, lost)}.",
                    "Bring them back and run this again, or save a new plan, which leaves them out.",
                    code=Code.STALE_PLAN,
                )
        # The later rounds are only a forecast, and the next one may have to put a host back into service.
        steps = plan.steps if is_first or not plan.rounds else plan.rounds[0]
        if excess := self._scope.excess(steps, has_begun=has_begun or has_acted):
            message = f"This would do more than the saved plan shows:{_lines(excess)}"
            raise RefusedError(message, PLAN_AGAIN, code=Code.BEYOND_PLAN)

    def reworded(self, error: KeelwrightError) -> KeelwrightError:
        """No option adds to a saved plan, so a refusal must not ask for one."""
        if error.code in _ASKING_FOR_AN_OPTION:
            return RefusedError(
                f"{error.message} The saved plan does not show that.", PLAN_AGAIN, code=Code.BEYOND_PLAN
            )
        if error.code == Code.EVICTION:
            error.remedy = (
                "The saved plan covers only the losses that it shows, and no pod that admission rejects. "
                "Deal with these pods and run this again, or save a new plan."
            )
        return error

    @property
    def _saving(self) -> str:
        return f"{self._saved.operator} saved the plan at {_time(self._saved.created)}"

    def _has_begun(self, record: Record | None) -> bool:
        return record is not None and record.written_under == self._saved.id

    def _own_runs(self, record: Record | None) -> list[Run]:
        return [run for run in digests.changing_runs(record) if run.saved_plan == self._saved.id]

    def _require_same_cluster(self, snapshot: Snapshot, record: Record | None) -> None:
        name, uid = self._saved.cluster.name, self._saved.cluster.uid
        if uid and record and record.cluster_uid != uid:
            raise _other_cluster(
                f"The plan is for the cluster {name} with the UID {uid}, and these hosts hold {record.cluster_uid}."
            )
        if uid and record is None:
            message = f"The plan is for the existing cluster {name}, and no host that answers holds a cluster."
            if unreachable := sorted(filter(snapshot.is_unreachable, snapshot.unobserved)):
                remedy = "Run this again once they can be reached."
                raise RefusedError(f"{message} {described(snapshot, unreachable)}.", remedy, code=Code.UNREACHABLE)
            raise _other_cluster(message)

    def _require_no_other_run(self, record: Record | None) -> None:
        runs, own, last_run = digests.changing_runs(record), self._own_runs(record), self._saved.cluster.last_run
        ids = [run.id for run in runs]
        # The history may have dropped that run, or a restore may have brought back an older history.
        since = runs[ids.index(last_run) + 1 :] if last_run in ids else runs
        if not (others := [run for run in since if run.saved_plan != self._saved.id]):
            return
        assert record
        told = _lines([_told(run) for run in reversed(others)])
        if not own:
            raise _stale(
                f"The cluster was {'changed' if self._saved.cluster.uid else 'created'} after {self._saving}:{told}"
            )
        is_going_back = record.stage != Stage.SETTLED and record.journal.is_rolling_back
        raise RefusedError(
            f"The plan was applied by {own[0].operator} at {_time(own[0].started)}, "
            f"and other runs have changed the cluster since:{told}",
            "`keelwright rollback` finishes the rollback." if is_going_back else PLAN_AGAIN,
            code=Code.STALE_PLAN,
        )

    def _require_unfinished(self, plan: Plan, record: Record) -> None:
        runs = self._own_runs(record)
        if record.stage != Stage.SETTLED or (plan.steps and not runs):
            return
        # A run that was killed in its last write has marked the change as complete on only some hosts.
        if any(isinstance(step, CopyRecord) for step in plan.steps) and all(step.host for step in plan.steps):
            return
        by = f", by {runs[-1].operator} at {_time(runs[-1].started)}" if runs else ""
        raise RefusedError(
            f"The plan has been applied already{by}.",
            "A plan is applied only once. `keelwright plan` shows whether anything is left to do.",
            code=Code.PLAN_APPLIED,
        )

    def _key(self, record: Record | None) -> bytes:
        saved = self._saved
        if saved.cluster.uid and record:
            # Whatever `key` says: an edit must not be able to choose a key that its author has.
            candidates = [digests.cluster_key(pair, saved.id) for pair in record.keys.token_keys]
        elif saved.key == "none":
            candidates = [digests.key_from("", saved.id)]
        else:
            candidates = [digests.key_from(secret, saved.id) for secret in [self._workstation.operator_key()] if secret]
        for key in candidates:
            if digests.key_check(key) == saved.key_check:
                return key
        if saved.cluster.uid:
            raise _stale("The plan was not signed with this cluster's key. It was edited, or the key was rotated.")
        raise RefusedError(
            "The plan creates a cluster from inputs that may hold secrets, and was saved with a key that this "
            "workstation does not have.",
            f"Apply it where it was saved, or give `plan` and `apply` the same {KEY_VARIABLE}.",
            code=Code.PLAN_KEY,
        )

    def _require_same_inputs(self, request: ApplyRequest, key: bytes) -> None:
        then, now = self._saved.inputs, digests.input_digests(request, key)
        if not (names := sorted(name for name in then.keys() | now.keys() if then.get(name) != now.get(name))):
            return
        lines = [
            f"{name} {'is gone' if name not in now else 'differs' if name in then else 'is new'}" for name in names
        ]
        raise RefusedError(
            f"The inputs have changed since {self._saving}:{_lines(lines)}\n{self._changed_files(key)}".rstrip(),
            "Apply it with the files and the environment that it was made from, or save a new plan.",
            code=Code.INPUTS_DIFFER,
        )

    def _changed_files(self, key: bytes) -> str:
        saved, present = self._saved.files, self._workstation.files
        if not (saved and present):
            return ""
        if len(saved) != len(present):
            return f"The plan was made from {', '.join(file.path for file in saved)}."
        if self._saved.key == "none":
            return ""
        pairs = zip(saved, present.items(), strict=True)
        if edited := [path for file, (path, content) in pairs if file.digest != file_digest(key, content)]:
            return f"Not as it was then: {', '.join(edited)}."
        return "No cluster file was edited, so look at the files and environment variables that they refer to."


def _stale(message: str) -> RefusedError:
    return RefusedError(message, PLAN_AGAIN, code=Code.STALE_PLAN)


def _other_cluster(message: str) -> RefusedError:
    remedy = "Name the file of the plan's cluster with -f, or save a plan for this one."
    return RefusedError(message, remedy, code=Code.FOREIGN_PLAN)


def _told(run: Run) -> str:
    # Only the fields' names, since the message may end up in a pipeline's public log.
    fields = [change.path for change in run.changes[:_MOST_FIELDS]]
    more = len(run.changes) - len(fields) + run.more_changes
    details = fields + [f"{more} more"] * bool(fields and more) + ([f"commit {run.commit[:12]}"] if run.commit else [])
    told = f"{_time(run.started)}, {run.operator}, `{run.command}`: {run.summary}"
    return f"{told} ({', '.join(details)})" if details else told


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _lines(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "".join(f"\n  {line}" for line in (*lines[:_MOST_LINES], *more))
