"""One modelled machine: a root file system, a state disk, and the processes that run on them."""

import re
from dataclasses import dataclass, field, replace
from functools import cache

from cryptography import x509

from keelwright.model import services as named
from keelwright.model.artifacts import Artifact
from keelwright.model.record import Identity, Sealed
from keelwright.model.snapshot import Unit
from keelwright.model.spec import Host
from keelwright.model.steps import Rewrite

# A component whose files hold this exits at once.
BAD_FLAG = "no-such-flag"
STOPPED = Unit()

# By fingerprint, so it is the same for all worlds.
_TEXTS: dict[str, str] = {}


@dataclass(frozen=True)
class Data:
    """An etcd data directory."""

    cluster: str
    member: str


@dataclass(frozen=True)
class Permit:
    """Leave to start etcd once without data. With a token it founds a cluster, else it joins one."""

    addresses: frozenset[str]
    token: str | None = None


@dataclass(frozen=True)
class Settings:
    """What a process makes of the files that it has read."""

    is_bad: bool
    addresses: frozenset[str]
    servers: frozenset[str]
    binds: frozenset[str]
    vips: frozenset[str]
    certified: frozenset[str]


@cache
def settings_of(fingerprints: tuple[str, ...]) -> Settings:
    texts = [_TEXTS.get(each, "") for each in fingerprints]
    certified = {name for text in texts if text.startswith("-----BEGIN CERT") for name in _alternative_names(text)}
    text = "\n".join(texts)
    return Settings(
        is_bad=BAD_FLAG in text,
        addresses=frozenset(re.findall(r"192\.0\.2\.\d+", text)) | certified,
        servers=frozenset(re.findall(r"^  server (\S+) ", text, re.MULTILINE)),
        binds=frozenset(re.findall(r"bind (\S+) transparent", text)),
        vips=frozenset(re.findall(r"^    (\S+)/32 dev", text, re.MULTILINE)),
        certified=frozenset(certified),
    )


@cache
def _alternative_names(pem: str) -> list[str]:
    extensions = [each.value for each in x509.load_pem_x509_certificate(pem.encode()).extensions]
    return [str(name.value) for each in extensions if isinstance(each, x509.SubjectAlternativeName) for name in each]


@dataclass
class Machine:
    name: str
    address: str
    image: str | None = None
    # When False only its state disk is left.
    exists: bool = True
    is_on: bool = True
    boots: int = 0
    handover: frozenset[str] | None = None
    # By component: the processes that run.
    processes: dict[str, Settings] = field(default_factory=dict)

    files: dict[str, str] = field(default_factory=dict)
    units: dict[str, Unit] = field(default_factory=dict)
    programs: dict[str, tuple[Artifact, ...]] = field(default_factory=dict)
    artifacts: frozenset[Artifact] = frozenset()
    images: frozenset[str] = frozenset()

    identity: Identity | None = None
    record: Sealed | None = None
    keepers: tuple[Host, ...] = ()
    data: Data | None = None
    # The last write that `data` holds.
    revision: int = 0
    permit: Permit | None = None

    def copy(self) -> "Machine":
        return replace(
            self, **{name: dict(getattr(self, name)) for name in ("processes", "files", "units", "programs")}
        )

    def unit(self, component: str) -> Unit:
        return self.units.get(component, STOPPED)

    def change(self, component: str, **changes) -> None:
        self.units[component] = replace(self.unit(component), **changes)

    def rewrite(self, rewrite: Rewrite) -> None:
        for file in rewrite.write:
            _TEXTS[file.fingerprint] = file.content
            self.files[file.path] = file.fingerprint
        for path in rewrite.delete:
            self.files.pop(path, None)
        self.change(rewrite.service.name, manifest=rewrite.service.manifest)
        self.programs[rewrite.service.name] = rewrite.service.artifacts

    def load(self, component: str) -> None:
        """Start the process, or let it read its files again. It exits if it cannot work with them."""
        manifest = self.unit(component).manifest
        loaded = {path: self.files[path] for path in sorted(manifest) if path in self.files}
        settings = settings_of(tuple(loaded.values()))
        is_whole = manifest and len(loaded) == len(manifest) and self.artifacts.issuperset(self.programs[component])
        refuses_empty = component == named.ETCD and not (self.data or self.permit)
        if is_whole and not settings.is_bad and not refuses_empty:
            self.processes[component] = settings
            self.change(component, running=True, loaded=loaded)
        else:
            self.stop(component)

    def stop(self, component: str) -> None:
        if self.processes.pop(component, None):
            self.change(component, running=False, loaded={})

    def power_off(self) -> None:
        for component in list(self.processes):
            self.stop(component)
        self.is_on, self.handover = False, None

    def power_on(self) -> None:
        self.is_on, self.boots = True, self.boots + 1
        for component, unit in list(self.units.items()):
            if unit.starts_at_boot:
                self.load(component)

    def erase_root(self) -> None:
        self.processes, self.files, self.units, self.programs = {}, {}, {}, {}
        self.artifacts, self.images, self.handover = frozenset(), frozenset(), None

    def erase_disk(self) -> None:
        self.identity = self.record = self.data = self.permit = None
        self.keepers, self.revision = (), 0

    def reinstall(self, *, keep_disk: bool = True) -> None:
        self.erase_root()
        if not keep_disk:
            self.erase_disk()
        self.exists = True
        self.power_on()
