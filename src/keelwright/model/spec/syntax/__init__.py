"""The syntax of single values in the cluster file."""
