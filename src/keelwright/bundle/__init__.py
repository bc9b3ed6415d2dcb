"""Bundles: one file with everything that an air-gapped cluster needs."""
