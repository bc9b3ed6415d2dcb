"""The releases that Keelwright knows, and where their files come from."""
