"""Flat apt repositories with the packages that hosts need, and all that those depend on."""

import hashlib
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.sources.debian import Debian
from keelwright.artifacts.sources.package_clients import run
from keelwright.clients.tasks import in_thread
from keelwright.files import sha256_of, write_atomically
from keelwright.model.catalog.os_packages import BUNDLED_DISTRIBUTIONS, HOST_NEEDS, packages_for

LISTING = "Packages"
_FIELD = re.compile(r"^([-A-Za-z0-9]+): *(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class ListedPackage:
    name: str
    version: str
    file: str
    sha256: str


def listed_in(listing: str) -> list[ListedPackage]:
    stanzas = (dict(_FIELD.findall(stanza)) for stanza in listing.split("\n\n") if stanza.strip())
    return [
        ListedPackage(*(each.get(key, "") for key in ("Package", "Version", "Filename", "SHA256"))) for each in stanzas
    ]


def file_of(package: str) -> str:
    """A repository has one version of each package, so the name is enough."""
    return f"{package}.deb"


async def fetch_repository(cache: Path, distribution: str, arch: str, report: Callable[[str], None]) -> Path:
    """The folder with `Packages` and the files that it lists. It is fetched once and never updated."""
    wanted = packages_for(HOST_NEEDS, "apt")
    key = f"{distribution}_{arch}_{hashlib.sha256(' '.join(wanted).encode()).hexdigest()[:12]}"
    folder, title = cache / "os-packages/v1" / key, f"the packages of {distribution} for {arch}"
    if await in_thread(_is_intact, folder):
        return folder
    async with ScratchFolders(cache).exclusive(
        key, lambda: report(f"Waiting for another run to fetch {title}")
    ) as work:
        if not await in_thread(_is_intact, folder):
            report(f"Fetching {title}")
            # The root is empty, so apt takes every dependency, down to the C library.
            root = await Debian(BUNDLED_DISTRIBUTIONS[distribution], arch, work).extract(wanted)
            await make_repository(root / "var/cache/apt/archives", work / "repository")
            shutil.rmtree(folder, ignore_errors=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            (work / "repository").rename(folder)
    return folder


async def make_repository(downloads: Path, folder: Path) -> None:
    """Moves the packages in `downloads` into the new `folder`, and lists them."""
    folder.mkdir()
    stanzas = []
    for path in sorted(downloads.glob("*.deb")):
        control = await run("dpkg-deb", "--field", path, scratch=downloads)
        kept = path.rename(folder / file_of(listed_in(control)[0].name))
        stanzas.append(f"{control}\nFilename: {kept.name}\nSize: {kept.stat().st_size}\nSHA256: {sha256_of(kept)}\n")
    write_atomically(folder / LISTING, "\n".join(sorted(stanzas)).encode(), 0o644)


def _is_intact(folder: Path) -> bool:
    try:
        listed = listed_in((folder / LISTING).read_text(encoding="utf-8"))
        is_complete = {each.file for each in listed} == {path.name for path in folder.glob("*.deb")}
        return bool(listed) and is_complete and all(sha256_of(folder / each.file) == each.sha256 for each in listed)
    except (FileNotFoundError, ValueError):
        return False
