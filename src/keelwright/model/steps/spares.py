"""The step that keeps a spare ready. The cluster works without its spares, so a failure is a warning."""

from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.reports.effects import Verb
from keelwright.model.steps.base import Effects, HostStep
from keelwright.model.steps.host import InstallPackages, Upload


class PrepareSpare(HostStep, action="prepare-spare"):
    """Give a spare its OS packages, binaries and images. It gets no file, key or identity, and nothing is started."""

    phase = "Preparing spares"
    uploads = True
    harmless = True
    packages: InstallPackages | None
    lacking: tuple[Upload, ...]
    # Versions of etcd and Kubernetes that the cluster has left behind.
    outdated: tuple[Artifact, ...]

    @property
    def effects(self) -> Effects:
        return self.does(Verb.INSTALL, "what a spare needs", detail=self.reason)
