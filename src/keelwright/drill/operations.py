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
    # What must come next, before the cluster is as a drill wants it.
    sequel: "Operation | None" = None


@dataclass
class ReconcilePlan:
    """The cluster as the rounds so far have left it."""

    layout: Layout
    random: Random
    # What a `rollback` would lead to, if the last change was of a flag.
    previous: Layout | None = None
    used: set[int] = field(default_factory=set)

    def joining_node(self, prefix: str, roles: Iterable[Role], like: str | None = None) -> Member:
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


def _add_worker(course: ReconcilePlan) -> Operation | None:
    if _spare_worker(course.layout):
        return None
    new = course.joining_node("w", [WORKER])
    return course.with_hosts(f"add {new.name}", (*course.layout.hosts, new))


def _remove_worker(course: ReconcilePlan) -> Operation | None:
    if not (spare := _spare_worker(course.layout)):
        return None
    return course.with_hosts(f"remove {spare.name}", (host for host in course.layout.hosts if host != spare))


def _swap_control_plane(course: ReconcilePlan) -> Operation:
    old = course.random.choice(course.layout.having(CONTROL_PLANE))
    new = course.joining_node("cp", old.roles, old.like)
    return course.with_hosts(f"swap {old.name} for {new.name}", (new if h == old else h for h in course.layout.hosts))


def _move_etcd(course: ReconcilePlan) -> Operation:
    is_stacked = all(CONTROL_PLANE in host.roles for host in course.layout.having(ETCD))
    hosts = [replace(host, roles=host.roles - {ETCD}) for host in course.layout.hosts if host.is_node]
    if is_stacked:
        return course.with_hosts(
            "move etcd off the masters", (*hosts, *(course.joining_node("etcd", [ETCD]) for _ in "123"))
        )
    stacked = (replace(host, roles=host.roles | {ETCD}) if CONTROL_PLANE in host.roles else host for host in hosts)
    return course.with_hosts("move etcd to the masters", stacked)


def _maintain(verb: str, course: ReconcilePlan, *, worker: bool) -> Operation | None:
    names = [host.name for host in course.layout.hosts if (host.roles == {WORKER}) == worker]
    if not names:
        return None
    name = course.random.choice(names)
    return Operation(f"{verb} {name}", (verb, name, "--yes"), course.layout, (name,), empties=name)


def _running(section: str, layout: Layout) -> tuple[str, ...]:
    roles = {"etcd": [ETCD], "kubernetes.kubelet": [CONTROL_PLANE, WORKER]}.get(section, [CONTROL_PLANE])
    return _names(layout.having(*roles))


def _change_flag(section: str, course: ReconcilePlan) -> Operation:
    flag, one, other = FLAGS[section]
    value = other if course.layout.flags[section] in (one, (one,)) else one
    after = replace(course.layout, flags={**course.layout.flags, section: value})
    return Operation(f"set {section.rpartition('.')[2]} --{flag}={value}", APPLY, after, _running(section, after))


def _rollback(course: ReconcilePlan) -> Operation | None:
    if (before := course.previous) is None:
        return None
    section = next(each for each in FLAGS if before.flags[each] != course.layout.flags[each])
    title = f"roll back {section.rpartition('.')[2]} --{FLAGS[section][0]}"
    return Operation(title, ("rollback", "--yes"), before, _running(section, before))


def _rotate(what: str, course: ReconcilePlan) -> Operation:
    hosts = course.layout.hosts if what in ("certs", "ca") else course.layout.having(CONTROL_PLANE)
    whole = Operation(f"rotate {what}", ("rotate", what, "--yes"), course.layout, _names(hosts))
    if what in ("certs", "encryption-key"):
        return whole
    # A round of its own, whose witness has credentials that outlast it.
    finish = replace(whole, title=f"{whole.title} --finish", words=(*whole.words, "--finish"))
    return replace(whole, exit_code=MORE_TO_DO, sequel=finish)


def _defrag(course: ReconcilePlan) -> Operation:
    return Operation("etcd defrag", ("etcd", "defrag", "--yes"), course.layout, _running("etcd", course.layout))


def _backup(course: ReconcilePlan) -> Operation:
    return Operation("backup create", ("backup", "create", "--unencrypted", "--to"), course.layout, ())


def _upgrade(course: ReconcilePlan) -> Operation | None:
    if not course.layout.upgrades:
        return None
    after = replace(course.layout, version=course.layout.upgrades[0], upgrades=course.layout.upgrades[1:])
    return Operation(f"upgrade to {after.version}", APPLY, after, _names(after.having(CONTROL_PLANE, WORKER)))


@dataclass(frozen=True)
class Kind:
    # None if it cannot be done now.
    make: Callable[[ReconcilePlan], Operation | None]
    # How often it is in the deck. The long ones are rare.
    cards: int
    # About how many steps it has before its last `verify`: in all, and on a host that it involves.
    steps: int
    steps_on_a_host: int
    # Whether it takes etcd's members out in turn.
    rolls_etcd: bool = False
    # It may be over before a fault that waits has landed.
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
