"""The gate and its checks with pods, on an API whose nodes each fail where a test says."""

import asyncio
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from keelwright.clients.kube import ApiError
from keelwright.engine import gate
from keelwright.errors import KeelwrightError
from keelwright.model.state.record import Run, seal
from keelwright.model.state.snapshot import Facts, HostState, Snapshot
from keelwright.model.steps import Baseline, RepairBaseline
from keelwright.plan.recording import with_journal
from keelwright.verify import UserChecks, context, control_plane, login, workload
from keelwright.verify.context import CheckContext, UnmetError
from keelwright.verify.network_policy import ONLY_DNS, wider_policies
from tests.unit import samples

CALLS = ("exec", "pod-network", "service", "token", "dns")


def record(workers=2, **sections):
    hosts = [{"name": f"w{n}", "address": f"192.0.2.{20 + n}", "roles": ["worker"]} for n in range(1, workers + 1)]
    hosts.append({"name": "cp1", "address": "192.0.2.11", "roles": ["control-plane", "etcd"]})
    run = Run(id="a", command="apply", operator="", started=samples.NOW, ended=samples.NOW, summary="")
    return with_journal(samples.record(hosts=hosts, **{"network": {"policy": "ignore"}} | sections), history=(run,))


def snapshot_of(made):
    return Snapshot(samples.NOW, dict.fromkeys(made.hosts, HostState(Facts())), record=seal(made, None, 1))


class Api:
    """`broken` names, by node, the first check that fails there. A pod needs the label `required`."""

    def __init__(self, required=None, **broken):
        self.required, self.broken, self.made = required, broken, {}

    async def create(self, collection, body):
        if collection.endswith("/pods"):
            if self.required and self.required not in body["metadata"]["labels"]:
                raise ApiError("cp1", 422, f"{self.required} is missing")
            (node,) = re.findall(r"'values': \['(\w+)'\]", str(body))
            phase = "Pending" if self.broken.get(node) == "pods" else "Running"
            body["spec"]["nodeName"] = node
            body["status"] = {"phase": phase, "podIP": "10.244.0.2", "podIPs": [{"ip": "10.244.0.2"}]}
        return await self.apply(f"{collection}/{body['metadata']['name']}", body)

    async def apply(self, path, body):
        self.made[path] = body
        return {"spec": {"clusterIPs": ["10.96.0.9"]}}

    async def find(self, path):
        return self.made.get(path, {})

    async def items(self, path, **_):
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        names = ("cp1", "w1", "w2") if path.endswith("/nodes") else ()
        return [{"metadata": {"name": name}, "status": ready} for name in names]

    async def text(self, path):
        return path

    async def execute(self, path, _):
        failing = self.broken.get(self.made[path]["spec"]["nodeName"])
        if any(each.get("spec", {}).get("egress") == ONLY_DNS for each in self.made.values()):
            return True, {"network-policy": "done", "too strict": "0 refused"}.get(failing, "1 refused")
        return True, f"{CALLS.index(failing)} refused" if failing in CALLS else "done"


@pytest.fixture(autouse=True)
def _a_sound_control_plane(monkeypatch):
    async def passes(*_):
        return ""

    async def once(_, attempt):
        return await attempt()

    checks = {
        control_plane: (
            "servers_show_their_certificates",
            *("hosts_run_their_components", "endpoint_answers", "etcd_members_agree"),
            *("each_server_writes_and_decrypts", "leases_are_renewed"),
        ),
        login: ("servers_know_the_issuers",),
    }
    for module, names in checks.items():
        for name in names:
            monkeypatch.setattr(module, name, passes)
    monkeypatch.setattr(context.CheckContext, "eventually", once)


def change(before, after, step=Baseline, excuses=None, made=None, shells=None, **sections):
    """Returns the error that ends it. `sections` are in the file, and not yet in the record."""

    async def any_api_server(_):
        return api

    made, api = made or record(), before
    fleet = SimpleNamespace(any_api_server=any_api_server, shells=shells or {})
    judge = gate.Gate(fleet, UserChecks(record(**sections).spec, Path()), id)
    try:
        excuses = excuses or asyncio.run(judge.take_baseline(snapshot_of(made), step(reason="")))
        api = after
        asyncio.run(judge.judge(snapshot_of(with_journal(made, failed_before=excuses))))
    except KeelwrightError as error:
        return error
    return None


@pytest.mark.parametrize("check", ["pods", "exec", "service", "dns"])
@pytest.mark.parametrize("bad", ["cp1", "w2"])
def test_a_bad_node_is_excused_and_hides_nothing_on_another(bad, check):
    assert change(Api(**{bad: check}), Api(**{bad: check})) is None
    for breaks in (check, "dns"):
        error = change(Api(**{bad: check}), Api(**{bad: check, "w1": breaks}))
        assert (error.code, f"\n{breaks}: " in error.message, " w1 " in error.message) == ("verify", True, True)


def test_a_node_is_excused_for_one_check_only():
    assert change(Api(w1="service"), Api(w1="exec")).code == "verify"


def test_the_service_leads_to_a_pod_that_runs():
    api = Api(cp1="pods")
    change(Api(), api)
    (selector,) = (each["spec"]["selector"] for path, each in api.made.items() if "/services/" in path)
    pods = (each for path, each in api.made.items() if "/pods/" in path)
    assert [pod["spec"]["nodeName"] for pod in pods if selector.items() <= pod["metadata"]["labels"].items()] == ["w1"]


def test_a_change_that_could_not_be_judged_is_refused_until_the_file_lets_the_pods_in():
    error = change(Api("team"), Api("team"))
    assert (error.code, "team is missing" in error.message, "verify.pod" in error.message) == ("cannot-verify", 1, 1)
    assert change(Api("team"), Api("team"), verify={"pod": {"labels": {"team": "a"}}}) is None
    assert change(Api(w1="service", w2="service"), Api()).code == "cannot-verify"
    assert change(Api(w1="service", w2="service"), Api(), verify={"allowSkipped": True}) is None
    assert change(Api("team"), Api("team"), RepairBaseline) is None


def test_a_failing_etcd_refuses_a_change_and_is_not_excused_in_a_repair(monkeypatch):
    async def differs(_):
        raise UnmetError("the data of cp1 differs")

    monkeypatch.setattr(control_plane, "etcd_members_agree", differs)
    assert change(Api(), Api(), verify={"allowSkipped": True}).code == "unhealthy"
    assert change(Api(), Api(), RepairBaseline).code == "verify"


def test_the_bare_names_of_an_older_record_excuse_nothing():
    assert change(None, Api(w1="dns"), excuses=("dns",)).code == "verify"
    assert change(None, Api(), excuses=("dns",)) is None


def test_a_large_cluster_is_probed_on_the_same_nodes_before_and_after():
    made = record(workers=40)
    before = CheckContext(None, snapshot_of(made), made, 0, True)
    assert len(workload.probed_nodes(before)) == workload.MOST_PODS
    assert workload.probed_nodes(before) == workload.probed_nodes(replace(before, name="another"))


def test_an_api_that_accepts_a_policy_which_nothing_enforces_fails_the_check():
    error = change(None, Api(), excuses=("dns@w1",), made=record(network={"policy": "reject"}))
    assert "network-policy: the API accepts" in error.message


def test_each_node_must_deny_and_allow_what_a_policy_says():
    made = record(artifacts={"source": "upstream"}, network={"policy": "enforce"})
    assert change(Api(), Api(), made=made) is None
    for fault, output in (("network-policy", "can do what a policy denies"), ("too strict", "cannot do what")):
        assert f"network-policy: the pod on w1 {output}" in change(Api(), Api(w1=fault), made=made).message
    without_dns = dict.fromkeys(("cp1", "w1", "w2"), "dns")
    assert change(Api(**without_dns), Api(**without_dns), made=made) is None


@pytest.mark.parametrize(
    ("selector", "egress", "is_wider"),
    [
        ({}, [{}], True),
        ({}, [], False),
        ({}, ONLY_DNS, False),
        ({"matchLabels": {"team": "b"}}, [{}], False),
        ({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["b"]}]}, [{}], True),
        ({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}, [{}], False),
    ],
)
def test_a_users_policy_that_would_undo_the_denial_is_told_apart(selector, egress, is_wider):
    policy = {"metadata": {"name": "a"}, "spec": {"podSelector": selector, "policyTypes": ["Egress"], "egress": egress}}
    assert wider_policies([policy], {"team": "a"}) == ["a"] * is_wider


def test_what_fails_while_a_connection_drops_is_no_excuse():
    class Dropping:
        name, looks = "cp1", iter((True, False))
        is_open = property(lambda self: next(self.looks))

    assert change(Api(w1="service"), Api(w1="service"), shells={"cp1": Dropping()}).code == "unreachable"
