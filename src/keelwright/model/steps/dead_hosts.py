"""Steps that act on a host that does not answer: through its provider, the user's command or its Node."""

from keelwright.model.reports.effects import NODE, Verb
from keelwright.model.spec.cluster import Host
from keelwright.model.steps.base import Effects, HostStep


class PowerCycle(HostStep, action="power-cycle"):
    """Have the provider switch the machine off and on. Nothing waits for it to answer."""

    phase = "Rebooting hosts"
    machine: Host

    @property
    def effects(self) -> Effects:
        return self.does(Verb.REBOOT, detail="by its provider")


class RunFence(HostStep, action="run-fence"):
    """Run the `repair.fence` commands of the local file. Done when all have succeeded, so that the machine is off."""

    phase = "Fencing hosts"
    machine: Host

    @property
    def effects(self) -> Effects:
        return self.does(Verb.RUN, "repair.fence")


class ReleasePods(HostStep, action="release-pods"):
    """Taint the Node as out of service, so that Kubernetes starts its pods elsewhere and detaches their volumes."""

    phase = "Releasing the pods of dead hosts"
    machine: Host
    # Otherwise the provider is asked once more whether the machine is off.
    is_fenced: bool

    @property
    def effects(self) -> Effects:
        return self.does(Verb.CHANGE, NODE, detail="tainted as out of service") + self.does(Verb.STOP, "remaining pods")
