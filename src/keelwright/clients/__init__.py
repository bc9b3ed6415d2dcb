"""The protocols that Keelwright speaks: SSH, etcd, the Kubernetes API and TLS."""
