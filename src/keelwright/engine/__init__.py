"""The loop: lock, observe, plan, act, and again until nothing is left to do."""

from keelwright.engine.gate import Gate
from keelwright.engine.loop import Engine, Planner
from keelwright.engine.survey import describe, require_record, require_trusted, survey

__all__ = ["Engine", "Gate", "Planner", "describe", "require_record", "require_trusted", "survey"]
