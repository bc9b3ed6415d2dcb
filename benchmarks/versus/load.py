"""Full processors on every host, and the failovers that they cause. The figures are there once the block has ended."""

import json
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.lab.harness import ETCDCTL

SECONDS_OF_LOAD = 600
# What is started here ends by itself even if the benchmark is killed.
_LIFETIME = SECONDS_OF_LOAD + 300
_ADDRESS_CHANGES = "/run/address-changes"


@contextmanager
def processors_filled(lab):
    """Every host gets a busy loop for each processor."""
    figures, loop = {}, _started("sh -c 'while :; do :; done'", "/dev/null")
    with _running(lab, lab.hosts(), f"for _ in $(seq $(nproc)); do {loop}; done"):
        before = _ticks()
        yield figures
        idle, total = (now - then for now, then in zip(_ticks(), before, strict=True))
    figures["busyShare"] = 1 - idle / total


@contextmanager
def failovers_counted(lab):
    figures, control_planes, vip = {}, lab.hosts("control-plane"), lab.spec()["endpoint"]["address"]
    with _running(lab, control_planes, _started("ip -o monitor address", _ADDRESS_CHANGES)):
        term, units = _raft_term(lab), _units(lab)
        yield figures
        figures["elections"], figures["restartedUnits"] = _raft_term(lab) - term, len(units - _units(lab))
    figures["vipMoves"] = sum(times_taken(vip, lab.ssh(host, f"cat {_ADDRESS_CHANGES}")) for host in control_planes)


def times_taken(address, changes):
    """`changes` is what `ip -o monitor address` printed."""
    return sum(f" inet {address}/" in line and not line.startswith("Deleted") for line in changes.splitlines())


def _started(command, output):
    return f"timeout {_LIFETIME} {command} </dev/null >{output} 2>&1 & echo $!"


@contextmanager
def _running(lab, hosts, script):
    """The script prints the ids of the processes that it leaves. Each must still be there at the end."""
    with ExitStack() as stack:
        for host in hosts:
            ids = lab.ssh(host, script).split()
            stack.callback(lab.ssh, host, " && ".join(f"kill {each}" for each in ids))
        yield


def _ticks():
    """Those in which a processor had nothing to run, and all."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def _raft_term(lab):
    """It grows with each election."""
    answers = (lab.ssh(host, f"{ETCDCTL} endpoint status -w json") for host in lab.hosts("etcd"))
    return max(json.loads(answer)[0]["Status"]["raftTerm"] for answer in answers)


def _units(lab):
    return {(host, *unit) for host in lab.hosts() for unit in lab.process_ids(host).items()}
