"""Charts and manifests that the cluster file names by path, on the far side of the gap."""

import asyncio
import shutil

import pytest

from keelwright.bundle.building import local_addon_parts
from keelwright.bundle.checking import check_file
from keelwright.bundle.local_addons import read_unless_bundled
from keelwright.cluster.bundles import addon_contents
from keelwright.config.addon_files import read_addons
from keelwright.config.addon_parsing import package_of
from keelwright.errors import InputError, RefusedError
from tests.unit.addon_samples import config_map, spec_with, write, write_chart
from tests.unit.bundle_samples import bundle_with

ITEMS = [
    {"name": "app", "chart": {"path": "app"}, "values": {"password": "hunter2"}, "valuesFiles": ["values.yaml"]},
    {"name": "plain", "manifests": ["first", "second.yaml"]},
]


def checkout(folder, items=ITEMS):
    write_chart(folder / "app", settings=config_map("said"))
    (folder / "app/logo.png").write_bytes(bytes(range(256)))
    write(folder, {"first/a.yaml": config_map("a"), "values.yaml": "token: hunter2"})
    write(folder, {"second.yaml": config_map("b", output="é")})
    spec = spec_with(folder, items)
    bundle = bundle_with(folder, local_addon_parts(spec, folder))
    return spec.model_copy(update={"artifacts": spec.artifacts.model_copy(update={"bundle": str(bundle)})}), bundle


def taken(spec):
    notes = []
    return asyncio.run(addon_contents(spec, notes.append)), [each.text for each in notes if "Taking" in each.text]


def test_the_bundle_stands_in_for_files_that_are_not_there(tmp_path):
    spec, bundle = checkout(tmp_path)
    original = read_addons(spec)
    assert taken(spec) == (original, [])
    shutil.rmtree(tmp_path / "app")
    shutil.rmtree(tmp_path / "first")
    (tmp_path / "second.yaml").unlink()
    contents, notes = taken(spec)
    assert (len(notes), read_unless_bundled(spec)) == (2, {})
    for name, each in original.items():
        assert (contents[name].digest, package_of(contents[name])) == (each.digest, package_of(each))
    assert b"hunter2" not in bundle.read_bytes()


def test_another_checkout_gives_the_same_bytes(tmp_path):
    assert checkout(tmp_path / "one")[1].read_bytes() == checkout(tmp_path / "other")[1].read_bytes()


def test_files_that_are_there_win_and_one_missing_of_two_is_a_mistake(tmp_path):
    spec, _ = checkout(tmp_path)
    write(tmp_path, {"second.yaml": config_map("newer")})
    assert "newer" in taken(spec)[0]["plain"].texts[1].content
    (tmp_path / "second.yaml").unlink()
    with pytest.raises(InputError, match=r"second\.yaml"):
        taken(spec)


def test_an_add_on_that_is_in_neither_place_is_refused(tmp_path):
    spec, _ = checkout(tmp_path)
    other = spec_with(tmp_path, [{"name": "new", "manifests": ["none"]}])
    with pytest.raises(RefusedError, match="lacks:\n  the manifests of the add-on new"):
        taken(spec.model_copy(update={"addons": other.addons}))


def test_a_chart_whose_file_leads_out_of_it_is_refused(tmp_path):
    spec, _ = checkout(tmp_path)
    parts = local_addon_parts(spec, tmp_path)
    parts[0].file.write_text(parts[0].file.read_text().replace("logo.png", "../../etc/passwd"))
    with pytest.raises(RefusedError, match=r"the chart of the add-on app .* leads out"):
        check_file(bundle_with(tmp_path, parts))
