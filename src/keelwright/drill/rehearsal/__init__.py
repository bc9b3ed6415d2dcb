"""`rehearse`: a harmless lab copy of a cluster, a change to it under the witness, and the report."""
