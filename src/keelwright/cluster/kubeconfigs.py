"""Kubeconfigs on the workstation."""

import base64
import io
import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from keelwright.errors import Code, InputError, RefusedError
from keelwright.files import DRAFT_SUFFIX, write_atomically

_LISTS = ("clusters", "users", "contexts")
# kubectl reads YAML 1.1, in which these are not text.
_SWITCHES = ("y", "n", "yes", "no", "on", "off")


def as_yaml(document: dict[str, Any]) -> str:
    return _dump(_quoted(document))


def default_kubeconfig() -> Path:
    """The file that kubectl would write to."""
    listed = [entry for entry in os.environ.get("KUBECONFIG", "").split(os.pathsep) if entry]
    return Path(listed[0] if listed else "~/.kube/config").expanduser()


def merge_into(path: Path, addition: dict[str, Any], *, overwrite: bool = False) -> None:
    """This cluster's entries are replaced, all others are kept, and the new context becomes current."""
    path, addition = path.resolve(), _quoted(addition)
    # The parser's message would quote the file, which holds keys.
    refusal = InputError(f"{path} is not a kubeconfig, and was left as it is.", "Fix it or move it away.")
    if path.exists() and not path.is_file():
        raise InputError(refusal.message, "Set KUBECONFIG to a regular file.")
    try:
        document = (_yaml().load(path.read_bytes()) if path.exists() else None) or {}
        if not overwrite and (namesake := _foreign_namesake(document, addition)):
            raise RefusedError(
                f"{path} has {namesake}, and was left as it is.",
                "Set KUBECONFIG to another file, or pass --overwrite to replace that entry.",
                code=Code.OVERWRITE,
            )
        for kind in _LISTS:
            names = {entry["name"] for entry in addition[kind]}
            kept = [entry for entry in document.get(kind) or [] if entry["name"] not in names]
            document[kind] = kept + addition[kind]
    except (YAMLError, AttributeError, KeyError, TypeError, ValueError):
        raise refusal from None
    document.update({key: value for key, value in addition.items() if key not in _LISTS})
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    # A killed run leaves its draft, which holds keys.
    for draft in path.parent.glob(f".*{DRAFT_SUFFIX}"):
        draft.unlink(missing_ok=True)
    write_atomically(path, _dump(document).encode())


def _foreign_namesake(document: dict[str, Any], addition: dict[str, Any]) -> str | None:
    """A cluster's address can move and its CA can be rotated, so either one identifies it."""
    (ours,), (user,), (context,) = (addition[kind] for kind in _LISTS)
    for entry in document.get("clusters") or []:
        old, new = entry.get("cluster") or {}, ours["cluster"]
        if entry["name"] == ours["name"] and old.get("server") != new["server"] and not _cas(old) & _cas(new):
            return f"another cluster named {ours['name']}, with another address and another CA"
    for entry in document.get("contexts") or []:
        used = entry.get("context") or {}
        if used.get("cluster") != ours["name"]:
            if entry["name"] == context["name"]:
                return f"a context {context['name']} for another cluster"
            if used.get("user") == user["name"]:
                return f"a user {user['name']} for another cluster"
    return None


def _cas(cluster: dict[str, Any]) -> set[bytes]:
    bundle = b"".join(base64.b64decode(cluster.get("certificate-authority-data") or "").split())
    return set(re.findall(rb"-BEGINCERTIFICATE-+([^-]+)", bundle))


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 1 << 20, True
    return yaml


def _dump(document: object) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _quoted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_quoted(each) for each in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) and value.lower() in _SWITCHES else value
