"""The steps between kubeadm and Keelwright, in both directions."""

from keelwright.model.services import API_SERVER
from keelwright.model.steps import ComponentStep, HostStep, Rewrite


class TakeOver(ComponentStep, action="take-over"):
    """Stop kubeadm's form of a component, park it, and start ours. Done when that is ready."""

    rewrite: Rewrite

    @property
    def stops_api_server(self) -> bool:
        return self.component == API_SERVER


class GiveBack(ComponentStep, action="give-back"):
    """Stop our form of a component, and put kubeadm's back. Done when that is ready."""

    @property
    def stops_api_server(self) -> bool:
        return self.component == API_SERVER


class ParkCertificates(HostStep, action="park-certificates"):
    """Put the link to our certificates in the place of kubeadm's folder, or with `back` the other way round."""

    back: bool = False


class Withdraw(HostStep, action="withdraw"):
    """Take what is ours off a host that kubeadm has again. Its pods run on."""

    host_uid: str | None
