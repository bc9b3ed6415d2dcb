"""The public facade, and the wiring behind it."""
