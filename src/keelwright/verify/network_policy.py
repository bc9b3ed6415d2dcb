"""The checks that a NetworkPolicy is enforced, or else rejected."""

from collections.abc import Mapping

from keelwright.clients.kube import ApiError, KubeClient
from keelwright.model.state.kube import KubeObject
from keelwright.render.objects.cluster import POLICY_GATE
from keelwright.verify.context import RUN_LABEL, CheckContext, UnmetError

NETWORKING = "/apis/networking.k8s.io/v1/namespaces/kube-system"
POLICIES = f"{NETWORKING}/networkpolicies"
OPEN: list[KubeObject] = [{}]
ONLY_DNS: list[KubeObject] = [{"ports": [{"protocol": "UDP", "port": 53}]}]


def probe_policy(context: CheckContext, egress: list[KubeObject]) -> KubeObject:
    """While it is open, it lets the probe pods past a policy that denies everything in their namespace."""
    ours = {"matchLabels": {RUN_LABEL: context.name}}
    spec = {"podSelector": ours, "policyTypes": ["Ingress", "Egress"], "ingress": OPEN, "egress": egress}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": context.metadata(), "spec": spec}


async def policies_are_rejected(context: CheckContext, client: KubeClient) -> str:
    async def attempt() -> str:
        try:
            await client.create(f"{POLICIES}?dryRun=All", probe_policy(context, OPEN))
        except ApiError as error:
            if POLICY_GATE not in error.output:
                raise
            return "nothing enforces a NetworkPolicy, so the API rejects one"
        raise UnmetError("the API accepts a NetworkPolicy that nothing would enforce: run `keelwright apply`")

    return await context.eventually(attempt)


def wider_policies(policies: list[KubeObject], labels: Mapping[str, str]) -> list[str]:
    """Policies add up, so nothing can be denied to a pod that one of these lets go anywhere."""
    return [
        policy["metadata"]["name"]
        for policy in policies
        if "Egress" in policy["spec"].get("policyTypes", ()) and _selects(policy["spec"].get("podSelector", {}), labels)
        if policy["metadata"].get("labels", {}).get(RUN_LABEL) is None
        if any(_may_reach_the_api(rule) for rule in policy["spec"].get("egress", ()))
    ]


def _may_reach_the_api(rule: KubeObject) -> bool:
    ports = rule.get("ports") or [{}]
    return any(port.get("protocol", "TCP") == "TCP" and port.get("port") != 53 for port in ports)


def _selects(selector: KubeObject, labels: Mapping[str, str]) -> bool:
    def holds(term: KubeObject) -> bool:
        is_met = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return is_met == (term["operator"] in ("In", "Exists"))

    is_labelled = all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())
    return is_labelled and all(map(holds, selector.get("matchExpressions", ())))
