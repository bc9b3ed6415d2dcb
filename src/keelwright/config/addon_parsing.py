"""From an add-on's files to its package.

These are other people's files, often deeper and larger than a cluster file may be, so `yaml_tree` is not for them.
"""

import base64
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML, nodes
from ruamel.yaml.error import YAMLError

from keelwright.config import yaml_errors
from keelwright.errors import InputError
from keelwright.model.spec.syntax.scalars import FieldError, Unquoted, json_value
from keelwright.model.state.addons import Contents, Package, Text
from keelwright.model.state.kube import KubeObject
from keelwright.render.addons.manifests import identity_of, title_of

_MOST_VALUES = 2_000_000
_TAG = "tag:yaml.org,2002:"
# They become parts of a URL.
_PATTERNS = {"apiVersion": "([-a-z0-9.]+/)?[a-z0-9]+", "kind": "[A-Za-z0-9]+"}
_NAME = r"(?!\.\.?$)[^/%\s]+"


def package_of(contents: Contents) -> Package:
    """A chart from a repository is yet to be fetched. Raises `InputError`."""
    if contents.chart is None:
        return Package(objects=_objects(contents.texts))
    values: dict[str, Any] = {}
    for text in contents.texts:
        for line, document in _documents(text):
            if not isinstance(document, dict):
                raise InputError(f"{text.origin}:{line}: These values are not a mapping.", "Write `key: value` lines.")
            values = _merged(values, document)
    return Package(
        source=str(contents.chart) if contents.chart.repository else None,
        chart_files={name: base64.b64encode(saved).decode() for name, saved in contents.chart_files.items()},
        values_texts=tuple(text.content for text in contents.texts),
        values=values,
    )


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in later if isinstance(later[key], dict) and isinstance(earlier.get(key), dict)]
    return earlier | later | {key: _merged(earlier[key], later[key]) for key in both}


def _objects(texts: tuple[Text, ...]) -> tuple[KubeObject, ...]:
    found: dict[tuple[str, str], tuple[str, KubeObject]] = {}
    for text in texts:
        for line, document in _documents(text):
            place = f"{text.origin}:{line}"
            for body in _unlisted(document):
                _require_object(body, place)
                if (identity := identity_of(body)) in found:
                    raise InputError(f"{place}: {title_of(body)} is also at {found[identity][0]}.", "Keep one of them.")
                found[identity] = place, body
    if not found:
        origins = ", ".join(text.origin for text in texts)
        raise InputError(f"There is no object in {origins}.", "To remove the add-on, take it out of the cluster file.")
    return tuple(body for _, body in found.values())


def _unlisted(document: Any) -> list[Any]:
    is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
    return document["items"] if is_list and isinstance(document.get("items"), list) else [document]


def _require_object(body: Any, place: str) -> None:
    remedy = "Each document must be a Kubernetes object. Templates and kustomizations must be rendered first."
    if not isinstance(body, dict):
        raise InputError(f"{place}: This is not a mapping.", remedy)
    metadata = body.get("metadata") if isinstance(body.get("metadata"), dict) else {}
    assert isinstance(metadata, dict)
    for field, value, pattern in (
        *((name, body.get(name), pattern) for name, pattern in _PATTERNS.items()),
        ("metadata.name", metadata.get("name"), _NAME),
        ("metadata.namespace", metadata.get("namespace") or "none", _NAME),
    ):
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            raise InputError(f"{place}: This object has no valid {field}.", remedy)
    if not isinstance(metadata.get("annotations") or {}, dict):
        raise InputError(f"{place}: The annotations of {title_of(body)} are not a mapping.", remedy)


# A plan and the run that follows it both need them, and the parser takes seconds for a megabyte.
@lru_cache(maxsize=256)
def _documents(text: Text) -> list[tuple[int, Any]]:
    """Those that hold something, each with its line."""
    yaml, converter = YAML(typ="safe", pure=True), _Converter(text.origin)
    yaml.composer.warn_double_anchors = False
    try:
        found = [(node.start_mark.line + 1, converter.value(node)) for node in yaml.compose_all(text.content)]
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        mistake = yaml_errors.explain(error, text.content, 1).mistake
        raise InputError(f"{text.origin}:{mistake.line}: {mistake.message}", mistake.remedy) from None
    except RecursionError:
        raise InputError(f"{text.origin} is nested without end.", "Look for an alias inside its own anchor.") from None
    return [(line, document) for line, document in found if document is not None]


class _Converter:
    """To JSON, as Kubernetes does it: dates stay text, and `no` and `0644` are what YAML 1.1 makes of them."""

    def __init__(self, origin: str) -> None:
        self._origin, self._values = origin, 0

    def value(self, node: Any) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES:
            raise self._error(node, f"The file has more than {_MOST_VALUES:,} values.", "Avoid aliases of aliases.")
        if not str(node.tag).startswith(_TAG):
            raise self._error(node, "YAML tags are not supported.", "Quote a value that begins with '!'.")
        if isinstance(node, nodes.SequenceNode):
            return [self.value(each) for each in node.value]
        if isinstance(node, nodes.MappingNode):
            return dict(self._entries(node))
        if str(node.tag) == f"{_TAG}null":
            return None
        is_text = node.style or (str(node.tag) == f"{_TAG}str" and not node.value.isalpha())
        try:
            # JSON escapes a character such as an emoji as two halves, which the parser leaves apart.
            written = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            return written if is_text else json_value(Unquoted(written))
        except (FieldError, UnicodeError):
            raise self._error(node, "JSON cannot hold this value.", "Quote it, or mend its escapes.") from None

    def _entries(self, mapping: Any) -> Iterator[tuple[str, Any]]:
        """What is merged comes first, so that the mapping's own entries win."""
        own: dict[str, Any] = {}
        for key, value in mapping.value:
            if not isinstance(key, nodes.ScalarNode):
                raise self._error(key, "A list or a mapping stands for a key.", "Fill in any {{ template }} first.")
            if str(key.tag) == f"{_TAG}merge":
                for source in reversed(value.value if isinstance(value, nodes.SequenceNode) else [value]):
                    if not isinstance(source, nodes.MappingNode):
                        raise self._error(key, "Only mappings can be merged with `<<`.", "Name a mapping's anchor.")
                    yield from self._entries(source)
            elif key.value in own:
                raise self._error(key, "Duplicate key.", "Keep one of the two, or put `---` between two objects.")
            else:
                own[key.value] = self.value(value)
        yield from own.items()

    def _error(self, node: Any, message: str, remedy: str) -> InputError:
        return InputError(f"{self._origin}:{node.start_mark.line + 1}: {message}", remedy)
