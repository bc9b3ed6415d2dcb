"""Asks the other hosts, etcd's members and the provider about the hosts that SSH cannot reach."""

import asyncio
from dataclasses import replace

from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.machines import PowerControl
from keelwright.model.spec.cluster import Host
from keelwright.model.state.dead_hosts import Liveness
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.substitutions import holds_pods, standing

_DIAL_SECONDS = 1


async def with_liveness(fleet: Fleet, snapshot: Snapshot) -> Snapshot:
    """A source that fails to answer is left out, so that it counts neither for nor against a host."""
    if snapshot.record is None:
        return snapshot
    record = snapshot.record.record
    missing = snapshot.unobserved.keys() - record.journal.in_maintenance.keys()
    down = [host for host in record.spec.hosts if host.name in missing]
    held = [each.host for each in standing(record) if holds_pods(each.host, snapshot)]
    if not (down or held):
        return snapshot
    tries, peers, off = await asyncio.gather(
        asyncio.gather(*(_ssh_port(fleet, record, host) for host in down)),
        _connected_peers(fleet, snapshot if any(host.is_etcd for host in down) else None),
        _off(fleet, [*down, *held]),
    )
    ports = {host.name: each for host, each in zip(down, tries, strict=True)}
    return replace(snapshot, liveness=Liveness(ports, peers, off, isinstance(fleet.provider, PowerControl)))


async def _ssh_port(fleet: Fleet, record: Record, host: Host) -> dict[str, bool]:
    shells = {name: fleet.shells[name] for name in record.state_replicas if name in fleet.shells}
    place = str(host.address), record.spec.ssh_for(host).port or 22
    answers = await asyncio.gather(*(shell.dial(*place, _DIAL_SECONDS) for shell in shells.values()))
    # Our own connection may have broken meanwhile, which looks like silence too.
    return {name: answer == "accepted" for name, answer in zip(shells, answers, strict=True) if shells[name].is_open}


async def _connected_peers(fleet: Fleet, snapshot: Snapshot | None) -> dict[str, frozenset[str]]:
    found = {}

    async def ask(member: str) -> None:
        with tolerating(KeelwrightError):
            found[member] = await (await fleet.etcd(member)).connected_peers()

    await asyncio.gather(*map(ask, snapshot.etcd.statuses if snapshot else ()))
    return found


async def _off(fleet: Fleet, hosts: list[Host]) -> frozenset[str]:
    if isinstance(provider := fleet.provider, PowerControl):
        with tolerating(KeelwrightError):
            answers = await asyncio.gather(*map(provider.is_off, hosts))
            return frozenset(host.name for host, is_off in zip(hosts, answers, strict=True) if is_off)
    return frozenset()
