"""The cluster file as typed values, one module for each section."""
