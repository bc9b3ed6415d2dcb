"""What handlers work with."""

from dataclasses import dataclass

from keelwright.artifacts import ArtifactCache
from keelwright.fleet import Fleet
from keelwright.kube import KubeClient
from keelwright.model.record import Record, Sealed
from keelwright.store.lock import Lock


@dataclass
class Context:
    fleet: Fleet
    lock: Lock
    artifacts: ArtifactCache
    # The newest record: as observed, or as a step has written it since.
    sealed: Sealed | None = None

    @property
    def record(self) -> Record:
        assert self.sealed, "the plan writes a record before anything that needs one"
        return self.sealed.record

    async def change(self, host: str, script: str, activity: str) -> str:
        """Run a script that changes a host. It does nothing if this run has lost the lock."""
        return await self.fleet.shell(host).run(self.lock.fenced(script), activity)

    async def any_api_server(self) -> KubeClient:
        return await self.fleet.any_api_server([master.name for master in self.record.spec.masters])
