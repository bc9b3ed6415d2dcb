"""Renders every host file and Kubernetes object from the cluster file and the record, with no I/O."""
