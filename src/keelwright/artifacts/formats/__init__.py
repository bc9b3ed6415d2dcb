"""The file formats of downloads and of cached archives."""
