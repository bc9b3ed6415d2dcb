"""The cluster file: reading and checking one, describing the format, and writing a first one."""

from keelwright.config.loader import load
from keelwright.config.schema import json_schema
from keelwright.config.starter import starter_file

__all__ = ["json_schema", "load", "starter_file"]
