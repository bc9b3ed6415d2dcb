"""Ways between releases, their preconditions, and the flags that differ."""

from itertools import pairwise

import pytest

from keelwright.model.catalog import version_rules as flags
from keelwright.model.catalog import version_rules as rules
from keelwright.model.catalog.releases import PACKAGED_ETCD
from keelwright.model.catalog.version_rules import removed_apis_in_use
from keelwright.model.catalog.versions import ETCD_SERIES, KUBERNETES_SERIES, Version
from keelwright.model.services import API_SERVER, SCHEDULER


def verdicts(problems):
    assert all(each.message and each.remedy for each in problems)
    return [each.severity for each in problems]


@pytest.mark.parametrize(
    ("current", "target", "path"),
    [
        ("1.31.4", "1.34.0", ("1.32.3", "1.33.4", "1.34.0")),
        ("1.33.2", "1.34.3", ("1.34.3",)),
        ("1.34.0", "1.34.3", ("1.34.3",)),
        ("1.34.3", "1.34.3", ("1.34.3",)),
        ("1.34.3", "1.32.3", ("1.32.3",)),
    ],
)
def test_the_way_between_kubernetes_releases(current, target, path):
    assert rules.kubernetes_path(current, target) == path


@pytest.mark.parametrize("source", ["packages", "upstream"])
def test_no_minor_is_skipped(source):
    path = rules.kubernetes_path("1.31.0", Version(*max(KUBERNETES_SERIES), 0), source)
    assert [Version.parse(each).series for each in path] == list(KUBERNETES_SERIES)[1:]


@pytest.mark.parametrize(
    ("current", "path"),
    [
        ("3.4.23", ("3.5.16",)),
        ("3.4.23", ("3.5.33", "3.6.14")),
        ("3.5.31", ("3.5.33", "3.6.14")),
        ("3.5.32", ("3.6.14",)),
        ("3.5.16", ("3.5.21",)),
        ("3.6.10", ("3.6.14", "3.7.1")),
        ("3.6.11", ("3.7.1",)),
    ],
)
def test_no_hop_on_the_way_between_etcd_releases_is_refused(current, path):
    assert rules.etcd_path(current, path[-1]) == path
    for before, after in pairwise((current, *path)):
        assert "refuse" not in verdicts(rules.etcd_upgrade_problems([before], after))


@pytest.mark.parametrize("series", KUBERNETES_SERIES)
def test_the_default_etcd_is_sound_upstream_and_only_warns_in_packages(series):
    kubernetes = Version(*series, 0)
    upstream, packaged = (rules.default_etcd(kubernetes, source) for source in ("upstream", "packages"))
    assert rules.etcd_problems(upstream) + rules.pairing_problems(kubernetes, upstream) == ()
    assert packaged in PACKAGED_ETCD
    assert verdicts(rules.etcd_problems(packaged) + rules.pairing_problems(kubernetes, packaged)) == ["warn"]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ("3.3.27 3.4.21 3.5.0 3.5.2 3.5.5 3.6.3 4.0.0", ["refuse"]),
        ("3.4.22 3.4.23 3.4.37 3.5.6 3.5.16 3.5.30 3.6.4 3.6.11 3.99.0", ["warn"]),
        ("3.4.38 3.5.31 3.6.12 " + " ".join(row.recommended for row in ETCD_SERIES.values()), []),
    ],
)
def test_known_flaws_of_etcd(versions, expected):
    for version in versions.split():
        assert verdicts(rules.etcd_problems(version)) == expected, version


@pytest.mark.parametrize(
    ("running", "target", "severity", "words"),
    [
        (["3.5.33", "3.5.19"], "3.6.14", "refuse", "3.5.32 or later"),
        (["3.6.14", "3.5.31"], "3.6.14", "refuse", "runs 3.5.31"),
        (["3.6.14", "3.6.10"], "3.7.1", "refuse", "3.6.11 or later"),
        (["3.98.1"], "3.100.0", "refuse", "a release of 3.99 first"),
        (["3.4.45"], "3.6.14", "refuse", "to 3.5.33 first"),
        (["3.5.16", "3.5.16"], "3.4.23", "refuse", "backup"),
        (["3.5.32", "3.5.33"], "3.6.14", "warn", "check v2store"),
    ],
)
def test_the_preconditions_of_an_etcd_upgrade(running, target, severity, words):
    (failed_precondition,) = rules.etcd_upgrade_problems(running, target)
    assert failed_precondition.severity == severity
    assert words in f"{failed_precondition.message} {failed_precondition.remedy}"


def test_etcd_can_go_either_way_while_one_member_is_old():
    for target in ("3.4.23", "3.5.16"):
        assert rules.etcd_upgrade_problems(["3.5.16", "3.5.16", "3.4.23"], target) == ()


@pytest.mark.parametrize(("etcd", "count"), [("3.4.23", 2), ("3.4.31", 1), ("3.5.12", 1), ("3.5.13", 0), ("3.3.0", 1)])
def test_a_pairing_only_warns(etcd, count):
    assert verdicts(rules.pairing_problems("1.34.3", etcd)) == ["warn"] * count


@pytest.mark.parametrize(
    ("kubernetes", "containerd", "cgroup", "expected"),
    [
        ("1.33.4", "1.7.24", 1, []),
        ("1.34.3", "containerd://1.7.24~ds1", 1, ["warn"]),
        ("1.34.3", "v2.1.2", 2, ["warn"]),
        ("1.34.3", "2.4.0", 2, []),
        ("1.35.0", "2.0.9", 2, ["warn"]),
        ("1.35.0", None, 1, ["refuse"]),
        ("1.36.0", "1.7.30", 1, ["refuse", "warn"]),
        ("1.36.0", "unknown", 2, []),
    ],
)
def test_the_preconditions_of_a_node(kubernetes, containerd, cgroup, expected):
    assert verdicts(rules.node_problems(kubernetes, containerd, cgroup)) == expected
    assert "refuse" not in verdicts(rules.node_problems(kubernetes, containerd, cgroup, allows_cgroup_v1=True))


def test_which_releases_bump_the_revision():
    assert all(map(rules.can_bump_revision, ("3.5.10", "3.6.0", "3.7.0")))
    assert not any(map(rules.can_bump_revision, ("3.3.27", "3.4.38", "3.5.9")))


def test_gates_follow_the_emulated_version():
    gate, emulation = {"feature-gates": "AnonymousAuthConfigurableEndpoints=true"}, {"emulated-version": "1.31"}
    assert flags.kubernetes_version_flags(API_SERVER, "1.31.4") == gate
    assert flags.kubernetes_version_flags(API_SERVER, "1.32.3", "1.31.4") == gate | emulation
    assert flags.kubernetes_version_flags(SCHEDULER, "1.32.3", "1.31.4") == emulation
    assert flags.kubernetes_version_flags(API_SERVER, "1.32.3", "1.32.2") == {}
    assert [flags.authentication_config_version(each) for each in ("1.33.4", "1.34.0")] == ["v1beta1", "v1"]


def test_etcd_3_6_gets_no_deprecated_flag_and_old_releases_no_livez():
    assert flags.etcd_version_flags("3.6.14").keys() == {"feature-gates", "watch-progress-notify-interval"}
    versions = ("3.4.28", "3.4.29", "3.5.10", "3.5.11", "3.6.0")
    assert [each for each in versions if flags.etcd_liveness_path(each) == "/livez"] == ["3.4.29", "3.5.11", "3.6.0"]


def sample(group, version, resource, release, subresource="", value=1):
    labels = f'group="{group}",removed_release="{release}",resource="{resource}",subresource="{subresource}"'
    return f'apiserver_requested_deprecated_apis{{{labels},version="{version}"}} {value}\n'


def test_the_removed_apis_that_are_in_use():
    metrics = "".join(
        [
            "# TYPE apiserver_requested_deprecated_apis gauge\n",
            sample("", "v1", "endpoints", ""),
            sample("a.io", "v1beta1", "gone", "1.34"),
            sample("a.io", "v1beta1", "gone", "1.34", subresource="status"),
            sample("a.io", "v1beta1", "unused", "1.34", value=0),
            sample("a.io", "v1beta1", "later", "1.100"),
            sample("resource.k8s.io", "v1alpha3", "deviceclasses", "1.37"),
            sample("a.io", "v1beta1", "counted", "1.34").replace("requested_deprecated_apis", "request_total"),
        ]
    )
    in_use = removed_apis_in_use(metrics, "1.34.3")
    assert list(map(str, in_use)) == ["gone in a.io/v1beta1", "deviceclasses in resource.k8s.io/v1alpha3"]
    assert removed_apis_in_use(metrics, "1.33.4") == ()
