"""The steps of a VIP handover."""

from keelwright.model.state.record import ApiEndpoint
from keelwright.model.steps.base import HostStep


class HandOverVip(HostStep, action="hand-over-vip"):
    """Give the VIP to one of `successors`, which forward the connections that are open to this host."""

    takes_host_out = True
    successors: tuple[str, ...]
    api_endpoints: tuple[ApiEndpoint, ...]


class DrainConnections(HostStep, action="drain-connections"):
    """Restart this host's API server, to end gracefully what still flows to it through `old_holder`."""

    stops_api_server = True
    old_holder: str

    @property
    def subject(self) -> str:
        return f"kube-apiserver for {self.old_holder}"


class EndHandover(HostStep, action="end-handover"):
    successors: tuple[str, ...]
