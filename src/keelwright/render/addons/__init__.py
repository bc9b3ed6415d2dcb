"""Add-ons as objects in the cluster."""
