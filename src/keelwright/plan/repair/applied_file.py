"""The file that `reconcile` works from."""

from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.record import Record


def applied_file(file: ClusterSpec, record: Record) -> ClusterSpec:
    """The record's file. The local one gives only each host's login, and the commands that this machine runs."""

    written = {host.name: host for host in file.all_hosts}

    def with_login(host: Host) -> Host:
        own = written.get(host.name)
        return host.model_copy(update={"ssh": own.ssh}) if own and own.address == host.address else host

    spec = record.spec
    repair = file.repair.model_copy(update={"unhealthy_after_seconds": spec.repair.unhealthy_after_seconds})
    return spec.with_all_hosts(map(with_login, spec.all_hosts)).model_copy(update={"repair": repair})


def has_same_hosts(first: ClusterSpec, second: ClusterSpec) -> bool:
    ours, theirs = ({(host.name, host.address, host.spare) for host in each.all_hosts} for each in (first, second))
    return ours == theirs
