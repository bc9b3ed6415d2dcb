"""Which hosts a command works on. Only the cluster file is asked, so that it works while the API is down."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from keelwright.errors import InputError
from keelwright.model.label_selector import Requirement, parse_selector
from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.model.spec.pools import POOL_LABEL
from keelwright.model.spec.syntax.scalars import nearest

_MOST_LISTED = 12
_ZONE = "topology.kubernetes.io/zone"

_Labels = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Selection:
    """`hosts` and `pools` add up. `selector` narrows them down, or all hosts if it stands alone."""

    hosts: Sequence[str] = ()
    all: bool = False
    pools: Sequence[str] = ()
    selector: str | None = None

    def __post_init__(self) -> None:
        for name in ("hosts", "pools"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))

    def of(self, spec: ClusterSpec) -> tuple[Host, ...]:
        """Never empty. The named hosts come first, in the order given, and then the others by name."""
        is_listed = bool(self.hosts or self.pools)
        if self.all and is_listed:
            raise InputError("--all cannot be combined with host names or --pool.", "Leave out one or the other.")
        if not (self.all or is_listed or self.selector is not None):
            raise InputError("No host is selected.", "Name hosts, or pass --all, --pool or --selector.")
        hosts = self._listed(spec) if is_listed else _by_name(spec)
        if self.selector is None:
            return hosts
        requirements, labels = parse_selector(self.selector), _labels(spec)
        matching = tuple(
            host for host in hosts if all(each.is_met_by(labels[host.name].get(each.key, ())) for each in requirements)
        )
        if not matching:
            among = f" among {_listing([host.name for host in hosts])}" if is_listed else ""
            remedy = _why_none(requirements, [labels[host.name] for host in hosts])
            raise InputError(f"No host{among} matches the selector {self.selector!r}.", remedy)
        return matching

    def _listed(self, spec: ClusterSpec) -> tuple[Host, ...]:
        declared = sorted(pool.name for pool in spec.pools)
        for pool in self.pools:
            if pool not in declared:
                raise InputError(f"The cluster file has no pool {pool!r}.", _choices(pool, declared, "pools"))
        by_name = {host.name: host for host in _by_name(spec)}
        named = [by_name.get(name) or host_named(spec, name) for name in self.hosts]
        members = [host for host in by_name.values() if host.pool in self.pools]
        if not (named or members):
            raise InputError(f"No host is in the pool {' or '.join(self.pools)}.", "A host joins one with `pool`.")
        return tuple({host.name: host for host in (*named, *members)}.values())


def _by_name(spec: ClusterSpec) -> tuple[Host, ...]:
    """The spares are machines to work on like the others."""
    return tuple(sorted(spec.all_hosts, key=lambda host: host.name))


def host_named(spec: ClusterSpec, name: str) -> Host:
    if host := next((host for host in spec.all_hosts if host.name == name), None):
        return host
    if any(pool.name == name for pool in spec.pools):
        members = [host.name for host in _by_name(spec) if host.pool == name]
        raise InputError(f"{name} is a pool, not a host.", f"Its hosts are: {_listing(members) or 'none'}.")
    owner = next((host.name for host in spec.all_hosts if name in host.addresses.texts), None)
    names = [host.name for host in _by_name(spec)]
    remedy = f"That is the address of {owner}: use its name." if owner else _choices(name, names, "hosts")
    raise InputError(f"The cluster file has no host {name!r}.", remedy)


def _labels(spec: ClusterSpec) -> dict[str, _Labels]:
    """By host. A short key that the file uses as a label keeps that meaning on every host, as it has for kubectl."""
    own = {host.name: spec.settings_for(host).labels for host in spec.all_hosts}
    taken = {key for labels in own.values() for key in labels}
    result: dict[str, _Labels] = {}
    for host in spec.all_hosts:
        pool = [host.pool] if host.pool else []
        labels = {
            POOL_LABEL: pool,
            **{f"node-role.kubernetes.io/{role}": [""] for role in host.roles if role != Role.ETCD},
            "kubernetes.io/hostname": [host.name],
            **{key: [value] for key, value in own[host.name].items()},
        }
        labels[_ZONE] = [host.zone] if host.zone else labels.get(_ZONE, [])
        short = {"role": host.roles, "zone": labels[_ZONE], "hostname": [host.name], "pool": pool}
        result[host.name] = {**{key: found for key, found in short.items() if key not in taken}, **labels}
    return result


def _why_none(requirements: Sequence[Requirement], hosts: Sequence[_Labels]) -> str:
    keys = {key for labels in hosts for key, found in labels.items() if found}
    for each in requirements:
        if any(each.is_met_by(labels.get(each.key, ())) for labels in hosts):
            continue
        if each.key not in keys:
            guess = nearest(each.key, keys)
            hint = f"Did you mean {guess}?" if guess else "Labels that were set with kubectl do not count."
            return f"The cluster file gives none of them the label {each.key}. {hint}"
        found = sorted({value or '""' for labels in hosts for value in labels.get(each.key, ())})
        return f"The values of {each.key} are: {_listing(found)}."
    return "A host must meet all of its requirements. For either of two values, write key in (a,b)."


def _choices(given: str, known: Sequence[str], plural: str) -> str:
    guess = nearest(given, known)
    listing = f"Its {plural} are: {_listing(known)}." if known else f"It has no {plural}."
    return f"Did you mean {guess}? {listing}" if guess else listing


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
