"""What a modelled process makes of the files that it has read."""

import re
from dataclasses import dataclass
from functools import cache

from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.versions import Version
from keelwright.model.services import File
from tests.simulation.credentials import Credentials, credentials_in
from tests.simulation.etcd import Place

# A component whose files hold this exits at once.
BAD_FLAG = "no-such-flag"

_LISTENING = re.compile(
    r"(?:--bind-address=|--listen-peer-urls=https://|--node-ip=(?:[0-9a-f:]+,)?|unicast_src_ip )(192\.0\.2\.\d+)"
)
# By fingerprint, so it is the same for all worlds.
_TEXTS: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Settings:
    # Each path with its fingerprint.
    read: tuple[tuple[str, str], ...]
    is_bad: bool
    # None: it is the system's own.
    binary: Artifact | None
    # Set if it is a static pod.
    image: str | None
    # The minor that its binary has, and the one that it behaves as.
    minor: int | None
    effective_minor: int | None
    credentials: Credentials
    addresses: frozenset[str]
    # The address of its host that it listens on, if it names one.
    listens_on: str | None
    # A balancer's backends, and whether it uses only the first that answers.
    servers: tuple[Place, ...]
    prefers_first: bool
    binds: frozenset[str]
    vips: frozenset[str]
    certified: frozenset[str]
    # The URLs of an external etcd.
    endpoints: frozenset[str]


def remember(file: File) -> None:
    _TEXTS[file.fingerprint] = file.content


def text_of(fingerprint: str | None) -> str:
    return _TEXTS.get(fingerprint, "")


@cache
def settings_of(read: tuple[tuple[str, str], ...]) -> Settings:
    texts = {path: _TEXTS.get(fingerprint, "") for path, fingerprint in read}
    text, credentials = "\n".join(each for each in texts.values() if each[:5] != "-----"), credentials_in(texts)
    certified = frozenset().union(*(each.serves for each in credentials.certificates))
    urls = ",".join(re.findall(r"--etcd-servers=([^\s\"]+)", text)).split(",")
    binary, emulated = _binary(text, texts), re.search(r"--emulated-version=(?:kube=)?1\.(\d+)", text)
    minor = binary and Version.parse(binary.version).minor
    return Settings(
        read=read,
        is_bad=BAD_FLAG in text,
        binary=binary,
        image=next(iter(re.findall(r'"image": "(.*)"', text)), None),
        minor=minor,
        effective_minor=int(emulated[1]) if emulated else minor,
        credentials=credentials,
        addresses=frozenset(re.findall(r"192\.0\.2\.\d+", text)) | certified,
        listens_on=next(iter(_LISTENING.findall(text)), None),
        servers=tuple((address, int(port)) for address, port in re.findall(r"\n  server \S+ (\S+):(\d+)", text)),
        prefers_first="balance first" in text,
        binds=frozenset(re.findall(r"bind (\S+) transparent", text)),
        vips=frozenset(re.findall(r"\n    (\S+)/32 dev", text)),
        certified=certified,
        endpoints=frozenset(url for url in urls if url and "127.0.0.1" not in url),
    )


def _binary(text: str, texts: dict[str, str]) -> Artifact | None:
    if command := re.search(rf'(?:ExecStart=|"value": "){paths.BINARIES}/(etcd|kube[-a-z]+)/([^/]+)/', text):
        name, folder = command.groups()
        version = texts.get(paths.current(name)) if folder == "current" else folder
        return Artifact(name, version) if version else None
    return None
