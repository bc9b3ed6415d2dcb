"""The baseline that refuses nothing."""

from dataclasses import dataclass

from keelwright.model.steps import Baseline


@dataclass(frozen=True, kw_only=True)
class RepairBaseline(Baseline):
    """Before a rollback, a renewal or a new default. The cluster may need those most when it fails its checks."""
