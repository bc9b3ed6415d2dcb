"""Kubeconfigs on the workstation."""

import io
import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from keelwright.errors import InputError

_LISTS = ("clusters", "users", "contexts")


def as_yaml(document: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1 << 20
    yaml.dump(document, text)
    return text.getvalue()


def default_kubeconfig() -> Path:
    """The file that kubectl would write to."""
    listed = [entry for entry in os.environ.get("KUBECONFIG", "").split(os.pathsep) if entry]
    return Path(listed[0] if listed else "~/.kube/config").expanduser()


def merge_into(path: Path, addition: dict[str, Any]) -> None:
    """Entries of the same name are replaced, all others are kept, and the new context becomes current."""
    path = path.resolve()
    try:
        document = (YAML().load(path.read_bytes()) if path.exists() else None) or {}
        for kind in _LISTS:
            names = {entry["name"] for entry in addition[kind]}
            kept = [entry for entry in document.get(kind) or [] if entry["name"] not in names]
            document[kind] = kept + addition[kind]
    except (YAMLError, AttributeError, KeyError, TypeError):
        # The parser's message would quote the file, which holds keys.
        raise InputError(f"{path} is not a kubeconfig, and was left as it is.", "Mend it or move it away.") from None
    document.update({key: value for key, value in addition.items() if key not in _LISTS})
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    draft.write_text(as_yaml(document))
    draft.replace(path)
