"""The Pod Security default that a cluster file gives its API servers."""

from collections.abc import Iterator
from typing import Any

from keelwright.model.spec.cluster import ClusterSpec


def admits_host_paths(spec: ClusterSpec, namespace: str) -> bool:
    """Only the level `privileged` does. A namespace's own label is not in the file, and so is not seen."""
    for file in spec.kubernetes.api_server.files:
        for configuration in _configurations(file.content):
            level = _section(configuration, "defaults").get("enforce")
            exempt = _section(configuration, "exemptions").get("namespaces")
            if level in ("baseline", "restricted") and not (isinstance(exempt, list) and namespace in exempt):
                return False
    return True


def _configurations(text: str) -> Iterator[dict[str, Any]]:
    """One is a file of its own, or stands in the list of admission plugins."""
    if "PodSecurityConfiguration" not in text:
        return
    # Here, since few files need it and every plan would wait for the import.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        document = YAML(typ="safe").load(text)
    except YAMLError:
        return
    plugins = document.get("plugins") if isinstance(document, dict) else None
    for each in [_section(plugin, "configuration") for plugin in plugins] if isinstance(plugins, list) else [document]:
        if isinstance(each, dict) and each.get("kind") == "PodSecurityConfiguration":
            yield each


def _section(mapping: object, key: str) -> dict[str, Any]:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if isinstance(value, dict) else {}
