"""Where this run's labs get `source: upstream` from: the projects' sites, a folder of builds, or nowhere."""

import os
from pathlib import Path

from tests.offline import sitecustomize

SITES = "sites"
_chosen = None


def choose(written):
    global _chosen
    if written != SITES and not (written and Path(written).expanduser().is_dir()):
        raise ValueError(f"UPSTREAM is {written!r}, which is neither `{SITES}` nor a folder.")
    _chosen = written if written == SITES else Path(written).expanduser().resolve()


def is_chosen():
    return _chosen is not None


def folder():
    return None if _chosen == SITES else _chosen


def environment():
    """For a lab's commands. They alone may leave this machine, and only for the projects' sites."""
    if _chosen != SITES:
        return dict(os.environ)
    guard = str(Path(sitecustomize.__file__).parent)
    kept = (each for each in os.environ["PYTHONPATH"].split(os.pathsep) if each != guard)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(kept)}
