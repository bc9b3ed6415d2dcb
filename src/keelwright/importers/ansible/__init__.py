"""Builds a cluster file from an Ansible inventory.

Ansible decides what the groups contain and which variable wins. It never sees the user's files, only a copy in
which every value is replaced by a placeholder. So it cannot reach a template, script, plugin or secret, and each
value comes back with its spelling and its line.
"""

from collections.abc import Sequence
from pathlib import Path

from keelwright.importers.ansible import hosts, settings, variables
from keelwright.importers.ansible.inventory import resolve
from keelwright.importers.ansible.redaction import RedactedCopy
from keelwright.importers.ansible.roles import roles_of
from keelwright.importers.ansible.shared import Shared
from keelwright.importers.choices import Choices
from keelwright.importers.outline import Imported, Outline


def from_ansible(path: Path, choices: Choices, addresses: Sequence[str] = (), chosen: Sequence[str] = ()) -> Imported:
    """Each of `addresses` is HOST=ADDRESS, and each of the `chosen` roles is NAME=ROLES."""
    outline = Outline(choices)
    inventory = resolve(path, copy := RedactedCopy(outline.findings))
    roles = roles_of(inventory, chosen, path, outline.findings)
    outline.machines = hosts.machines(inventory, roles, addresses, outline.findings)
    settings.put(outline, Shared(inventory, roles))
    variables.note_unused(copy.unknown, copy.placeholders.values(), outline.findings)
    return outline.finish(f"the inventory {path}", "Pass --address HOST=ADDRESS, or set `ip` in the inventory.")
