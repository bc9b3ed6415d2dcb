"""What the clouds share: how machines are made and deleted, over a small API that each cloud implements."""
