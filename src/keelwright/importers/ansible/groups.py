"""Which role a group's name stands for, judged by its words."""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

from keelwright.model.spec.cluster import Role


class Strength(IntEnum):
    """How surely a name means a role. Beside `masters`, a group named `servers` may well hold every machine."""

    VAGUE = 1
    LIKELY = 2
    PLAIN = 3


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_KUBERNETES = _set("kube k8s kubernetes kubeadm kubespray k3s rke rke2 k0s microk8s")
_MACHINES = _set("node host server machine vm instance member")
_FILLERS = _MACHINES | _set(
    "cluster group pool role tag all main primary secondary first other init initial bootstrap join additional extra "
    "standby ha new add prod production staging stage dev test lab and"
)
_KINDS_OF_WORKER = _set("gpu cpu compute arm arm64 amd64 x86 spot edge infra ingress app")
# Other software has masters, workers and agents too, and some groups list the hosts that are no longer wanted.
_NOT_THE_CLUSTER = _set(
    "non not no old retired removed remove del delete deleted broken unused disabled decommissioned "
    "db database mysql mariadb postgres postgresql pg patroni redis mongo mongodb elastic elasticsearch es kafka "
    "rabbitmq ldap dns bind ntp nfs ceph gluster minio jenkins gitlab ci buildbot salt puppet ansible awx spark "
    "hadoop slurm celery airflow locust swarm nomad consul vault mesos openstack zabbix prometheus exporter "
    "haproxy keepalived nginx lb balancer loadbalancer bastion jump win window windows client"
)
_BASTIONS = _set("bastion jump jumphost jumpbox jumpserver")
_WORDS = {
    "controlplane": (Role.CONTROL_PLANE, Strength.PLAIN),
    "master": (Role.CONTROL_PLANE, Strength.PLAIN),
    **dict.fromkeys(("control", "controller", "ctrl", "cp", "manager"), (Role.CONTROL_PLANE, Strength.LIKELY)),
    "etcd": (Role.ETCD, Strength.PLAIN),
    **dict.fromkeys(("worker", "minion", "dataplane"), (Role.WORKER, Strength.PLAIN)),
    **dict.fromkeys(("agent", "slave", "compute"), (Role.WORKER, Strength.LIKELY)),
}
_KNOWN = _KUBERNETES | _FILLERS | _KINDS_OF_WORKER | _NOT_THE_CLUSTER | _BASTIONS | _WORDS.keys()
_RUN_TOGETHER = re.compile(
    f"({'|'.join(sorted(_KUBERNETES))})?({'|'.join(_WORDS)}|node|server)s?(?:(node|host|server)s?)?"
)


@lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    """In lower case and in the singular, without numbers. `kubeMasters2` and `kubemasters` have the same."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    found: list[str | None] = []
    for written in re.findall(r"[^\W_]+", re.sub(r"(control|data)[-_.]plane", r"\1plane", spaced)):
        stem = written.rstrip("0123456789")
        if known := next((each for each in (written, stem, stem.removesuffix("s")) if each in _KNOWN), None):
            found.append(known)
        else:
            found += match.groups() if (match := _RUN_TOGETHER.fullmatch(stem)) else [stem]
    return frozenset(filter(None, found))


def meaning_of(name: str) -> dict[Role, Strength]:
    words = words_of(name)
    if words & _NOT_THE_CLUSTER:
        return {}
    is_ours, is_plain = bool(words & _KUBERNETES), not qualifiers_of(name) - _KINDS_OF_WORKER
    found: dict[Role, Strength] = {}
    for role, strength in sorted(_WORDS[word] for word in words & _WORDS.keys()):
        if strength is Strength.PLAIN:
            # `eu_masters` is another cluster's, or another program's, if there is also a group `masters`.
            found[role] = strength if is_ours or is_plain or role is Role.WORKER else Strength.LIKELY
        elif is_plain or (is_ours and role is Role.WORKER):
            found[role] = Strength.PLAIN if is_ours and role is Role.WORKER else strength
    if words & _WORDS.keys():
        # `masters_and_workers` says of no host which of the two it is.
        return {} if {Role.CONTROL_PLANE, Role.WORKER} <= found.keys() else found
    if words == {"kube", "node"}:
        return {Role.WORKER: Strength.PLAIN}
    if "node" in words and (is_plain or is_ours):
        return {Role.WORKER: Strength.LIKELY if words & _KINDS_OF_WORKER else Strength.VAGUE}
    return {Role.CONTROL_PLANE: Strength.VAGUE} if "server" in words and not qualifiers_of(name) else {}


def qualifiers_of(name: str) -> frozenset[str]:
    """What the name says beyond a role, as `gpu` in gpu_workers."""
    return words_of(name) - _KUBERNETES - _FILLERS - _WORDS.keys()


def is_bastion(name: str) -> bool:
    return bool(words_of(name) & _BASTIONS)


def strongest(names: Iterable[str], role: Role) -> list[str]:
    strengths = {name: strength for name in names if (strength := meaning_of(name).get(role))}
    return sorted(name for name, strength in strengths.items() if strength == max(strengths.values()))
