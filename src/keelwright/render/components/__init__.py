"""The units and files of each component."""
