"""Steps that decide who belongs to etcd."""

from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import urlsplit

from keelwright.model import steps
from keelwright.model.state.member_names import host_of, slot_of
from tests.simulation.consensus import enlist
from tests.simulation.etcd import EtcdCluster, Place, majority
from tests.simulation.failures import StepError, require
from tests.simulation.handlers.context import Context, handles
from tests.simulation.handlers.precautions import is_cut_off
from tests.simulation.handlers.units import bounce
from tests.simulation.machine import Permit


def place_of(peer_url: str) -> Place:
    url = urlsplit(peer_url)
    return url.hostname, url.port


@handles(steps.AllowEmptyStart)
def _allow_empty_start(context, step):
    _license(context, step, (place_of(url) for _, url in step.members), step.token)


@handles(steps.ForbidEmptyStart)
def _forbid_empty_start(context, step):
    context.machine(step).permits.pop(step.component, None)


@handles(steps.SnapshotEtcd)
def _snapshot_etcd(context, step):
    if step.required and not context.world.store_at(step.member_name):
        raise StepError(f"{step.member_name}: no snapshot can be had")


@handles(steps.SetAsideEtcd)
def _set_aside_etcd(context, step):
    machine = context.identified(step)
    machine.permits.pop(step.component, None)
    machine.stop(step.component)
    if step.discard:
        machine.data.pop(step.component, None)
    else:
        machine.set_aside(step.component)


@handles(steps.AddLearner)
def _add_learner(context, step):
    if is_cut_off(context.world, step.host, map(host_of, step.voters)):
        raise StepError(f"{step.host}: its peer port cannot be reached", "join")
    yield from context.until(lambda: _asked(context, step), "etcd has no leader", "join")
    store = _asked(context, step)
    if step.member_name not in store.members:
        yield from context.until(lambda: store.up.issuperset(store.voters), "unhealthy cluster", "join")
        require(len(store.voters) == len(store.members), f"{step.member_name} would be a second learner")
        enlist(store, step.member_name, (step.address, slot_of(step.member_name).peer_port), learner=True)
        yield
    _license(context, step, store.places, None)


@handles(steps.Promote)
def _promote(context, step):
    yield from context.until(
        lambda: (store := _asked(context, step)) and step.member_name in store.up, "not in sync", "join"
    )
    members = _asked(context, step).members
    members[step.member_name] = replace(members[step.member_name], learner=False)


@handles(steps.RemoveMember)
def _remove_member(context, step):
    yield from context.until(lambda: _asked(context, step), "etcd has no leader")
    store = _asked(context, step)
    for member_name in [member_name for member_name, member in store.members.items() if member.id == step.member_id]:
        if member_name in store.voters and member_name in store.up:
            rest = set(store.voters) - {member_name}
            if len(rest & store.up) < majority(len(rest)):
                raise StepError("unhealthy cluster")
        store.move_leader_off(member_name)
        del store.members[member_name]
        context.world.is_verified = False


@handles(steps.ShedClients)
def _shed_clients(context, step):
    return bounce(context.world, context.machine(step), step.component)


def _license(
    context: Context, step: steps.EtcdStep, places: Iterable[Place], initial_cluster_token: str | None
) -> None:
    machine = context.machine(step)
    machine.marker = context.record.etcd_token
    machine.permits[step.component] = Permit(frozenset(places), initial_cluster_token)


def _asked(context: Context, step: steps.MemberStep) -> EtcdCluster | None:
    return next(filter(None, map(context.member, step.voters)), None)
