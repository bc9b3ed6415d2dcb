"""Steps that move clients between API servers."""
