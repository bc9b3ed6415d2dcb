"""Rules that span the fields of `addons`."""

from collections.abc import Iterator

from keelwright.config.draft import Draft
from keelwright.config.mistake import Mistake
from keelwright.model.spec.addons import addon_name

_OF_A_REPOSITORY = ("repository", "name", "version", "username", "password", "ca")


def check(file: Draft) -> Iterator[Mistake]:
    names: set[str] = set()
    for group in file["addons"].items():
        for addon in (each for each in group["items"].items() if isinstance(each.written, dict)):
            if (name := addon["name"].read(addon_name)) in names:
                yield addon["name"].mistake("Another add-on has this name.", "Give each a name of its own.")
            elif name:
                names.add(name)
            if addon["digest"].given:
                yield addon["digest"].mistake("Keelwright works this out by itself.", "Remove it.")
            yield from _one_kind(addon)


def _one_kind(addon: Draft) -> Iterator[Mistake]:
    chart, manifests = addon["chart"], addon["manifests"]
    if chart.absent and (manifests.absent or manifests.written == []):
        yield addon.mistake("The add-on has nothing to install.", "Add `chart` or `manifests`.")
    elif chart.given and manifests.given:
        yield manifests.mistake("An add-on is a chart or manifests, not both.", "Make two add-ons of it.")
    elif isinstance(chart.written, dict):
        yield from _one_origin(chart)
    elif chart.absent:
        for field in (addon[name] for name in ("values", "valuesFiles", "hooks", "test") if addon[name].given):
            yield field.mistake("Only a chart has this.", "Remove it.")


def _one_origin(chart: Draft) -> Iterator[Mistake]:
    if chart["path"].given:
        for field in (chart[name] for name in _OF_A_REPOSITORY if chart[name].given):
            yield field.mistake("A chart with a `path` comes from no repository.", "Remove one of the two.")
    elif chart["path"].absent:
        if lacking := [name for name in _OF_A_REPOSITORY[:3] if chart[name].absent]:
            remedy = "Give a `path`, or all of `repository`, `name` and `version`."
            yield chart.mistake(f"The chart has no {' and no '.join(lacking)}.", remedy)
        if chart["username"].absent != chart["password"].absent:
            yield chart.mistake("The login is incomplete.", "Give both `username` and `password`.")
