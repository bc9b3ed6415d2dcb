"""etcd's membership, as its own member list and the hosts tell it together. Members go by their seats."""

from collections.abc import Collection, Mapping
from functools import cached_property

from keelwright.errors import RefusedError
from keelwright.model.state.member_names import SLOTS, component_of, host_of, seat_at, seat_of
from keelwright.model.state.snapshot import HostState, Member, Snapshot, Unit
from keelwright.plan.checks.refusals import described, majority, remedy_for
from keelwright.render.context import Blueprint


class Members:
    def __init__(self, blueprint: Blueprint, snapshot: Snapshot, hosts: Mapping[str, HostState]) -> None:
        record = blueprint.record
        self._snapshot, self._hosts, self._token = snapshot, hosts, record.etcd_token
        self.is_external = record.spec.etcd.external is not None
        self.wanted = list(blueprint.seats)
        # A host of the file wins over one that is leaving the same address.
        known = (*(each.host for each in record.hosts.values()), *record.spec.hosts)
        self._host_at = {str(host.address): host.name for host in known}
        ours = () if self.is_external else snapshot.etcd.members or ()
        self.listed: dict[str, Member] = {self._seat(member): member for member in ours}

    def _seat(self, member: Member) -> str:
        """A member that is on none of our hosts goes by its address."""
        host = self._host_at.get(member.address)
        return (host and seat_at(host, member.peer_port)) or f"{member.address}:{member.peer_port}"

    @cached_property
    def has_quorum(self) -> bool:
        """Only then is the list known to be current. That of an external etcd is not ours to restore."""
        statuses = self._snapshot.etcd.statuses
        return self.is_external or (
            bool(self.listed)
            and any(
                status.leader_id == status.member_id or (status.leader_id and self.unit(seat).ready)
                for seat, status in statuses.items()
                if self.is_seen(seat)
            )
        )

    @property
    def leader(self) -> str | None:
        leaders = {status.leader_id for status in self._snapshot.etcd.statuses.values()}
        return next((seat for seat, member in self.listed.items() if member.id in leaders), None)

    @cached_property
    def voters(self) -> list[str]:
        return sorted(seat for seat, member in self.listed.items() if not member.learner)

    @cached_property
    def with_data(self) -> list[str]:
        seats = (seat_of(name, component) for name in self._hosts for component in SLOTS)
        return [seat for seat in seats if self.has_data(seat)]

    def is_seen(self, seat: str) -> bool:
        return host_of(seat) in self._hosts

    def is_silent(self, seat: str) -> bool:
        return self._snapshot.is_silent(host_of(seat))

    def unit(self, seat: str) -> Unit:
        return self._hosts[host_of(seat)].unit(component_of(seat)) if self.is_seen(seat) else Unit()

    def has_data(self, seat: str) -> bool:
        """That of another store does not count."""
        state = self._hosts.get(host_of(seat))
        return state is not None and component_of(seat) in state.etcd_data and state.is_of_store(self._token)

    def is_lost(self, seat: str) -> bool:
        """A member that has run and has no data. It cannot come back, only be removed and added anew."""
        return bool(self.listed[seat].name) and self.is_seen(seat) and not self.has_data(seat)

    def is_up(self, seat: str) -> bool:
        return self.has_data(seat) and self.unit(seat).ready

    @cached_property
    def revivable(self) -> list[str]:
        """Without a quorum: the members to start in order to have one. Refuses if they are too few."""
        expected = self.voters or sorted({*self.with_data, *filter(self.is_silent, self.wanted)})
        found = [seat for seat in expected if self.has_data(seat) and seat not in self._snapshot.etcd.damaged]
        self.require_majority(found, expected, "etcd has no quorum and cannot regain it", _BEYOND_REPAIR)
        staying = [seat for seat in found if seat in self.wanted]
        return staying if self.voters and len(staying) >= majority(len(expected)) else found

    def require_majority(self, healthy: Collection[str], voters: Collection[str], what: str, remedy: str = "") -> None:
        if len(healthy) < majority(len(voters)):
            unseen = self._snapshot.unseen
            if running := sorted(name for name in map(host_of, voters) if name in unseen and unseen[name].remedy):
                remedy = remedy_for(self._snapshot, running, "")
            raise RefusedError(
                f"{what}: {len(healthy)} of {len(voters)} voters are too few. "
                f"{self.ailments([seat for seat in voters if seat not in healthy])}",
                remedy or "Bring these members back, or take those that are dead for good out of the file first.",
                code="quorum",
            )

    def ailments(self, seats: Collection[str]) -> str:
        def ailment(seat: str) -> str:
            if host_of(seat) in self._snapshot.unseen:
                return described(self._snapshot, [host_of(seat)])
            if cause := self._snapshot.etcd.damaged.get(seat):
                return f"{seat}: {cause}"
            return f"{seat}: {'its member is down' if self.has_data(seat) else 'it has no data'}"

        return "; ".join(dict.fromkeys(map(ailment, sorted(seats)))) + "." if seats else "No host has etcd's data."


_BEYOND_REPAIR = (
    "Bring these members back. If they are gone for good, run `keelwright recover` or `keelwright backup restore`."
)
