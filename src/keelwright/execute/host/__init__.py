"""Steps that act on one machine."""
