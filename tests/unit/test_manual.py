"""The manual's links lead somewhere, its examples are accepted, and its reference is that of the code."""

import re
import shlex
import subprocess
import sys

import pytest
import typer
from ruamel.yaml import YAML

import keelwright
from keelwright.cli import app
from keelwright.cli.output.plan_text import plan_text
from keelwright.config import load
from keelwright.model.state.record import Trust
from scripts import reference
from tests.simulation.reviews import first_report
from tests.simulation.scenarios import Operation
from tests.unit import samples
from tests.unit.test_config_fields import RECIPIENT

README = reference.DOCS.parent / "README.md"
INDEX = reference.DOCS / "README.md"
SCRIPTING = reference.DOCS / "reference/scripting.md"
PAGES = [README, *sorted(reference.DOCS.rglob("*.md"))]
COMMANDS = dict(reference.commands())
OWN_OPTIONS = {spelling for each in typer.main.get_command(app).params for spelling in each.opts}
FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


def blocks(page, *languages):
    return [text for language, text in FENCED.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCED.sub("", page.read_text())


def found_in_pages(find):
    return [pytest.param(each, id=page.name) for page in PAGES for each in find(page)]


def command_in(words):
    """The command's name, and the words after it."""
    name = next((name for name in COMMANDS if name.split() == words[: len(name.split())]), None)
    return name, words[len((name or "").split()) :]


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_reference_is_up_to_date(page):
    assert page.read_text() == reference.PAGES[page](), "Run `python -m scripts.reference`."


def test_links_lead_to_files_and_headings_and_the_index_to_every_page():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", prose(page))
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    links = [
        (page, (page.parent / (file or page.name)).resolve(), anchor)
        for page in (*PAGES, README.with_name("CHANGELOG.md"))
        for file, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    ]
    broken = [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))]
    assert broken == []
    indexed = {target for page, target, _ in links if page == INDEX}
    assert {page.resolve() for page in PAGES if page not in (README, INDEX)} - indexed == set()


def command_lines(page):
    """Includes a command that is the argument of another, as after `witness --`."""
    pattern = r"(?m)(?<![\w/.-])keelwright (?=(.*?)(?:$|&&| #|[;|>)]))"
    return [line for block in blocks(page, "", "sh", "console") for line in re.findall(pattern, block)]


@pytest.mark.parametrize("line", found_in_pages(command_lines))
def test_a_command_line_parses(line):
    name, rest = command_in(shlex.split(line))
    assert name, line
    COMMANDS[name].make_context(name, rest)


def test_commands_and_options_that_the_prose_names_exist():
    wrong = []
    for page in PAGES:
        for span in re.findall(r"`([^`]+)`", prose(page)):
            words = span.partition(" -- ")[0].removeprefix("keelwright ").split()
            name, rest = command_in(words)
            if name:
                parameters = COMMANDS[name].get_params(typer.Context(COMMANDS[name]))
                known = {spelling for each in parameters for spelling in each.opts}
                wrong += [(page.name, span)] * bool(set(re.findall(r"--[a-z-]+", " ".join(rest))) - known)
            elif span.startswith("keelwright ") and words[0] not in ("--help", *OWN_OPTIONS):
                wrong.append((page.name, span))
    assert wrong == []


@pytest.mark.parametrize("example", found_in_pages(lambda page: blocks(page, "yaml")))
def test_a_yaml_example_loads_as_part_of_a_cluster_file(example, tmp_path, monkeypatch):
    pair = samples.keys().authorities[Trust.ETCD]
    values = {"ETCD_CLIENT_KEY": pair.private, "PROXY_CA": pair.public, "COMPANY_PROXY": "http://proxy.example:3128"}
    for name in re.findall(r"{env: (\w+)}", example):
        monkeypatch.setenv(name, values.get(name, "secret"))
    files = dict.fromkeys(re.findall(r"{file: (.*?)}", example), "secret")
    files |= dict.fromkeys(re.findall(r"[\w/-]+\.(?:pem|crt)", example), pair.public)
    pod = "{apiVersion: v1, kind: Pod, metadata: {name: agent}, spec: {containers: [{name: a, image: a}]}}"
    for name, text in (files | dict.fromkeys(("pods/node-agent.yaml", "cluster-files/kube-vip.json"), pod)).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    sections = YAML(typ="safe").load(example).keys()
    whole = blocks(reference.DOCS / "reference/cluster-file.md", "yaml")[0]
    rest = re.sub(rf"(?m)^({'|'.join(sections)}):.*\n( .*\n)*", "", whole)
    (tmp_path / "cluster.yaml").write_text(rest + example.replace("age1...", RECIPIENT).replace("…", "0" * 64))
    spec = load(tmp_path / "cluster.yaml")
    assert {type(spec).model_fields[name].alias for name in spec.model_fields_set} >= sections


def test_the_readme_shows_the_real_plan_for_its_new_line(tmp_path):
    def loaded(text):
        (tmp_path / "cluster.yaml").write_text(text)
        return load(tmp_path / "cluster.yaml")

    (example,) = blocks(README, "yaml")
    before, after = loaded(re.sub(r"(?m)^.*# new\n", "", example)), loaded(example)
    report = first_report(Operation("the edit in the README", before, after))
    assert blocks(README, "console") == [f"$ keelwright plan\n{plan_text(report)}\n"]


def test_the_python_page_names_the_whole_api():
    page = SCRIPTING.read_text()
    names = [*keelwright.__all__, *(name for name in vars(keelwright.Cluster) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"[`.]{name}[`.(]", page)] == []


def test_the_python_example_reports_a_wrong_file(tmp_path):
    """The tutorial's test runs it against a cluster."""
    (example,) = blocks(SCRIPTING, "python")
    (tmp_path / "cluster.yaml").write_text("kind: Cluster\n")
    done = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("cluster.yaml:1:")
