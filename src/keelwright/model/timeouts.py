"""Waits that the commands, the facade and the handlers must agree on, in seconds."""

# How long a drain may go without any pod leaving.
DRAIN_PATIENCE = 120
