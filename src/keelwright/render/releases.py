"""Helm's releases, as it keeps them: a Secret for each revision, whose labels tell its state."""

from collections.abc import Iterable
from dataclasses import dataclass

from keelwright.model.addons import Entry
from keelwright.model.kube_state import KubeObject

DEPLOYED = "deployed"


@dataclass(frozen=True, order=True)
class Revision:
    number: int
    status: str
    secret: str

    @property
    def is_cut_short(self) -> bool:
        """Helm refuses to upgrade from here."""
        return self.status.startswith("pending-") or self.status in ("uninstalling", "unknown")


def release_secrets(entry: Entry) -> tuple[str, str]:
    """Their collection, and the selector for them."""
    return f"/api/v1/namespaces/{entry.namespace}/secrets", f"owner=helm,name={entry.name}"


def revisions_among(metadata: Iterable[KubeObject]) -> list[Revision]:
    """The oldest first. None for a release that was uninstalled with its history kept."""
    found = sorted(
        Revision(int(number), each["labels"].get("status", "unknown"), each["name"])
        for each in metadata
        if (number := each["labels"].get("version", "")).isdigit()
    )
    return [] if found and found[-1].status == "uninstalled" else found
