"""What clients see while a cluster changes: traffic, its history, and the verdict."""
