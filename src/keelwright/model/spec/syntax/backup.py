"""Moved to `keelwright.model.spec.backup`."""

from keelwright.model.spec.backup import S3_SCHEME, age_recipient

__all__ = ["S3_SCHEME", "age_recipient"]
