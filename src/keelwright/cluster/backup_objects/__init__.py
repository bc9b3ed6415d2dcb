"""The Kubernetes objects in a backup: `backup get` and `backup diff`."""
