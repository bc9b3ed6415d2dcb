"""The operations that a drill chooses from. Pure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from keelwright.drill.layout import FLAGS, FREE_ADDRESSES, Layout, Member
from keelwright.model.spec.cluster import Role

CONTROL_PLANE, ETCD, WORKER = Role.CONTROL_PLANE, Role.ETCD, Role.WORKER
MORE_TO_DO = 4
APPLY = ("apply", "--yes", "--retry")


@dataclass(frozen=True)
class Operation:
    title: str
    # The command. `backup create` still lacks its folder.
    words: tuple[str, ...]
    # What the file says from its start on.
    layout: Layout
    # The hosts that have steps of their own in it.
    involved: tuple[str, ...]
    # The host that it takes out of service for long.
    empties: str | None = None
    exit_code: int = 0
    # The operation that must follow it before any other.
    follow_up: "Operation | None" = None


@dataclass
class Scenario:
    """The cluster as the rounds scheduled so far leave it."""

    layout: Layout
    random: Random
    # What a `rollback` would lead to, if the last change was of a flag.
    previous: Layout | None = None
    used: set[int] = field(default_factory=set)

    def new_host(self, prefix: str, roles: Iterable[Role], like: str | None = None) -> Member:
        """Addresses are used again only when all have had their turn."""
        taken = {self.layout.vip.packed[3], *(host.address.packed[3] for host in self.layout.hosts)}
        names = {host.name for host in self.layout.hosts}
        free = [last for last in FREE_ADDRESSES if last not in taken and f"{prefix}{last}" not in names]
        if self.used.issuperset(free):
            self.used.difference_update(free[: len(free) // 2 + 1])
        last = next(each for each in free if each not in self.used)
        self.used.add(last)
        return Member(f"{prefix}{last}", self.layout.vip + (last - self.layout.vip.packed[3]), frozenset(roles), like)

    def with_hosts(self, title: str, hosts: Iterable[Member]) -> Operation:
        after = replace(self.layout, hosts=tuple(hosts))
        leaving = sorted(set(_names(self.layout.hosts)) - set(_names(after.hosts)))
        consent = (word for name in leaving for word in ("--allow-remove", name))
        changed = set(self.layout.hosts) ^ set(after.hosts)
        return Operation(title, (*APPLY, *consent), after, tuple(sorted(set(_names(changed)))))


def _names(hosts: Iterable[Member]) -> tuple[str, ...]:
    return tuple(host.name for host in hosts)


def _spare_worker(layout: Layout) -> Member | None:
    workers = layout.having(WORKER)
    spare = (host for host in workers if host.roles == {WORKER} and host.address.packed[3] in FREE_ADDRESSES)
    return next(spare, None) if len(workers) > 1 else None


def _add_worker(scenario: Scenario) -> Operation | None:
    if _spare_worker(scenario.layout):
        return None
    new = scenario.new_host("w", [WORKER])
    return scenario.with_hosts(f"add {new.name}", (*scenario.layout.hosts, new))


def _remove_worker(scenario: Scenario) -> Operation | None:
    if not (spare := _spare_worker(scenario.layout)):
        return None
    return scenario.with_hosts(f"remove {spare.name}", (host for host in scenario.layout.hosts if host != spare))


def _swap_control_plane(scenario: Scenario) -> Operation:
    old = scenario.random.choice(scenario.layout.having(CONTROL_PLANE))
    new = scenario.new_host("cp", old.roles, old.like)
    return scenario.with_hosts(
        f"swap {old.name} for {new.name}", (new if h == old else h for h in scenario.layout.hosts)
    )


def _move_etcd(scenario: Scenario) -> Operation:
    is_stacked = all(CONTROL_PLANE in host.roles for host in scenario.layout.having(ETCD))
    hosts = [replace(host, roles=host.roles - {ETCD}) for host in scenario.layout.hosts if host.is_node]
    if is_stacked:
        return scenario.with_hosts(
            "move etcd off the control-plane nodes", (*hosts, *(scenario.new_host("etcd", [ETCD]) for _ in "123"))
        )
    stacked = (replace(host, roles=host.roles | {ETCD}) if CONTROL_PLANE in host.roles else host for host in hosts)
    return scenario.with_hosts("move etcd to the control-plane nodes", stacked)


def _maintain(verb: str, scenario: Scenario, *, worker: bool) -> Operation | None:
    names = [host.name for host in scenario.layout.hosts if (host.roles == {WORKER}) == worker]
    if not names:
        return None
    name = scenario.random.choice(names)
    return Operation(f"{verb} {name}", (verb, name, "--yes"), scenario.layout, (name,), empties=name)


def _running(section: str, layout: Layout) -> tuple[str, ...]:
    roles = {"etcd": [ETCD], "kubernetes.kubelet": [CONTROL_PLANE, WORKER]}.get(section, [CONTROL_PLANE])
    return _names(layout.having(*roles))


def _change_flag(section: str, scenario: Scenario) -> Operation:
    flag, one, other = FLAGS[section]
    value = other if scenario.layout.flags[section] in (one, (one,)) else one
    after = replace(scenario.layout, flags={**scenario.layout.flags, section: value})
    return Operation(f"set {section.rpartition('.')[2]} --{flag}={value}", APPLY, after, _running(section, after))


def _rollback(scenario: Scenario) -> Operation | None:
    if (before := scenario.previous) is None:
        return None
    section = next(each for each in FLAGS if before.flags[each] != scenario.layout.flags[each])
    title = f"roll back {section.rpartition('.')[2]} --{FLAGS[section][0]}"
    return Operation(title, ("rollback", "--yes"), before, _running(section, before))


def _rotate(what: str, scenario: Scenario) -> Operation:
    hosts = scenario.layout.hosts if what in ("certs", "ca") else scenario.layout.having(CONTROL_PLANE)
    whole = Operation(f"rotate {what}", ("rotate", what, "--yes"), scenario.layout, _names(hosts))
    if what in ("certs", "encryption-key"):
        return whole
    # A round of its own, whose witness has credentials that outlast it.
    finish = replace(whole, title=f"{whole.title} --finish", words=(*whole.words, "--finish"))
    return replace(whole, exit_code=MORE_TO_DO, follow_up=finish)


def _defrag(scenario: Scenario) -> Operation:
    return Operation("etcd defrag", ("etcd", "defrag", "--yes"), scenario.layout, _running("etcd", scenario.layout))


def _backup(scenario: Scenario) -> Operation:
    return Operation("backup create", ("backup", "create", "--unencrypted", "--to"), scenario.layout, ())


def _upgrade(scenario: Scenario) -> Operation | None:
    if not scenario.layout.upgrades:
        return None
    after = replace(scenario.layout, version=scenario.layout.upgrades[0], upgrades=scenario.layout.upgrades[1:])
    return Operation(f"upgrade to {after.version}", APPLY, after, _names(after.having(CONTROL_PLANE, WORKER)))


@dataclass(frozen=True)
class Kind:
    # None if it cannot be done now.
    make: Callable[[Scenario], Operation | None]
    # How often it is in the deck. The long ones are rare.
    cards: int
    # About how many steps it has before its last `verify`: in all, and on a host that it involves.
    steps: int
    steps_on_a_host: int
    # Whether it takes etcd's members out in turn.
    rolls_etcd: bool = False
    # It may end before a delayed fault is injected.
    is_brief: bool = False


KINDS = {
    "add-worker": Kind(_add_worker, 6, 22, 14),
    "remove-worker": Kind(_remove_worker, 6, 10, 4),
    "swap-master": Kind(_swap_control_plane, 2, 55, 20),
    "move-etcd": Kind(_move_etcd, 1, 45, 6),
    "reboot-worker": Kind(partial(_maintain, "reboot", worker=True), 3, 7, 4),
    "reboot-master": Kind(partial(_maintain, "reboot", worker=False), 1, 12, 8),
    "replace-worker": Kind(partial(_maintain, "replace", worker=True), 3, 20, 18),
    "replace-master": Kind(partial(_maintain, "replace", worker=False), 1, 36, 32),
    "api-server-flag": Kind(partial(_change_flag, "kubernetes.apiServer"), 2, 5, 1),
    "etcd-flag": Kind(partial(_change_flag, "etcd"), 3, 5, 1, rolls_etcd=True),
    "kubelet-flag": Kind(partial(_change_flag, "kubernetes.kubelet"), 4, 6, 1),
    "scheduler-flag": Kind(partial(_change_flag, "kubernetes.scheduler"), 5, 5, 1),
    "rollback": Kind(_rollback, 4, 4, 1, rolls_etcd=True),
    "rotate-certs": Kind(partial(_rotate, "certs"), 1, 20, 4, rolls_etcd=True),
    "rotate-ca": Kind(partial(_rotate, "ca"), 1, 24, 5, rolls_etcd=True),
    "rotate-service-account-key": Kind(partial(_rotate, "service-account-key"), 1, 8, 2),
    "rotate-encryption-key": Kind(partial(_rotate, "encryption-key"), 1, 12, 3),
    "defrag": Kind(_defrag, 6, 2, 1, rolls_etcd=True, is_brief=True),
    "backup": Kind(_backup, 6, 1, 1, is_brief=True),
    "upgrade": Kind(_upgrade, 1, 55, 7, rolls_etcd=True),
}
