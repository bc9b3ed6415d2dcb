"""What `reconcile` decides with nobody there."""
