"""Proof by behaviour that a cluster works. A health endpoint can be green on one that does not."""

from keelwright.verify.commands import UserChecks
from keelwright.verify.suite import verify

__all__ = ["UserChecks", "verify"]
