"""The steps that only upgrades and rotations take."""

from dataclasses import dataclass
from typing import Literal

from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.steps import ComponentStep, HostStep, Step


@dataclass(frozen=True, kw_only=True)
class CheckRemovedApis(Step):
    """Refuse if any of these API servers has been asked for an API that `target` no longer serves."""

    action = "check-removed-apis"
    harmless = True
    control_planes: tuple[str, ...]
    target: str


@dataclass(frozen=True, kw_only=True)
class CheckV2Store(HostStep):
    action = "check-v2-store"
    harmless = True


@dataclass(frozen=True, kw_only=True)
class TakeLead(ComponentStep):
    """Make this host's controller manager or scheduler the leader, so that a gate judges it and no other."""

    action = "take-lead"
    rivals: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class RunHooks(HostStep):
    """The user's own commands, on the workstation."""

    action = "run-commands"
    moment: Literal["beforeDrain", "afterReady"]

    @property
    def subject(self) -> str:
        return self.moment


@dataclass(frozen=True, kw_only=True)
class AwaitNode(HostStep):
    """Done when its Node is Ready, and names this version."""

    action = "await-node"
    version: str
    # The minor of containerd that it must name too.
    containerd: str | None = None


@dataclass(frozen=True, kw_only=True)
class RestartPods(HostStep):
    """Restart the pods that still have the shim of another containerd. Done when they are ready again."""

    action = "restart-pods"
    timeout: int


@dataclass(frozen=True, kw_only=True)
class PruneBinaries(HostStep):
    action = "prune-binaries"
    artifacts: tuple[Artifact, ...]


@dataclass(frozen=True, kw_only=True)
class RewriteSecrets(Step):
    """Done when etcd holds no Secret that another key than `key_name` has encrypted."""

    action = "rewrite-secrets"
    key_name: str
