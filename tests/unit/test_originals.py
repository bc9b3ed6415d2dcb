"""An entry of `files` over a file that the host has of its own."""

import asyncio
import subprocess
from types import SimpleNamespace

import pytest

from keelwright.execute.host.units import rewrite_script
from keelwright.model import paths
from keelwright.model.services import File, Service
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Plan, Rewrite, WriteFiles
from keelwright.observe.host_files import replaced_files
from tests.unit import samples


@pytest.fixture
def sh(tmp_path):
    def run(script):
        for folder in (paths.CONFIG, paths.RUN):
            script = script.replace(folder, f"{tmp_path}{folder}")
        return subprocess.run(["sh", "-euc", script], check=True, capture_output=True, text=True).stdout

    return run


def writing(path, content):
    file = File(str(path), content)
    return Rewrite(Service("kubelet", (file,)), (file,))


@pytest.mark.parametrize("original", ["theirs", None])
def test_the_hosts_own_file_comes_back_when_the_entry_goes(sh, tmp_path, original):
    path = tmp_path / "etc/extra/note"
    path.parent.mkdir(parents=True)
    if original:
        path.write_text(original)
    for content in ("first", "second"):
        sh(rewrite_script([writing(path, content)], {str(path)}))
        assert path.read_text() == content
    removal = rewrite_script([Rewrite(Service("kubelet", ()), (), (str(path),))])
    # A run that is killed before it has written the manifest removes the file again.
    sh(removal.rpartition("\npublish ")[0])
    sh(removal)
    assert [each.read_text() for each in path.parent.iterdir()] == [original] * bool(original)
    assert [each.name for each in (tmp_path / paths.CONFIG.lstrip("/")).iterdir()] == ["kubelet"]


def cut_off(script, path):
    """The power fails after `path` has been published, and before the manifest that lists it."""
    return f"{script.rpartition('publish ')[0]}publish {path}"


@pytest.mark.parametrize("original", ["theirs", "first", None])
@pytest.mark.parametrize("repeated_with", [None, "first", "second"])
def test_a_file_that_was_never_listed_is_not_taken_for_the_hosts_own(sh, tmp_path, original, repeated_with):
    path = tmp_path / "extra/note"
    path.parent.mkdir()
    if original:
        path.write_text(original)
    sh(cut_off(rewrite_script([writing(path, "first")], {str(path)}), path))
    assert path.read_text() == "first"
    if repeated_with:
        sh(rewrite_script([writing(path, repeated_with)], {str(path)}))
        assert path.read_text() == repeated_with
    sh(rewrite_script([Rewrite(Service("kubelet", ()), (), (str(path),) * bool(repeated_with))]))
    assert {each.name: each.read_text() for each in path.parent.iterdir()} == ({"note": original} if original else {})


@pytest.mark.parametrize(("is_cut_off", "theirs"), [(True, "other"), (False, "ours")])
def test_a_file_that_the_host_gets_later_at_that_path_stays(sh, tmp_path, is_cut_off, theirs):
    path = tmp_path / "note"
    script = rewrite_script([writing(path, "ours")], {str(path)})
    sh(cut_off(script, path) if is_cut_off else script)
    if not is_cut_off:
        sh(rewrite_script([Rewrite(Service("kubelet", ()), (), (str(path),))]))
    path.write_text(theirs)
    sh(rewrite_script([writing(tmp_path / "unrelated", "")]))
    assert path.read_text() == theirs


@pytest.mark.parametrize(("present", "is_replaced"), [("theirs", True), ("ours", False), (None, False)])
def test_a_new_entry_over_other_content_is_found_before_it_is_written(sh, tmp_path, present, is_replaced):
    async def run(script, _):
        return sh(script)

    path = tmp_path / "note"
    if present:
        path.write_text(present)
    kubelet = {"files": [{"path": str(path), "content": "ours"}]}
    spec = samples.record(kubernetes={"version": "1.34.3", "kubelet": kubelet}).spec
    plan = Plan.of([WriteFiles(host="w1", reason="", rewrites=(writing(path, "ours"),))])
    fleet = SimpleNamespace(shell=lambda _: SimpleNamespace(run=run))
    found = asyncio.run(replaced_files(fleet, spec, Snapshot(samples.NOW, {"w1": HostState()}), plan))
    assert found == ({str(path): ["w1"]} if is_replaced else {})
