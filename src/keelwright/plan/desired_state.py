"""What a request makes of the record."""

import hashlib
import json

from keelwright.errors import Code, RefusedError
from keelwright.model.catalog.version_rules import dependencies
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record, Stage
from keelwright.plan import etcd_version
from keelwright.plan.operations import migrate, upgrade
from keelwright.plan.recording import is_by, resolved, todays_defaults, with_journal, with_spec
from keelwright.plan.request import Request

# The errors that say that the change is bad, and not that the run was unlucky.
_FAILED_GATES = {"not-ready", "join", "verify"}
_NOT_ABOUT_THE_MIGRATION = {
    "bad-input",
    "declined",
    "eviction",
    "locked",
    "no-majority",
    "overwrite",
    "removal",
    "unfinished",
}


def desired_record(request: Request, current: Record | None) -> Record:
    """Equal to `current` when the request brings nothing new."""
    if current is None:
        if request.command != "apply":
            raise RefusedError("No host holds a cluster.", "`keelwright apply` makes one.", code=Code.NO_CLUSTER)
        return founded(request)
    if request.command == "rollback":
        return _rolled_back(request, current)
    spec, journal = etcd_version.to_apply(request.spec, current), current.journal
    if request.retry and journal.rejected == _digest(again := etcd_version.with_default_etcd(request.spec, current)):
        # Kubernetes may have stayed when the etcd that followed it went back.
        spec = again
    if migrate.is_before_cut_over(current):
        return migrate.resumed_or_called_off(request, current, spec)
    if spec == current.spec:
        if request.command == "migrate" and not journal.migrated:
            raise RefusedError(
                "The file names the etcd that the API servers use now.",
                "Name the destination in it: give the etcd role to other hosts, or set etcd.external.",
                code=Code.SAME_STORE,
            )
        return current
    if request.command == "rotate" and spec.model_copy(update={"pki": current.spec.pki}) == current.spec:
        _require_same_ca(request, current, spec)
        # There is no way back to a file that names the old authority.
        return with_journal(with_spec(current, spec, request), previous=None)
    _require_same_ca(request, current, spec)
    if request.command not in ("apply", "migrate"):
        raise RefusedError(
            f"The file differs from the one that was applied, and `{request.command}` applies no changes.",
            "Apply the file first, or use the one that was applied.",
            code=Code.FILE_DIFFERS,
        )
    if request.command == "migrate":
        return migrate.begun(request, current, spec)
    # The same file may have meant the present etcd when it was rolled back.
    meanings = (spec, etcd_version.with_present_etcd(request.spec, current))
    if journal.rejected in set(map(_digest, meanings)) and not request.retry:
        raise RefusedError(
            "This very file was applied before, and rolled back.",
            "Change it, or pass --retry to try it again. `keelwright rollback` finishes an unfinished rollback.",
            code=Code.ROLLED_BACK,
        )
    etcd_follows = request.spec.etcd.version is None
    changed = upgrade.with_upgrade(current, with_spec(current, spec, request), etcd_follows=etcd_follows)
    if current.stage == Stage.BOOTSTRAP or journal.changing_file:
        return changed
    # A cluster that never worked is nothing to go back to.
    previous = current.spec if any(run.ended for run in journal.history) else None
    return with_journal(changed, previous=previous, changing_file=True, past_return=False, migrated=False)


def is_undone_after(record: Record, error_code: str) -> bool:
    """Whether a run that meets this error goes back by itself."""
    journal = record.journal
    can_go_back = journal.changing_file and journal.previous is not None and not journal.past_return
    if record.journal.takeover and record.journal.takeover.stage == "taking":
        return error_code == "not-ready"
    if migrate.is_before_cut_over(record):
        return error_code not in _NOT_ABOUT_THE_MIGRATION
    # Another command's failure says nothing about a change that merely waits.
    return can_go_back and error_code in _FAILED_GATES and journal.history[-1].command == "apply"


def _require_same_ca(request: Request, current: Record, spec: ClusterSpec) -> None:
    is_beginning = request.rotation in ("ca", "all") and current.journal.rotation is None and not request.finish
    if spec.pki.ca != current.spec.pki.ca and not is_beginning:
        raise RefusedError(
            "pki.ca: the cluster's authority changes only in a rotation.",
            "Run `keelwright rotate ca` with this file, once any other rotation is finished.",
            code=Code.NEEDS_ROTATION,
        )


def founded(request: Request) -> Record:
    assert request.keys, "a founding needs keys"
    defaults = todays_defaults(request.spec)
    spec = resolved(request.spec, defaults)
    record = Record(
        cluster_uid=request.uid("cluster"),
        stage=Stage.BOOTSTRAP,
        spec=spec,
        defaults=defaults,
        dependencies=dependencies(spec.kubernetes.version, spec.artifacts.source),
        hosts={},
        state_replicas=(),
        etcd_token=request.uid("etcd"),
        keys=request.keys,
    )
    return with_spec(record, spec, request)


def _rolled_back(request: Request, current: Record) -> Record:
    journal = current.journal
    is_resumed = any(run.command == "rollback" and not run.ended for run in journal.history[-1:])
    if migrate.is_before_cut_over(current) and (request.is_undo or not is_resumed):
        return migrate.called_off(current)
    # A cut-over that reached only some masters counts, and then the way is forward.
    if is_resumed or is_by(current, request) or (request.is_undo and journal.migration):
        return current
    if journal.maintenance:
        current = with_journal(current, maintenance=None)
        if not journal.changing_file:
            return current
    if journal.rotation and not journal.changing_file:
        raise RefusedError(
            "A rotation is not rolled back: clients may already depend on the new credentials.",
            "Both are trusted until it is finished, so it can wait as long as you need.",
            code=Code.PAST_RETURN,
        )
    if journal.previous is None:
        raise RefusedError(
            "There is no change of the file to roll back.", "See `keelwright history`.", code=Code.NO_CHANGE
        )
    if journal.migrated:
        return migrate.begun(request, current, journal.previous)
    if journal.upgrade and journal.upgrade.is_committed and journal.past_return:
        raise upgrade.no_way_back(current, f"The upgrade of {journal.upgrade.hops[0]} is past its point of no return")
    # Hosts and roles that are gone stay gone, and the versions can go back all the same.
    previous = (
        upgrade.at_rest(current.spec, journal.upgrade) if journal.upgrade and journal.past_return else journal.previous
    )
    record = upgrade.with_upgrade(current, with_spec(current, previous, request))
    if journal.past_return and not journal.upgrade:
        raise RefusedError(
            "The last change cannot be rolled back: it has begun to take hosts or roles away.",
            "Go forward instead: write the cluster that you want into the file, and apply it.",
            code=Code.PAST_RETURN,
        )
    return with_journal(record, previous=None, changing_file=False, rejected=_digest(current.spec))


def _digest(spec: ClusterSpec) -> str:
    return hashlib.sha256(json.dumps(spec.model_dump(mode="json"), sort_keys=True).encode()).hexdigest()
