"""What all operations have in common: the base of their request types, and the values that they return."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Literal, Self

from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.addons import Contents
from keelwright.model.state.history import FileCommit
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot

Rotated = Literal["certs", "ca", "service-account-key", "encryption-key", "all"]
# The command under which the history and the lock know a run with nobody there.
UNATTENDED = "reconcile"


@dataclass(frozen=True)
class Request:
    """One run of a command. Each operation subclasses this, adds its options and overrides the rules that differ."""

    command: ClassVar[str]
    # Whether it takes the cluster to the file as written, and whether it takes it back to the previous file.
    applies_file: ClassVar[bool] = False
    goes_back: ClassVar[bool] = False
    # Running the command is consent to an API outage.
    implies_outage: ClassVar[bool] = False
    # Afterwards there is no API.
    ends_service: ClassVar[bool] = False
    # Whether a failed run may start a rollback by itself.
    may_undo: ClassVar[bool] = True

    spec: ClusterSpec
    # Random, and passed in so that planning stays pure. New UIDs and keys derive from it, so it is secret.
    run_id: str
    operator: str = ""
    _: KW_ONLY
    # Hosts that the operator has declared off for good, so they hold no newer record and run no other writer.
    fenced: frozenset[str] = frozenset()
    # The objects and add-ons whose manual edits may be discarded.
    overwrite: frozenset[str] = frozenset()
    # What `resolved` has to tell the operator about the add-ons.
    warnings: tuple[str, ...] = ()
    # Where the cluster files stand in git.
    commits: tuple[FileCommit, ...] = ()
    # A failed run has started it, and not the operator.
    is_undo: bool = False
    # The id of the saved plan that it runs under.
    saved_plan: str | None = None
    # The hosts of `spec` that the operator's file still marks as spares.
    substitutes: frozenset[str] = frozenset()
    # `reconcile` has started it, and it makes way for an operator.
    unattended: bool = False

    @property
    def title(self) -> str:
        """The command, as the history stores it."""
        return UNATTENDED if self.unattended else self.command

    @property
    def summary(self) -> str:
        """For the history. If it is empty, the change to the record is described instead."""
        return ""

    @property
    def hidden_texts(self) -> tuple[str, ...]:
        """Its options that may hold a secret, which the history must not quote."""
        return ()

    @property
    def named_hosts(self) -> tuple[str, ...]:
        return ()

    def overrides_maintenance(self, host: Host) -> bool:
        """Whether it acts on this host even while that is in maintenance."""
        return False

    @property
    def is_retry(self) -> bool:
        """Whether the operator asks to try again what has failed or was rolled back."""
        return False

    def resolved(self, snapshot: Snapshot) -> Self:
        """By default the add-on files are not read, so the add-ons stay as recorded, whatever the file says."""
        return self.with_spec(addons=snapshot.record.record.spec.addons) if snapshot.record else self

    def may_renew_certificates(self, current: Record, snapshot: Snapshot) -> bool:
        return False

    def with_spec(self, **sections: object) -> Self:
        return replace(self, spec=self.spec.model_copy(update=sections))

    def uid(self, purpose: str) -> str:
        return hmac.digest(self.run_id.encode(), purpose.encode(), "sha256").hex()[:32]


@dataclass(frozen=True)
class UpgradeOptions:
    pause_after_canary: bool = False
    pause_before_commit: bool = False
    allow_removed_apis: bool = False


@dataclass(frozen=True)
class Goal:
    """The desired state that an operation hands to the common pipeline."""

    record: Record
    # The baseline checks may refuse a planned change. They may not refuse a repair.
    is_planned: bool = True
    # None: an upgrade in progress stays at its stage.
    upgrade: UpgradeOptions | None = None
    # The add-on files that were read, by add-on name. Others come from the copies that the cluster keeps.
    addon_contents: Mapping[str, Contents] = field(default_factory=dict)
    drop_old_endpoint: bool = False


@dataclass(frozen=True)
class Undo:
    """An operation's decision that a failed run rolls back by itself."""

    # Given the record after the rollback, it tells the operator what happened.
    report: Callable[[Record | None], str]
    # Roll back even if this run has changed nothing.
    even_if_unchanged: bool = False
