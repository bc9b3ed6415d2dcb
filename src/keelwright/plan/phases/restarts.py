"""The restart of a component that works, behind the guard that it needs."""

from keelwright.model import services as named
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.steps import Restart
from keelwright.plan.context import PlanContext
from keelwright.plan.drift import Drift
from keelwright.plan.phases import handover


def guarded_restart(context: PlanContext, drift: Drift, reason: str = "") -> Restart:
    step = Restart(host=drift.host, component=drift.component, reason=reason or drift.reason, rewrite=drift.rewrite)
    if drift.component in SLOTS:
        return handover.spared_by_etcd(context, step, {member_name_of(drift.host, drift.component)})
    if drift.component in (named.API_SERVER, named.ETCD_BALANCER):
        return handover.spared_by_api_servers(context, step)
    return step
