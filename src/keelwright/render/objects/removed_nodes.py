"""The admission policy that rejects removed nodes, whose certificates cannot be revoked."""

import json

from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Record

NAME = "removed-nodes.keelwright.local"
POLICY = f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/{NAME}"
BINDING = f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/{NAME}"


def successor_groups(record: Record, name: str) -> tuple[str, ...]:
    """The group that distinguishes a new host's certificate from that of a removed host with the same name."""
    is_successor = name in record.journal.removed_nodes and name in record.hosts
    return (f"keelwright:host:{record.hosts[name].uid}",) if is_successor else ()


def policy_spec(record: Record) -> KubeObject:
    names = record.journal.removed_nodes
    users = json.dumps([f"system:node:{name}" for name in names])
    successors = json.dumps([group for name in names for group in successor_groups(record, name)])
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [everything]},
        "matchConditions": [{"name": "removed-node", "expression": f"request.userInfo.username in {users}"}],
        "validations": [
            {
                "expression": f"request.userInfo.groups.exists(each, each in {successors})",
                "message": "this certificate belongs to a host that was removed from the cluster",
                "reason": "Forbidden",
            }
        ],
    }
