"""Applies every rule to the values of a cluster file."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from keelwright.config import field_errors, local_files, ranges
from keelwright.config.checks import (
    artifacts,
    backup,
    certificates,
    company,
    components,
    containerd,
    dns,
    hosts,
    kubelet,
    network,
    pools,
    presets,
    provider,
)
from keelwright.config.draft import Draft, Expanded, Mistake, overriding
from keelwright.config.local_files import FolderOf
from keelwright.model.conflicts import conflicts
from keelwright.model.spec.cluster import ClusterSpec

_CHECKS = (
    hosts,
    pools,
    network,
    dns,
    provider,
    company,
    components,
    containerd,
    kubelet,
    certificates,
    backup,
    artifacts,
)


def check(written: object, folder: Path | FolderOf) -> tuple[ClusterSpec | None, list[Mistake]]:
    """Applies every rule to a file's values, which it edits. Use the spec only if there is no mistake."""
    file, folder_of = Draft(written), folder if callable(folder) else lambda _: folder
    # A single jump host may be written without a list. The code below looks for it in one.
    for owner in (file, *overriding(file)):
        if isinstance((jump := owner["ssh"]["jump"]).written, dict):
            file.put(jump.at, [jump.written])
    mistakes = [*local_files.inline_sources(file, folder_of), *local_files.resolve_paths(file, folder_of)]
    not_inlined = {mistake.at: mistake for mistake in local_files.inline_credentials(file, folder_of)}
    mistakes += not_inlined.values()
    wrong_ranges = ranges.expand(file)
    mistakes += wrong_ranges
    # The model would only add that these are no name and no address.
    explained = {(*each.at[:2], field) for each in wrong_ranges for field in ("name", "address")} | not_inlined.keys()
    spec = None
    try:
        spec = ClusterSpec.model_validate(file.written)
    except ValidationError as error:
        field_mistakes, misspelt = field_errors.explain(error)
        mistakes += (each for each in _as_written(file, field_mistakes) if each.at not in explained)
        for at in misspelt:
            file.mark_unknown(at)
    mistakes += (mistake for module in _CHECKS for mistake in module.check(file))
    mistakes += presets.check(file, spec)
    return spec, field_errors.with_omissions_explained(_once_for_a_range(file, mistakes))


def conflicts_in(written: object, spec: ClusterSpec) -> list[Mistake]:
    """What cannot work together. `written` is what `check` has found no mistake in."""
    file = Draft(written)
    found = _as_written(file, (Mistake(each.at, each.message, each.remedy) for each in conflicts(spec)))
    return _once_for_a_range(file, list(found))


def _as_written(file: Draft, mistakes: Iterable[Mistake]) -> Iterable[Mistake]:
    """The model counts each host of a range as an entry."""
    hosts = file["hosts"].written
    for mistake in mistakes:
        match mistake.at:
            case ("hosts", int(index), *rest) if isinstance(hosts, Expanded):
                yield replace(mistake, at=("hosts", hosts.origins[index], *rest))
            case _:
                yield mistake


def _once_for_a_range(file: Draft, mistakes: list[Mistake]) -> list[Mistake]:
    """What is wrong with all hosts of a range is said of the first."""
    if not isinstance(file["hosts"].written, Expanded):
        return mistakes
    first: dict[object, Mistake] = {}
    for mistake in mistakes:
        first.setdefault(
            (mistake.at, mistake.remedy) if mistake.at[:1] == ("hosts",) and mistake.at[1:] else mistake, mistake
        )
    return list(first.values())
