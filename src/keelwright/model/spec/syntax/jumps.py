"""Moved to `keelwright.model.spec.ssh`."""

from keelwright.model.spec.ssh import LONGEST_CHAIN, hop

__all__ = ["LONGEST_CHAIN", "hop"]
