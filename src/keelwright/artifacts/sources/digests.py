"""Which digest a download is held to: the cluster file's, else the known one, else the one published beside it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.model.catalog.origins import PINNED_DIGESTS, are_variants
from keelwright.model.catalog.releases import known_digest

_DAMAGED = "The server, or a proxy on the way, has a damaged or altered copy. Have it replaced, and run again."


class Expected(NamedTuple):
    """`origin` follows "according to" in a message, and `remedy` is the way out if a download differs."""

    sha256: str
    origin: str
    remedy: str = _DAMAGED

    def mismatch(self, url: str, found: str) -> KeelwrightError:
        return KeelwrightError(
            f"{url} has the SHA-256 digest {found}, and should have {self.sha256} according to {self.origin}. "
            "It was thrown away.",
            self.remedy,
            code=Code.WRONG_DIGEST,
        )


def expected_of(address: str, named: Mapping[str, str]) -> Expected | None:
    """`named` is the cluster file's `artifacts.digests`. None leaves it to the server."""
    if digest := named.get(address):
        remedy = f"Correct the entry for {address} if it is wrong. Otherwise have the server's copy replaced."
        return Expected(digest, "`artifacts.digests` in the cluster file", remedy)
    if digest := known_digest(address) or PINNED_DIGESTS.get(address):
        remedy = (
            "Have the server's copy replaced with the original; an image must be copied with all its platforms. "
            f"If it is a build of your own, add `{address}: DIGEST` to `artifacts.digests`, with your build's digest."
        )
        return Expected(digest, "Keelwright's list of official releases", remedy)
    return None


def near_miss(address: str, named: Mapping[str, str]) -> str | None:
    """A mistyped version is a sound address, and shows only when the one that was meant is asked for."""
    if address in named or not (others := sorted(each for each in named if are_variants(each, address))):
        return None
    return f"`artifacts.digests` names {', '.join(others)}, but not {address}, which is the one that is needed"


def unverifiable(addresses: list[str]) -> RefusedError:
    listed = "".join(f"\n  {address}" for address in sorted(set(addresses)))
    return RefusedError(
        f"The mirror is reached by plain HTTP, where anyone on the way could alter a download and its checksum. "
        f"No digest is known for:{listed}",
        "Add each one's SHA-256 to `artifacts.digests` as `ADDRESS: DIGEST`, or reach the mirror by https://.",
        code=Code.NO_DIGEST,
    )


def published_digest(checksums: bytes, file: str) -> str | None:
    """From a bare digest, or from the lines of `sha256sum`, which may stand inside a PGP signature."""
    text = checksums.decode("utf-16" if checksums[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    found = {each[0] for each in [re.fullmatch("[0-9a-fA-F]{64}", text.strip())] if each}
    for line in text.splitlines():
        if (entry := re.fullmatch(r"([0-9a-fA-F]{64})\s+\*?(\S*/)?(\S+)", line.strip())) and entry[3] == file:
            found.add(entry[1])
    digests = {each.lower() for each in found}
    return digests.pop() if len(digests) == 1 else None
