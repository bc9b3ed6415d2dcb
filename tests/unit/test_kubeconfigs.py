"""Adding a cluster to the user's own kubeconfig."""

import base64
import os
import stat
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from keelwright.cluster.kubeconfigs import as_yaml, default_kubeconfig, merge_into
from keelwright.errors import InputError, RefusedError
from keelwright.files import open_atomically

THEIRS = """\
# Do not lose me.
apiVersion: v1
kind: Config
preferences: {colors: true}
current-context: work
clusters:
- name: work
  cluster: {server: "https://work.test", insecure-skip-tls-verify: yes}
users:
- name: work
  user:
    exec: {command: login, args: ["--browser", "no", "12:30"]}
contexts:
- name: work
  context: {cluster: work, user: work, namespace: "on"}
"""


def ours(name="prod", server="https://192.0.2.10:6443", cas=("one",)):
    bundle = "".join(f"-----BEGIN CERTIFICATE-----\n{ca}\n-----END CERTIFICATE-----\n" for ca in cas)
    cluster = {"server": server, "certificate-authority-data": base64.b64encode(bundle.encode()).decode()}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": f"admin@{name}", "user": {"client-key-data": "a2V5" * 200}}],
        "contexts": [{"name": f"admin@{name}", "context": {"cluster": name, "user": f"admin@{name}"}}],
        "current-context": f"admin@{name}",
    }


def as_kubectl_reads(text):
    """It follows YAML 1.1, in which a bare `no` is false."""
    return YAML(typ="safe", pure=True).load(f"%YAML 1.1\n---\n{text}")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


def test_a_first_kubeconfig_and_its_folder_are_private(tmp_path):
    path = tmp_path / ".kube/config"
    merge_into(path, ours())
    assert as_kubectl_reads(path.read_text()) == ours()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, *path.parent.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "{}", "clusters: null\nusers: []\ncurrent-context: ''\n"])
def test_an_empty_kubeconfig_is_filled(path, text):
    path.write_text(text)
    merge_into(path, ours())
    assert as_kubectl_reads(path.read_text()) == ours()


def test_other_entries_mean_what_they_did_and_ours_becomes_current(path):
    path.write_text(THEIRS)
    merge_into(path, ours())
    before = as_kubectl_reads(THEIRS)
    lists = {kind: before[kind] + ours()[kind] for kind in ("clusters", "users", "contexts")}
    assert as_kubectl_reads(path.read_text()) == before | lists | {"current-context": "admin@prod"}
    assert "# Do not lose me." in path.read_text()


@pytest.mark.parametrize("earlier", [ours(server="https://old.test", cas=("old", "one")), ours(cas=("old",))])
def test_merging_again_replaces_our_entries_after_a_move_or_a_rotation(path, earlier):
    for addition in (earlier, ours()):
        merge_into(path, addition)
    assert as_kubectl_reads(path.read_text()) == ours()


@pytest.mark.parametrize(
    "theirs",
    [
        as_yaml(ours(server="https://other.test", cas=("other",))),
        THEIRS.replace("- name: work\n  context", "- name: admin@prod\n  context"),
        THEIRS.replace("user: work", "user: admin@prod"),
    ],
    ids=["cluster", "context", "user"],
)
def test_an_entry_of_another_cluster_with_our_name_is_replaced_only_on_request(path, theirs):
    path.write_text(theirs)
    with pytest.raises(RefusedError, match="another cluster"):
        merge_into(path, ours())
    assert path.read_text() == theirs
    merge_into(path, ours(), overwrite=True)
    assert ours()["clusters"][0] in as_kubectl_reads(path.read_text())["clusters"]


@pytest.mark.parametrize("name", ["no", "y", "on", "null", "007", "1e3"])
def test_a_name_that_yaml_could_misread_stays_text(path, name):
    merge_into(path, ours(name))
    assert as_kubectl_reads(path.read_text()) == as_kubectl_reads(as_yaml(ours(name))) == ours(name)


def test_a_link_stays_a_link(path, tmp_path):
    (tmp_path / "dotfiles").write_text(THEIRS)
    path.symlink_to("dotfiles")
    merge_into(path, ours())
    assert path.is_symlink()
    assert "admin@prod" in (tmp_path / "dotfiles").read_text()


def test_the_next_merge_removes_what_a_killed_one_left(path, tmp_path):
    killed = open_atomically(path)
    killed.__enter__().write(b"half")
    assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()] == [0o600]
    merge_into(path, ours())
    assert [(each.name, stat.S_IMODE(each.stat().st_mode)) for each in tmp_path.iterdir()] == [("config", 0o600)]


@pytest.mark.parametrize(
    "content",
    [
        b"token: [SECRET",
        b"SECRET",
        b"- SECRET",
        b"users: SECRET",
        b"users: [{token: SECRET}]",
        b"token: SECRET\ntoken: again",
        b"token: SECRET\nexpiry: 2025-13-45",
        b"token: SECRET\xff",
    ],
)
def test_what_is_not_a_kubeconfig_is_neither_touched_nor_quoted(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="is not a kubeconfig") as raised:
        merge_into(path, ours())
    assert "SECRET" not in raised.value.message + raised.value.remedy
    assert path.read_bytes() == content


@pytest.mark.timeout(5)
@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_is_replaced(path, make):
    """KUBECONFIG is often set to the null device, and root could replace that."""
    make(path)
    with pytest.raises(InputError, match="is not a kubeconfig"):
        merge_into(path, ours())
    assert not path.is_file()


@pytest.mark.parametrize(("listed", "expected"), [("", ".kube/config"), ("~/a", "a"), (":~/a:~/b", "a")])
def test_the_default_is_the_first_in_kubeconfig_or_else_the_one_at_home(monkeypatch, tmp_path, listed, expected):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", listed)
    assert default_kubeconfig() == tmp_path / expected


def test_names_with_accents_survive_an_ascii_locale(path):
    path.write_text(THEIRS.replace("work", "zoë"), encoding="utf-8")
    merge = f"from keelwright.cluster.kubeconfigs import *; merge_into(Path({str(path)!r}), {ours()!r})"
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    subprocess.run([sys.executable, "-c", merge], env=ascii_only, check=True)
    assert "name: zoë" in path.read_text(encoding="utf-8")
