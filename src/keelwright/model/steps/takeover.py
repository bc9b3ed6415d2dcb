"""The steps between kubeadm and Keelwright, in both directions."""

from keelwright.model.reports.effects import Verb
from keelwright.model.services import API_BALANCER, API_SERVER, ETCD, KUBELET
from keelwright.model.steps import ComponentStep, HostStep, Rewrite
from keelwright.model.steps.base import BOOKKEEPING, Effects


class _Exchange(ComponentStep):
    """For the API balancer, the other form is Kubespray's proxy on localhost."""

    # The other form of etcd is Kubespray's unit, and no static pod.
    is_unit: bool = False
    # Set for the only etcd member, beside the only API server. A kubelet calls the API before it starts a pod, and a
    # server without etcd would leave it waiting. The next step starts the API server.
    with_api_server: bool = False

    @property
    def stops_api_server(self) -> bool:
        return self.component == API_SERVER or self.with_api_server

    def _restarts(self, detail: str, *others: str) -> Effects:
        if self.component == API_BALANCER:
            return self.does(Verb.RELOAD, self.component, detail=f"localhost's API port is {detail}")
        return self.does(Verb.RESTART, self.component, *others, *[API_SERVER] * self.with_api_server, detail=detail)


class TakeOver(_Exchange, action="take-over"):
    """Stop kubeadm's form of a component, park it, and start ours. Done when that is ready."""

    phase = "Taking over from kubeadm"
    rewrite: Rewrite
    # Set for the kubelet of a node with Kubespray's proxy. New connections to that go to our balancer from now on.
    bypasses_proxy: bool = False

    @property
    def stops_kubelet(self) -> bool:
        """It would start kubeadm's etcd again, which is stopped at a quiet moment before its manifest goes."""
        return self.component == ETCD and not (self.is_unit or self.with_api_server)

    @property
    def effects(self) -> Effects:
        return self._restarts("taken over from kubeadm", *[KUBELET] * self.stops_kubelet)


class GiveBack(_Exchange, action="give-back"):
    """Stop our form of a component, and put kubeadm's back. Done when that is ready."""

    phase = "Giving back to kubeadm"
    # For the API balancer, which runs on without that port.
    rewrite: Rewrite | None = None

    @property
    def effects(self) -> Effects:
        return self._restarts("given back to kubeadm")


class ParkCertificates(HostStep, action="park-certificates"):
    """Put the link to our certificates in the place of kubeadm's folder, or with `back` the other way round."""

    effects = BOOKKEEPING
    back: bool = False


class Withdraw(HostStep, action="withdraw"):
    """Take what is ours off a host that kubeadm has again. Its pods run on."""

    phase = "Giving back to kubeadm"
    host_uid: str | None

    @property
    def effects(self) -> Effects:
        return self.does(Verb.DELETE, "Keelwright's files and components")
