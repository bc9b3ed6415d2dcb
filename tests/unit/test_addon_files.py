"""Reading add-ons: their fields, their files, and what a plan shows of them."""

import asyncio
import random
import re
import shutil
from unittest.mock import AsyncMock

import pytest

from keelwright.config.addon_files import read_addons
from keelwright.config.addon_parsing import package_of
from keelwright.errors import ClusterFileError, InputError, UnreachableError
from keelwright.execute.addons.handlers import fetch_charts
from keelwright.model import yaml_loader
from keelwright.model.state.addons import HELM, Entry, Package
from keelwright.model.steps.addons import ApplyAddon
from keelwright.observe.addons import observe_addons
from keelwright.plan.phases.addons import with_digests
from keelwright.plan.recording import resolved
from keelwright.render.addons import storage
from keelwright.render.addons.diffs import differences, without_secrets
from keelwright.render.addons.manifests import unready_because
from tests.unit.addon_samples import config_map, spec_with, write, write_chart

REMOTE = {"repository": "https://charts.example.org", "name": "a", "version": "1.2.3"}
CHART = {"name": "a", "chart": {"path": "app"}, "valuesFiles": ["values.yaml"], "values": {"password": "hunter2"}}
PLAIN = {"name": "b", "manifests": ["m"]}


def recorded(folder, *items):
    spec = spec_with(folder, list(items))
    return resolved(spec.model_copy(update={"addons": with_digests(spec.addons, read_addons(spec))}), {})


def manifests(folder, text):
    return package_of(read_addons(spec_with(write(folder, {"m/a.yaml": text}), [PLAIN]))["b"])


@pytest.fixture
def checkout(tmp_path):
    write_chart(tmp_path / "one/app", a=config_map("a"))
    files = {"values.yaml": "a: 1\n", "m/a.yaml": config_map("a"), "app/.helmignore": "# notes\n*.swp\n/docs/\n"}
    return write(tmp_path / "one", files)


@pytest.mark.parametrize(
    ("item", "field", "words"),
    [
        ({}, "", "nothing to install"),
        ({"chart": REMOTE, "manifests": ["m"]}, ".manifests", "not both"),
        ({"chart": {"path": "a", "version": "1.0.0"}}, ".chart.version", "no repository"),
        ({"chart": {"name": "a"}}, ".chart", "no repository and no version"),
        ({"chart": REMOTE | {"version": "^1.2"}}, ".chart.version", "one release"),
        ({"chart": REMOTE | {"repository": "https://u:hunter2@a.org"}}, ".chart.repository", "username"),
        ({"chart": REMOTE | {"password": "hunter2"}}, ".chart", "both"),
        ({"chart": "./a"}, ".chart", "a mapping"),
        ({"chart": REMOTE, "digest": "a"}, ".digest", "by itself"),
        ({"chart": REMOTE, "name": "b"}, ".name", "Another add-on"),
        ({"chart": REMOTE, "name": "--wait"}, ".name", "lower-case"),
        ({"manifests": ["m"], "test": True}, ".test", "Only a chart"),
        ({"manifest": ["m"], "chart": REMOTE}, ".manifest", "Did you mean"),
    ],
)
def test_a_bad_add_on_is_named(tmp_path, item, field, words):
    with pytest.raises(ClusterFileError) as raised:
        spec_with(tmp_path, [PLAIN], [{"name": "a", **item}])
    (problem,) = raised.value.problems
    assert problem.field == f"addons[1].items[0]{field}"
    assert words in str(problem) and "hunter2" not in str(problem)


def test_the_record_is_the_same_from_another_checkout_and_holds_no_value(checkout, tmp_path):
    other = shutil.copytree(checkout, tmp_path / "two")
    strays = dict.fromkeys(("app/templates/a.swp", "app/docs/a", "app/.git/HEAD", "m/README.md", "m/.a.yaml"), "x")
    write(other, {"values.yaml": "\ufeffa: 1\r\n", **strays})
    spec = recorded(checkout, CHART, PLAIN)
    assert recorded(other, CHART, PLAIN) == spec
    assert not re.search(f"hunter2|{tmp_path}", spec.model_dump_json())
    assert type(spec).model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize("name", ["app/templates/a.yaml", "app/templates/docs/new", "values.yaml", "m/deep/b.json"])
def test_any_file_that_is_installed_counts_as_a_change(checkout, name):
    before = recorded(checkout, CHART, PLAIN)
    assert recorded(write(checkout, {name: "{}"}), CHART, PLAIN) != before


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: shutil.rmtree(folder / "app"), "a: chart.path: Cannot read"),
        (lambda folder: (folder / "app/Chart.yaml").unlink(), "no Chart.yaml"),
        (lambda folder: (folder / "app/loop").symlink_to("."), "link to a folder that holds it"),
        (lambda folder: (folder / "app/big").write_bytes(bytes(21 << 20)), "20 MB"),
        (lambda folder: (folder / "values.yaml").write_bytes(b"a: 1\n\xff"), "values.yaml:2: This line is not valid"),
        (lambda folder: (folder / "values.yaml").write_text("- a"), "values.yaml:1: These values are not a mapping"),
        (lambda folder: (folder / "m/a.yaml").unlink(), "b: manifests: .* holds no .yaml"),
    ],
)
def test_a_bad_file_is_named_but_the_cluster_file_still_loads(checkout, spoil, words):
    spoil(checkout)
    spec = spec_with(checkout, [CHART, PLAIN])
    with pytest.raises(InputError, match=words):
        list(map(package_of, read_addons(spec).values()))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing\n---\n", "There is no object"),
        ("a: 'hunter2\n", "a.yaml:1: A quote opens"),
        (config_map("a") + "---\nkind: Pod\n", "a.yaml:9: This object has no valid apiVersion"),
        (config_map("../a"), "no valid metadata.name"),
        (config_map("a") * 2, "a.yaml:9: ConfigMap a is also at"),
        (config_map("a") + config_map("b")[4:], "a.yaml:8: Duplicate key"),
        (config_map("{{ name }}"), "a.yaml:5: A list or a mapping is used as a key"),
        ("a: !vault hunter2", "tags are not supported"),
        ("a: &a [*a]", "no anchor"),
    ],
)
def test_a_bad_manifest_is_named_with_its_line(tmp_path, text, words):
    with pytest.raises(InputError, match=words) as raised:
        manifests(tmp_path, text)
    assert "hunter2" not in raised.value.message


def test_manifests_mean_what_they_mean_to_kubernetes(tmp_path):
    text = "kind: List\nitems:\n- apiVersion: v1\n  kind: A\n  metadata: {name: a}\n  base: &base {a: 1, b: 1}\n"
    text += "  spec: {<<: *base, b: 2, 80: [0644, no, 'no', 2026-01-01, =, 1:30, 1.5, ~, !!str 7, 100m]}\n"
    (body,) = manifests(tmp_path, text).objects
    assert body["spec"] == {"a": 1, "b": 2, "80": [420, False, "no", "2026-01-01", "=", "1:30", 1.5, None, "7", "100m"]}


def test_a_manifest_may_be_deeper_than_a_cluster_file_and_have_any_text(tmp_path):
    deep = "[" * 60 + "]" * 60
    (body,) = manifests(tmp_path, f'{config_map("a")}deep: {deep}\nmore: [a\xa0b, "\\0", !!value =, 1e999]\n').objects
    assert (str(body["deep"]), body["more"]) == (deep, ["a\xa0b", "\0", "=", "1e999"])


def test_a_manifest_that_another_program_accepted_may_repeat_a_key():
    assert yaml_loader.load("a: 1\nb: [=, no]\na: 2\n") == {"a": 2, "b": ["=", False]}


def test_values_that_powershell_wrote_are_no_change(checkout):
    before = recorded(checkout, CHART)
    (checkout / "values.yaml").write_bytes("a: 1\r\n".encode("utf-16"))
    assert recorded(checkout, CHART) == before


def test_a_plan_shows_what_differs_and_no_secret(tmp_path):
    text = """\
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hunterN}}
---
apiVersion: v1
kind: Pod
metadata: {name: p}
spec: {containers: [{name: c, image: "i:N", env: [{name: DB_PASSWORD, value: hunterN}]}]}
"""
    old = manifests(tmp_path, text.replace("N", "1") + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: n}}")
    assert [(each.path, each.diff) for each in differences(old, manifests(tmp_path, text.replace("N", "2")))] == [
        ("Secret s", "~ stringData.a: (hidden)"),
        (
            "Pod p",
            "- spec.containers[c].image: 'i:1'\n+ spec.containers[c].image: 'i:2'\n"
            "~ spec.containers[c].env[DB_PASSWORD].value: (hidden)",
        ),
    ]


def test_each_line_of_a_secret_is_blotted_out():
    package = Package(values={"tls": {"key": "first-line\nsecond-line\n"}})
    assert without_secrets('bad "first-line\\nsecond-line"', package) == 'bad "(hidden)\\n(hidden)"'


def test_objects_that_hang_are_unknown_and_are_not_all_waited_for():
    paths = tuple(f"/apis/example.org/v1/widgets/{number}" for number in range(50))
    entry = Entry(name="a", namespace="a", is_chart=False, digest="d", paths=paths)
    client = AsyncMock()
    client.items.return_value, client.metadata.return_value = [storage.entry_object(entry)], []
    client.find.side_effect = UnreachableError("no answer")
    state = asyncio.run(observe_addons(client))
    assert (state.entries, state.flaws) == ({"a": entry}, {})
    assert client.find.await_count < len(paths)


@pytest.mark.parametrize("is_repair", [True, False])
def test_only_a_change_needs_its_chart_before_the_hosts_are_touched(tmp_path, is_repair):
    item = {"name": "a", "chart": REMOTE}
    (addon,), contents = recorded(tmp_path, item).addons[0].items, read_addons(spec_with(tmp_path, [item]))["a"]
    entry = Entry(name="a", namespace="a", is_chart=True, digest=addon.digest if is_repair else "earlier")
    step = ApplyAddon(
        reason="", entry=entry, control_plane="cp1", addon=addon, position=0, helm=HELM, contents=contents
    )
    context = AsyncMock()
    context.bundle.read.return_value = b"chart"
    asyncio.run(fetch_charts(context, [step]))
    assert context.bundle.read.called != is_repair


def test_a_package_that_fits_no_one_secret_is_whole_only_with_all_its_parts():
    package = Package(chart_files={"a": random.Random(0).randbytes(1_200_000).hex()})
    parts = storage.package_objects("a", "d", package)
    assert len(parts) == 2
    for some, is_whole in ((parts[::-1], True), (parts[:1], False), (parts[1:], False)):
        assert storage.package_in(some) == (package if is_whole else None)
        assert storage.packages_among(each["metadata"] for each in some) == {("a", "d"): is_whole}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "cause"),
    [
        ("Deployment", {}, {"observedGeneration": 1}, "no controller has seen it"),
        ("Deployment", {}, {"updatedReplicas": 1}, "1 of 2 pods are up to date"),
        ("Deployment", {}, {"replicas": 3}, "1 old pods are left"),
        ("Deployment", {}, {"availableReplicas": 1}, "1 of 2 pods are available"),
        ("Deployment", {}, {}, None),
        ("StatefulSet", {"updateStrategy": {"type": "OnDelete"}}, {"updatedReplicas": 0}, None),
        ("DaemonSet", {}, {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3}, "0 of 3 pods are available"),
    ],
)
def test_a_workload_is_ready_when_its_rollout_is_done(kind, spec, status, cause):
    done = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
    live = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"generation": 2}}
    assert unready_because(live | {"spec": {"replicas": 2} | spec, "status": done | status}) == cause
