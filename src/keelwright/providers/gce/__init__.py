"""`provider: {type: gce}`: Compute Engine instances, through its REST API."""
