"""The report of `status`."""
