"""Rehearsals on clusters that people use. Run with `-s` for the reports."""

import json

import pytest

from keelwright.drill import workloads
from keelwright.drill.lived_in_objects import SECRETS
from keelwright.drill.rehearsal.set_aside import Why
from tests.lab.harness import running_lab
from tests.lab.lived_in import lived_in
from tests.long.test_rehearse import NEW, OLD, rehearsed, set_aside, untouched

pytestmark = pytest.mark.timeout(1800)


def test_a_rehearsed_upgrade_of_the_lived_in_cluster_passes():
    with running_lab("test-rehearse-lived-in", "--kubernetes", OLD) as lab, lived_in(lab) as problems:
        with untouched(lab):
            with lab.editing() as spec:
                spec["kubernetes"]["version"] = NEW
            result = rehearsed(lab, "lived-in", code=0)
        assert problems() == []
    seen = result["witness"]
    assert (seen["failed"] - seen["idleCloseRaces"], seen["lost"], seen["podTrafficSkipped"]) == (0, 0, None)
    assert (result["objects"] > SECRETS, result["unloadable"], result["consent"]) == (True, [], [])
    assert not [each for each in result["changedObjects"] if each["name"].startswith("lived-in/")]


def test_a_change_passes_on_a_copy_of_static_pods_with_pools_a_chart_and_settings_that_lead_outside():
    with running_lab("test-rehearse-company", "--control-planes", "1", "--workers", "2", "--hosts-only") as lab:
        chart = lab.folder / "shop"
        (chart / "templates").mkdir(parents=True)
        (chart / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
        shop = workloads.controller(
            "Deployment", {"name": "shop"}, workloads.pod_template({"a": "b"}, "{{ .Values.a }}")
        )
        (chart / "templates/shop.yaml").write_text(json.dumps(shop))
        with lab.editing() as spec:
            # Nothing listens there.
            sink = {"clusters": [{"name": "a", "cluster": {"server": f"https://{lab.address('w1')}:9"}}]}
            sink |= {"contexts": [{"name": "a", "context": {"cluster": "a"}}], "current-context": "a"}
            server = {
                "extraArgs": {"audit-webhook-config-file": "/etc/kubernetes/extra/sink"},
                "files": [{"path": "/etc/kubernetes/extra/sink", "content": json.dumps(sink)}],
            }
            spec["kubernetes"] |= {"runtime": "pods", "profile": "cis", "apiServer": server}
            spec["pools"] = [{"name": "general"}]
            for host in spec["hosts"][1:]:
                host["pool"] = "general"
            item = {"name": "shop", "chart": {"path": "shop"}, "values": {"a": "echo 1"}}
            spec["addons"] = [{"name": "apps", "items": [item]}]
        lab.up()
        with untouched(lab):
            with lab.editing() as spec:
                spec["pools"][0]["kubelet"] = {"extraArgs": {"v": 2}}
                spec["addons"][0]["items"][0]["values"] = {"a": "echo 2"}
            result = rehearsed(lab, "company", code=0)
    assert [(host["name"], host["standsFor"]) for host in result["hosts"]] == [("cp1", 1), ("w1", 2)]
    assert [each["rehearsed"] for each in result["changes"]] == [True, True]
    assert "kubernetes.apiServer.extraArgs.audit-webhook-config-file" in set_aside(result)[Why.OUTSIDE.value[0]]
    changed = {
        each["name"]: each["fields"] for each in result["changedObjects"] if each["resource"] == "deployments.apps"
    }
    assert "spec.template" in changed["kube-system/shop"]
