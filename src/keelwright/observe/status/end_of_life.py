"""The releases in a cluster that their projects no longer fix."""

import re
from collections import defaultdict
from collections.abc import Iterator

from keelwright.model.catalog import releases
from keelwright.model.reports.results import Finding
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.state.upgrades import version_in

_MINOR = re.compile(r"[0-9]+\.[0-9]+")


def end_of_life_findings(snapshot: Snapshot, record: Record) -> Iterator[Finding]:
    """One for each minor and remedy, however many hosts run it."""
    hosts_by_problem: dict[tuple[str, str], set[str]] = defaultdict(set)
    for project, version, host, remedy in _releases(snapshot, record):
        minor = _MINOR.search(version)
        if minor and (last_day := releases.end_of_life(project, minor[0])) and last_day < snapshot.taken.date():
            title = "Kubernetes" if project == "kubernetes" else project
            message = f"{title} {minor[0]} reached its end of life on {last_day}, and gets no security fixes upstream"
            hosts_by_problem[message, remedy].add(host)
    for (message, remedy), hosts in sorted(hosts_by_problem.items()):
        yield Finding("warning", "end-of-life", (hosts.pop() or None) if len(hosts) == 1 else None, message, remedy)


def _releases(snapshot: Snapshot, record: Record) -> Iterator[tuple[releases.Project, str, str, str]]:
    """Each with the host that runs it, or "" for the whole cluster, and the way to a newer one."""
    spec = record.spec

    def raise_field(field: str) -> str:
        if spec.artifacts.source == "packages" and field != "etcd.version":
            return "move to a new cluster with `source: upstream`, since `source: packages` has no supported release"
        return f"name a supported release in {field}, then keelwright apply"

    yield "kubernetes", spec.kubernetes.version, "", raise_field("kubernetes.version")
    if spec.etcd.external:
        for status in snapshot.etcd.statuses.values():
            yield "etcd", status.version, "", "upgrade the external etcd"
    else:
        yield "etcd", version_in(spec, "etcd"), "", raise_field("etcd.version")
    for host in spec.nodes:
        if (state := snapshot.hosts.get(host.name)) and state.facts.containerd:
            is_ours = host.containerd == "managed"
            remedy = raise_field("artifacts.versions.containerd") if is_ours else "upgrade the host's own containerd"
            yield "containerd", state.facts.containerd, host.name, remedy
