"""Moved to `keelwright.model.spec.company`."""

from keelwright.model.spec.company import ANY_REGISTRY

__all__ = ["ANY_REGISTRY"]
