"""Backups on the workstation: reading and checking the archive, age, and the locations that store them."""
