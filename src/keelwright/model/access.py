"""How to log in to a host."""

from dataclasses import dataclass, field, replace

from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.spec.ssh import Jump, Ssh


@dataclass(frozen=True)
class Access:
    """How to log in. What is None comes from the user's SSH configuration, unless `self_contained`."""

    address: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    host_key: str | None = None
    self_contained: bool = False
    # What the machine booted, if its provider made it.
    image: str | None = None
    # The nearest first. Empty: connect directly, whatever the SSH configuration says.
    jumps: tuple["Access", ...] | None = None
    sudo_password: str | None = field(default=None, repr=False)
    # The user to try if the login of `user` is refused.
    second_user: str | None = None
    # Where the host was before it moved. A key that is known there is trusted here.
    former_address: str | None = None


def access_from(ssh: Ssh, address: str) -> Access:
    """For a machine at `address`. A provider adds what it knows with `dataclasses.replace`."""
    jumps = tuple(Access(hop.host, hop.port, hop.user, hop.identity_file, hop.host_key) for hop in ssh.jump or ())
    return Access(
        ssh.host or address,
        ssh.port,
        ssh.user,
        ssh.identity_file,
        ssh.host_key,
        jumps=None if ssh.jump is None else jumps,
        sudo_password=ssh.sudo_password,
    )


def access_to(spec: ClusterSpec, host: Host, address: str | None = None) -> Access:
    """Return the access to a host of the file, or to one that only the record still names."""
    ssh, address = spec.ssh_for(host), address or str(host.address)
    if not (host.ssh.jump or host.ssh.user) or spec.host_named(host.name) or host in spec.spares:
        return access_from(ssh, address)
    # The record has its jump hosts. This operator's logins to them are in the file.
    pool = spec.pool_of(host)
    sections = (spec.ssh, *(each.ssh for each in spec.pools), *(each.ssh for each in spec.all_hosts))
    known = [hop for section in sections for hop in section.jump or ()]
    ssh = ssh.model_copy(update={"jump": ssh.jump and tuple(_with_login(hop, known) for hop in ssh.jump)})
    own_user = (pool and pool.ssh.user) or spec.ssh.user
    return replace(access_from(ssh, address), second_user=own_user if own_user != ssh.user else None)


def with_logins_of(file: ClusterSpec, saved: ClusterSpec) -> ClusterSpec:
    """A recorded file, with what this operator's `file` says about logging in, for the cluster and for each pool."""

    def logging_in(recorded: Ssh, own: Ssh) -> Ssh:
        login = {name: getattr(own, name) for name in ("user", "identity_file", "sudo_password", "jump")}
        return recorded.model_copy(update={name: value for name, value in login.items() if value is not None})

    own_pools = {pool.name: pool.ssh for pool in file.pools}
    pools = (
        each.model_copy(update={"ssh": logging_in(each.ssh, own_pools.get(each.name, Ssh()))}) for each in saved.pools
    )
    return saved.model_copy(update={"ssh": logging_in(saved.ssh, file.ssh), "pools": tuple(pools)})


def _with_login(hop: Jump, known: list[Jump]) -> Jump:
    same = next((each for each in known if (each.host, each.port) == (hop.host, hop.port)), hop)
    return hop.model_copy(update={"user": same.user, "identity_file": same.identity_file})
