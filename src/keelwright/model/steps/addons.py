"""The steps that install and remove add-ons."""

from dataclasses import field

from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.spec.addons import Addon
from keelwright.model.state.addons import Contents, Entry
from keelwright.model.steps.base import Step


class AddonStep(Step):
    # As it was observed, or for a first installation as it begins.
    entry: Entry
    # The control-plane node that runs helm.
    control_plane: str

    @property
    def subject(self) -> str:
        return self.entry.name


class ApplyAddon(AddonStep, action="apply-addon"):
    """Install or upgrade an add-on. If that fails, the step rolls the add-on back."""

    addon: Addon
    position: int
    # For pulling its chart, which at bootstrap happens before there is a record to name the version.
    helm: Artifact
    # None: the cluster holds its package.
    contents: Contents | None = field(repr=False)
    # The other manifest add-ons that are yet to change, with their contents. An object may be moving to one of them.
    heirs: tuple[tuple[Addon, Contents | None], ...] = field(default=(), repr=False)


class RecordAddon(AddonStep, action="record-addon"):
    """Store `entry`, and touch nothing else."""


class RemoveAddon(AddonStep, action="remove-addon"):
    """Uninstall an add-on. For one that is `bootstrapOnly`, only the entry is deleted."""


class PrunePackages(Step, action="prune-addon-copies"):
    # Each a name and a digest.
    packages: tuple[tuple[str, str], ...]
