"""The metrics of `reconcile`, and the systemd unit that runs it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import get_args

from keelwright.model.reports.repairs import HoldReason, ReconcileReport, ReconcileState
from keelwright.model.state.repair_notes import TOTAL, TRIES, Notes
from keelwright.render.systemd import quote

_Samples = Mapping[tuple[tuple[str, str], ...], float]


def metrics(report: ReconcileReport, notes: Notes, every: float, now: datetime, *, with_cluster: bool) -> str:
    """In Prometheus's text format. No value needs escaping: all are names that were checked, or our own words."""
    own = (("cluster", report.cluster),) if with_cluster else ()

    def family(name: str, kind: str, meaning: str, samples: _Samples) -> Iterator[str]:
        yield f"# HELP keelwright_reconcile_{name} {meaning}\n# TYPE keelwright_reconcile_{name} {kind}\n"
        for labels, value in samples.items():
            listed = ",".join(f'{label}="{text}"' for label, text in (*own, *labels))
            yield f"keelwright_reconcile_{name}{f'{{{listed}}}' if listed else ''} {value:.0f}\n"

    def counts(kind: str, second: str) -> _Samples:
        parts = ((name.partition(":"), mark.count) for name, mark in notes.of(kind).items())
        return {(("action", action), (second, rest)): count for (action, _, rest), count in parts}

    holds = Counter(hold.reason for hold in report.holds)
    states: _Samples = {(("state", each),): each == report.state for each in get_args(ReconcileState)}
    reasons: _Samples = {(("reason", each),): holds[each] for each in get_args(HoldReason)}
    families = (
        family("last_pass_timestamp_seconds", "gauge", "When it last showed that it runs.", {(): now.timestamp()}),
        family("interval_seconds", "gauge", "The pause between two passes.", {(): every}),
        family("state", "gauge", "How the last pass ended.", states),
        family("unhealthy_hosts", "gauge", "Hosts that look unhealthy.", {(): len(report.unhealthy)}),
        family("holds", "gauge", "What the last pass left as it was.", reasons),
        family("tries", "gauge", "Tries at a repair that is still needed.", counts(TRIES, "host")),
        family("actions_total", "counter", "Actions of all copies.", counts(TOTAL, "outcome")),
    )
    return "".join(line for each in families for line in each)


def unit(cluster: str, command: Sequence[str], user: str, environment: Mapping[str, str]) -> str:
    # `Environment=` expands specifiers, and no variables.
    variables = (quote(f"{name}={value}").replace("$$", "$") for name, value in environment.items())
    return f"""\
# Save this as /etc/systemd/system/keelwright-reconcile-{cluster}.service, and then run:
#   systemctl enable --now keelwright-reconcile-{cluster}
[Unit]
Description=Keelwright's repairs of the cluster {cluster}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User={user.replace("%", "%%")}
{"".join(f"Environment={each}{chr(10)}" for each in variables)}\
# For the variables that the cluster file names with `env:`.
EnvironmentFile=-/etc/default/keelwright-reconcile-{cluster}
ExecStart={" ".join(map(quote, command))}
Restart=always
RestartSec=30
# It stops at a safe point, and lets its notifications end.
KillMode=mixed
TimeoutStopSec=120

[Install]
WantedBy=multi-user.target
"""
