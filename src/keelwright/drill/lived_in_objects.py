"""The objects of a lived-in cluster, which a change has to cope with. Pure."""

import base64
import hashlib

from keelwright.drill import workloads
from keelwright.model.state.kube import KubeObject

NAME = "lived-in"
SECRETS = 5000
PODS = 3
# On the claim. The StatefulSet's pod adds a line at each start.
LEDGER = "/data/lived-in-starts"
ADMISSION = "admissionregistration.k8s.io/v1"
_NEW_PODS = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}


def policies() -> list[KubeObject]:
    """Limits are demanded everywhere, `kube-system` included."""
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    rule = {
        "expression": "!object.spec.containers.exists(each, !has(each.resources) || !has(each.resources.limits))",
        "message": "this cluster admits no container without limits",
    }
    policy = {"matchConstraints": {"resourceRules": [_NEW_PODS]}, "validations": [rule]}
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    return [
        *(_object("v1", "Namespace", {"name": name, "labels": restricted}) for name in (NAME, "default")),
        _object(ADMISSION, "ValidatingAdmissionPolicy", {"name": NAME}, spec=policy),
        _object(ADMISSION, "ValidatingAdmissionPolicyBinding", {"name": NAME}, spec=binding),
    ]


def webhook(client_config: KubeObject) -> KubeObject:
    """It fails open, so that a killed drill blocks no pods. `LivedIn.problems` checks that it is being called."""
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}
    hook = {
        "name": f"{NAME}.keelwright.local",
        "clientConfig": client_config,
        "rules": [_NEW_PODS],
        "namespaceSelector": {"matchExpressions": [others]},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return _object(ADMISSION, "MutatingWebhookConfiguration", {"name": NAME}, webhooks=[hook])


def applications(volume_node: str | None) -> list[KubeObject]:
    web, ledger = ({"name": name, "namespace": NAME} for name in ("web", "ledger"))
    labels = {"app": "ledger"}
    template = workloads.pod_template(labels, f"date +%s >>{LEDGER}")
    template["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    terms = {"accessModes": ["ReadWriteOnce"], "storageClassName": NAME}
    claim = {"metadata": {"name": "data"}, "spec": terms | {"resources": {"requests": {"storage": "1Mi"}}}}
    # Every host has this folder, also after it is replaced, and any user may write to it.
    volume: KubeObject = terms | {"capacity": {"storage": "1Mi"}, "hostPath": {"path": "/var/tmp"}}
    if volume_node:
        there = {"key": "kubernetes.io/hostname", "operator": "In", "values": [volume_node]}
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}}
    return [
        *workloads.replicated_service(web, {"app": "web"}, "open", apart_from={"app": "web"}),
        _object("v1", "PersistentVolume", {"name": NAME}, spec=volume),
        workloads.controller("StatefulSet", ledger, template, serviceName="ledger", volumeClaimTemplates=[claim]),
        workloads.budget(ledger, labels),
    ]


def secret(number: int) -> KubeObject:
    """Its content follows from its number, so that any run can check it."""
    value = base64.b64encode(hashlib.shake_128(str(number).encode()).digest(256)).decode()
    return _object("v1", "Secret", {"name": f"secret-{number}", "namespace": NAME}, data={"value": value})


def _object(api_version: str, kind: str, metadata: KubeObject, **more: object) -> KubeObject:
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **more}
