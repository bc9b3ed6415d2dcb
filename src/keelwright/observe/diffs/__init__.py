"""What a plan would change, as diffs."""
