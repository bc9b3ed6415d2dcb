"""The loop: lock, observe, plan, act, and again until nothing is left to do."""
