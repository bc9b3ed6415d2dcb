"""A colleague's first command, whichever it is, when the hosts run and will not let it in."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from keelwright.cli import app
from keelwright.errors import RefusedError
from keelwright.model.state.record import seal
from keelwright.model.state.snapshot import HostState, Snapshot, Unobserved
from keelwright.observe.status.report import status_of
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from tests.contract.sshd import new_key
from tests.contract.sudoer import WITH_PASSWORD, running_sudoer
from tests.unit.samples import NOW, record

COMMANDS = (
    *("status", "plan", "apply --yes", "verify", "kubeconfig", "audit", "history", "etcd members"),
    *(
        "backup create --to b --unencrypted",
        "backup list",
        "backup verify host://cp1/b",
        "etcd export --to k",
        "etcd defrag --yes",
    ),
    *("reboot cp1 --yes", "rollback --yes", "recover --yes", "destroy --yes", "rotate certs --yes"),
)
MISLEADING = ("bring ", "holds a cluster", "keelwright apply", "--fenced", "backup restore", "no member", "no leader")


@pytest.fixture
def sudoer(ssh_folder, tmp_path_factory):
    with running_sudoer(tmp_path_factory.mktemp("sshd"), WITH_PASSWORD) as server:
        yield server


@pytest.mark.parametrize(
    ("obstacle", "cause", "remedy"),
    [
        ("unknown key", "is not known", "--trust-new-host-keys"),
        ("changed key", "is not the one in", "ssh-keygen -R"),
        ("refused login", "refused the login", "ssh.identityFile"),
        ("password", "sudo wants a password", "ssh.sudoPassword"),
    ],
)
def test_every_command_names_the_cause_and_its_remedy(sudoer, tmp_path, monkeypatch, obstacle, cause, remedy):
    monkeypatch.chdir(tmp_path)
    other = new_key(tmp_path / "other")
    ssh = {
        "unknown key": {"hostKey": None},
        "changed key": {"hostKey": other},
        "refused login": {"identityFile": str(tmp_path / "other")},
        "password": {"user": "ops"},
    }
    (tmp_path / "cluster.yaml").write_text(sudoer.cluster_file(**ssh[obstacle]))
    for command in COMMANDS:
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        output = result.stdout + result.stderr
        assert result.exit_code in (1, 3) and cause in output and remedy in output, (command, output)
        assert [words for words in MISLEADING if words in output.lower()] == [], (command, output)
    (finding,) = json.loads(CliRunner().invoke(app, ["status", "-o", "json"]).stdout)["findings"]
    assert (finding["host"], cause in finding["message"], remedy in finding["advice"]) == ("cp1", True, True)


def test_control_plane_nodes_that_turn_us_away_are_not_taken_for_a_lost_quorum():
    hosts = [{"name": f"cp{n}", "address": f"192.0.2.1{n}", "roles": ["control-plane", "etcd"]} for n in (1, 2, 3)]
    sealed = seal(record(hosts=hosts, endpoint={"address": "192.0.2.10"}), None, 1)
    spec, survivor = sealed.record.spec, HostState(record=sealed, etcd_data=frozenset({"etcd"}))

    def advice(unobserved):
        snapshot = Snapshot(NOW, {"cp1": survivor}, dict.fromkeys(("cp2", "cp3"), unobserved), sealed)
        with pytest.raises(RefusedError) as refusal:
            plan(ApplyRequest(spec, "two"), snapshot)
        findings = status_of(spec, snapshot, refusal.value).findings
        return " ".join(f"{each.next} {each.advice} {each.alternatives}" for each in findings)

    down = Unobserved("no answer")
    assert "recover" in advice(down)
    assert "recover" not in advice(replace(down, remedy="Trust its key."))
