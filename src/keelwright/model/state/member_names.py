"""Where an etcd member runs. A member has its host's name, or `HOST_aux1` if it is an auxiliary member."""

from dataclasses import dataclass

from keelwright.model import paths, ports
from keelwright.model.services import AUXILIARIES, ETCD

# No host's name holds it.
_SEPARATOR = "_"


@dataclass(frozen=True)
class Slot:
    """What tells apart the members that share a host."""

    component: str
    port_offset: int

    @property
    def client_port(self) -> int:
        return ports.ETCD_CLIENT + self.port_offset

    @property
    def peer_port(self) -> int:
        return ports.ETCD_PEER + self.port_offset

    @property
    def metrics_port(self) -> int:
        return ports.ETCD_METRICS + self.port_offset

    @property
    def data(self) -> str:
        return f"{paths.STATE}/{self.component}"

    @property
    def first_start(self) -> str:
        """Holds the member list for a first start, and without it the member does not start with no data."""
        return f"{paths.STATE}/{self.component}-first-start.env"


SLOTS = {
    component: Slot(component, offset)
    for component, offset in zip((ETCD, *AUXILIARIES), (0, *ports.AUXILIARY_OFFSETS), strict=True)
}


def member_name_of(host: str, component: str) -> str:
    return host if component == ETCD else f"{host}{_SEPARATOR}{component.removeprefix(f'{ETCD}-')}"


def member_name_at(host: str, peer_port: int) -> str | None:
    return next((member_name_of(host, slot.component) for slot in SLOTS.values() if slot.peer_port == peer_port), None)


def host_of(member: str) -> str:
    return member.partition(_SEPARATOR)[0]


def component_of(member: str) -> str:
    suffix = member.partition(_SEPARATOR)[2]
    return f"{ETCD}-{suffix}" if suffix else ETCD


def slot_of(member: str) -> Slot:
    return SLOTS[component_of(member)]
