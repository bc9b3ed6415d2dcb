"""The charts and manifests that a cluster file names by path, as members of a bundle. Values are never among them."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from keelwright.config.addon_files import read_addons
from keelwright.model.spec.addons import Addon, AddonGroup, addons_in
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.addons import Contents, Text
from keelwright.model.state.stored import Stored


def _within_the_chart(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError("it leads out of the chart")
    return name


class LocalFiles(Stored):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    chart_files: dict[Annotated[str, AfterValidator(_within_the_chart)], bytes] = Field(default={}, repr=False)
    # Each one's file name and text.
    manifests: tuple[tuple[str, str], ...] = Field(default=(), repr=False)


def paths_of(addon: Addon) -> tuple[str, ...]:
    return (addon.chart.path,) if addon.chart and addon.chart.path else addon.manifests


def is_absent(addon: Addon) -> bool:
    """Whether all its paths are missing. If only some are, that is an error that the bundle must not hide."""
    return bool(paths_of(addon)) and not any(Path(path).exists() for path in paths_of(addon))


def local_files_of(spec: ClusterSpec, addon: Addon) -> LocalFiles:
    contents = _read(spec, [addon.model_copy(update={"values": {}, "values_files": ()})])[addon.name]
    manifests = tuple((PurePosixPath(text.origin).name, text.content) for text in contents.texts)
    return LocalFiles(chart_files=dict(sorted(contents.chart_files.items())), manifests=manifests)


def contents_with(spec: ClusterSpec, addon: Addon, files: LocalFiles) -> Contents:
    """The add-on's contents from a bundle, with the same digest as if they were read from its paths."""
    rest = _read(spec, [addon.model_copy(update={"chart": None, "manifests": ()})])[addon.name]
    manifests = tuple(Text(f"{name} in the bundle", content) for name, content in files.manifests)
    return replace(rest, chart=addon.chart, chart_files=files.chart_files, texts=(*manifests, *rest.texts))


def read_unless_bundled(spec: ClusterSpec) -> dict[str, Contents]:
    """The add-ons by name, except those whose files come from the bundle."""
    return _read(spec, (each for each in addons_in(spec.addons) if not (spec.artifacts.bundle and is_absent(each))))


def _read(spec: ClusterSpec, addons: Iterable[Addon]) -> dict[str, Contents]:
    return read_addons(spec.model_copy(update={"addons": (AddonGroup(name="some", items=tuple(addons)),)}))
