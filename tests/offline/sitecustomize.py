"""Keeps Keelwright's downloads on this machine, in the tests and in every Python that they start.

`source: upstream` is the default, so one forgotten line in a cluster file would ask the projects' own sites.
The URL is judged and not the socket, which may be a proxy's. The package clients are left alone.
"""

import sys
from importlib.machinery import PathFinder

DOWNLOADER = "keelwright.artifacts.web"


def is_own_address(host):
    """A name is never looked up, and so is never this machine's."""
    import socket

    try:
        family, *_, address = socket.getaddrinfo(host, 0, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    except (OSError, UnicodeError):
        return False
    return True


def confine(web):
    send = web.Server._send

    async def confined(server, url, headers):
        assert is_own_address(web.httpx2.URL(url).host), f"a test tried to download {url}"
        return await send(server, url, headers)

    web.Server._send = confined


class OnImport:
    """Importing the downloader here would slow every command, and hide what a command imports."""

    @staticmethod
    def find_spec(name, path, _target=None):
        if name != DOWNLOADER:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_confine(module):
            execute(module)
            confine(module)

        spec.loader.exec_module = execute_and_confine
        return spec


if DOWNLOADER in sys.modules:
    confine(sys.modules[DOWNLOADER])
else:
    sys.meta_path.insert(0, OnImport)
