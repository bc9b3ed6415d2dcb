"""From hosts to a snapshot. Nothing here changes anything."""

from keelwright.observe.cluster import observe

__all__ = ["observe"]
