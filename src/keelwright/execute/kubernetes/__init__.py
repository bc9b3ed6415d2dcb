"""Steps that go through the Kubernetes API."""
