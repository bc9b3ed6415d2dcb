"""Several cluster files: how they merge, where their mistakes are told, and how the result is printed."""

import asyncio
import json
import random
import re
from ipaddress import IPv4Address
from pathlib import Path

import pytest
from typer.testing import CliRunner

from keelwright import Cluster, ClusterFileError, InputError, config
from keelwright.cli import app
from keelwright.config.finding import are_separate_clusters, clusters_named
from keelwright.config.printing import printed
from keelwright.verify import UserChecks
from tests.unit import samples
from tests.unit.cluster_files import split, whole, with_lines

BASE = """\
apiVersion: keelwright/v1
kind: Cluster
name: base
kubernetes:
  version: 1.34.3
  apiServer:
    extraArgs: {event-ttl: 2h, v: 2}
    files: [{path: /etc/motto, content: old, mode: "0644"}]
endpoint: {address: 10.0.0.10, interface: eth0}
containerd: system
packages: [jq, curl]
pools:
  - {name: gpu, labels: {gpu: a100, rack: r1}}
hosts:
  - {name: cp1, address: 10.0.0.11, roles: [control-plane, etcd]}
  - {name: w1, address: 10.0.0.21, roles: [worker], pool: gpu}
  - {name: "n[01-10]", address: 10.0.0.101, roles: [worker]}
registries:
  - {name: docker.io, username: me, password: {env: HOME}}
addons:
  - name: apps
    items:
      - {preset: metrics-server, name: metrics}
      - {name: shop, chart: {repository: "https://charts.example", name: shop, version: 1.0.0}, values: {a: {b: 1}}}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**texts):
    for name, text in texts.items():
        Path(f"{name}.yaml").write_text(text)
    return [Path(f"{name}.yaml") for name in texts]


def merged(overlay, base=BASE):
    return config.load(*write(base=base, prod=overlay))


def problems(*paths):
    with pytest.raises(ClusterFileError) as raised:
        config.load(*paths)
    return raised.value.problems


def keelwright(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def names(entries):
    return [each.name for each in entries]


def flags(spec):
    return spec.kubernetes.api_server.extra_args


API = "kubernetes: {apiServer: %s}"
RULES = {
    "a value": ("name: prod", lambda s: s.name, "prod"),
    "a mapping": (API % "{extraArgs: {v: 4}}", flags, {"event-ttl": ("2h",), "v": ("4",)}),
    "a flag's other spelling": (API % "{extraArgs: {--v: 4}}", flags, {"event-ttl": ("2h",), "v": ("4",)}),
    "null": (API % "{extraArgs: {v: null}}", flags, {"event-ttl": ("2h",)}),
    "null for a default": (API % "{extraArgs: {$patch: replace, v: null}}", flags, {"v": None}),
    "null for a list": ("addons: null", lambda s: s.addons, ()),
    "a heading alone": ("addons:\n#  - name: x\nkubernetes:\n", lambda s: names(s.addons), ["apps"]),
    "a plain list": ("packages: [vim]", lambda s: s.packages, ("vim",)),
    "a host": ("hosts: [{name: w1, zone: b}]", lambda s: (s.hosts[1].zone, s.hosts[1].pool), ("b", "gpu")),
    "a deleted host": ("hosts: [{name: w1, $patch: delete}]", lambda s: names(s.hosts)[:2], ["cp1", "n01"]),
    "all hosts": (
        "hosts: [{$patch: replace}, {name: a, address: 10.0.0.5, roles: [control-plane, etcd]}]",
        lambda s: names(s.hosts),
        ["a"],
    ),
    "a host of a range": (
        "hosts: [{name: n03, zone: b}, {name: 'n[04-10]', $patch: delete}]",
        lambda s: [(each.name, str(each.address), each.zone) for each in s.hosts[3:]],
        [("n02", "10.0.0.102", None), ("n03", "10.0.0.103", "b")],
    ),
    "a pool": (
        "pools: [{name: gpu, labels: {rack: r2}}]",
        lambda s: s.pools[0].labels,
        {"gpu": "a100", "rack": "r2"},
    ),
    "an add-on": (
        "addons: [{name: apps, items: [{name: shop, chart: {version: 2.0.0}, values: {a: {c: x}}}]}]",
        lambda s: (str((shop := s.addons[0].items[1]).chart), shop.values),
        ("https://charts.example/shop 2.0.0", {"a": {"b": 1, "c": "x"}}),
    ),
    "a preset": (
        "addons: [{name: apps, items: [{preset: metrics-server, enabled: false}]}]",
        lambda s: [(each.name, each.enabled) for each in s.addons[0].items],
        [("metrics", False), ("shop", True)],
    ),
    "another type in free settings": (
        "addons: [{name: apps, items: [{name: shop, values: {a: [1]}}]}]",
        lambda s: s.addons[0].items[1].values,
        {"a": [1]},
    ),
    "a credential": (
        "registries: [{name: docker.io, password: {file: word}}]",
        lambda s: (s.registries[0].username, s.registries[0].password),
        ("me", "new"),
    ),
    "a source for a content": (
        API % "{files: [{path: /etc/motto, source: word}]}",
        lambda s: [(each.content, each.mode) for each in s.kubernetes.api_server.files],
        [("new", "0644")],
    ),
    "a short form": ("containerd: {runtimes: {kata: {}}}", lambda s: s.containerd.is_system, True),
    "an anchor": (
        "hosts: [{name: w1, labels: &l {a: b}}, {name: cp1, labels: *l}]",
        lambda s: [each.labels for each in s.hosts[:2]],
        [{"a": "b"}] * 2,
    ),
}


@pytest.mark.parametrize(("overlay", "read", "expected"), RULES.values(), ids=RULES)
def test_a_later_file_changes(overlay, read, expected):
    Path("word").write_text("new")
    assert read(merged(overlay)) == expected


@pytest.mark.parametrize("overlay", ["", "# soon\n---\n", "{}", "hosts: []", BASE])
def test_an_overlay_that_says_nothing_new_changes_nothing(overlay):
    assert merged(overlay) == config.load(Path("base.yaml"))


def test_a_file_may_be_repeated_unless_it_would_undo_another():
    base, prod = write(base=BASE, prod="hosts: [{name: w1, $patch: delete}]")
    assert config.from_files(base, prod, prod.absolute()).files == (base, prod)
    with pytest.raises(InputError, match="named twice"):
        config.load(base, prod, base)


MISTAKES = {
    "a bad value": ("\nhosts:\n- name: w1\n  zone: a b", "prod.yaml:4: hosts[0].zone: "),
    "a misspelt name": ("hosts:\n- {name: w11, zone: a}", "prod.yaml:2: hosts[0].address: ", "`roles`", "meant `w1`"),
    "no name": ("hosts:\n- {zone: a}", "prod.yaml:2: hosts[0].name: "),
    "a misspelt add-on": ("addons: [{name: apps, items: [{name: shopp}]}]", "prod.yaml:1: ", "meant `shop`"),
    "nothing to delete": ("hosts:\n- {name: w11, $patch: delete}", "prod.yaml:2: hosts[0].name: ", "`w1`"),
    "too long a range": ("hosts:\n- {name: 'n[09-25]', $patch: delete}", "prod.yaml:2: hosts[0].name: "),
    "an unknown patch": ("hosts:\n- {name: w1, $patch: remove}", "prod.yaml:2: ", "$patch: delete"),
    "a name twice": ("hosts:\n- {name: w1}\n- {name: w1, zone: a}", "prod.yaml:3: hosts[1].name: ", "prod.yaml:2"),
    "a mapping for a list": ("hosts: {w1: {zone: a}}", "prod.yaml:1: hosts: Expected a list", "base.yaml:14"),
    "a value for a mapping": ("kubernetes: 1.34.3", "prod.yaml:1: kubernetes: Expected a mapping"),
    "a required field": ("kubernetes:\n  version: null", "prod.yaml:2: kubernetes.version: This field is required"),
    "another group": ("addons: [{name: late, items: [{name: shop}]}]", "prod.yaml:1: ", "in the group apps"),
    "the base's anchor": ("ssh: *a", "prod.yaml:1: ", "only within its own file"),
    "a later host's address": (
        "hosts:\n- {name: cp1, address: 10.0.0.21}",
        "prod.yaml:2: hosts[0].address: This conflicts with hosts[1].address at base.yaml:16",
    ),
    "the VIP": ("hosts:\n- {name: w1, address: 10.0.0.10}", "prod.yaml:2: ", "endpoint.address at base.yaml:9"),
    "a field of the base": ("endpoint: {mode: external}", "prod.yaml:1: endpoint.mode: ", "endpoint.interface"),
    "a pool in use": ("pools:\n- {name: gpu, $patch: delete}", "prod.yaml:2: pools[0]: ", "base.yaml:16"),
    "a range": ("hosts:\n- {name: 'n[02-09]', zone: a b}", "prod.yaml:2: hosts[0].zone: "),
    "another cluster": (BASE.replace("name: base", "name: prod"), "prod.yaml:3: name: ", "two clusters"),
    "a namesake": (BASE.replace("cp1", "a").replace("w1", "b").replace("n[", "c["), "prod.yaml:3: ", "no host in"),
}


@pytest.mark.parametrize("case", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_an_overlay_is_told_once_and_there(case):
    overlay, beginning, *words = case
    (problem,) = map(str, problems(*write(base=BASE, prod=overlay)))
    assert problem.startswith(beginning) and all(each in problem for each in words), problem


def test_the_overlays_of_two_clusters_are_not_merged():
    overlay = "name: %s\nhosts: [{name: %s, address: 10.0.0.%d, roles: [worker]}]"
    base, staging, prod = write(base=BASE, staging=overlay % ("staging", "s", 51), prod=overlay % ("prod", "p", 52))
    assert config.load(base, prod).name == "prod"
    assert [(each.file, "two clusters" in each.message) for each in problems(base, staging, prod)] == [
        ("prod.yaml", True)
    ]


def test_an_overlay_alone_or_first_is_one_mistake():
    base, prod = write(base=BASE, prod="name: prod\nhosts: [{name: w1, zone: a}]")
    (problem,) = problems(prod)
    assert "-f base.yaml -f prod.yaml" in problem.remedy
    prod.write_text("hosts: [{name: w1, $patch: delete}]")
    (problem,) = problems(prod, base)
    assert (problem.file, "base first" in problem.remedy) == ("prod.yaml", True)


def test_an_empty_file_is_named_if_the_others_are_not_enough():
    (problem,) = problems(*write(base=BASE.replace("name: base", ""), prod=""))
    assert (problem.file, problem.message) == ("prod.yaml", "The file is empty, and no other gives `name`.")


def test_a_slip_in_the_yaml_of_each_file_is_told_in_their_order():
    found = problems(*write(z=BASE + "ssh: [", a="\tname: x"))
    assert [(each.file, each.line) for each in found] == [("z.yaml", 25), ("a.yaml", 1)]


def workers(count, fields):
    entries = (f"- {{name: x{n}, address: 10.0.1.{n + 1}, roles: [worker], {fields(n)}}}\n" for n in range(count))
    return "hosts:\n" + "".join(entries)


ONE_MISTAKE = {
    "a pool's value": workers(50, lambda n: "pool: gpu") + "pools: [{name: gpu, sysctls: {net.ipv4.ip_forward: 0}}]",
    "an anchor's": workers(50, lambda n: "labels: *l" if n else "labels: &l {a: b c}"),
    "an anchor's, twice": workers(2, lambda n: "labels: *l" if n else "labels: &l {a: b c}"),
    "a pasted typo": workers(50, lambda n: "zonee: a"),
    "a missing pool": workers(50, lambda n: "pool: cpu"),
    "another word": "hosts: [{name: x, ip: 10.0.1.1, roles: [worker]}]",
    "a misspelt preset": "addons: [{name: more, items: [{presett: cilium}]}]",
}


@pytest.mark.parametrize("overlay", ONE_MISTAKE.values(), ids=ONE_MISTAKE)
def test_one_mistake_is_told_once(overlay):
    assert len(problems(*write(base=BASE, prod=overlay))) == 1


def test_the_list_of_mistakes_is_capped():
    write(base=BASE, prod=workers(50, lambda n: f"zone: a {n}"))
    result = keelwright("validate", "-f", "base.yaml", "-f", "prod.yaml", "-o", "json")
    error, lines = json.loads(result.stdout)["error"], result.stderr.splitlines()
    assert (result.exit_code, len(error["problems"]), error["omitted"]) == (2, 20, 30)
    assert (len(lines), "30 more" in lines[-1]) == (21, True)


def test_paths_and_commands_start_at_the_folder_of_their_file(tmp_path):
    for name, text in {
        "a": BASE + "ssh: {identityFile: key}\nverify: {commands: ['test -f in-a']}\n",
        "b": "hosts: [{name: cp1, ssh: {identityFile: key}}]\nupgrade: {beforeDrain: ['test -f in-b']}",
    }.items():
        Path(name).mkdir()
        Path(name, "cluster.yaml").write_text(text)
        Path(name, f"in-{name}").touch()
    loaded = config.from_files(Path("a/cluster.yaml"), Path("b/cluster.yaml"))
    spec, checks = loaded.spec, UserChecks(loaded.spec, loaded.command_folders)
    assert (spec.ssh.identity_file, spec.hosts[0].ssh.identity_file) == (f"{tmp_path}/a/key", f"{tmp_path}/b/key")
    ran = (checks.run(samples.record(), "verify"), checks.run_hooks(samples.record(), "beforeDrain", "cp1"))
    assert [check.outcome for each in ran for check in asyncio.run(each)] == ["passed", "passed"]
    assert (
        config.load(*write(printed=printed(loaded, show_secrets=True).yaml)).ssh.identity_file == spec.ssh.identity_file
    )


def write_split(cluster, seed):
    """The files, and for each value of the cluster the file, the line and the field at which it is written."""
    paths, places = [], {}
    for number, (part, origins) in enumerate(split(cluster, 3, random.Random(seed))):
        text, lines = with_lines(part)
        paths += write(**{f"part{number}": text})
        places |= {origin: (f"part{number}.yaml", lines[at]) for origin, at in origins.items()}
    return paths, places


def everything(spec):
    """With the fields that a dump leaves out, and with the entries of lists in one order."""
    by_name = {name: sorted(getattr(spec, name), key=lambda each: each.name) for name in ("hosts", "pools")}
    return spec.model_copy(update=by_name), spec.ssh.user


@pytest.mark.parametrize("seed", range(6))
def test_a_file_that_is_split_at_random_merges_to_the_whole(seed):
    paths, _ = write_split(whole(), seed)
    assert everything(config.load(*paths)) == everything(config.from_mappings([whole()], Path()).spec)


# For each module of checks, and for the model itself.
PLANTED = {
    "model": (("hosts", 3, "zone"), "a b"),
    "artifacts": (("kubernetes", "version"), "1.99.0"),
    "backup": (("backup", "to"), "/run/backups"),
    "certificates": (("pki", "ca", "key"), "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"),
    "company": (("monitoring", "port"), 2379),
    "components": (("kubernetes", "kubelet", "volumes", 0, "mountPath"), "/b"),
    "containerd": (("containerd", "dataRoot"), "/etc/data"),
    "dns": (("network", "dns", "upstreams"), ["10.96.0.10"]),
    "hosts": (("hosts", 4, "address"), "10.0.0.11"),
    "kubelet": (("kubernetes", "kubelet", "config", "maxPods"), "many"),
    "network": (("network", "services"), "10.244.0.0/20"),
    "pools": (("hosts", 4, "pool"), "cpu"),
    "presets": (("addons", 1, "items", 0, "enabled"), False),
    "provider": (("provider", "region"), "eu-west-1"),
    "aws": (("provider", "metadataHopLimit"), 2),
    "gce": (("provider", "osLogin"), True),
    "local files": (("registries", 0, "ca"), "nowhere.pem"),
}


def test_a_mistake_is_planted_for_every_module_of_checks():
    assert {path.stem for path in Path(config.__file__).with_name("checks").glob("[a-z]*.py")} <= PLANTED.keys()


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_mistake_is_told_at_its_file_and_line(kind):
    at, wrong = PLANTED[kind]
    section = cluster = whole() | {"provider": {}}
    cluster["kubernetes"]["kubelet"]["volumes"] = [{"hostPath": "/a"}]
    if kind == "certificates":
        cluster["pki"] = {"ca": {"cert": next(iter(samples.keys().authorities.values())).public}}
    for step in at[:-1]:
        section = section[step]
    section[at[-1]] = wrong
    for seed in range(2):
        paths, places = write_split(cluster, f"{kind}{seed}")
        (problem,) = problems(*paths)
        file, line = places[at]
        # A conflict is told in the later file, and names the earlier.
        is_named = problem.file > file and f"at {file}:{line}:" in problem.message
        assert (problem.file, problem.line) == (file, line) or is_named, (problem, file, line)


AWKWARD = """\
kubernetes:
  apiServer:
    files: [{path: /etc/motto, content: "kind: A\\nb: |\\n  c\\n\\n", mode: 0640}]
addons:
- name: apps
  items:
  - name: shop
    values: {n: 1.30, s: "1.30", o: 010, b: no, t: "no", e: "", z: null, "<<": [a: b, [], {}], u: "é\\u202e\\e", k: a b}
"""


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_printed_file_loads_to_the_same_cluster(form):
    paths = write(base=with_lines(whole())[0], prod=AWKWARD)
    result = keelwright("validate", "-f", "base.yaml", "-f", "prod.yaml", "--print", "--show-secrets", "-o", form)
    text = result.stdout if form == "text" else json.dumps(json.loads(result.stdout)["cluster"])
    assert (result.exit_code, result.stderr) == (0, "")
    assert everything(config.load(*write(again=text))) == everything(config.load(*paths))


SECRETS = """\
ssh: {sudoPassword: hunter01}
httpProxy: {http: "http://me:hunter02@proxy.example"}
kubernetes:
  apiServer:
    env: {ANYTHING: hunter03}
    extraArgs: {client-secret: hunter04}
    files: [{path: /etc/users.csv, content: "hunter05,admin,1"}, {path: /etc/a, content: "{kind: A, b: hunter13}"}]
verify: {commands: ["check --password hunter06", "mysql -phunter11"]}
upgrade: {beforeDrain: ["curl https://hooks.example/hunter12"]}
staticPods:
- name: a
  roles: [worker]
  content: "{kind: Pod, metadata: {name: a}, spec: {containers: [{env: [{value: hunter07}]}]}}"
addons:
- name: apps
  items:
  - name: shop
    values: {db: {password: hunter08}, extraEnv: [{name: A, value: hunter09}], args: [--token, hunter10], size: 3}
  - name: crm
    chart: {repository: "https://charts.example", name: crm, version: 1.0.0}
    values: {dsn: hunter14, ha: true}
"""


def test_secrets_are_not_printed_and_their_marks_do_not_load():
    paths = write(base=BASE, prod=SECRETS)
    words = ("validate", "-f", "base.yaml", "-f", "prod.yaml", "--print")
    text = keelwright(*words).stdout
    assert "hunter" not in text + keelwright(*words, "-o", "json").stdout
    assert "env: HOME" in text and "ha: true" in text and "event-ttl: 2h" in text
    assert {each.message for each in problems(*write(again=text))} == {"`validate --print` has hidden this value."}
    assert config.load(*write(again=keelwright(*words, "--show-secrets").stdout)) == config.load(*paths)


def test_the_manual_s_base_and_overlay_merge():
    page = Path(__file__).parents[2] / "docs/reference/cluster-file.md"
    base, prod = re.findall(r"(?s)```yml\n(.*?)```", page.read_text())
    spec = merged(prod, base)
    assert (flags(spec), [each.labels for each in spec.pools]) == (
        {"event-ttl": ("24h",)},
        [{"gpu": "a100", "rack": "r1"}],
    )


@pytest.mark.parametrize("command", ["init", "adopt --host 192.0.2.1", "drill --dry-run"])
def test_a_command_that_writes_its_file_refuses_several(command):
    result = keelwright(*command.split(), "-f", "a.yaml", "-f", "b.yaml")
    assert (result.exit_code, "-f names 2" in result.stderr, list(Path().iterdir())) == (2, True, [])


def test_a_folder_stands_for_the_cluster_files_in_it():
    Path("c/edge").mkdir(parents=True)
    others = {"c/values": "name: x\nreplicas: 1\nimage: a", "c/app": "apiVersion: v1\nkind: Pod", "c/.hidden": BASE}
    base, *_ = write(**{"c/base": BASE, "c/broken": "[", "c/edge/cluster": BASE, "c/prod": "name: prod"}, **others)
    expected = [(base, Path(f"c/{name}.yaml")) for name in ("broken", "edge/cluster", "prod")]
    assert clusters_named(["c", "c/prod.yaml"], (base,)) == expected
    assert clusters_named(["c/base.yaml,c/prod.yaml"]) == expected[-1:]


def test_whole_files_with_their_own_names_are_separate_clusters():
    base, other, overlay, broken = write(a=BASE, b=BASE.replace("name: base", "name: b"), c="name: c", d="[")
    lists = ((base, other), (base, other, broken), (base, overlay), (base, base), (base, broken))
    assert list(map(are_separate_clusters, lists)) == [True, True, False, False, False]


@pytest.mark.parametrize("make", [Cluster, Cluster.from_mapping])
def test_a_mapping_gets_the_checks_of_a_file_and_is_not_edited(make):
    mapping = whole()
    assert (make(mapping).host_names[-3:], mapping) == (("w13", "w14", "w2"), whole())
    mapping["hosts"][4]["address"] = IPv4Address("10.0.0.11")
    with pytest.raises(ClusterFileError) as raised:
        make(mapping)
    assert raised.value.message.startswith("hosts[4].address: 10.0.0.11 is already the address of host cp1.")


def test_mappings_merge_and_their_paths_start_at_the_folder(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/word").write_text("a")
    overlay = {"name": "next", "ssh": {"sudoPassword": {"file": Path("word")}}}
    assert Cluster.from_mapping(whole(), overlay, folder="d").name == "next"
    with pytest.raises(ClusterFileError, match=r"mapping 2: ssh\.sudoPassword: Cannot read"):
        Cluster.from_mapping(whole(), overlay)


def test_what_no_file_could_hold_is_refused():
    endless = whole()
    endless["hosts"].append(endless)
    for wrong, words in (
        ("cluster.yaml", "type str"),
        (endless, "contains itself"),
        (whole() | {"packages": {"jq"}}, "packages: .* type set"),
        (whole() | {"sysctls": {True: 1}}, "not a string"),
        (whole() | {"etcd": {"files": [{"path": "/a", "content": "", "mode": 0o644}]}}, "octal"),
    ):
        with pytest.raises(InputError, match=words):
            Cluster(wrong)
