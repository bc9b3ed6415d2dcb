"""The planner: a pure function from a request and a snapshot to steps."""

from keelwright.plan.planner import plan

__all__ = ["plan"]
