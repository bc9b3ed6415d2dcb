"""What a restore needs to know before it is planned."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from keelwright.cluster.backups import open_backup
from keelwright.cluster.runner import Runner
from keelwright.errors import RefusedError
from keelwright.model.reports.events import activity
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe import observe
from keelwright.plan.request import Restoration


@asynccontextmanager
async def restoration(runner: Runner, location: str, identities: Sequence[Path]) -> AsyncIterator[Restoration]:
    """The backup is read to its end first, so that a bad one is refused while everything still runs."""
    async with runner.fleet() as fleet:
        with activity(runner.emit, "Read the backup"):
            backup = await open_backup(location, identities, runner.spec, fleet)
        yield Restoration(backup, await _former_hosts(runner, backup.record))


async def _former_hosts(runner: Runner, saved: Record) -> Snapshot:
    """Through the provider of the backup's time, with this operator's login."""
    places = {(host.name, host.address) for host in runner.spec.hosts}
    known = (each.host for name, each in saved.hosts.items() if each.host.is_etcd or name in saved.state_replicas)
    former = [host for host in known if (host.name, host.address) not in places]
    login = {name: getattr(runner.spec.ssh, name) for name in ("user", "identity_file", "sudo_password")}
    login["jump"] = saved.spec.ssh.jump if runner.spec.ssh.jump is None else runner.spec.ssh.jump
    async with runner.fleet(saved.spec.model_copy(update={"ssh": saved.spec.ssh.model_copy(update=login)})) as fleet:

        async def reach(host: Host) -> None:
            # The provider objects when it has given the name or the address to another machine: this one is gone.
            with suppress(RefusedError):
                await fleet.reach([host])

        await asyncio.gather(*map(reach, former))
        return await observe(fleet, hosts_only=True)
