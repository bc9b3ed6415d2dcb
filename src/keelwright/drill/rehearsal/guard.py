"""The admission policy that lets only Keelwright's own pods into the copy. Pure.

It is written into the snapshot, so it is there before any API server starts. A server refuses to admit anything until
it has read its policies.
"""

from keelwright.drill.witness.keys import LABEL as WITNESS_LABEL
from keelwright.model.catalog.artifacts import PROBE_IMAGE, coredns_image
from keelwright.model.state.kube import KubeObject
from keelwright.render.components import resolver
from keelwright.verify.context import RUN_LABEL

REFUSAL = "a rehearsal runs none of production's pods"
_API_VERSION = "admissionregistration.k8s.io/v1"
_COREDNS = coredns_image("")

# A kubelet reports its static pods, which are the control plane's. It never runs what it has reported.
_IS_MIRROR = (
    "request.userInfo.username.startsWith('system:node:') && has(object.metadata.annotations)"
    " && 'kubernetes.io/config.mirror' in object.metadata.annotations"
)
_IS_MARKED = (
    "has(object.metadata.labels) && ("
    f"request.namespace == 'default' && '{WITNESS_LABEL}' in object.metadata.labels"
    f" || request.namespace == 'kube-system' && ('{RUN_LABEL}' in object.metadata.labels"
    f" || object.spec.containers[0].image.startsWith('{_COREDNS}')))"
)
# Anybody can write a label, so a marked pod must also be unable to do harm.
_IS_CONFINED = " && ".join(
    (
        *(f"!(has(object.spec.{field}) && object.spec.{field})" for field in ("hostNetwork", "hostPID", "hostIPC")),
        "!has(object.spec.initContainers)",
        f"object.spec.containers.all(each, (each.image == '{PROBE_IMAGE}' || each.image.startsWith('{_COREDNS}'))"
        " && has(each.securityContext) && has(each.securityContext.allowPrivilegeEscalation)"
        " && !each.securityContext.allowPrivilegeEscalation"
        " && !(has(each.securityContext.capabilities) && has(each.securityContext.capabilities.add)"
        " && each.securityContext.capabilities.add.exists(name, name != 'NET_BIND_SERVICE')))",
        "(!has(object.spec.volumes) || object.spec.volumes.all(each, has(each.projected) || has(each.configMap)"
        f" || has(each.hostPath) && each.hostPath.path == '{resolver.FOLDER}'))",
    )
)


def guard_objects(name: str) -> dict[str, KubeObject]:
    """By resource. With a name that is new for each copy, no add-on can replace or delete them."""
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods"]}
    check = {"expression": f"({_IS_MIRROR}) || ({_IS_MARKED}) && {_IS_CONFINED}", "message": REFUSAL}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [check | {"reason": "Forbidden"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return {
        resource: {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for resource, kind, spec in (
            ("validatingadmissionpolicies", "ValidatingAdmissionPolicy", policy),
            ("validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding", binding),
        )
    }


def is_own(pod: KubeObject) -> bool:
    """For the check afterwards."""
    metadata = pod["metadata"]
    return (
        "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or not {WITNESS_LABEL, RUN_LABEL}.isdisjoint(metadata.get("labels", ()))
        or pod["spec"]["containers"][0]["image"].startswith(_COREDNS)
    )
