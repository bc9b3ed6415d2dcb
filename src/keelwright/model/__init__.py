"""Plain values shared by every layer: the desired state, the observed state, and the steps between them."""
