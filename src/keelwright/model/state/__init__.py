"""What is stored on the hosts, and what is observed there."""
