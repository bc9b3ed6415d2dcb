"""How safer defaults reach a cluster that was created without them."""

from typing import TypeVar

from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import SEAL_OR_CONSENT, held_back_message, is_held_back
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.recording import recorded
from keelwright.plan.request import Request

R = TypeVar("R", bound=Request)

# A record spells its defaults out, and those of Keelwright 0.1.0 hold this one.
_FORMER_LEAF_LIFETIME = "365d"


def with_leaf_lifetime(request: R, snapshot: Snapshot) -> R:
    """The longer default restarts every component, so a run that may not do that keeps the former one."""
    pki, current = request.spec.pki, recorded(snapshot)
    if not current or "leaf_lifetime" in pki.model_fields_set:
        return request
    if current.spec.pki.leaf_lifetime != _FORMER_LEAF_LIFETIME or request.may_renew_certificates(current, snapshot):
        return request
    return request.with_spec(pki=pki.model_copy(update={"leaf_lifetime": _FORMER_LEAF_LIFETIME}))


def backup_warnings(spec: ClusterSpec) -> tuple[str, ...]:
    return (f"{held_back_message(spec.backup)}. In the file, {SEAL_OR_CONSENT}.",) if is_held_back(spec.backup) else ()
