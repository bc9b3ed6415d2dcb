"""All checks, side by side where they do not need each other, and the cleaning up after them."""

import asyncio
from collections.abc import Awaitable, Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from keelwright.clients.kube import KubeClient
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.reports.results import Check, Verdict
from keelwright.model.spec.operations import ProbePod
from keelwright.model.state.snapshot import Snapshot
from keelwright.verify import certificates, control_plane, dns, login, network_policy, workload
from keelwright.verify.excuses import hosts_named_in
from keelwright.verify.trial import LOCKED_LABEL, NAMESPACE, RUN_LABEL, Trial, all_of

CHECKS = (
    *("components", "api", "endpoint", "etcd", "certificates", "leases", "nodes"),
    *("pods", "logs", "exec", "pod-network", "service", "token", "dns", "network-policy", "cleanup"),
)
_ABANDONED_AFTER = timedelta(minutes=15)


async def verify(
    fleet: Fleet, snapshot: Snapshot, patience: float, *, under_lock: bool = False, probe: ProbePod | None = None
) -> Verdict:
    """`patience` is how long a check may go without progress, in seconds. `probe` stands in for the record's."""
    assert snapshot.record
    record = snapshot.record.record
    return await _Suite(Trial(fleet, snapshot, record, patience, under_lock, probe or record.spec.verify.pod)).run()


class _Suite:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._policy = trial, trial.record.spec.network.policy
        self._results: dict[str, Check] = {}
        self._skipped_because = "an earlier check failed"

    async def run(self) -> Verdict:
        trial = self._trial
        await asyncio.gather(
            self._check("components", control_plane.hosts_run_their_components(trial)),
            self._check("endpoint", control_plane.endpoint_answers(trial)),
            self._check("etcd", control_plane.etcd_members_agree(trial)),
            self._check("certificates", certificates.servers_show_their_certificates(trial)),
            self._through_the_api(),
        )
        names = [name for name in CHECKS if name != "network-policy" or self._policy in ("enforce", "reject")]
        names += ["login"] if trial.record.spec.kubernetes.authentication.jwt else []
        return Verdict.of(self._results.get(name, Check(name, "skipped", self._skipped_because)) for name in names)

    async def _check(self, name: str, proof: Awaitable[str]) -> bool:
        try:
            self._results[name] = Check(name, "passed", await proof)
        except KeelwrightError as error:
            self._results[name] = Check(name, "failed", error.message, self._blamed(error.message))
        return self._results[name].outcome == "passed"

    def _blamed(self, message: str) -> tuple[str, ...]:
        return hosts_named_in(message, self._trial.record.hosts)

    async def _through_the_api(self) -> None:
        trial = self._trial
        try:
            client = await trial.eventually(lambda: trial.fleet.any_api_server(trial.seen(trial.record.spec.masters)))
        except KeelwrightError as error:
            self._results["api"] = Check("api", "failed", error.message)
            return
        try:
            await asyncio.gather(
                self._check("api", control_plane.each_server_writes_and_decrypts(trial)),
                self._check("leases", control_plane.leases_are_renewed(trial, client)),
                self._with_pods(client),
                self._check("login", login.servers_know_the_issuers(trial)),
                self._rejection(client),
            )
        finally:
            await self._check("cleanup", trial.eventually(lambda: _clean_up(trial, client)))

    async def _rejection(self, client: KubeClient) -> None:
        if self._policy == "reject":
            await self._check("network-policy", network_policy.policies_are_rejected(self._trial, client))

    async def _with_pods(self, client: KubeClient) -> None:
        trial = self._trial
        with suppress(KeelwrightError):
            if await workload.awaits_a_pod_network(trial, client):
                self._skipped_because = "no pod network is installed yet"
                return
        await asyncio.gather(self._check("nodes", workload.nodes_are_ready(trial, client)), self._on_nodes(client))

    async def _on_nodes(self, client: KubeClient) -> None:
        pods = workload.Workload(self._trial, client)

        def note(name: str, proves: str, complaints: Mapping[str, str], tried: Collection[str]) -> None:
            self._results[name] = _by_node(name, proves, complaints, [node for node in pods.nodes if node not in tried])

        note("pods", f"scheduled and running on {', '.join(pods.nodes)}", await pods.run_pods(), pods.nodes)
        if not pods.running:
            for name in CHECKS[CHECKS.index("pods") + 1 : CHECKS.index("cleanup")]:
                if name != "network-policy" or self._policy == "enforce":
                    note(name, "", {}, ())
            return
        logs, complaints, replicas = await asyncio.gather(
            pods.read_logs(), pods.make_calls(), self._unready_replicas(client)
        )
        note("logs", f"read from {len(pods.running)} kubelets", logs, pods.running)
        reached = pods.running
        for call in pods.calls():
            failed = complaints.get(call.name, {})
            note(call.name, call.proves, failed, reached)
            reached = [node for node in reached if node not in failed]
        if replicas:
            lookups = self._results.get("dns", Check("dns", "skipped", ""))
            details = [lookups.detail] * (lookups.outcome == "failed") + [replicas]
            hosts = sorted({*lookups.failed_on, *self._blamed(replicas)})
            self._results["dns"] = Check("dns", "failed", "; ".join(details), tuple(hosts), lookups.skipped_on)
        if self._policy == "enforce":
            without_dns = complaints.get("dns", {})
            able = sorted({*reached, *without_dns})
            self._results["network-policy"] = await self._enforcement(client, pods, able, without_dns)
        self._skipped_because = "the file turns it off"

    async def _enforcement(
        self, client: KubeClient, pods: workload.Workload, reached: list[str], without_dns: Collection[str]
    ) -> Check:
        name, trial = "network-policy", self._trial
        try:
            policies = await trial.eventually(lambda: client.items(network_policy.POLICIES))
        except KeelwrightError as error:
            return Check(name, "failed", error.message)
        if wider := network_policy.wider_policies(policies, trial.metadata()["labels"]):
            return Check(name, "skipped", f"{', '.join(wider)} in kube-system may allow what the probe would be denied")
        nodes, skipped = pods.can_be_denied(reached), [node for node in pods.nodes if node not in reached]
        if not (nodes or skipped):
            return Check(name, "skipped", "a lone node without Services has no call to deny")
        proves = f"a policy was enforced on {', '.join(nodes)}"
        return _by_node(name, proves, await pods.obey_a_policy(nodes, without_dns), skipped)

    async def _unready_replicas(self, client: KubeClient) -> str | None:
        try:
            if self._trial.record.spec.network.dns.enabled:
                await all_of(
                    dns.replicas_are_ready(self._trial, client), dns.replicas_are_admitted(self._trial, client)
                )
        except KeelwrightError as error:
            return error.message
        return None


def _by_node(name: str, proves: str, complaints: Mapping[str, str], skipped: Collection[str]) -> Check:
    if complaints:
        detail = "; ".join(dict.fromkeys(complaints.values()))
        return Check(name, "failed", detail, tuple(complaints), tuple(skipped))
    if skipped:
        return Check(name, "skipped", f"an earlier check failed on {', '.join(skipped)}", (), tuple(skipped))
    return Check(name, "passed", proves)


async def _clean_up(trial: Trial, client: KubeClient) -> str:
    """Also what killed runs left. A run under the lock knows that any other such run is dead."""

    def is_finished(labels: dict[str, str], created: str) -> bool:
        superseded = trial.under_lock and labels.get(LOCKED_LABEL) == "true"
        abandoned = trial.snapshot.taken - datetime.fromisoformat(created) > _ABANDONED_AFTER
        return labels[RUN_LABEL] == trial.name or superseded or abandoned

    async def sweep(collection: str) -> int:
        listed = [each["metadata"] for each in await client.items(collection, labelSelector=RUN_LABEL)]
        names = [each["name"] for each in listed if is_finished(each["labels"], each["creationTimestamp"])]
        await all_of(*(client.delete(f"{collection}/{name}", gracePeriodSeconds="0") for name in names))
        return len(names)

    collections = [f"{NAMESPACE}/{kind}" for kind in ("pods", "services", "secrets", "serviceaccounts")]
    return f"{sum(await all_of(*map(sweep, (*collections, network_policy.POLICIES))))} objects deleted"
