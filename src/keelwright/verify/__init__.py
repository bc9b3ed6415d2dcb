"""Tests a cluster with real requests and pods, since a health endpoint can be green on a broken one."""

from keelwright.verify.commands import UserChecks
from keelwright.verify.suite import verify

__all__ = ["UserChecks", "verify"]
