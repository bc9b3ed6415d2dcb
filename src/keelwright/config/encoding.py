"""The drill still imports `decode` from here."""

from keelwright.model.yaml_loader import decode

__all__ = ["decode"]
