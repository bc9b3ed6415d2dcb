"""How a cluster file is read: encodings, YAML, limits, the files it points to, and the starter file."""

import contextlib
import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from keelwright.config import json_schema, load, starter_file
from keelwright.errors import ClusterFileError, InputError
from keelwright.model.spec.cluster import ClusterSpec

CLEAN = """\
apiVersion: keelwright/v1
kind: Cluster
name: prod
kubernetes:
  version: 1.34.3
hosts:
  - {name: cp1, address: 10.0.0.11, roles: [control-plane, etcd]}
  - {name: w1, address: 10.0.0.21, roles: [worker], zone: a}
  - {name: w2, address: 10.0.0.22, roles: [worker], zone: a}
etcd:
  files:
    - path: /etc/motto
      content: |
        schön
        \U0001f6a2
"""
EVERY_OPTION = re.sub(r"(?m)^( *)# (?![A-Z])", r"\1", starter_file())

quick = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@pytest.fixture
def read(tmp_path):
    def read(saved):
        (tmp_path / "cluster.yaml").write_bytes(saved.encode() if isinstance(saved, str) else saved)
        return load(tmp_path / "cluster.yaml")

    return read


@pytest.fixture
def problems(read):
    def problems(saved):
        with pytest.raises(ClusterFileError) as raised:
            read(saved)
        return raised.value.problems

    return problems


def with_source(source):
    return CLEAN[: CLEAN.index("content:")] + f"source: {source}\n"


SAME_FILE = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    **{name: ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(name) for name in ("utf-16-le", "utf-16-be")},
    "document markers": f"%YAML 1.1\n---\n{CLEAN}...\n",
    "a final separator": f"{CLEAN}---\n# end\n",
    "json": json.dumps(YAML(typ="safe").load(CLEAN), indent=2, ensure_ascii=False),
    "aliases": CLEAN.replace("[worker]", "&r [worker]", 1).replace("[worker], zone: a}\ne", "*r, zone: a}\ne"),
    "a merge key": CLEAN.replace("{name: w1", "&w {name: w1").replace(
        "22, roles: [worker], zone: a", "22, <<: [*w, {zone: b}]"
    ),
    "standard tags": CLEAN.replace("prod", "!!str prod"),
}


@pytest.mark.parametrize("saved", SAME_FILE.values(), ids=SAME_FILE)
def test_another_way_of_saving_gives_the_same_spec(read, saved):
    assert read(saved) == read(CLEAN)


def nested_aliases(first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


UNREADABLE = {
    "empty": ("", 1, "empty"),
    "only comments": ("# soon\n---\n", 1, "empty"),
    "a list": ("- a\n", 1, "contains a list"),
    "duplicate key": (CLEAN + "name: test\n", 16, "already on line 3"),
    "second document": (CLEAN + "---\n" + CLEAN, 17, "second YAML document"),
    "tab": (CLEAN.replace("  version", "\tversion"), 5, "tab"),
    "tab after the colon": (CLEAN.replace("name: prod", "name:\tprod"), 3, "tab"),
    "no-break indentation": (CLEAN.replace("  version", "\xa0\xa0version"), 5, "no-break"),
    "no-break after the colon": (CLEAN.replace("name: prod", "name:\xa0prod"), 3, "plain space"),
    "typographic quotes": (CLEAN.replace("prod", "\u201cprod\u201d"), 3, "DNS label"),
    "markdown fence": (f"```yaml\n{CLEAN}```\n", 1, "not YAML"),
    "latin-1": (CLEAN.encode("latin-1", "ignore"), 14, "UTF-8"),
    "utf-16 without a mark": (CLEAN.encode("utf-16-be", "ignore")[:200], 1, "UTF-8"),
    "utf-32": (CLEAN.encode("utf-32"), 1, "UTF-8"),
    "nul in utf-16": (CLEAN.replace("w2", "w\0").encode("utf-16"), 9, "NUL"),
    "surrogate escapes": (CLEAN + 'ssh: {identityFile: "\\ud83d\\udea2"}', 16, "the character itself"),
    "nul": (CLEAN.replace("prod", "pr\0d"), 3, "NUL"),
    "open quote": (CLEAN.replace("prod", "'prod"), 3, "never closed"),
    "open bracket": (CLEAN.replace("etcd]", "etcd"), 7, "not closed"),
    "no colon": (CLEAN.replace("name: prod", "name prod"), 3, "colon"),
    "indentation": (CLEAN.replace("  - {name: w1", " - {name: w1"), 8, "Indent"),
    "windows path": (CLEAN + 'ssh: {identityFile: "C:\\keys"}', 16, "backslash"),
    "character code": (CLEAN + 'ssh: {user: "\\UFFFFFFFF"}', 16, "not valid YAML"),
    "template": (CLEAN.replace("prod", "{{ name }}"), 3, "template"),
    "tag": (CLEAN.replace("prod", "!vault prod"), 3, "tags"),
    "alias without anchor": (CLEAN.replace("prod", "*prod"), 3, "no anchor"),
    "alias inside its anchor": (CLEAN + "ssh: &s {user: *s}", 16, "no anchor"),
    "merged text": (CLEAN + "ssh: {<<: x}", 16, "Only mappings"),
    "too large": (CLEAN + "#" * 10 * 2**20, 1, "10 MB"),
    "too deep": (CLEAN + "ssh: " + "[" * 100, 16, "32 levels"),
    "too deep by alias": (f"a: &a {'[' * 20}{']' * 20}\nb: {'[' * 20}*a{']' * 20}", 2, "32 levels"),
    "too many values": (nested_aliases("x"), 7, "aliases expanded"),
    "too much text": (nested_aliases("x" * 2000), 5, "aliases expanded"),
    "too many hosts": ("hosts:\n" + "-\n" * 10_001, 10_002, "10,000 hosts"),
}


@pytest.mark.parametrize(("saved", "line", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_slip_in_the_yaml_is_named_with_its_line(problems, saved, line, words):
    (problem,) = problems(saved)
    assert problem.line == line
    assert words in f"{problem.message} {problem.remedy}"


def test_all_mistakes_come_at_once_in_the_order_of_their_lines(problems, tmp_path):
    text = with_source("nowhere").replace("1.34.3", "1.30").replace("kind: Cluster", "knd: Cluster")
    text = text.replace("w2, address: 10.0.0.22", "W2, address: 10.0.0.21") + "name: again\n"
    found = problems(text + "endpoint:\n  port: 2379\n")
    assert {problem.file for problem in found} == {str(tmp_path / "cluster.yaml")}
    assert [(problem.line, problem.field) for problem in found] == [
        (2, "knd"),
        (5, "kubernetes.version"),
        (9, "hosts[2].name"),
        (9, "hosts[2].address"),
        (13, "etcd.files[0].source"),
        (14, "name"),
        (15, "endpoint.address"),
        (16, "endpoint.port"),
    ]


@pytest.mark.parametrize(
    "section",
    [
        'env: {A: "hunter2\\n"}',
        "env: {A=hunter2}",
        "env: {A: x,hunter2}",
        "env: [A=hunter2]",
        "env: {A: *hunter2}",
        "env: {A: !hunter2 }",
        "env: {A: @hunter2}",
        "env: {A: 'hunter2}",
        "env: {A: {hunter2: 1, hunter2: 2}}",
        "files: [{path: /a, content: x,hunter2}]",
        "files: [{path: /a, content: {hunter2: 1, hunter2: 2}}]",
        "files: [{path: /a, content: hunter2}, {path: /a, content: hunter22}]",
    ],
)
def test_no_message_repeats_a_secret(problems, section):
    assert "hunter2" not in str(problems(f"{CLEAN[: CLEAN.index('etcd:')]}etcd:\n  {section}\n"))


@pytest.mark.parametrize("name", ["missing.yaml", ".", "a\0b"])
def test_a_file_that_cannot_be_opened_is_bad_input(tmp_path, name):
    with pytest.raises(InputError) as raised:
        load(tmp_path / name)
    assert raised.value.remedy


def test_paths_start_at_the_cluster_file_and_a_source_becomes_content(tmp_path, monkeypatch):
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "motto").write_bytes("schön\r\n".encode())
    text = with_source("motto").replace("zone: a", "ssh: {identityFile: ~/id}", 1)
    (folder / "cluster.yaml").write_text(text + "ssh: {identityFile: keys/id}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/ops")
    spec = load(Path("site/cluster.yaml"))
    assert spec.etcd.files[0].content == "schön\r\n"
    assert spec.etcd.files[0].model_fields_set == {"path", "content"}
    assert spec.ssh.identity_file == str(folder / "keys/id")
    assert spec.hosts[1].ssh.identity_file == "/home/ops/id"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"\xff"), "not UTF-8"),
        (lambda path: path.write_bytes(b"a\0"), "not UTF-8"),
        (lambda path: path.write_bytes(b"a" * (10 * 2**20 + 1)), "10 MB"),
    ],
)
def test_a_source_that_is_not_a_text_file_is_a_problem_on_its_line(problems, tmp_path, make, words):
    make(tmp_path / "motto")
    (problem,) = problems(with_source("motto"))
    assert (problem.line, problem.field) == (13, "etcd.files[0].source")
    assert words in problem.message


@pytest.mark.parametrize("name", ["prod", "null", "no", "1e3", "007"])
def test_the_starter_file_loads_and_means_the_same_to_other_yaml_readers(read, name):
    spec = read(starter_file(name))
    assert spec.name == YAML(typ="safe").load(starter_file(name))["name"] == name
    assert all(str(host.address).startswith("192.0.2.") for host in spec.hosts)


def test_the_starter_file_refuses_a_bad_name():
    with pytest.raises(InputError, match="DNS label"):
        starter_file("My cluster")


def test_the_starter_files_options_are_valid_when_uncommented(read):
    spec = read(EVERY_OPTION)
    assert {"ssh", "network", "etcd", "backup", "upgrade", "pki"} <= spec.model_fields_set
    assert spec.kubernetes.api_server.files
    assert spec.hosts[-1].taints
    jsonschema.validate(YAML(typ="safe").load(EVERY_OPTION), json_schema())


PIECES = st.sampled_from([*"\n\t :-,[]{}&*!|>'\"#%?\\~\0\x85", "<<: ", "&a ", "*a", "---\n", "\n  ", "0"])
ANY_TEXT = st.text(st.characters(), max_size=8)
ANY_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ANY_TEXT, inner, max_size=2),
    max_leaves=3,
)


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.fixture(scope="module")
def every_field():
    return ClusterSpec.model_validate(YAML(typ="safe").load(EVERY_OPTION)).model_dump_json()


@quick
@given(saved=st.binary(max_size=40) | st.lists(PIECES, max_size=12).map("".join))
def test_noise_raises_nothing_but_an_input_error(read, saved):
    with pytest.raises(InputError):
        read(saved)


@quick
@given(edits=st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 3), PIECES), max_size=3))
def test_a_mistyped_file_raises_nothing_but_an_input_error(read, edits):
    text = CLEAN
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    with contextlib.suppress(InputError):
        read(text)


@quick
@given(data=st.data(), value=ANY_VALUE)
def test_any_value_in_any_field_is_refused_or_can_be_recorded(read, every_field, data, value):
    written = json.loads(every_field)
    places = list(slots(written))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = value
    with contextlib.suppress(InputError):
        spec = read(json.dumps(written))
        assert ClusterSpec.model_validate_json(spec.model_dump_json()) == spec
