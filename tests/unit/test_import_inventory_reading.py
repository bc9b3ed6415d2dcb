"""How an inventory is read and copied, before Ansible sees anything."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelwright.errors import InputError
from keelwright.importers.ansible.files import InventoryFiles
from keelwright.importers.ansible.redaction import RedactedCopy, count_hosts
from keelwright.importers.source import Findings, SourceError
from tests.contract.awkward import seeded
from tests.unit.foreign_files import INI, SAVINGS, YAML, mistyped, nested_aliases, slips, write


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def read(saved):
    write(Path(), {"hosts": saved})
    files = InventoryFiles(Path("hosts"), copy := RedactedCopy(Findings()))
    files.add_inventories()
    files.add_variables("group_vars", ["all"])
    return copy.files, {name: value.node.plain() for name, value in copy.placeholders.items()}


@pytest.mark.parametrize("text", [INI, YAML], ids=["ini", "yaml"])
@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_another_way_of_saving_gives_the_same_copy(text, save):
    assert read(save(text)) == read(text)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (" ip=", "\tip="),
        ("192.0.2.11", "'192.0.2.11'  # ip=192.0.2.99"),
        ("ansible_user=ops", "  ansible_user = ops  ; who else"),
        ('"v1.34.3"', "'v1.34.3' # newest"),
        ("[kube_node]", "[kube_node] # two"),
    ],
)
def test_another_way_of_typing_ini_gives_the_same_copy(old, new):
    assert read(INI.replace(old, new)) == read(INI)


def test_anchors_and_merge_keys_give_the_same_copy():
    anchored = YAML.replace("{ansible_host: 198.51.100.11,", "{<<: &a {ansible_host: 198.51.100.11}, x: *a,")
    assert read(anchored) == read(YAML)


REFUSED = {
    "open heading": (INI.replace("[kube_node]", "[kube_node"), 8, "heading"),
    "unknown section": (INI.replace(":children", ":childs"), 5, "heading"),
    "spaces around =": (INI.replace("ip=", "ip = "), 3, "no space around"),
    "open quote": (INI.replace("ip=", "ip='"), 3, "never closed"),
    "variable as a host": (INI.replace("[all:vars]", ""), 12, "place of a host"),
    "host as a variable": (INI + "w3\n", 14, "name=value"),
    "no-break space": (INI.replace("cp1 ", "cp1\xa0").replace("ansible_host=", ""), 3, "host's name"),
    "latin-1": (INI.encode("latin-1"), 1, "UTF-8"),
    "fence": (f"```ini\n{INI}```\n", 1, "host's name"),
    "templated host": (INI.replace("cp1", "{{name}}"), 3, "host's name"),
    "backward range": (INI.replace("21:22", "22:21"), 9, "contains no host"),
    "huge range": (INI.replace("21:22", "1:999999999999"), 9, "10,000 hosts"),
    "product of ranges": (INI + "[a]\n" + "h[1:99]" * 20, 15, "10,000 hosts"),
    "repeated ranges": (INI + "[a]\n" + "a[1:9000]\n" * 12, 26, "100,000"),
    "too large": (INI + "#" * 10 * 2**20, 1, "10 MB"),
    "duplicate key": (YAML + "    etcd:\n", 15, "already on line 9"),
    "tab": (YAML.replace("  vars", "\tvars"), 2, "tab"),
    "misspelt section": (YAML.replace("  children:\n    kube_c", "  childen:\n    kube_c"), 5, "`children`?"),
    "section as a group": (YAML + "    hosts:\n", 15, "place of a group"),
    "list of hosts": (YAML.replace("192.0.2.[21:22]:", "- w1"), 13, "found a list"),
    "address after a host": (YAML + "        w3: 192.0.2.23\n", 15, "mapping of variables"),
    "no space after a colon": (YAML.replace("ip: ", "ip:"), 8, "colon and a space"),
    "range in yaml": (YAML.replace("21:22", "1:99999"), 14, "10,000 hosts"),
    "second document": (f"{YAML}---\n{YAML}", 16, "second YAML document"),
    "python tag": (YAML.replace("ops", "!!python/name:os.getcwd"), 3, "tags"),
    "aliases": (nested_aliases(), 7, "aliases expanded"),
    "nesting": ("all: " + "[" * 100, 1, "32 levels"),
}


@pytest.mark.parametrize(("saved", "line", "words"), REFUSED.values(), ids=REFUSED)
def test_a_slip_or_a_passed_limit_is_named_with_its_line(saved, line, words):
    with pytest.raises(SourceError) as raised:
        read(saved)
    (problem,) = raised.value.problems
    assert (problem.file, problem.line) == ("hosts", line)
    assert words in f"{problem.message} {problem.remedy}"


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ("#!/bin/sh\necho {}\n", "is a script"),
        ("plugin: constructed\n", "inventory plugin"),
        ("$ANSIBLE_VAULT;1.1;AES256\n3031\n", "encrypted"),
    ],
)
def test_what_is_no_static_inventory_is_refused(saved, words):
    with pytest.raises(InputError, match=words):
        read(saved)


def test_a_slip_in_a_variables_file_names_that_file():
    write(Path(), {"group_vars/all/main.yml": "a: 1\na: 2\n"})
    with pytest.raises(SourceError, match=r"group_vars/all/main\.yml:2: Duplicate key"):
        read(INI)


def test_a_folder_that_contains_itself_is_refused():
    Path("group_vars").mkdir()
    Path("group_vars/all").symlink_to(".")
    with pytest.raises(InputError, match="back into itself"):
        read(INI)


@pytest.mark.parametrize(
    "line", ["w1 ansible_password=a hunter2", "w1 ansible_password='hunter2", "password=hunter2", "[a:vars]\nhunter2"]
)
def test_no_message_repeats_a_secret(line):
    with pytest.raises(SourceError) as raised:
        read(f"[a]\n{line}\n")
    assert "hunter2" not in str(raised.value)


@seeded(50)
@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 4), st.sampled_from([1, 3]))
def test_a_range_is_counted_as_the_names_that_it_makes(first, more, stride, width):
    names = [f"a{n:0{width}}-{rack}" for n in range(first, first + more + 1, stride) for rack in "xy"]
    assert count_hosts(f"a[{first:0{width}}:{first + more:0{width}}:{stride}]-[x:y]:2222") == len(names)


@seeded(250)
@given(st.sampled_from([INI, YAML]), slips)
def test_a_mistyped_inventory_is_refused_or_copied_without_its_values(text, edits):
    with contextlib.suppress(InputError):
        copied = "\n".join(read(mistyped(text, edits))[0].values())
        assert not re.search(r'\{[{%]|=(?!placeholder)|": "(?!placeholder)', copied)
