"""The file formats that artifacts come in and travel in."""
