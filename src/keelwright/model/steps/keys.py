"""The steps that see to it that old keys are of no more use."""

from dataclasses import dataclass
from datetime import datetime

from keelwright.model.state.record import Enrolled
from keelwright.model.steps import HostStep, Step


@dataclass(frozen=True, kw_only=True)
class EraseKeys(HostStep):
    """Delete the copies of the record and the unencrypted backups on a former control-plane node."""

    action = "erase-keys"
    former: Enrolled
    # It has been reset, and is none of the run's hosts any more.
    has_left: bool


@dataclass(frozen=True, kw_only=True)
class CheckPodTrust(Step):
    """Refuse while a pod runs that read the CA bundle before `trusted_since`."""

    action = "check-pod-trust"
    harmless = True
    trusted_since: datetime
    command: str
