"""From a path to a `ClusterSpec`, or to everything that is wrong with the file."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from keelwright.config import credentials, encoding, field_errors, jumps, limits, local_files, yaml_tree
from keelwright.config.checks import (
    addons,
    backup,
    certificates,
    company,
    components,
    dual_stack,
    etcd,
    hosts,
    network,
    provider,
    releases,
)
from keelwright.config.draft import Draft
from keelwright.config.mistake import Mistake, UnreadableError
from keelwright.errors import ClusterFileError, InputError, Problem
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.syntax.scalars import kind_of

_RULES = (
    hosts.check,
    network.check,
    provider.check,
    dual_stack.check,
    company.check,
    components.check,
    components.check_static_pods,
    releases.check_digests,
    etcd.check,
    certificates.check,
    backup.check,
    addons.check,
    releases.check_minors,
)


def load(path: Path) -> ClusterSpec:
    """Reads and checks a cluster file. The result needs no other file but the SSH keys, named in full.

    Raises `ClusterFileError` with all of its mistakes, or `InputError` if it cannot be opened.
    """
    saved, folder = _read(path)
    try:
        tree, mistakes = _parse(saved)
    except UnreadableError as error:
        raise _report(path, yaml_tree.Node(1, None), [error.mistake]) from None

    spec, wrong = check(tree.plain(), folder)
    if spec is None or mistakes or wrong:
        raise _report(path, tree, mistakes + wrong)
    return spec


def check(written: object, folder: Path) -> tuple[ClusterSpec | None, list[Mistake]]:
    """Applies every rule to a file's values, which it edits. The spec is good only if there is no mistake."""
    file = Draft(written)
    jumps.put_in_lists(file)
    mistakes = list(local_files.inline_sources(file, folder))
    mistakes += local_files.resolve_paths(file, folder)
    not_inlined = {mistake.at: mistake for mistake in credentials.inline(file, folder)}
    mistakes += not_inlined.values()
    spec = None
    try:
        spec = ClusterSpec.model_validate(file.written)
    except ValidationError as error:
        field_mistakes, misspelt = field_errors.explain(error)
        mistakes += (mistake for mistake in field_mistakes if mistake.at not in not_inlined)
        for at in misspelt:
            file.mark_unknown(at)
    for rules in _RULES:
        mistakes += rules(file)
    return spec, mistakes


def _read(path: Path) -> tuple[bytes, Path]:
    try:
        with path.open("rb") as stream:
            return stream.read(limits.MAX_BYTES + 1), path.absolute().parent
    except FileNotFoundError:
        remedy = "Name the cluster file with -f, or write one with `keelwright init`."
        raise InputError(f"{path} does not exist.", remedy) from None
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a valid path"
        raise InputError(f"Cannot read {path}: {cause}.", "Name a readable cluster file with -f.") from None


def _parse(saved: bytes) -> tuple[yaml_tree.Node, list[Mistake]]:
    if len(saved) > limits.MAX_BYTES:
        message = f"The file is larger than {limits.MAX_MEGABYTES} MB."
        raise UnreadableError(1, message, "Check that it is the cluster file.")
    tree, mistakes = yaml_tree.parse(encoding.decode(saved))
    if not isinstance(tree.value, dict):
        message = f"The file holds {kind_of(tree.value)}, not the fields of a cluster."
        raise UnreadableError(tree.line, message, "`keelwright init` writes one to start from.")
    return tree, mistakes


def _report(path: Path, tree: yaml_tree.Node, mistakes: Iterable[Mistake]) -> ClusterFileError:
    problems = dict.fromkeys(
        Problem(str(path), each.line or tree.line_of(each.at), each.field, each.message, each.remedy)
        for each in mistakes
    )
    return ClusterFileError(sorted(problems, key=lambda problem: problem.line))
