"""The list of what a copy lacks, and why."""

from collections import defaultdict
from enum import Enum

from keelwright.drill.rehearsal.results import SetAside


class Why(Enum):
    PODS = "Pods", "Lab hosts share the workstation's kernel, so no workload runs, and none holds up a drain."
    NODES = "Nodes", "The lab's hosts register their own."
    ENDPOINTS = "Endpoints and EndpointSlices", "They hold production's addresses."
    WEBHOOKS = "Admission webhooks", "They have no backend and are never called, so nothing is judged by them."
    CONVERSIONS = "Conversion webhooks", "They have no backend, so these custom resources are served as stored."
    AGGREGATED = "Aggregated APIs", "They have no backend."
    ENCRYPTED = "Encrypted objects", "Their keys are in a KMS or in a file that only production's hosts have."
    WORKLOADS = "Workloads in the file", "Static pods and images stay out. Add-ons get no hooks, tests or waits."
    OUTSIDE = "Settings that lead outside the lab", "The copy reaches nothing but its own hosts."
    COMMANDS = "Your commands", "They would act on production."
    CREDENTIALS = "Certificates and logins", "The copy has CAs of its own, so its credentials open nothing else."
    HOSTS = "Settings for production's machines", "They need a kernel, hardware or files that lab hosts lack."
    NETWORK = "Pod network", "Yours runs as pods, so the copy has the built-in network and kube-proxy."
    GUARD = "Settings against the copy's guard", "They could switch off the policy that keeps pods from running."
    OTHER = "Other settings", "The copy takes only what is known to be harmless."


class Omissions:
    def __init__(self) -> None:
        self._names: dict[Why, set[str]] = defaultdict(set)
        self._counts: dict[Why, int] = defaultdict(int)

    def name(self, why: Why, *names: str) -> None:
        self._names[why].update(names)

    def count(self, why: Why, number: int) -> None:
        self._counts[why] += number

    def listed(self) -> tuple[SetAside, ...]:
        found = ((why, sorted(self._names[why])) for why in Why)
        return tuple(
            SetAside(*why.value, self._counts[why] + len(names), tuple(names))
            for why, names in found
            if names or self._counts[why]
        )
