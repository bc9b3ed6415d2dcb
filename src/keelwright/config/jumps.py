"""A single jump host may stand without its list."""

from keelwright.config.draft import Draft


def put_in_lists(file: Draft) -> None:
    """So that what completes or checks their fields finds them in one place."""
    for owner in (file, *file["hosts"].items()):
        if isinstance((jump := owner["ssh"]["jump"]).written, dict):
            file.put(jump.at, [jump.written])
