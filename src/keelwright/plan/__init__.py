"""The planner: a pure function from the cluster file and a snapshot to steps."""

from keelwright.plan.planner import plan
from keelwright.plan.recording import Draw

__all__ = ["Draw", "plan"]
