"""Plain values shared by every layer: the wish, what was seen, and what to do about it."""
