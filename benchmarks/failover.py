"""Cut each kind of host off, and its power, under the witness: `python -m benchmarks.failover --help`. Needs root.

The gaps are the longest between two acknowledged writes, through the API endpoint and through the `kubernetes` Service.
The witness's whole reports go to stderr.
"""

import argparse
import json
import sys
from itertools import product

from tests.lab.harness import ETCDCTL, running_lab

SHAPES = {"stacked": (), "dedicated": ("--etcd", "3")}
KINDS = ("holder-and-leader", "holder", "leader", "follower", "each-member")
# An API server has the witness's keys on any one dedicated member, so only all three in turn are sure to hit that one.
_LACKS = {"stacked": "each-member", "dedicated": "holder-and-leader"}
# Each with the command that causes it, and the one that ends it.
FAULTS = {
    "power": ("lab kill {host}", "lab start {host}"),
    "cut-off": ("lab isolate {host}", "lab heal"),
    # Its unit starts it again.
    "api-crash": ("lab ssh {host} -- systemctl kill --kill-who=main --signal=KILL kube-apiserver", "--version"),
}


def prepared_victims(lab, kind):
    """Moves etcd's leadership so that one host is of this kind, and of no other."""
    if kind == "each-member":
        return lab.hosts("etcd")
    status = lab.status()
    (holder,) = status["endpoint"]["holders"]
    members = {member["host"]: member for member in status["etcd"]["members"]}
    leader = next(host for host, member in members.items() if member["leader"])
    others = [host for host in members if host != holder]
    wanted = holder if kind == "holder-and-leader" else leader if leader != holder else others[0]
    if wanted != leader:
        lab.ssh(leader, f"{ETCDCTL} move-leader {members[wanted]['id']}")
    if kind.startswith("holder"):
        return [holder]
    return [wanted if kind == "leader" else next(host for host in others if host != wanted)]


def exists(shape, kind, fault):
    if fault == "api-crash":
        return shape == "stacked" and kind in ("holder", "follower")
    return kind != _LACKS[shape]


def measure(lab, shape, kind, fault, seconds):
    cause, end = FAULTS[fault]
    # The return is watched too, since a host that comes back can also stop writes.
    turn = f'"$@" {cause}; sleep {seconds}; "$@" {end}; sleep {seconds // 2}; '
    script = "".join(turn.format(host=host) for host in prepared_victims(lab, kind))
    done = lab.run("witness", "-o", "json", "--no-pod-traffic", "--", "sh", "-ec", script, "sh", *lab.binary, code=None)
    seen = json.loads(done.stdout)
    if seen.get("command", {}).get("exitCode") != 0:
        raise SystemExit(f"{kind}, {fault}: {done.stdout}{done.stderr}")
    routes = seen["routes"]
    gaps = "".join(f"{routes[name]['longestGapSeconds']:10.2f}" for name in ("endpoint", "service"))
    counts = "".join(f"{seen[name]:8}" for name in ("acknowledged", "failed", "lost"))
    forbidden = sum(each["cause"] == "HTTP 403" for each in seen["incidents"])
    print(f"{shape:10}{kind:18}{fault:10}{gaps}{counts}{forbidden:8}", flush=True)
    print(json.dumps(seen), file=sys.stderr, flush=True)
    lab.await_health()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--seconds", type=int, default=14, help="how long each fault lasts (default: 14)")
    options = parser.parse_args()
    print("etcd      host              fault       endpoint   service  writes  failed    lost     403")
    for shape in options.shapes:
        with running_lab("failover", *SHAPES[shape]) as lab:
            for kind, fault in product(options.kinds, options.faults):
                if exists(shape, kind, fault):
                    measure(lab, shape, kind, fault, options.seconds)


if __name__ == "__main__":
    main()
