"""Running `ansible-inventory` on the copy, shut off from the user's own Ansible settings."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from keelwright.errors import InputError, KeelwrightError
from keelwright.importers.ansible.inventory import Inventory, InventoryHost
from keelwright.importers.ansible.staging import Copy

PROGRAM = "ansible-inventory"
WAIT_SECONDS = 300

_INSTALL = "Install Keelwright with its extra, as in `pip install 'keelwright[ansible]'`, or put ansible-core on PATH."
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


def resolve(copy: Copy) -> Inventory:
    listing = _listing(copy)
    settings = listing.pop("_meta")["hostvars"]
    parents: dict[str, list[str]] = {}
    for name, group in listing.items():
        for child in group.get("children", ()):
            parents.setdefault(child, []).append(name)

    @cache
    def lineage(group: str) -> frozenset[str]:
        return frozenset([group]).union(*map(lineage, parents.get(group, ())))

    groups: dict[str, frozenset[str]] = {}
    for name, group in listing.items():
        for host in map(_unwrapped, group.get("hosts", ())):
            groups[host] = groups.get(host, frozenset()) | lineage(name)
    return [_host(name, groups[name], settings.get(name, {}), copy) for name in sorted(groups)]


def _unwrapped(name: str | dict[str, str]) -> str:
    """Ansible wraps text that it would not evaluate, as it does the names that a range makes."""
    return name if isinstance(name, str) else name["__ansible_unsafe"]


def _host(name: str, groups: frozenset[str], settings: dict[str, Any], copy: Copy) -> InventoryHost:
    port = settings.get("ansible_port")
    values = {
        key: copy.tickets.values.get(_unwrapped(ticket))
        for key, ticket in settings.items()
        if not isinstance(ticket, int)
    }
    known = {key: value for key, value in values.items() if value}
    return InventoryHost(name, groups - {"all", "ungrouped"}, known, port if isinstance(port, int) else None)


def _listing(copy: Copy) -> dict[str, Any]:
    # An installer such as pipx puts only Keelwright's own program on PATH.
    program = shutil.which(PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(PROGRAM)
    if program is None:
        raise KeelwrightError(f"Reading an inventory takes {PROGRAM}, which is not installed.", _INSTALL)
    with TemporaryDirectory(prefix="keelwright-") as scratch:
        folder = Path(scratch)
        for name, text in copy.files.items():
            (path := folder / "inventory" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        (folder / "ansible.cfg").write_text(_SETTINGS)
        try:
            done = subprocess.run(
                [Path(program).absolute(), "--list", "--inventory", "inventory"],
                cwd=folder,
                env=_environment(folder),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=WAIT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{PROGRAM} did not finish in {WAIT_SECONDS} s.", "Split the inventory.") from None
    if done.returncode:
        raise _error_text(done.stderr)
    listing: dict[str, Any] = json.loads(done.stdout)
    return listing


def _environment(folder: Path) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.lstrip("_").startswith("ANSIBLE_")}
    # Ansible refuses to start in a locale that is not UTF-8.
    locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
    return kept | {"ANSIBLE_CONFIG": str(folder / "ansible.cfg"), "LC_ALL": locale, "PYTHONWARNINGS": "ignore"}


def _error_text(output: str) -> KeelwrightError:
    """Its words may be repeated, since it has seen no value."""
    if cause := re.search(r"Failed to parse inventory with .* plugin: (.+)", output):
        return InputError(f"Ansible cannot read the inventory: {cause[1]}", f"`{PROGRAM} --list` shows the place.")
    last = output.strip().rpartition("\n")[2]
    return KeelwrightError(f"{PROGRAM} failed: {last}", "Check that ansible-core is 2.19 or newer, and that it runs.")
