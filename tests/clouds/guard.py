"""Keeps the clouds' libraries on loopback. Run as a program, it is the command line under that guard."""

import inspect
import ipaddress
import socket
import sys
import traceback

_LIBRARIES = ("boto3", "botocore", "google", "moto", "requests", "urllib3")


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def guarded(function, host_of, attempts):
    def call(*arguments, **options):
        host = host_of(*arguments)
        if not is_loopback(host):
            stack = traceback.walk_stack(inspect.currentframe())
            modules = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in stack}
            if modules.intersection(_LIBRARIES):
                attempts.append(host)
                raise OSError(f"a cloud's library tried to reach {host}")
        return function(*arguments, **options)

    return call


def install(setter=setattr):
    """Returns the list of the hosts that were tried. The libraries swallow errors, so the caller must look at it."""
    attempts = []
    setter(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host, attempts))
    setter(socket.socket, "connect", guarded(socket.socket.connect, lambda _, address: address[0], attempts))
    return attempts


if __name__ == "__main__":
    from keelwright.cli import main

    tried = install()
    try:
        main()
    finally:
        assert not tried, f"{sys.argv[1:]} tried to reach {tried}"
