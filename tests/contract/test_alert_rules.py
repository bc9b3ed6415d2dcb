"""Each alert, under Prometheus' own test runner."""

import json
import subprocess

from ruamel.yaml import YAML
from typer.testing import CliRunner

from keelwright.cli import app
from tests.contract.debian_programs import binary

DAY = 86400
ETCD, SCHEDULER = 'job="keelwright-etcd"', 'job="keelwright-kube-scheduler"'
BALANCER = 'haproxy_backend_active_servers{job="keelwright-api-balancer",proxy="servers"}'
BACKUP, EXPIRY = "keelwright_backup_last_success_timestamp_seconds", "keelwright_certificate_expiry_timestamp_seconds"
LAST_PASS, STATE = "keelwright_reconcile_last_pass_timestamp_seconds", 'keelwright_reconcile_state{state="%s"}'
SYNCS = "etcd_disk_wal_fsync_duration_seconds_bucket"


def members(*leads):
    """None stands for one that does not answer."""
    series = {f'up{{{ETCD},instance="{n}"}}': int(has is not None) for n, has in enumerate(leads)}
    return series | {f'etcd_server_has_leader{{{ETCD},instance="{n}"}}': has for n, has in enumerate(leads)}


def schedulers(*leads):
    series = {f'up{{{SCHEDULER},instance="{n}"}}': int(has is not None) for n, has in enumerate(leads)}
    return series | {
        f'leader_election_master_status{{{SCHEDULER},instance="{n}",name="s"}}': has for n, has in enumerate(leads)
    }


def filled(share):
    return {f"etcd_mvcc_db_total_size_in_bytes{{{ETCD}}}": share, f"etcd_server_quota_backend_bytes{{{ETCD}}}": 100}


def synced(quick):
    return {f'{SYNCS}{{{ETCD},le="{le}"}}': f"0+{n}x130" for le, n in (("0.1", quick), ("2", 100), ("+Inf", 100))}


def backed_up(*hours_ago, scheduled=1):
    series = {f'{BACKUP}{{instance="{n}"}}': (2 - hours) * 3600 for n, hours in enumerate(hours_ago)}
    return series | {"keelwright_backup_scheduled": scheduled}


def passed(*minutes_ago, every=60):
    series = {f'{LAST_PASS}{{instance="{n}"}}': 7200 - 60 * minutes for n, minutes in enumerate(minutes_ago)}
    return series | {"keelwright_reconcile_interval_seconds": every}


# For each alert, what must set it off two hours into the run, and what must not.
CASES = {
    "ComponentDown": ([members(1, None)], [members(1, 1), {'up{job="another"}': 0}]),
    "EtcdQuorumLost": ([members(1, None, None), members(None), members(0, 0, 0), members(1, 0)], [members(1, 1, None)]),
    "EtcdNearQuota": ([filled(81)], [filled(79)]),
    "EtcdSlowDisk": ([synced(90)], [synced(100)]),
    "NoLeader": ([schedulers(0, 0), schedulers(None), schedulers(0, None)], [schedulers(0, 1, None)]),
    "BalancerWithoutServers": ([{BALANCER: 0}], [{BALANCER: 1}]),
    "BackupStale": ([backed_up(28, 40)], [backed_up(25, 40), backed_up(40, scheduled=0)]),
    "BackupFailing": ([{"keelwright_backup_failing": 1}], [{"keelwright_backup_failing": 0}]),
    "CertificateExpiring": ([{EXPIRY: 29 * DAY}], [{EXPIRY: 31 * DAY}]),
    "CertificateExpiringNow": ([{EXPIRY: 2 * DAY}], [{EXPIRY: 4 * DAY}]),
    "ReconcileSilent": (
        [passed(20), passed(20, 30), {name: f"{value}x60 stale" for name, value in passed(60).items()}],
        [passed(5), passed(5, 100), passed(60, every=3600), {}],
    ),
    "ReconcileHeld": ([{STATE % "held": 1}, {STATE % "waiting": 1}], [{STATE % "held": 0, STATE % "busy": 1}]),
}


def case(alert, series, fires):
    steady = {name: value if isinstance(value, str) else f"{value}+0x130" for name, value in series.items()}
    firing = f'count(ALERTS{{alertname="Keelwright{alert}", alertstate="firing"}}) > bool 0'
    return {
        "name": f"{alert} {series}",
        "interval": "1m",
        "input_series": [{"series": name, "values": steady[name]} for name in series if series[name] is not None],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "2h", "exp_samples": [{"labels": "{}", "value": 1}] * fires}
        ],
    }


def test_each_alert_fires_when_it_should_and_not_before(tmp_path):
    rules = CliRunner().invoke(app, ["monitoring", "rules"]).stdout
    (group,) = YAML(typ="safe").load(rules)["groups"]
    assert [rule["alert"] for rule in group["rules"]] == [f"Keelwright{alert}" for alert in CASES]
    (tmp_path / "rules.yaml").write_text(rules)
    tests = [
        case(alert, each, fires) for alert, sides in CASES.items() for fires in (1, 0) for each in sides[1 - fires]
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    for words in (("check", "rules", "--lint-fatal", "rules.yaml"), ("test", "rules", "tests.yaml")):
        done = subprocess.run([binary("promtool"), *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
