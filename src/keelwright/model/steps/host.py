"""Steps that act on one machine: its packages, state disk, files and units."""

from collections.abc import Iterable
from dataclasses import field, replace
from functools import cached_property
from typing import Self

from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.reports.effects import ALL_COMPONENTS, MACHINE, STATE_DISK, Verb
from keelwright.model.services import (
    API_SERVER,
    CONTAINERD,
    ETCD_BALANCER,
    KUBELET,
    POD_NETWORK,
    PROXY,
)
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.record import Identity, Record
from keelwright.model.steps.base import BOOKKEEPING, ComponentStep, Effects, HostStep, Rewrite, Step


class CreateMachine(HostStep, action="create-machine"):
    phase = "Creating machines"
    harmless = True
    machine: Host
    settings: Provider

    @property
    def image(self) -> str | None:
        return self.settings.image

    @property
    def effects(self) -> Effects:
        return self.does(Verb.CREATE, MACHINE)


class InstallPackages(HostStep, action="install-packages"):
    """Install OS packages from the host's repositories, or from the bundle."""

    phase = "Installing OS packages"
    harmless = True
    packages: tuple[str, ...]
    # The host works without these, so failing to install them is no error.
    optional: tuple[str, ...] = ()
    # All that the cluster file names for this host. Only those that it lacks are installed.
    wanted: tuple[str, ...] = ()
    # Shell that sets the variables for `httpProxy`, since this step may come before the cluster's first record.
    proxy_exports: str = field(default="", repr=False)
    manager: str
    distribution: str
    architecture: str

    @property
    def effects(self) -> Effects:
        return self.does(Verb.INSTALL, "OS packages", detail=", ".join(dict.fromkeys((*self.packages, *self.wanted))))


class DeleteMachine(HostStep, action="delete-machine"):
    phase = "Deleting machines"
    takes_host_out = True
    machine: Host
    keep_disk: bool = False
    # Its etcd member loses its data, and is therefore removed and added again.
    ends_member: bool = False
    # If the machine is reachable, the UID that its state disk must hold just before the deletion.
    host_uid: str | None = None

    @property
    def effects(self) -> Effects:
        return self.does(
            Verb.DELETE, MACHINE, *[STATE_DISK] * (not self.keep_disk), *["etcd member"] * self.ends_member
        )

    @property
    def is_irreversible(self) -> bool:
        return not self.keep_disk


class Reboot(HostStep, action="reboot"):
    """Done when the host answers with another boot id."""

    phase = "Rebooting hosts"
    keeps_cordon = True
    takes_host_out = True
    # Empty: the host is only waited for.
    boot_id: str = ""

    @property
    def effects(self) -> Effects:
        return self.does(Verb.REBOOT, detail="" if self.boot_id else self.reason)


class WriteRecord(Step, action="write-record"):
    """Store the next generation on `holders`. Done when all of them have it."""

    record: Record = field(repr=False)
    holders: tuple[str, ...]
    # Distinguishes it from another write of the same stage in the same round.
    label: str = ""
    # What follows from this write, in steps that can only be planned once it has been made.
    entails: Effects = BOOKKEEPING

    @property
    def subject(self) -> str:
        return self.label or self.record.stage

    @cached_property
    def _host_names(self) -> frozenset[str]:
        return frozenset(host.name for host in self.record.spec.hosts)

    def removes_host(self, name: str) -> bool:
        return name not in self._host_names

    def held_by(self, holders: Iterable[str]) -> Self:
        return replace(self, holders=tuple(holders))

    @property
    def effects(self) -> Effects:
        return self.entails


class CopyRecord(HostStep, action="copy-record"):
    """Bring a lagging host up to the newest generation."""

    effects = BOOKKEEPING
    harmless = True


class DropRecord(HostStep, action="drop-record"):
    """Delete the record, which holds the CA keys, from a host that is no longer a control-plane node."""

    @property
    def effects(self) -> Effects:
        return self.does(Verb.DELETE, "copy of the keys")


class ListStateReplicas(HostStep, action="list-state-replicas"):
    effects = BOOKKEEPING
    state_replicas: tuple[Host, ...]


class Enroll(HostStep, action="enroll"):
    """Write the identity file that ties a host to its cluster."""

    effects = BOOKKEEPING
    identity: Identity


class Upload(HostStep, action="upload"):
    phase = "Uploading binaries"
    effects = BOOKKEEPING
    uploads = True
    harmless = True
    artifact: Artifact
    architecture: str

    @property
    def subject(self) -> str:
        return str(self.artifact)


class LoadImages(HostStep, action="load-images"):
    phase = "Loading images"
    effects = BOOKKEEPING
    artifacts: tuple[Artifact, ...]


class WriteFiles(HostStep, action="write-files"):
    """Write files that disturb no running process."""

    phase = "Writing configuration"
    rewrites: tuple[Rewrite, ...]
    # Distinguishes it from another write to the same host in the same round.
    label: str = ""

    @property
    def subject(self) -> str:
        return self.label

    @property
    def file_rewrites(self) -> tuple[Rewrite, ...]:
        return self.rewrites

    @property
    def effects(self) -> Effects:
        return self.does(Verb.CHANGE, "files")


class Start(ComponentStep, action="start"):
    """Start a component unless it runs, now and at boot. Done when it is ready."""

    @property
    def effects(self) -> Effects:
        return self.does(Verb.START, self.component)


class Restart(ComponentStep, action="restart"):
    """Write a running component's files and restart it. Done when it is ready again."""

    rewrite: Rewrite

    @property
    def stops_api_server(self) -> bool:
        # An API server that is cut off from etcd serves nothing either.
        return self.component in (API_SERVER, ETCD_BALANCER)

    @property
    def file_rewrites(self) -> tuple[Rewrite, ...]:
        return (self.rewrite,)

    @property
    def effects(self) -> Effects:
        return self.does(Verb.RESTART, self.component, detail=self._new_version)

    @property
    def _new_version(self) -> str:
        written = {file.path for file in self.rewrite.write}
        linked = (each for each in self.rewrite.service.artifacts if paths.current(each.name) in written)
        return next((each.version if each.name == self.component else str(each) for each in linked), "")


class Reload(Restart, action="reload"):
    """As `Restart`, but the process keeps its connections."""

    phase = "Reloading configuration"
    stops_api_server = False

    @property
    def effects(self) -> Effects:
        return self.does(Verb.RELOAD, self.component)


class Stop(ComponentStep, action="stop"):
    """Stop a component gracefully, after moving any leadership away from it."""

    takes_host_out = True
    # Otherwise it starts again at the next boot.
    for_good: bool

    @property
    def stops_api_server(self) -> bool:
        return self.component == API_SERVER

    @property
    def effects(self) -> Effects:
        return self.does(Verb.STOP, self.component)


class RemoveComponent(ComponentStep, action="remove-component"):
    """Stop a component that the host should not run, and delete its files."""

    phase = "Removing components"
    delete: tuple[str, ...]

    @property
    def effects(self) -> Effects:
        return self.does(Verb.DELETE, self.component)


class ResetNode(HostStep, action="reset-node"):
    """Remove everything of the cluster from a host. Its state is set aside, unless `discard_data`."""

    phase = "Removing hosts"
    is_irreversible = True
    ends_cordon = True
    # Checked on the host just before the reset. With None, the host must belong to no cluster.
    host_uid: str | None
    discard_data: bool = False

    @property
    def effects(self) -> Effects:
        state = self.does(
            Verb.DELETE if self.discard_data else Verb.SET_ASIDE, "state", detail="etcd data and keys, if any"
        )
        return self.does(Verb.DELETE, ALL_COMPONENTS) + state


class EndPods(HostStep, action="end-pods"):
    """Stop the kubelet, the containers and the pod network on a host that loses its node role."""

    phase = "Removing components"
    ends_cordon = True

    @property
    def effects(self) -> Effects:
        return self.does(Verb.STOP, KUBELET, PROXY, CONTAINERD, POD_NETWORK, "remaining pods")
