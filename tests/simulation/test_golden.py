"""Plans and host files, held to the copies in tests/golden. Changed bytes on a host restart its components.

After a change that is meant, run this file with `--update-golden` and read the diff.
"""

import re
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest

from keelwright.model.state.snapshot import Facts
from keelwright.plan.desired_files import desired_services
from keelwright.render.context import RenderContext
from tests.simulation.catalogue import BY_NAME
from tests.simulation.cluster_files import VIP, cluster, kubernetes
from tests.simulation.scenarios import built

GOLDEN = Path(__file__).parents[1] / "golden"
OPERATIONS = (
    "create three control-plane nodes",
    "add a worker",
    "swap the control-plane node that leads and holds the VIP",
    "change flags of all components",
    "roll back a flag",
    "reboot all hosts",
    "replace a control-plane node",
    "repair lost files",
    "rebuild a member that differs",
    "move etcd to dedicated hosts",
    "migrate to the control-plane nodes",
    "defragment",
    "restore in place",
    "recover from a wiped majority",
    "upgrade by a minor",
    "rotate ca",
    "rotate encryption-key",
    "convert to pods",
    "change add-ons",
    "destroy",
)
USUAL = cluster("cp1 cp2 cp3 w1")
OTHER_FACTS = replace(Facts(), cgroups=1, apparmor=True, may_lower_oom_score=False, may_size_conntrack=False)
# Each is the cluster file and what its hosts are like.
VARIANTS = {
    "pods": (cluster("cp1 cp2 cp3 w1", kubernetes=kubernetes(runtime="pods")), Facts()),
    "auxiliaries": (cluster("cp1:cew", etcd={"auxiliary": True}, endpoint={"address": VIP}), OTHER_FACTS),
    "company": (
        cluster(
            "cp1:c etcd1 w1",
            kubernetes=kubernetes(profile="cis"),
            monitoring={"enabled": True},
            httpProxy={"https": "http://proxy.example.com:3128"},
            registries=[{"name": "example.com", "mirrors": ["https://mirror.example.com"]}],
            backup={"to": "/var/backups/prod", "unencrypted": True, "schedule": "02:30"},
        ),
        Facts(),
    ),
}
# Keys are new in every test run.
_RANDOM = re.compile(r'(-----BEGIN[^-]*-----[^-]*-----END[^-]*-----\n)+|(?<="secret": ")[^"]*|key-[0-9a-f]{8}')


def plan_text(plan):
    lines = []
    for number, steps in enumerate(plan.rounds, 1):
        lines.append(f"round {number}")
        for host, of_host in groupby(steps, lambda step: step.host):
            lines.append(f"  {host or '-'}: {', '.join(map(_step_text, of_host))}")
    return "\n".join(lines) + "\n"


def _step_text(step):
    marks = [type(step.guard).__name__] * bool(step.guard) + ["outage"] * step.outage
    marks += ["point of no return"] * step.point_of_no_return
    return f"{step.action} {step.subject}".strip() + (f" [{', '.join(marks)}]" if marks else "")


def host_files(spec, facts):
    """Those of the first host with each set of roles, each text once."""
    record, found = built(spec)[spec.control_planes[0].name].record.record, {}
    for host in {host.roles: host for host in reversed(spec.hosts)}.values():
        for service in desired_services(RenderContext(record), host, facts):
            for file in service.files:
                kind = "link" if file.is_link else f"{file.mode:o}"
                text = f"{file.path} ({kind}, {file.effect.name.lower()})\n{_RANDOM.sub('(random)', file.content)}"
                found.setdefault(text.removesuffix("\n"), host.name)
    return found


@pytest.fixture
def require_golden(request):
    def require(name, text):
        if request.config.getoption("--update-golden"):
            (GOLDEN / name).parent.mkdir(parents=True, exist_ok=True)
            (GOLDEN / name).write_text(text)
        assert text == (GOLDEN / name).read_text()

    return require


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_first_plan_of_an_operation_is_the_golden_one(name, require_golden):
    require_golden(f"plans/{name.lower().replace(' ', '-')}.txt", plan_text(BY_NAME[name].told(0).outcome.plans[0]))


@pytest.mark.parametrize("name", ["usual", *VARIANTS])
def test_the_files_on_hosts_are_the_golden_ones(name, require_golden):
    files = host_files(USUAL, Facts())
    if name in VARIANTS:
        files = {text: host for text, host in host_files(*VARIANTS[name]).items() if text not in files}
    require_golden(f"hosts/{name}.txt", "".join(f"==> {host}:{text}\n" for text, host in sorted(files.items())))
