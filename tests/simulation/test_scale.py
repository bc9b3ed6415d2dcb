"""Planning takes work in proportion to the hosts. The work is counted in calls of functions."""

import cProfile
import pstats
from collections import Counter

import pytest

from keelwright import config
from keelwright.errors import ClusterFileError
from keelwright.plan import worker_files
from tests.simulation import large_clusters

FEW, MANY = 6, 18


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "cluster.yaml").write_text(text)
        return config.load(tmp_path / "cluster.yaml")

    return loaded


def planning(load, hosts):
    """The plans of a creation, of nothing and of an upgrade, and how often each of our functions ran for them."""
    with cProfile.Profile() as profile:
        old, new = (load(large_clusters.cluster_file(hosts, version)) for version in ("1.33.4", "1.34.3"))
        blank = large_clusters.blank(old)
        running = large_clusters.founded(blank, creation := large_clusters.planned(old, blank, "first"))
        plans = creation, large_clusters.planned(old, running, "second"), large_clusters.planned(new, running, "third")
    stats = pstats.Stats(profile).stats
    return plans, {place: each[1] for place, each in stats.items() if "/keelwright/" in place[0]}


def test_each_further_worker_takes_the_same_steps_and_the_same_work(load):
    # What is rendered once in a process would otherwise count for the first size alone.
    planning(load, FEW - 1)
    sizes = (FEW, (FEW + MANY) // 2, MANY)
    plans, calls = zip(*(planning(load, hosts) for hosts in sizes), strict=True)
    for creation, nothing, upgrade in plans:
        assert not nothing.steps
        assert len(creation.rounds) == len(plans[0][0].rounds) and len(upgrade.rounds) == len(plans[0][2].rounds)
    of_workers = {
        (kind, count)
        for each in plans
        for kind in (0, 2)
        for host, count in Counter(step.host for step in each[kind].steps).items()
        if host and host.startswith("w")
    }
    assert len(of_workers) == 2
    few, some, many = map(Counter, calls)
    assert {place for place in many if many[place] - some[place] > 1.1 * max(some[place] - few[place], 20)} == set()


def test_a_forecast_is_the_same_if_every_stage_is_rendered_afresh(load, monkeypatch):
    old, new = (load(large_clusters.cluster_file(4, version)) for version in ("1.32.4", "1.34.3"))
    running = large_clusters.founded(blank := large_clusters.blank(old), large_clusters.planned(old, blank, "first"))
    sparing = large_clusters.planned(new, running, "second")
    assert [step.title for step in sparing.steps].count("w3: restart kubelet") == 2
    monkeypatch.setattr(worker_files, "as_workers_see_it", lambda record: record)
    assert large_clusters.planned(new, running, "second") == sparing


def test_the_default_range_for_pods_is_said_to_be_too_small(load):
    with pytest.raises(ClusterFileError) as raised:
        load(large_clusters.cluster_file(257).replace("network: {pods: 10.0.0.0/11}\n", ""))
    (problem,) = raised.value.problems
    assert "room for 256 of 257" in problem.message and "network.pods" in problem.remedy
