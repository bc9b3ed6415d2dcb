"""The pods that hold up the end of a rotation."""

from datetime import UTC, datetime

from keelwright.model.state.pod_trust import older_pods

TOKEN = {"projected": {"sources": [{"serviceAccountToken": {}}, {"configMap": {"name": "kube-root-ca.crt"}}]}}


def pod(name, year=2025, volumes=(TOKEN,), statuses="containerStatuses", **metadata):
    status = {statuses: [{"state": {"running": {"startedAt": f"{year}-06-01T00:00:00Z"}}}]}
    return {"metadata": {"namespace": "a", "name": name, **metadata}, "spec": {"volumes": volumes}, "status": status}


def test_only_older_pods_that_were_given_the_ca_count():
    pods = [
        pod("old"),
        pod("sidecar", statuses="initContainerStatuses"),
        pod("bundle", volumes=[{"configMap": {"name": "kube-root-ca.crt"}}]),
        pod("restarted", year=2026),
        pod("no-client", volumes=[{"emptyDir": {}}]),
        pod("ending", deletionTimestamp="2026-01-01T00:00:00Z"),
        pod("dns", namespace="kube-system", labels={"k8s-app": "kube-dns"}),
    ]
    assert older_pods(pods, datetime(2026, 1, 1, tzinfo=UTC), has_own_dns=True) == ["a/bundle", "a/old", "a/sidecar"]
