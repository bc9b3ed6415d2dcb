"""From YAML text to a tree that knows its lines.

The tree is built from the parser's events, not by a YAML loader. That keeps each value's spelling, lets
every duplicate key be reported, and enforces the limits while reading instead of afterwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from keelwright.config import limits, yaml_errors
from keelwright.config.mistake import Mistake, UnreadableError
from keelwright.model.spec.syntax.scalars import Location, Unquoted

_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_STANDARD}str")
_OTHER_TAGS = tuple(_STANDARD + name for name in ("int", "float", "bool", "null", "map", "seq", "merge"))
_VAULT_TAGS = ("!vault", "!vault-encrypted")
_ANSIBLE_TAGS = (*_VAULT_TAGS, "!unsafe")
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


class Encrypted(str):
    """Stands for a value that Ansible Vault has encrypted, and holds none of it."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Node:
    """`line` is that of the value's key, where it has one. `height` counts the levels below."""

    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    height: int = 0

    def plain(self) -> Any:
        """As dicts, lists and text. What aliases share is copied, so the result is safe to edit."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def line_of(self, at: Location) -> int:
        """The line of the field, or of the nearest thing above it that was written."""
        if at and isinstance(self.value, dict) and isinstance(at[0], str) and at[0] in self.value:
            return self.value[at[0]].line_of(at[1:])
        if at and isinstance(self.value, list) and isinstance(at[0], int):
            return self.value[at[0]].line_of(at[1:])
        return self.line


def parse(text: str) -> tuple[Node, list[Mistake]]:
    """The file's one document, and the mistakes that could be read past. Others raise UnreadableError."""
    builder = _TreeBuilder(_events(text))
    return builder.only_document(), builder.mistakes


def parse_all(text: str) -> tuple[list[Node], list[Mistake]]:
    """The documents of another program's file, which may have none, and may have Ansible's tags."""
    builder = _TreeBuilder(_events(text), _ANSIBLE_TAGS)
    return builder.all_documents(), builder.mistakes


def _events(text: str) -> Iterator[Any]:
    line = 1
    try:
        for event in YAML(typ="safe", pure=True).parse(text):
            line = event.end_mark.line + 1
            yield event
    # The parser lets the last three escape for a character code or a %YAML version that is out of range.
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        raise yaml_errors.explain(error, text, line) from None


@dataclass(frozen=True)
class _Anchored:
    node: Node
    values: int
    characters: int


class _TreeBuilder:
    def __init__(self, stream: Iterator[Any], more_tags: tuple[str, ...] = ()) -> None:
        self.mistakes: list[Mistake] = []
        self._stream = stream
        self._tags = (None, *_TEXT_TAGS, *_OTHER_TAGS, *more_tags)
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._characters = 0

    def only_document(self) -> Node:
        document = None
        for line, first in self._beginnings():
            if document is not None:
                message = "A second YAML document begins here."
                remedy = "Keep one cluster in each file, and remove this `---`."
                self.mistakes.append(Mistake((), message, remedy, line))
                break
            document = self._node(first, ())
        if document is None:
            raise UnreadableError(1, "The file is empty.", "`keelwright init` writes one to start from.")
        return document

    def all_documents(self) -> list[Node]:
        return [self._node(first, ()) for _, first in self._beginnings()]

    def _beginnings(self) -> Iterator[tuple[int, Any]]:
        """Each document's line and first event."""
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                first = next(self._stream)
                # A stray `---` at either end of the file makes an empty document, which does no harm.
                if not isinstance(first, events.ScalarEvent) or first.value:
                    yield event.start_mark.line + 1, first

    def _node(self, event: Any, at: Location) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line, at)
        values, characters = self._values, self._characters
        self._count(1, len(getattr(event, "value", "")), len(at), line)
        if event.tag not in self._tags:
            remedy = "Remove the tag, or quote a value that begins with '!'."
            self.mistakes.append(Mistake(at, "YAML tags are not supported.", remedy, line))
        if isinstance(event, events.ScalarEvent):
            node = Node(line, self._scalar(event, line, at))
        elif isinstance(event, events.SequenceStartEvent):
            node = self._list(line, at)
        else:
            node = self._mapping(line, at)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(node, self._values - values, self._characters - characters)
        return node

    def _alias(self, name: str, line: int, at: Location) -> Node:
        anchored = self._anchors.get(name)
        if anchored is None:
            remedy = "Define the anchor above and outside its use, or quote a value that begins with '*'."
            raise UnreadableError(line, "This alias has no anchor.", remedy, at)
        self._count(anchored.values, anchored.characters, len(at) + anchored.node.height, line)
        return replace(anchored.node, line=line)

    def _count(self, values: int, characters: int, depth: int, line: int) -> None:
        self._values += values
        self._characters += characters
        if depth > limits.MAX_DEPTH:
            message = f"The file is nested more than {limits.MAX_DEPTH} levels deep."
            raise UnreadableError(line, message, "Flatten it.")
        if self._values > limits.MAX_VALUES or self._characters > limits.MAX_BYTES:
            raise UnreadableError(
                line,
                f"With its aliases expanded, the file holds more than {limits.MAX_VALUES:,} values "
                f"or {limits.MAX_MEGABYTES} MB of text.",
                "Make it smaller, and avoid aliases of aliases.",
            )

    def _scalar(self, event: Any, line: int, at: Location) -> str | None:
        if event.tag in _VAULT_TAGS and event.tag in self._tags:
            return Encrypted()
        written: str = event.value
        if event.style or event.tag in _TEXT_TAGS:
            # JSON escapes a character such as an emoji as two halves, which the parser leaves apart.
            return written.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if written in _NULLS:
            return None
        # Both come from pasting out of a web page, and a field of free text would silently keep them.
        if written[0] in _CURLY_QUOTES and written[-1] in _CURLY_QUOTES:
            message = "These are typographic quotes, which YAML takes for part of the value."
            self.mistakes.append(Mistake(at, message, "Use straight quotes.", line))
            written = written[1:-1]
        elif yaml_errors.ODD_SPACE.search(written):
            raise UnreadableError(line, *yaml_errors.ODD_SPACE_CAUSE, at)
        return Unquoted(written)

    def _list(self, line: int, at: Location) -> Node:
        items: list[Node] = []
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            if at == ("hosts",) and len(items) == limits.MAX_HOSTS:
                message = f"There are more than {limits.MAX_HOSTS:,} hosts."
                raise UnreadableError(event.start_mark.line + 1, message, "Split the cluster.", at)
            items.append(self._node(event, (*at, len(items))))
        return Node(line, items, 1 + max((item.height for item in items), default=0))

    def _mapping(self, line: int, at: Location) -> Node:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while not isinstance(event := next(self._stream), events.MappingEndEvent):
            if isinstance(event, events.CollectionStartEvent):
                raise _not_a_key(event.start_mark.line + 1, at)
            key = self._node(event, at)
            if isinstance(key.value, list | dict):
                raise _not_a_key(key.line, at)
            name = str(getattr(event, "value", "") if key.value is None else key.value)
            value = self._node(next(self._stream), (*at, name))
            value = Node(key.line, value.value, value.height)
            if name == "<<" and isinstance(key.value, Unquoted):
                merged = self._merge(value, at) | merged
            elif name in own:
                message = f"Duplicate key: it is already on line {own[name].line}."
                self.mistakes.append(Mistake((*at, name), message, "Keep one of the two.", key.line))
            else:
                own[name] = value
        entries = merged | own
        return Node(line, entries, 1 + max((entry.height for entry in entries.values()), default=0))

    def _merge(self, merge: Node, at: Location) -> dict[str, Node]:
        """Of several mappings, the first that has a key wins."""
        entries: dict[str, Node] = {}
        for source in reversed(merge.value if isinstance(merge.value, list) else [merge]):
            if isinstance(source.value, dict):
                entries |= source.value
            else:
                message = "Only mappings can be merged with `<<`."
                self.mistakes.append(Mistake(at, message, "Give the alias of a mapping.", source.line))
        return entries


def _not_a_key(line: int, at: Location) -> UnreadableError:
    remedy = "Fill in any {{ template }} first, and quote text that begins with a brace."
    return UnreadableError(line, "A list or a mapping stands in the place of a key.", remedy, at)
