"""What the operator asks for."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.addons import Contents
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.record import Keys
from keelwright.model.state.snapshot import Snapshot

Rotated = Literal["certs", "ca", "service-account-key", "encryption-key", "all"]


@dataclass(frozen=True)
class Restoration:
    backup: OpenBackup
    # The masters and etcd hosts of the backup's time that the file does not name.
    former_hosts: Snapshot


@dataclass(frozen=True)
class Request:
    """The same for every plan of one run."""

    spec: ClusterSpec
    # Random, and handed in so that planning stays a pure function. It seeds new UIDs and keys, so it is kept secret.
    run_id: str
    operator: str = ""
    command: Literal["apply", "rollback", "reboot", "replace", "migrate", "restore", "recover", "rotate"] = "apply"
    # Fresh ones, for a founding or a rotation to take what it needs from.
    keys: Keys | None = None
    # For `reboot` and `replace`.
    hosts: tuple[str, ...] = ()
    discard_data: bool = False
    # Hosts that are off for good, and so hold no newer record and no other writer.
    fenced: frozenset[str] = frozenset()
    retry: bool = False
    drop_old_endpoint: bool = False
    # A rollback that a failed run starts by itself.
    is_undo: bool = False
    restoration: Restoration | None = None
    # For `recover`: hosts whose etcd data is damaged.
    distrusted: frozenset[str] = frozenset()
    rotation: Rotated | None = None
    finish: bool = False
    pause_after_canary: bool = False
    pause_before_commit: bool = False
    allow_removed_apis: bool = False
    # The objects and add-ons whose hand edits may be discarded.
    overwrite: frozenset[str] = frozenset()
    # By name, for `apply`. None: the add-ons stay as they are recorded.
    addon_contents: Mapping[str, Contents] | None = None

    @property
    def title(self) -> str:
        """As the history has it."""
        return f"{self.command} {self.rotation}" if self.rotation else self.command

    def uid(self, purpose: str) -> str:
        return hmac.digest(self.run_id.encode(), purpose.encode(), "sha256").hex()[:32]
