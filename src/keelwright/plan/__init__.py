"""The planner: a pure function from a request and a snapshot to steps."""

from keelwright.plan.planner import plan
from keelwright.plan.request import Request

__all__ = ["Request", "plan"]
