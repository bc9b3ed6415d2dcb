"""Upstream's releases and their digests, as `releases.json` lists them."""

import json
from importlib.resources import files

_DATA = json.loads(files(__package__).joinpath("releases.json").read_bytes())


def known_digest(address: str) -> str | None:
    """The SHA-256, in hex, of a file by its URL without the scheme, or of an image's index by its name and tag."""
    digest: str | None = _DATA["digests"].get(address)
    return digest
