"""How a host differs from its desired state."""

from collections.abc import Mapping
from dataclasses import dataclass

from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.services import Effect, File, Service
from keelwright.model.state.snapshot import HostState, Unit
from keelwright.model.steps import Rewrite


@dataclass(frozen=True)
class Drift:
    """One component on one host."""

    host: str
    unit: Unit
    rewrite: Rewrite
    # The files that the running process read in another version, and whether that takes a reload or a restart.
    outdated: tuple[str, ...]
    effect: Effect

    @property
    def component(self) -> str:
        return self.rewrite.service.name

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        return self.rewrite.service.artifacts

    @property
    def needs_writing(self) -> bool:
        return bool(self.rewrite.write) or self.unit.manifest != self.rewrite.service.manifest

    @property
    def reason(self) -> str:
        if newer := [artifact for artifact in self.artifacts if paths.current(artifact.name) in self.outdated]:
            return f"it should run {newer[0]}"
        kinds = list(dict.fromkeys(map(_contents_of, self.outdated)))
        more = f" and {len(kinds) - 3} more" if len(kinds) > 3 else ""
        return f"it runs with outdated {', '.join(kinds[:3])}{more}"


def _contents_of(path: str) -> str:
    """What a file means to an operator."""
    name = path.rsplit("/", 1)[1]
    if name.endswith((".crt", ".key", ".pem", ".pub")):
        return "certificates or keys"
    if name.endswith(".service") or name in ("flags", "environment", "pod.json"):
        return "flags or environment"
    return "scripts" if name.endswith(".sh") else f"settings in {name}"


def drifts(host: str, state: HostState, services: tuple[Service, ...]) -> list[Drift]:
    wanted = paths_of(services)
    return [_drift(host, state, service, wanted) for service in services]


def paths_of(services: tuple[Service, ...]) -> frozenset[str]:
    return frozenset[str]().union(*(service.manifest for service in services))


def _drift(host: str, state: HostState, service: Service, wanted_on_host: frozenset[str]) -> Drift:
    unit = state.unit(service.name)
    rewrite = Rewrite(
        service,
        write=_differing(service, state.files),
        delete=tuple(sorted(unit.manifest - wanted_on_host)),
    )
    outdated: dict[str, Effect] = {}
    if unit.running:
        outdated = {file.path: file.effect for file in _differing(service, unit.loaded) if file.effect}
        # The digests noted at its start can be wrong about the binary, so the running process decides.
        for artifact in service.artifacts:
            if any(each.name == artifact.name and each != artifact for each in state.binaries):
                outdated[paths.current(artifact.name)] = Effect.RESTART
        outdated |= dict.fromkeys(sorted(unit.loaded.keys() - service.manifest), Effect.RESTART)
    return Drift(host, unit, rewrite, tuple(outdated), max(outdated.values(), default=Effect.NONE))


def _differing(service: Service, fingerprints: Mapping[str, str]) -> tuple[File, ...]:
    if service.fingerprints.items() <= fingerprints.items():
        return ()
    return tuple(file for file in service.files if fingerprints.get(file.path) != file.fingerprint)
