"""Keelwright's own objects in the cluster."""
