"""Loads cluster files or mappings into a `ClusterSpec`, or reports everything that is wrong with them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from keelwright.config import reading
from keelwright.config.merging import Merger
from keelwright.config.problems import error_for, located
from keelwright.config.tree import Place, Source, Value, from_python
from keelwright.config.validation import check, conflicts_in
from keelwright.config.whole_files import second_cluster
from keelwright.errors import InputError, Problem
from keelwright.model.spec.cluster import MAX_HOSTS, ClusterSpec

__all__ = ["HIDDEN", "Loaded", "check", "from_files", "from_mappings", "load"]

# What `validate --print` writes in place of a secret. It is refused, so that it never becomes a password.
HIDDEN = "(hidden by validate --print)"
_COMMANDS = (
    ("verify", "commands"),
    ("upgrade", "beforeDrain"),
    ("upgrade", "afterReady"),
    ("repair", "fence"),
    ("repair", "notify"),
)


@dataclass(frozen=True, repr=False)
class Loaded:
    spec: ClusterSpec
    # As the user named them, in order.
    files: tuple[Path, ...]
    # Merged, and otherwise as they were written.
    written: Value

    @property
    def command_folders(self) -> dict[str, Path]:
        """By the field of the user's commands: the folder of the file that lists them, in which they run."""
        return {at[-1]: self.written.place_of(at).source.folder for at in _COMMANDS}


def load(path: Path, *more: Path) -> ClusterSpec:
    """Reads, merges and validates cluster files. The result refers to local files only by absolute paths.

    Raises `ClusterFileError` with their mistakes, or `InputError` if one cannot be opened.
    """
    return from_files(path, *more).spec


def from_files(path: Path, *more: Path, strict: bool = False) -> Loaded:
    """`strict` also refuses the settings that cannot work together, which a running cluster may have."""
    paths = _each_once((path, *more))
    sources = [reading.source_of(each, order) for order, each in enumerate(paths)]
    return _loaded(sources, [reading.read(source) for source in sources], paths, strict=strict)


def from_mappings(mappings: Sequence[Mapping[str, object]], folder: Path) -> Loaded:
    for each in mappings:
        if not isinstance(each, Mapping):
            remedy = "Give the fields of a cluster file as a dict. `Cluster.load` takes the path of a file."
            raise InputError(f"A cluster cannot be made from a value of the type {type(each).__name__}.", remedy)
    names = [f"mapping {number}" for number in range(1, len(mappings) + 1)] if mappings[1:] else [""]
    sources = [Source(order, name, folder.absolute()) for order, name in enumerate(names)]
    converted = map(from_python, mappings, sources)
    return _loaded(sources, [(None if problems else value, problems) for value, problems in converted], ())


def _each_once(paths: Sequence[Path]) -> tuple[Path, ...]:
    if not paths[1:]:
        return tuple(paths)
    kept: dict[str, Path] = {}
    for path in paths:
        real = os.path.realpath(path)
        if real in kept and real != next(reversed(kept)):
            message = f"{path} is named twice, and would undo what the files in between set."
            raise InputError(message, "Name each file once, with the one that should win last.")
        kept.setdefault(real, path)
    return tuple(kept.values())


def _loaded(
    sources: list[Source],
    read: list[tuple[Value | None, list[Problem]]],
    paths: tuple[Path, ...],
    *,
    strict: bool = False,
) -> Loaded:
    problems = [problem for _, found in read for problem in found]
    if not all(value for value, _ in read):
        raise error_for(problems, sources)
    files = [value for value, _ in read if value and value.held is not None]
    empty = [value.place for value, _ in read if value and value.held is None]
    if not files:
        raise error_for(
            [empty[0].problem("The file is empty.", "`keelwright init` writes one to start from.")], sources
        )
    merger = Merger()
    # After any of these, what else is wrong would only follow from it.
    if decisive := [each for index in range(len(files)) if (each := second_cluster(files[:index], files[index]))]:
        raise error_for(decisive, sources)
    file = reduce(merger.merge, files)
    if decisive := list(_decisive_problems(file)):
        raise error_for([*problems, *decisive], sources)
    spec, mistakes = check(written := file.plain(), lambda at: file.place_of(at).source.folder)
    if strict and spec and not mistakes:
        mistakes = conflicts_in(written, spec)
    lacking = [f"`{each.field}`" for each in mistakes if each.is_omission and len(each.at) == 1]
    if lacking and empty:
        message = f"The file is empty, and no other gives {' or '.join(lacking)}."
        raise error_for([empty[0].problem(message, "Check that it is the right file.")], sources)
    problems += (*merger.problems.values(), *located(file, mistakes, merger.added))
    if spec is None or problems:
        raise error_for(problems, sources)
    return Loaded(spec, paths, file)


def _decisive_problems(file: Value) -> Iterator[Problem]:
    for host in file.items("hosts")[MAX_HOSTS : MAX_HOSTS + 1]:
        place = host.place._replace(at=("hosts",))
        yield place.problem(f"There are more than {MAX_HOSTS:,} hosts.", "Split the cluster.")
        return
    if not any(map(file.get, ("apiVersion", "kind"))) and not all(map(file.get, ("name", "kubernetes", "hosts"))):
        yield file.place.problem(
            "This is only part of a cluster: it has no `apiVersion` and no `kind`, and lacks other required fields.",
            "If it adds to another file, name that one first, as in `-f base.yaml -f prod.yaml`. "
            "`keelwright init` writes a whole one.",
        )
    for place in _hidden_values(file):
        remedy = "Put the secret back, or print the file again with --show-secrets."
        yield place.problem("`validate --print` has hidden this value.", remedy)


def _hidden_values(value: Value) -> Iterator[Place]:
    if isinstance(value.held, dict | list):
        for each in value.held.values() if isinstance(value.held, dict) else value.held:
            yield from _hidden_values(each)
    elif value.held == HIDDEN:
        yield value.place
