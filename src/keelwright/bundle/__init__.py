"""One file with all that a cluster needs, for an air gap."""
