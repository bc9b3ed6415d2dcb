"""A value that a plan hides in its list of changes is in none of its other parts, and not in the history."""

import asyncio
import base64
import json
import re
from types import SimpleNamespace

import pytest

from keelwright.cli.output.plan_markdown import plan_markdown
from keelwright.cli.output.plan_text import plan_text
from keelwright.model.reports.json_form import as_json
from keelwright.model.steps import WriteRecord
from keelwright.observe.diffs.files import file_changes
from keelwright.plan.review.report import report_of
from keelwright.plan.saved import document
from tests.simulation.cluster_files import cluster, kubernetes
from tests.simulation.reviews import first_plan
from tests.simulation.saved_plans import saved
from tests.simulation.scenarios import Operation

CRI = "io.containerd.grpc.v1.cri"


def marked(mark, runtime):
    kubeconfig = f"apiVersion: v1\nkind: Config\nusers: [{{name: a, user: {{username: {mark}}}}}]\n"
    api_server = {
        "extraArgs": {
            "authentication-config": None,
            "oidc-client-secret": f"{mark} $1 100%",
            "oidc-issuer-url": f"https://me:{mark}@example.org",
            "oidc-required-claim": f"password {mark}",
        },
        "files": [{"path": "/etc/audit-policy.yaml", "content": kubeconfig}],
    }
    kubelet = {"config": {"staticPodURLHeader": {"Authorization": [f"{mark}-a"], "X-Team": [f"{mark}-b"]}}}
    processor = {"path": "/bin/decrypt", "args": ["-p", f"{mark}-c"], "env": [f"PIN={mark}-d"]}
    config = {"stream_processors": {"a": processor}, "plugins": {CRI: {"registry": {"headers": {"X": [f"{mark}-e"]}}}}}
    return cluster(
        "cp1",
        kubernetes=kubernetes(
            runtime=runtime, apiServer=api_server, kubelet=kubelet, scheduler={"env": {"NOTE": mark}}
        ),
        containerd={"config": config},
        verify={"commands": [f"check {mark}"]},
    )


def fleet_with(steps):
    """Its hosts have the files that these steps wrote."""
    texts = {file.path: file.content for step in steps for each in step.file_rewrites for file in each.write}

    async def run(script, _):
        wanted = re.findall(r"head -c \d+ (\S+)", script)
        return "".join(base64.b64encode(texts[path].encode()).decode() + "\n" for path in wanted)

    return SimpleNamespace(shell=lambda _: SimpleNamespace(run=run))


@pytest.mark.parametrize("runtime", ["systemd", "pods"])
def test_neither_the_old_secrets_nor_the_new_ones_are_shown(runtime):
    creation = Operation("create", None, marked("markerold", runtime), check=lambda _: None)
    change = Operation("change", None, marked("markernew", runtime), after=creation)
    request, snapshot, plan = first_plan(change)
    files = asyncio.run(file_changes(fleet_with(creation.told(0).outcome.steps), snapshot, plan))
    report = report_of(request, snapshot, plan, files)
    run = next(step for step in plan.steps if isinstance(step, WriteRecord)).record.journal.history[-1]
    text = plan_text(report, verbose=True)
    outputs = (text, plan_markdown(report, verbose=True), json.dumps(as_json(report), indent=1), run.model_dump_json())
    everything = "\n".join((*outputs, document.encode(saved(change.begin(), change.spec)).decode()))
    assert [line for line in everything.splitlines() if "marker" in line] == []
    assert all(part in text for part in ("oidc-required-claim=[redacted]", '+      "[redacted]"', "stream_processors"))
