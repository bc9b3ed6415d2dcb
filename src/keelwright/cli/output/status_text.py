"""A cluster's status as text for people."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from keelwright.cli.output.text import size, table
from keelwright.model.listing import abridged

if TYPE_CHECKING:
    from keelwright.model.reports.status import (
        Alternative,
        EtcdStatus,
        Finding,
        HostStatus,
        SpareStatus,
        Status,
        Tolerance,
    )

_MOST_LINES, _MOST_HOSTS = 6, 8
_PROGRAM = "keelwright"


def status_text(status: Status, *, program: str = _PROGRAM, verbose: bool = False) -> str:
    """`program` is how the operator runs Keelwright. Unless `verbose`, long lists of findings are cut short."""
    is_partial = any(each.code == "unchecked" for each in status.findings)
    verdict = "healthy" + " as far as it could be checked" * is_partial if status.healthy else "NOT HEALTHY"
    lines = [f"{status.name}: {verdict}"]
    lines += [_tolerance_text(status.tolerance)] if status.tolerance else []
    lines += [f"Running now: {status.lock_holder}."] if status.lock_holder else []
    for causes, consequences in _blocks(status.findings):
        lines += ["", *_block_lines(causes, consequences, program, None if verbose else _MOST_LINES)]
    heading = ("HOST", "ADDRESS", "ROLES", "COMPONENTS", "NODE", "VERSIONS", "DISK FREE", "CLOCK")
    lines += ["", *table([heading, *map(_host_row, status.hosts)])]
    lines += ["", *table([("SPARE", "ADDRESS", "ROLES", "STATE"), *map(_spare_row, status.spares)])] * bool(
        status.spares
    )
    lines += ["", *_fact_lines(status)]
    # A line break in a file's name or in a Node's message must not begin a line that looks like ours.
    return "\n".join(re.sub(r"\s*\n\s*", " ", line) for line in lines)


def _tolerance_text(tolerance: Tolerance) -> str:
    counts = [f"{tolerance.api_servers_working} of {tolerance.api_servers} API servers work"]
    if tolerance.etcd_voters is not None:
        counts.insert(0, f"{tolerance.etcd_working} of {tolerance.etcd_voters} etcd members")
    detail = " and ".join(counts)
    if tolerance.limited_by not in ("etcd", "kube-apiserver") and tolerance.serving:
        detail += f", but {tolerance.limited_by} runs out first"
    detail += "; the external etcd is not counted" * (tolerance.etcd_voters is None)
    failures = f"{tolerance.failures} more host failure{'s' * (tolerance.failures != 1)}"
    if tolerance.unasked:
        known = f"It survives at least {failures}" if tolerance.failures else "How many failures it survives is unknown"
        return f"{known}: {detail}, and {abridged(tolerance.unasked, _MOST_HOSTS)} could not be asked."
    if not tolerance.serving:
        return f"The API takes no writes: {detail}."
    return f"It survives {failures if tolerance.failures else 'no more host failures'}: {detail}."


def _blocks(findings: Sequence[Finding]) -> Iterator[tuple[list[Finding], list[Finding]]]:
    """Neighbouring causes of one kind share a block if they have the same command."""
    families: list[tuple[Finding, list[Finding]]] = []
    for finding in findings:
        if finding.caused_by and families:
            families[-1][1].append(finding)
        else:
            families.append((finding, []))
    for _, alike in groupby(
        families, lambda each: (each[0].severity, each[0].code, each[0].next, each[0].alternatives)
    ):
        causes, consequences = zip(*alike, strict=True)
        yield list(causes), [each for group in consequences for each in group]


def _block_lines(causes: list[Finding], consequences: list[Finding], program: str, most: int | None) -> Iterator[str]:
    first = causes[0]
    words = shlex.split(first.next)[1:]
    # It trusts the keys of all these hosts, so none may be out of view.
    most_causes = None if "--trust-new-host-keys" in words else most
    yield from _cut([f"{first.severity}: {line}" for line in _merged(causes)], most_causes)
    yield from (f"    - {line}" for line in _cut(_merged(consequences), most))
    advice, conditions = (dict.fromkeys(getattr(each, key) for each in causes) for key in ("advice", "precondition"))
    yield from (f"  advice:  {line}" for line in _cut([*filter(None, advice)], most))
    yield from (f"  only if: {line}" for line in filter(None, conditions))
    only_looks_again = words[0] == "status" and set(words[1::2]) <= {"-f"}
    if not (only_looks_again and first.severity == "warning" and first.advice and not first.precondition):
        yield f"  next: {_as_typed(first, program)}"
    for other in first.alternatives:
        yield f"  or:      {other.advice}".rstrip()
        yield from [f"    only if: {other.precondition}"] if other.precondition else ()
        yield f"    {_as_typed(other, program)}"


def _as_typed(step: Finding | Alternative, program: str) -> str:
    return shlex.quote(program) + step.next.removeprefix(_PROGRAM)


def _merged(findings: Sequence[Finding]) -> list[str]:
    """Hosts with the same message share its line."""
    hosts_by_message: dict[str, list[str]] = {}
    for finding in findings:
        hosts_by_message.setdefault(finding.message, []).extend(filter(None, [finding.host]))
    return [
        f"{abridged(hosts, _MOST_HOSTS)}: {message}" if hosts else message
        for message, hosts in hosts_by_message.items()
    ]


def _cut(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[: most - 1], f"and {len(lines) - most + 1} more, which --verbose shows"]


def _fact_lines(status: Status) -> list[str]:
    endpoint, etcd = status.endpoint, status.etcd
    leader = next((member for member in etcd.members if member.leader), None)
    members = ", ".join(
        f"{member.name or member.host or member.id}{' (learner)' * member.learner}{' (down)' * (not member.healthy)}"
        for member in etcd.members
    )
    address = f"[{endpoint.address}]" if ":" in endpoint.address else endpoint.address
    facts = [
        ("endpoint", f"{address}:{endpoint.port}, held by {', '.join(endpoint.holders) or 'no host here'}"),
        ("etcd", f"cluster {etcd.cluster_id}, members {members}" if etcd.cluster_id else "no member answers"),
        ("etcd leader", f"{leader.name} ({leader.version}, {size(leader.database_bytes)})" if leader else "none"),
        ("controller manager", status.leaders.controller_manager or "no leader"),
        ("scheduler", status.leaders.scheduler or "no leader"),
    ]
    if certificates := status.certificates:
        until = f"until {certificates.leaves_expire:%Y-%m-%d}, CAs until {certificates.authorities_expire:%Y-%m-%d}"
        facts.append(("certificates", until))
    backup = status.last_backup
    facts.append(("last backup", f"{_age(backup.age_seconds)} ago, {backup.location}" if backup else "none"))
    # Without the record, which gives the certificates, a host that could not be asked may have all of these.
    is_known = status.certificates or all(host.reachable for host in status.hosts)
    return table(facts) if is_known else ["Nothing is known of the cluster."]


def members_text(etcd: EtcdStatus) -> str:
    rows = [
        (
            member.name or "-",
            member.id,
            "leader" if member.leader else "learner" if member.learner else "follower",
            "healthy" if member.healthy else "DOWN",
            member.version or "-",
            size(member.database_bytes) if member.version else "-",
        )
        for member in etcd.members
    ]
    if not rows:
        return "\n".join(("No member answers.", *etcd.errors))
    lines = table([("NAME", "ID", "ROLE", "HEALTH", "VERSION", "SIZE"), *rows])
    return "\n".join(
        (f"cluster {etcd.cluster_id}", *lines, *etcd.errors, *(f"ALARM: {alarm}" for alarm in etcd.alarms))
    )


def _host_row(host: HostStatus) -> tuple[str, ...]:
    known = (host.name, host.address, ",".join(host.roles))
    if host.maintenance:
        return (*known, "maintenance" + ", unreachable" * (not host.reachable), "-", "-", "-", "-")
    if not host.reachable:
        return (*known, "unreachable", "-", "-", "-", "-")
    ready = sum(state == "ready" for state in host.components.values())
    return (
        *known,
        f"{ready}/{len(host.components)} ready",
        {True: "Ready", False: "NotReady", None: "-"}[host.node_ready] + ",cordoned" * bool(host.cordoned),
        " ".join(sorted(set(host.versions.values()))) or "-",
        size(host.free_state_bytes),
        f"{host.clock_offset_seconds:+} s",
    )


def _spare_row(spare: SpareStatus) -> tuple[str, ...]:
    state = f"stands in for {spare.stands_in_for}" if spare.stands_in_for else spare.state
    return spare.name, spare.address, ",".join(spare.roles), state


def _age(seconds: int) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"
