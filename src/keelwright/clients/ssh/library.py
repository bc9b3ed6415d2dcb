"""asyncssh, imported quietly: it touches ciphers that cryptography has deprecated."""

import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import asyncssh

__all__ = ["asyncssh"]
