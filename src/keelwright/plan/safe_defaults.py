"""How safer defaults reach a cluster that was founded without them."""

from dataclasses import replace

from keelwright.errors import Code, RefusedError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import SEAL_OR_CONSENT, held_back_message, is_held_back
from keelwright.model.state.record import Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.request import Request

# A record spells its defaults out, and those of Keelwright 0.1.0 hold this one.
_FORMER_LEAF_LIFETIME = "365d"


def with_leaf_lifetime(request: Request, snapshot: Snapshot) -> Request:
    """The longer default restarts every component, so it waits for a run that is free to do that.

    A repair, an unfinished change and a command that applies no changes read the file as it was meant until now.
    """
    pki = request.spec.pki
    if not snapshot.record or "leaf_lifetime" in pki.model_fields_set:
        return request
    record = snapshot.record.record
    if record.spec.pki.leaf_lifetime != _FORMER_LEAF_LIFETIME:
        return request
    renews = request.rotation in ("certs", "ca", "all") and record.journal.rotation is None
    is_at_rest = record.stage == Stage.SETTLED and record.journal.rotation is None
    is_at_rest &= not any(map(snapshot.is_unreachable, snapshot.unobserved))
    is_at_rest &= not (snapshot.etcd.damaged or snapshot.etcd.undecided or snapshot.etcd.alarms)
    units = (unit for state in snapshot.hosts.values() for unit in state.units.values() if unit.manifest)
    if renews or (request.command == "apply" and is_at_rest and all(unit.ready for unit in units)):
        return request
    former = pki.model_copy(update={"leaf_lifetime": _FORMER_LEAF_LIFETIME})
    return replace(request, spec=request.spec.model_copy(update={"pki": former}))


def require_sealed_destination(request: Request, snapshot: Snapshot) -> None:
    """A file that was applied before goes on working, and its backups stay in the state folder."""
    settings = request.spec.backup
    is_new = not snapshot.record or snapshot.record.record.spec.backup != settings
    if request.command == "apply" and is_new and is_held_back(settings):
        raise RefusedError(
            f"backup.to: a backup holds every key of the cluster, and would reach {settings.to} unencrypted.",
            f"In the file, {SEAL_OR_CONSENT}.",
            code=Code.NO_RECIPIENTS,
        )


def backup_warnings(spec: ClusterSpec) -> tuple[str, ...]:
    return (f"{held_back_message(spec.backup)}. In the file, {SEAL_OR_CONSENT}.",) if is_held_back(spec.backup) else ()
