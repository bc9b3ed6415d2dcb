"""Loads and validates the cluster file, and writes its JSON Schema and the starter file."""

from keelwright.config.loader import load
from keelwright.config.schema import json_schema
from keelwright.config.starter import starter_file

__all__ = ["json_schema", "load", "starter_file"]
