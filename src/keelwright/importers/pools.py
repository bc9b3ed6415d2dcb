"""Moves the settings that hosts share to the cluster and into pools. No host gains or loses one."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from keelwright.config.draft import field_path
from keelwright.config.loader import check
from keelwright.importers.source import some
from keelwright.model.mappings import merged

# A path of keys that leads to one value. An item of a list whose items add up has its identity as the last key.
Key = tuple[str, ...]
# The values are JSON text, so that they can be counted and so that 1 is not true.
Settings = dict[Key, str]

_FIELDS = ("labels", "taints", "kubelet", "containerd", "sysctls", "ssh")
_LISTS: dict[Key, Callable[[Any], str]] = {("taints",): str, ("kubelet", "files"): lambda file: file["path"]}
_FREE_FORM = (("kubelet", "config"), ("containerd", "config"))
_LONGEST_NAME = 28


@dataclass(eq=False)
class _Member:
    host: dict[str, Any]
    # What could still be shared, and what is this host's alone.
    settings: Settings
    own: Settings = field(default_factory=dict)

    @property
    def is_control_plane(self) -> bool:
        return "control-plane" in self.host["roles"]

    @property
    def kind(self) -> str:
        return "control-plane" if self.is_control_plane else "workers" if "worker" in self.host["roles"] else "etcd"


def share_settings(cluster: dict[str, Any], groups: Mapping[str, Collection[str]], *, least_hosts: int) -> None:
    """Edits `cluster`, whose hosts have all their settings themselves.

    `groups` has the hosts of each group of the input, the one whose name is preferred first. Hosts that no group
    covers form a pool if at least `least_hosts` of them are alike.
    """
    members = {
        host["name"]: _Member(host, dict(_flat({key: host.pop(key) for key in _shareable(host)})))
        for host in cluster["hosts"]
    }
    for member in members.values():
        member.own = {key: member.settings.pop(key) for key in list(member.settings) if _is_personal(member, key)}
    nodes = [member for member in members.values() if member.kind != "etcd"]
    if common := _take_common(nodes, "kubelet"):
        cluster["kubernetes"]["kubelet"] = merged(cluster["kubernetes"].get("kubelet", {}), common)
    if common := _take_common(nodes, "containerd"):
        cluster["containerd"] = common
    if common := _take_common(list(members.values()), "sysctls"):
        cluster["sysctls"] = common

    pools: dict[str, Settings] = {}
    named = {name: [members[each] for each in hosts if each in members] for name, hosts in groups.items()}
    for preferred, together in _pools(list(members.values()), named, least_hosts):
        name = next(each for each in _names(preferred) if each not in pools)
        pools[name] = _shared(together)
        for member in together:
            member.host["pool"] = name
            member.settings = {key: value for key, value in member.settings.items() if key not in pools[name]}
    for member in members.values():
        member.host.update(_nested(member.own | member.settings))
    if pools:
        cluster["pools"] = [{"name": name, **_nested(settings)} for name, settings in sorted(pools.items())]
        cluster["hosts"] = cluster.pop("hosts")


def _shareable(host: dict[str, Any]) -> list[str]:
    """`containerd: system` stays on its host, so that a new host does not inherit it."""
    return [key for key in _FIELDS if isinstance(host.get(key), dict | list)]


def drop_rejected(cluster: dict[str, Any]) -> list[str]:
    """Takes out the free-form settings and sysctls that `validate` would reject, and says why. It knows no pools."""
    hosts_by_cause: dict[tuple[str, str], list[str]] = defaultdict(list)
    for mistake in check(deepcopy(cluster), Path.cwd())[1]:
        owner, at = (
            (mistake.at[:2], mistake.at[2:]) if mistake.at[:1] == ("hosts",) else (mistake.at[:1], mistake.at[1:])
        )
        if (at[:2] in _FREE_FORM and at[2:]) or (at[:1] == ("sysctls",) and at[1:]):
            # A list goes as a whole, since it would mean something else without one of its items.
            _delete(cluster, (*owner, *takewhile(lambda step: isinstance(step, str), at)))
            hosts = hosts_by_cause[field_path(at), f"{mistake.message} {mistake.remedy}"]
            hosts += (cluster["hosts"][index]["name"] for index in owner[1:])
    return [
        f"{path}{f' of {some(hosts)}' if hosts else ''}: {cause}" for (path, cause), hosts in hosts_by_cause.items()
    ]


def _delete(section: Any, at: tuple[str | int, ...]) -> None:
    """Also the mappings that it leaves empty."""
    with suppress(KeyError):
        if len(at) > 1:
            _delete(section[at[0]], at[1:])
        if len(at) == 1 or section[at[0]] == {}:
            del section[at[0]]


def _is_personal(member: _Member, key: Key) -> bool:
    host = member.host
    address, value = host.get("address"), json.loads(member.settings[key])
    identifies_it = value in (host["name"], *(address if isinstance(address, list) else [address]))
    return key == ("ssh", "host") or (key[0] == "kubelet" and identifies_it)


def _take_common(members: list[_Member], section: str) -> dict[str, Any]:
    """What every member sets. Where they differ, the cluster gets the control plane's value."""
    voters = [member for member in members if member.is_control_plane] or members
    keys = [key for key in (members[0].settings if members else ()) if key[0] == section]
    common = {
        key: Counter(member.settings[key] for member in voters).most_common(1)[0][0]
        for key in keys
        if all(key in member.settings for member in members)
    }
    for member in members:
        member.settings = {key: value for key, value in member.settings.items() if common.get(key) != value}
    found: dict[str, Any] = _nested(common).get(section, {})
    return found


def _pools(
    members: list[_Member], groups: Mapping[str, list[_Member]], least_hosts: int
) -> Iterator[tuple[str, list[_Member]]]:
    """Each with a name for it. The caller puts its members into it before it asks for the next."""

    def free(candidates: Iterable[_Member]) -> list[_Member]:
        return [member for member in candidates if "pool" not in member.host]

    # A group within another has that one's settings and more, so it comes first.
    for name in sorted(groups, key=lambda name: (-len(_shared(groups[name])), -len(groups[name]))):
        shared = _shared(together := free(groups[name]))
        is_whole = len(together) == len(groups[name])
        if (len(together) > 1 and shared) or (is_whole and any(key[0] != "ssh" for key in shared)):
            yield name, together

    # Labels such as a rack's cut across pools, so they form one only where nothing else does.
    for fields, least in (
        ({"kubelet", "containerd", "taints", "sysctls"}, least_hosts),
        ({"labels"}, max(least_hosts, 2)),
    ):
        alike = defaultdict(list)
        for member in free(members):
            if traits := frozenset(each for each in member.settings.items() if each[0][0] in fields):
                alike[member.kind, traits].append(member)
        for together in sorted(alike.values(), key=len, reverse=True):
            if len(together) >= least:
                yield _name_for(together), together


def _shared(members: list[_Member]) -> Settings:
    first = members[0].settings if members else {}
    return {key: value for key, value in first.items() if all(each.settings.get(key) == value for each in members)}


def _name_for(members: list[_Member]) -> str:
    """The hosts' names without their numbers, as in gpu-1 and gpu-2, or else a taint's key, or else their role."""
    stem, *others = {member.host["name"].partition(".")[0].rstrip("-0123456789") for member in members}
    taints = (re.split("[=:]", key[1])[0].rpartition("/")[2] for key in _shared(members) if key[0] == "taints")
    if members[0].is_control_plane:
        return members[0].kind
    return (
        stem
        if len(stem) > 2 and not others and stem not in ("host", "node", "worker")
        else next(taints, members[0].kind)
    )


def _names(preferred: str) -> Iterator[str]:
    name = re.sub("[^a-z0-9]+", "-", preferred.lower())[:_LONGEST_NAME].strip("-") or "pool"
    yield name
    yield from (f"{name[: _LONGEST_NAME - 2]}-{number}" for number in count(2))


def _flat(value: Any, at: Key = ()) -> Iterator[tuple[Key, str]]:
    if at in _LISTS:
        yield from (((*at, _LISTS[at](item)), json.dumps(item)) for item in value)
    elif isinstance(value, Mapping) and (value or len(at) < 3):
        for key, item in value.items():
            yield from _flat(item, (*at, key))
    else:
        yield at, json.dumps(value, sort_keys=True)


def _nested(settings: Settings) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in sorted(settings.items(), key=lambda each: _FIELDS.index(each[0][0])):
        section = document
        for step in key[:-2]:
            section = section.setdefault(step, {})
        if key[:-1] in _LISTS:
            section.setdefault(key[-2], []).append(json.loads(value))
        else:
            section.setdefault(key[-2], {})[key[-1]] = json.loads(value)
    return document
