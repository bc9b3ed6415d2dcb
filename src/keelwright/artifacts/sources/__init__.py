"""Where binaries and images come from."""
