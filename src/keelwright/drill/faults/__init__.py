"""Choosing faults, injecting them and healing."""
