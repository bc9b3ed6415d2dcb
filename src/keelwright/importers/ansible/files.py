"""Finds an inventory's files and its variable files, and adds them to the redacted copy."""

import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from keelwright.config.other_tools import INVENTORY, format_of
from keelwright.errors import InputError
from keelwright.importers.ansible.redaction import SECTIONS, RedactedCopy
from keelwright.importers.source import Reader, documents, refusal, require_format, some
from keelwright.model.spec.cluster import MAX_HOSTS
from keelwright.model.yaml_loader import IMPORTED_FILE, Node

_MAX_FILES = 3 * MAX_HOSTS
_YAML_SUFFIXES = (".yml", ".yaml", ".json")
_FIRST_LINE = re.compile(r"^[ \t]*+([^#;\n].*)", re.MULTILINE)
_YAML_BEGINNING = re.compile(r"""---|%YAML|\{|["']?[-\w.]+["']?[ \t]*:(\s|$)""")
_INI_SIGN = re.compile(r"^[ \t]*+\[[-\w.:]+\]|[ \t]ansible_\w+=", re.MULTILINE)
_VAULT = "$ANSIBLE_VAULT;"
_HOLDS_NO_HOSTS = re.compile(r"credentials|patches|artifacts|(?i:readme|license).*|.*\.(md|cfg|pub|pem|retry)")


class _NotAnInventoryError(InputError):
    """Fatal for a file that the user named. A file in a folder is only left out."""


class _UnreadableInventoryError(_NotAnInventoryError):
    """It has hosts, which only Ansible can list."""

    def __init__(self, path: Path, cause: str, options: str = "") -> None:
        command = f"ansible-inventory -i {shlex.quote(str(path))}{options} --list --yaml --export --output saved.yml"
        super().__init__(f"{path} {cause}.", f"Save its hosts with `{command}`, and import that file.")


class InventoryFiles:
    def __init__(self, path: Path, copy: RedactedCopy) -> None:
        self._path, self._copy, self._left_out = path, copy, copy.findings.left_out
        self._reader, self._entries_seen = Reader(), 0

    def add_inventories(self) -> None:
        """Unlike Ansible, this enters no subfolder: Kubespray and kubeasz keep credentials in them."""
        if not self._path.is_dir():
            self._add_inventory(self._path)
            return
        unread = []
        for path in self._entries(self._path):
            if path.is_file() and path.suffix.lower() in ("", ".ini", *_YAML_SUFFIXES):
                try:
                    self._add_inventory(path)
                except _UnreadableInventoryError as error:
                    self._copy.findings.warn(f"{error.message} {error.remedy}")
                except _NotAnInventoryError as error:
                    self._left_out.append(error.message)
            elif path.name not in ("group_vars", "host_vars"):
                unread.append(path.name)
        if unread:
            note = f"In {self._path}, these were not read: {some(unread)}."
            if all(map(_HOLDS_NO_HOSTS.fullmatch, unread)):
                self._left_out.append(note)
            else:
                self._copy.findings.warn(f"{note} If one lists hosts, put it there as a .ini or .yml file.")

    def add_variables(self, name: str, owners: Collection[str]) -> None:
        """`name` is group_vars or host_vars, and `owners` are the groups or the hosts."""
        folder, unmatched = (self._path if self._path.is_dir() else self._path.parent) / name, []
        for entry in self._entries(folder) if folder.is_dir() else ():
            if not (entry.name in owners or (entry.stem in owners and entry.suffix in _YAML_SUFFIXES)):
                unmatched.append(entry.name)
                continue
            for path in self._files_below(entry, (folder.resolve(),)):
                if (text := self._reader.text(path)).lstrip().startswith(_VAULT):
                    self._left_out.append(f"{path} is encrypted, and may override what was imported.")
                    text = ""
                self._copy.add_variables(str(path.relative_to(folder.parent)), str(path), _document(path, text))
        if unmatched:
            self._left_out.append(f"In {folder}, these match nothing in the inventory: {some(unmatched)}.")

    def _add_inventory(self, path: Path) -> None:
        text, is_named = self._reader.text(path), path == self._path
        if text.startswith("#!"):
            raise _UnreadableInventoryError(path, "is a script, and Keelwright does not run it")
        if text.lstrip().startswith(_VAULT):
            raise _UnreadableInventoryError(path, "is encrypted", " --ask-vault-pass")
        if path.suffix.lower() == ".toml":
            raise _UnreadableInventoryError(path, "is TOML, which is not supported")
        if is_named:
            require_format(path, text, "ansible")
        elif (other := format_of(text)) and other is not INVENTORY:
            raise _NotAnInventoryError(f"{path} is {other.title}.", other.remedy(str(path)))
        if _is_yaml(path, text):
            tree = _document(path, text)
            groups = tree.value if isinstance(tree.value, dict) else {}
            if "plugin" in groups:
                raise _UnreadableInventoryError(path, "configures an inventory plugin, which is not run")
            has_groups = any(isinstance(each.value, dict) and each.value.keys() & SECTIONS for each in groups.values())
            if tree.value and (is_named or has_groups):
                self._copy.add_yaml(str(path), tree)
                return
        # A file with no suffix and no sign of INI may be a vault's password, which would pass for a host's name.
        elif is_named or path.suffix or _INI_SIGN.search(text):
            self._copy.add_ini(str(path), text)
            return
        raise _NotAnInventoryError(f"{path} contains no group.", "Name an inventory.")

    def _files_below(self, path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif path.is_dir():
            if path.resolve() in above or len(above) > IMPORTED_FILE.depth:
                raise InputError(f"{path} links back into itself, or is nested too deeply.", "Remove it.")
            for entry in self._entries(path):
                if entry.suffix in ("", *_YAML_SUFFIXES):
                    yield from self._files_below(entry, (*above, path.resolve()))

    def _entries(self, folder: Path) -> list[Path]:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name[-1] != "~")
        self._entries_seen += len(entries)
        if self._entries_seen > _MAX_FILES:
            raise InputError(f"With {folder}, there are more than {_MAX_FILES:,} files.", "Check the folder's name.")
        return entries


def _document(path: Path, text: str) -> Node:
    first, *others = documents(path, text) or [Node(1, None)]
    if others:
        raise refusal(str(path), others[0].line, "A second YAML document begins here.", "Remove the `---` above.")
    return first


def _is_yaml(path: Path, text: str) -> bool:
    """The text counts before the name, because Ansible also reads INI from a file named hosts.yml."""
    first = match[1] if (match := _FIRST_LINE.search(text)) else ""
    return bool(_YAML_BEGINNING.match(first)) or (path.suffix.lower() in _YAML_SUFFIXES and not _INI_SIGN.search(first))
