"""The loop: lock, observe, plan, act, and again until nothing is left to do."""

from keelwright.engine.loop import Approve, Engine, Planner
from keelwright.engine.survey import describe, survey

__all__ = ["Approve", "Engine", "Planner", "describe", "survey"]
