"""The default of `network.policy` on clusters that are older than the field, and the controller's script."""

import os
import signal
import subprocess

import pytest

from keelwright import config, hostscripts
from keelwright.errors import ClusterFileError, RefusedError
from keelwright.model.state.record import Stage
from keelwright.model.state.snapshot import Facts, HostState, Snapshot
from keelwright.plan import safe_defaults
from keelwright.plan.checks.refusals import require_applied_file
from keelwright.plan.operations.apply import ApplyRequest, desired_record
from keelwright.plan.recording import identity_of
from keelwright.render.components.kube_router import kube_router
from keelwright.render.context import RenderContext
from tests.unit import samples

STORED = ("shop/deny-all",)


def with_network(spec, **settings):
    return spec.model_copy(update={"network": spec.network.model_copy(update=settings)})


def applied(stored, *, had=None, written=None, source="upstream", is_well=True, bundle=None):
    """The value that a cluster from before the field has after this run, and the run's warnings."""
    record = samples.record(artifacts={"source": source})
    defaults = {name: value for name, value in record.defaults.items() if name != "network.policy"}
    spec = with_network(record.spec, policy=had)
    record = record.model_copy(update={"stage": Stage.SETTLED, "defaults": defaults, "spec": spec})
    hosts = {"cp1": HostState(Facts(), identity=identity_of(record, "cp1"), files={"/a": "b"})} if is_well else {}
    file = with_network(spec, policy=written)
    file = file.model_copy(update={"artifacts": file.artifacts.model_copy(update={"bundle": bundle})})
    request = ApplyRequest(file, "run")
    desired = desired_record(
        request, safe_defaults.with_network_policy(file, Snapshot(samples.NOW, hosts), record, stored)
    )
    assert require_applied_file(request, desired) == desired
    return desired.spec.network.policy, "".join(safe_defaults.network_policy_warnings(record, desired, stored))


def test_a_cluster_without_policies_gets_what_its_source_has():
    assert applied(()) == ("enforce", "")
    assert applied((), source="packages") == applied((), bundle="old.tar") == ("reject", "")


@pytest.mark.parametrize("had", [None, "ignore"])
def test_stored_policies_begin_to_bite_only_once_the_file_says_so(had):
    with pytest.raises(RefusedError, match="shop/deny-all"):
        applied(STORED, had=had)
    policy, warning = applied(STORED, had=had, written="enforce")
    assert (policy, "shop/deny-all" in warning) == ("enforce", True)
    assert applied(STORED, had=had, written="ignore") == ("ignore", "")


def test_taking_the_consent_out_of_the_file_again_changes_nothing():
    assert applied(STORED, had="enforce") == applied(STORED, had="enforce", bundle="new.tar") == ("enforce", "")


def test_stored_policies_that_nothing_can_enforce_are_listed():
    policy, warning = applied(STORED, source="packages")
    assert (policy, "shop/deny-all" in warning) == ("reject", True)


def test_a_repair_neither_waits_for_consent_nor_goes_without():
    assert applied(STORED, is_well=False) == applied(None) == (None, "")


@pytest.mark.parametrize("rest", ["artifacts: {source: packages}\nnetwork: {", "network: {cni: none, "])
def test_a_file_cannot_ask_for_what_nothing_would_enforce(tmp_path, rest):
    head = "apiVersion: keelwright/v1\nkind: Cluster\nname: a\nkubernetes: {version: 1.34.3}\n"
    hosts = "hosts: [{name: cp1, address: 192.0.2.11, roles: [control-plane, etcd]}]\n"
    (tmp_path / "cluster.yaml").write_text(f"{head}{hosts}{rest}policy: enforce}}\n")
    with pytest.raises(ClusterFileError) as caught:
        config.load(tmp_path / "cluster.yaml")
    assert [problem.field for problem in caught.value.problems] == ["network.policy"]


def test_the_script_waits_for_the_node_and_ends_a_controller_that_has_lost_its_rules(tmp_path):
    render_context = RenderContext(samples.record(artifacts={"source": "upstream"}, network={"policy": "enforce"}))
    settings = next(
        file for file in kube_router(render_context, render_context.spec.hosts[0]).files if "settings" in file.path
    )
    binaries = {
        "enforce": hostscripts.script("files/network-policy.sh"),
        "settings": settings.content,
        "curl": "echo curl >>calls; [ $(wc -l <calls) -lt 3 ] || echo InternalIP",
        # No rules at first, then rules twice, and then a chain that was flushed.
        "nft": "echo nft >>calls; case $(grep -c nft calls) in 1) exit 1 ;; 2 | 3) echo jump ;; *) echo chain ;; esac",
        "sleep": "",
    }
    for name, text in binaries.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}"}
    ended = subprocess.run([tmp_path / "enforce", "run", "/bin/sleep", "600"], cwd=tmp_path, env=environment)
    assert (ended.returncode, (tmp_path / "calls").read_text().split()) == (-signal.SIGKILL, ["curl"] * 3 + ["nft"] * 4)
