"""What the API server is told about removed nodes, since their certificates cannot be revoked."""

import json

from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Record

NAME = "removed-nodes.keelwright.local"
API_VERSION = "admissionregistration.k8s.io/v1"
POLICY = f"/apis/{API_VERSION}/validatingadmissionpolicies/{NAME}"
BINDING = f"/apis/{API_VERSION}/validatingadmissionpolicybindings/{NAME}"
BINDING_SPEC = {"policyName": NAME, "validationActions": ["Deny"]}


def successor_groups(record: Record, name: str) -> tuple[str, ...]:
    """What tells the certificate of a later host from that of a removed one with the same name."""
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
