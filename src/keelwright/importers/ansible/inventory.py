"""Resolves an inventory by running `ansible-inventory` on its redacted copy, without the user's Ansible settings."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from keelwright.errors import InputError, KeelwrightError, Problem
from keelwright.importers.ansible import variables
from keelwright.importers.ansible.files import InventoryFiles
from keelwright.importers.ansible.redaction import TOO_MANY_HOSTS, RedactedCopy
from keelwright.importers.source import Value, refusal
from keelwright.model.spec.cluster import MAX_HOSTS

T = TypeVar("T")

_BINARY = "ansible-inventory"
_TIMEOUT_SECONDS = 300
_KUBESPRAY_MEMBERS = {"kube_control_plane", "kube_node", "kube-master", "kube-node"}
_INSTALL = "Install Keelwright with its extra, as `keelwright[ansible] @ git+URL`, or put ansible-core on PATH."
_SETTINGS = """\
[defaults]
home = ./empty
collections_path = ./empty
collections_scan_sys_path = false
inventory_plugins = ./empty
vars_plugins = ./empty
vars_plugins_enabled = ansible.builtin.host_group_vars
force_valid_group_names = ignore
nocolor = true
[inventory]
enable_plugins = ansible.builtin.yaml, ansible.builtin.ini
any_unparsed_is_failed = true
"""


@dataclass(frozen=True)
class InventoryHost:
    """`port` is the one written after its name. `groups` includes the parents of its groups."""

    name: str
    groups: frozenset[str]
    variables: dict[str, Value]
    port: int | None

    def find(self, names: tuple[str, ...]) -> Value | None:
        return next((value for name in names if (value := self.variables.get(name)) and value.given), None)

    def read(self, names: tuple[str, ...], syntax: Callable[[object], T]) -> T | None:
        return value.read(syntax) if (value := self.find(names)) else None


Inventory = list[InventoryHost]


def resolve(path: Path, copy: RedactedCopy) -> Inventory:
    """Ansible first names the hosts and groups. If any have variable files, it runs again with those."""
    files = InventoryFiles(path, copy)
    try:
        files.add_inventories()
        hosts, groups = _list(copy) if any(copy.files.values()) else ([], set())
        if not hosts:
            message = " ".join([f"{path} names no host.", *(f"Left out: {note}" for note in copy.findings.left_out)])
            raise InputError(message, "Name an inventory in INI or YAML, or a folder that contains one.")
        if len(hosts) > MAX_HOSTS:
            raise InputError(f"{path}: {TOO_MANY_HOSTS[0]}", TOO_MANY_HOSTS[1])
        # Kubespray's playbooks create this group as they run, and most of its settings belong to it.
        if "k8s_cluster" not in groups and (members := sorted(groups & _KUBESPRAY_MEMBERS)):
            groups.add("k8s_cluster")
            copy.files["implied.json"] = json.dumps({"k8s_cluster": {"children": dict.fromkeys(members)}})
        before = len(copy.files)
        files.add_variables("group_vars", groups)
        files.add_variables("host_vars", {host.name for host in hosts})
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.", "Make it readable.") from None
    copy.findings.raise_problems()
    hosts = _list(copy)[0] if len(copy.files) > before else hosts
    _refuse_groups_as_hosts(hosts, groups, copy)
    return hosts


def _refuse_groups_as_hosts(hosts: Inventory, groups: set[str], copy: RedactedCopy) -> None:
    """Ansible makes a host of such a name. A real host may be named like its own group, or have an address."""
    for host in (each for each in hosts if each.name in groups and each.name in copy.bare_names):
        if host.name not in host.groups and not host.find(variables.ADDRESSES):
            file, line, place = copy.bare_names[host.name]
            message = f"{host.name} is a group, but is listed here as a host."
            remedy = f"List it under {place}. If it is a host, give it `ansible_host`."
            copy.findings.problems.append(Problem(file, line, "", message, remedy))
    copy.findings.raise_problems()


def _list(copy: RedactedCopy) -> tuple[Inventory, set[str]]:
    """The hosts, and the names of all groups."""
    listing = _run(copy)
    settings = listing.pop("_meta")["hostvars"]
    parents: dict[str, list[str]] = {}
    for name, group in listing.items():
        for child in group.get("children", ()):
            parents.setdefault(child, []).append(name)
    ancestry: dict[str, frozenset[str]] = {}
    groups_of: dict[str, frozenset[str]] = {}
    for name in TopologicalSorter(parents).static_order():
        ancestry[name] = frozenset([name]).union(*(ancestry[parent] for parent in parents.get(name, ())))
        for host in listing.get(name, {}).get("hosts", ()):
            groups_of[host] = groups_of.get(host, frozenset()) | ancestry[name]
    hosts = []
    for name, groups in sorted(groups_of.items()):
        own = settings.get(name, {})
        values = {key: copy.placeholders[each] for key, each in own.items() if each in copy.placeholders}
        port = None if "ansible_port" in values else own.get("ansible_port")
        hosts.append(InventoryHost(name, groups - {"all", "ungrouped"}, values, port))
    return hosts, set(ancestry)


def _run(copy: RedactedCopy) -> Any:
    # An installer such as pipx puts only Keelwright's own command on PATH.
    if not (binary := shutil.which(_BINARY, path=sysconfig.get_path("scripts")) or shutil.which(_BINARY)):
        raise KeelwrightError(f"Importing an inventory needs {_BINARY}, which is not installed.", _INSTALL)
    with TemporaryDirectory(prefix="keelwright-") as scratch:
        folder = Path(scratch)
        for name, text in copy.files.items():
            (path := folder / "inventory" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        (folder / "ansible.cfg").write_text(_SETTINGS)
        try:
            done = subprocess.run(
                [Path(binary).absolute(), "--list", "--inventory", "inventory"],
                cwd=folder,
                env=_environment(folder),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{_BINARY} did not finish in {_TIMEOUT_SECONDS} s.", "Split the inventory.") from None
    if done.returncode:
        raise _error(done.stderr, copy)
    # Ansible wraps text that it would not evaluate, such as the names that a range makes.
    return json.loads(done.stdout, object_hook=lambda each: each.get("__ansible_unsafe", each))


def _environment(folder: Path) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.lstrip("_").startswith("ANSIBLE_")}
    # Ansible refuses to start in a locale that is not UTF-8.
    locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
    return kept | {"ANSIBLE_CONFIG": str(folder / "ansible.cfg"), "LC_ALL": locale, "PYTHONWARNINGS": "ignore"}


def _error(output: str, copy: RedactedCopy) -> KeelwrightError:
    """Ansible's message is safe to show, because it has seen no value."""
    cause = re.search(r"Failed to parse inventory with .* plugin: (?:Failed to parse inventory: )?(.+)", output)
    if not (cause and (name := re.search(r"/inventory/([0-9]+\.(ini|json))", output))):
        last = output.strip().rpartition("\n")[2]
        return KeelwrightError(
            f"{_BINARY} failed: {last}", "Check that ansible-core is 2.19 or newer, and that it runs."
        )
    file, group_lines = copy.originals[name[1]]
    message, remedy = f"Ansible refuses this inventory: {cause[1].rstrip('.')}.", "Correct the group or the range."
    lines = [group_lines[group] for group in re.findall("'([^']+)'", cause[1]) if group in group_lines]
    return refusal(file, max(lines), message, remedy) if lines else InputError(f"{file}: {message}", remedy)
