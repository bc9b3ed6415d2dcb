"""How a host is logged in to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Access:
    """How to log in. What is None comes from the user's SSH configuration, unless `self_contained`."""

    address: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    host_key: str | None = None
    self_contained: bool = False
    # What the machine booted, if its provider made it.
    image: str | None = None
