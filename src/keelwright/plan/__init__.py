"""The planner: a pure function from a request and a snapshot to steps."""

from keelwright.plan.operations.apply import ApplyRequest as Request
from keelwright.plan.planner import plan

__all__ = ["Request", "plan"]
