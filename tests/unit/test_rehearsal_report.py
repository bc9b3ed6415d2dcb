"""A rehearsal's findings, its verdict, and its report as text and as a page."""

import base64
import gzip
import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from keelwright.cli.commands.rehearse import rehearsal_text
from keelwright.drill.rehearsal import results, verdict
from keelwright.drill.rehearsal.removed_apis import Use, removed_apis, unreadable_releases, uses_in
from keelwright.drill.rehearsal.timing import Stopwatch
from keelwright.drill.report.pages import rehearsal_page
from keelwright.drill.report.step_log import Step
from keelwright.drill.witness.history import Trouble
from keelwright.model.reports.events import Ended, Phase, Started
from tests.unit.test_drill_pages import MARKUP, Page, request, seen

POLICY = ("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy")
BUDGET = ("policy/v1beta1", "PodDisruptionBudget")


def release(manifest, kind="Secret", status="deployed"):
    stored = base64.b64encode(gzip.compress(json.dumps({"manifest": manifest}).encode()))
    metadata = {"namespace": "shop", "labels": {"owner": "helm", "name": "web", "status": status}}
    body = {
        "metadata": metadata,
        "data": {"release": (base64.b64encode(stored) if kind == "Secret" else stored).decode()},
    }
    return list(uses_in(kind, "shop/sh.helm.release.v1.web.v1", body))


@pytest.mark.parametrize(
    "manifest",
    [
        "---\n# Source: a\napiVersion: policy/v1beta1\nkind: PodDisruptionBudget\nmetadata:\n  name: web\n",
        "kind: 'PodDisruptionBudget'\r\napiVersion: \"policy/v1beta1\" # old\r\nmetadata:\r\n  name: web\r\n",
        "apiVersion: policy/v1beta1\nkind: PodDisruptionBudget\nmetadata:\n"
        "  labels:\n    name: a\n    name: b\n  name: web",
        '--- {"apiVersion": "policy/v1beta1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}}\n---\n# none',
        "apiVersion: v1\nkind: List\nitems:\n"
        "- {apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: web}}",
    ],
)
@pytest.mark.parametrize("kind", ["Secret", "ConfigMap"])
def test_a_helm_release_is_read_however_its_chart_writes_it(manifest, kind):
    assert release(manifest, kind) == [Use("helm", *BUDGET, "web", "shop/web")]
    assert release(manifest, kind, "superseded") == []


def test_a_part_of_a_release_that_cannot_be_read_is_reported_and_hides_no_other():
    uses = release("a: [\n---\napiVersion: policy/v1beta1\nkind: PodDisruptionBudget\nmetadata:\n  name: web\n")
    assert (unreadable_releases(uses), uses[-1].kind) == (["shop/web"], "PodDisruptionBudget")


def test_clients_are_known_by_managed_fields_and_by_the_last_applied_configuration():
    managers = [{"apiVersion": POLICY[0], "manager": each} for each in ("argo", "kube-apiserver")]
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"apiVersion": POLICY[0]})}
    for metadata, client in (({"managedFields": managers}, "argo"), ({"annotations": applied}, "kubectl apply")):
        assert list(uses_in(POLICY[1], "a", {"metadata": metadata})) == [Use("client", *POLICY, "a", client)]


@pytest.mark.parametrize(
    ("source", "api", "new", "blocks"),
    [
        ("helm", POLICY, "1.34.3", [True]),
        ("client", POLICY, "1.34.3", [True]),
        ("storage", POLICY, "1.34.3", [False]),
        ("helm", POLICY, "1.33.5", []),
        ("helm", BUDGET, "1.34.3", [True]),
        ("helm", BUDGET, "1.33.4", [False]),
        ("client", BUDGET, "1.34.3", []),
        ("helm", ("apps/v1", "Deployment"), "1.34.3", []),
        ("helm", ("example.com/v1", "Cart"), "1.33.4", [True]),
    ],
)
def test_a_removed_api_blocks_the_change_that_removes_it_and_a_minor_upgrade(source, api, new, blocks):
    found = removed_apis([Use(source, *api, "a", "web")], "1.33.4", new, {("example.com/v1", "Cart")}, ())
    assert [each.blocks for each in found] == blocks


def test_an_accepted_outage_excuses_failed_requests_and_never_a_lost_write():
    def problems(report, has_outage=False, allow_outage=False):
        return " ".join(verdict.witness_problems(report, has_outage=has_outage, allow_outage=allow_outage))

    failing = replace(seen([request(1)])[1], outages=0)
    assert problems(failing) == problems(failing, allow_outage=True) == "1 of 1 requests failed."
    assert "--allow-outage" in problems(failing, has_outage=True)
    assert problems(failing, True, True) == problems(replace(failing, idle_close_races=1)) == ""
    assert "lost" in problems(replace(failing, lost=1), True, True)
    assert problems(replace(failing, troubles=(Trouble(1, "It read nothing back."),)), True, True)


def test_a_phase_that_comes_again_is_one_part_and_keeps_its_failure():
    passed_on = []
    clock = Stopwatch(passed_on.append)
    events = [
        Phase("", title="Restarting", done=0, total=1, state=each) for each in ("running", "failed", "running", "done")
    ]
    events += [Started("k", "cp1: restart etcd", is_step=True), Ended("k", "cp1: restart etcd", "failed")]
    with pytest.raises(ZeroDivisionError), clock.phase("Apply"):
        [*map(clock, events), 1 / 0]
    ((title, outcome, (part,)),) = ((each.title, each.outcome, each.parts) for each in clock.phases)
    assert (title, outcome, part.title, part.outcome) == ("Apply", "failed", "Restarting", "failed")
    assert [(step.host, step.outcome) for step in clock.steps] == [("cp1", "failed")]
    assert passed_on[1:-1] == events


def full_of(text, witness):
    return results.Rehearsal(
        passed=False,
        cluster=text,
        problems=(text,),
        backup=results.RehearsedBackup(text, datetime.now(UTC), "1.33.4", 1 << 20),
        hosts=(results.CopiedHost(text, ("worker",), text, 2),),
        changes=(results.RehearsedChange(text, None, text, rehearsed=False),),
        recovery_seconds=31,
        phases=(results.TimedPhase(text, 1, "done", (results.TimedPhase(text, 1, "failed"),)),),
        witness=witness,
        consent=(text,),
        changed_objects=(results.ObjectChange("changed", text, text, (text,)),) * 1001,
        removed_apis=(results.RemovedApiUse("helm", text, text, text, None, text, blocks=True),),
        set_aside=(results.SetAside("Pods", "Why.", 1, (text,)),),
        limits=(text,),
        kept=results.KeptCopy(text, text, text),
    )


def test_text_stays_text_in_a_page_that_loads_nothing():
    history, report = seen([request(1, detail=MARKUP)])
    page = Page(rehearsal_page(full_of(MARKUP, report), history, [Step("cp1", MARKUP, 1, 30, "done")]))
    assert [tag for tag in page.tags if tag["tag"] == "script" or "src" in tag or "href" in tag] == []
    for shown in (f"Helm release {MARKUP}", "1 of 1 changes could NOT be rehearsed", "And 1 more"):
        assert shown in page.text


def test_the_text_is_cut_and_ends_with_the_problems_and_the_verdict():
    lines = rehearsal_text(full_of("word", seen()[1])).split("\n")
    assert (lines[-4:-1], lines[-1][:7]) == (["Problems:", "  word", ""], "FAILED.")
    assert "  and 971 more, which -o json lists" in lines


def test_a_rehearsal_without_a_backup_still_has_a_report():
    result = results.Rehearsal(passed=False, cluster="prod", problems=("It is damaged.",))
    for text in (rehearsal_text(result), Page(rehearsal_page(result, None, ())).text):
        assert "It is damaged." in text
        assert "Rehearsal of prod" in text
