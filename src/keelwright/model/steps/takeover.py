"""The steps between kubeadm and Keelwright, in both directions."""

from dataclasses import dataclass

from keelwright.model.services import API_SERVER
from keelwright.model.steps import ComponentStep, HostStep, Rewrite


@dataclass(frozen=True, kw_only=True)
class TakeOver(ComponentStep):
    """Stop kubeadm's form of a component, park it, and start ours. Done when that is ready."""

    action = "take-over"
    rewrite: Rewrite

    @property
    def stops_api_server(self) -> bool:
        return self.component == API_SERVER


@dataclass(frozen=True, kw_only=True)
class GiveBack(ComponentStep):
    """Stop our form of a component, and put kubeadm's back. Done when that is ready."""

    action = "give-back"

    @property
    def stops_api_server(self) -> bool:
        return self.component == API_SERVER


@dataclass(frozen=True, kw_only=True)
class ParkCertificates(HostStep):
    """Put the link to our certificates in the place of kubeadm's folder, or with `back` the other way round."""

    action = "park-certificates"
    back: bool = False


@dataclass(frozen=True, kw_only=True)
class Withdraw(HostStep):
    """Take what is ours off a host that kubeadm has again. Its pods run on."""

    action = "withdraw"
    host_uid: str | None
