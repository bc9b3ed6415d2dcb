"""The file that `reconcile` works from."""

from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.record import Record


def applied_file(file: ClusterSpec, record: Record) -> ClusterSpec:
    """The record's file. The local one gives only each host's login, and the commands that this machine runs."""

    def with_login(host: Host) -> Host:
        own = file.host_named(host.name)
        return host.model_copy(update={"ssh": own.ssh}) if own and own.address == host.address else host

    spec = record.spec
    repair = file.repair.model_copy(update={"unhealthy_after_seconds": spec.repair.unhealthy_after_seconds})
    return spec.model_copy(update={"hosts": tuple(map(with_login, spec.hosts)), "repair": repair})


def has_same_hosts(first: ClusterSpec, second: ClusterSpec) -> bool:
    return {(host.name, host.address) for host in first.hosts} == {(host.name, host.address) for host in second.hosts}
