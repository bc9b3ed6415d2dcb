"""Rules that span several fields of the cluster file."""
