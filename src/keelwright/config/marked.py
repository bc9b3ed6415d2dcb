"""Finding the places in a file whose fields carry a mark of `fields.Local`."""

from collections.abc import Iterator, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from keelwright.config.draft import Draft
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.fields import Local
from keelwright.model.spec.section import Section

# Field names, where None stands for each entry of a list or a mapping.
_Route = tuple[str | None, ...]


def places(file: Draft, mark: Local) -> list[Draft]:
    """Those at which something is written."""
    found = []
    for route in _routes(mark):
        reached = [file]
        for step in route:
            reached = [inner for outer in reached for inner in _below(outer, step) if inner.given]
        found += reached
    return found


def _below(outer: Draft, step: str | None) -> list[Draft]:
    return [outer[step]] if step else [*outer.items(), *(outer[name] for name in outer.names())]


@cache
def _routes(mark: Local) -> tuple[_Route, ...]:
    return tuple(dict.fromkeys(_search(ClusterSpec, (), mark)))


def _search(kind: Any, route: _Route, mark: Local) -> Iterator[_Route]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        yield from [route] if mark in arguments else _search(arguments[0], route, mark)
    elif origin in (Union, UnionType):
        for each in arguments:
            yield from _search(each, route, mark)
    elif origin in (tuple, Mapping):
        yield from _search(arguments[origin is Mapping], (*route, None), mark)
    elif isinstance(kind, type) and issubclass(kind, Section):
        for field in kind.model_fields.values():
            yield from _search(field.rebuild_annotation(), (*route, field.alias), mark)
