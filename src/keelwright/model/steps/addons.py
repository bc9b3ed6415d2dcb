"""The steps that install and remove add-ons."""

from dataclasses import dataclass, field

from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.spec.addons import Addon
from keelwright.model.state.addons import Contents, Entry
from keelwright.model.steps import Step


@dataclass(frozen=True, kw_only=True)
class AddonStep(Step):
    # As it was observed, or for a first installation as it begins.
    entry: Entry
    # The master that runs helm.
    control_plane: str

    @property
    def subject(self) -> str:
        return self.entry.name


@dataclass(frozen=True, kw_only=True)
class ApplyAddon(AddonStep):
    """Install or upgrade it. If that fails, the step puts back what was there."""

    action = "apply-addon"
    addon: Addon
    position: int
    # For pulling its chart, which at a founding comes before there is a record to ask.
    helm: Artifact
    # None: the cluster holds its package.
    contents: Contents | None = field(repr=False)
    # Likewise, the other add-ons of manifests that are yet to change. An object may be moving to one of them.
    heirs: tuple[tuple[Addon, Contents | None], ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class RecordAddon(AddonStep):
    """Store `entry`, and touch nothing else."""

    action = "record-addon"


@dataclass(frozen=True, kw_only=True)
class RemoveAddon(AddonStep):
    """One that is `bootstrapOnly` is only forgotten."""

    action = "remove-addon"


@dataclass(frozen=True, kw_only=True)
class PrunePackages(Step):
    action = "prune-addon-copies"
    # Each a name and a digest.
    packages: tuple[tuple[str, str], ...]
