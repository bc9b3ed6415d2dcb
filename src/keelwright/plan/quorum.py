"""etcd's membership, as its own member list and the hosts tell it together."""

from collections.abc import Collection, Mapping
from functools import cached_property

from keelwright.errors import RefusedError
from keelwright.model.record import Record
from keelwright.model.services import ETCD
from keelwright.model.snapshot import HostState, Member, Snapshot
from keelwright.plan.refusals import described, majority


class Members:
    def __init__(self, record: Record, snapshot: Snapshot, hosts: Mapping[str, HostState]) -> None:
        self._snapshot, self._hosts = snapshot, hosts
        # A host of the file wins over one that is leaving the same address.
        known = (*(each.host for each in record.hosts.values()), *record.spec.hosts)
        self._host_at = {str(host.address): host.name for host in known}
        self.wanted = [host.name for host in record.spec.etcd_hosts]
        # By host, or by address for a member that is on none of ours.
        self.listed: dict[str, Member] = {
            self._host_at.get(member.address, member.address): member for member in snapshot.etcd.members or ()
        }

    @cached_property
    def has_quorum(self) -> bool:
        """Only then is the list known to be current."""
        statuses = self._snapshot.etcd.statuses
        return bool(self.listed) and any(
            status.leader_id == status.member_id or (status.leader_id and self._hosts[name].unit(ETCD).ready)
            for name, status in statuses.items()
            if name in self._hosts
        )

    @property
    def leader(self) -> str | None:
        leaders = {status.leader_id for status in self._snapshot.etcd.statuses.values()}
        return next((name for name, member in self.listed.items() if member.id in leaders), None)

    @cached_property
    def voters(self) -> list[str]:
        return sorted(name for name, member in self.listed.items() if not member.learner)

    def has_data(self, name: str) -> bool:
        return name in self._hosts and self._hosts[name].has_etcd_data

    def is_lost(self, name: str) -> bool:
        """A member that has run and has no data. It cannot come back, only be removed and added anew."""
        return bool(self.listed[name].name) and name in self._hosts and not self.has_data(name)

    def is_up(self, name: str) -> bool:
        return self.has_data(name) and self._hosts[name].unit(ETCD).ready

    @cached_property
    def revivable(self) -> list[str]:
        """Without a quorum: the members to start in order to have one. Refuses if they are too few."""
        expected = self.voters or [
            name
            for name in sorted({*self.wanted, *self._hosts})
            if self.has_data(name) or (name in self.wanted and self._snapshot.is_silent(name))
        ]
        found = [name for name in expected if self.has_data(name)]
        self.require_majority(found, expected, "etcd has no quorum and cannot regain it")
        staying = [name for name in found if name in self.wanted]
        return staying if self.voters and len(staying) >= majority(len(expected)) else found

    def require_majority(self, healthy: Collection[str], voters: Collection[str], what: str) -> None:
        if len(healthy) < majority(len(voters)):
            raise RefusedError(
                f"{what}: {len(healthy)} of {len(voters)} voters are too few. "
                f"{self.ailments([name for name in voters if name not in healthy])}",
                "Bring these members back, or take those that are dead for good out of the file first.",
                code="quorum",
            )

    def ailments(self, names: Collection[str]) -> str:
        def ailment(name: str) -> str:
            if name in self._snapshot.unseen:
                return described(self._snapshot, [name])
            return f"{name}: {'its member is down' if self.has_data(name) else 'it has no data'}"

        return "; ".join(map(ailment, sorted(names))) + "." if names else "No host has etcd's data."
