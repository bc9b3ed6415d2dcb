"""Build highly available Kubernetes clusters over SSH, and change them while they run."""
