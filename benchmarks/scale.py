"""Create and upgrade labs of several sizes, and count the traffic: `python -m benchmarks.scale --help`. Needs root.

For each host it prints the scripts and the tunnelled connections that SSH carried, the turns (each time that the host
answered after we had sent, keep-alives included), and the bytes of SSH each way. Progress goes to stderr.
"""

import argparse
import asyncio
import json
import statistics
import sys
import time
from pathlib import Path

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.model.catalog.artifacts import Artifact
from keelwright.providers.lab import lab as labs
from tests.lab.harness import Lab, running_lab

COLUMNS = ("scripts", "tunnels", "turns", "sent", "received")
SEEN = ("acknowledged", "calls", "failed", "deferred", "lost", "longestGapSeconds", "slowestSeconds", "command")
MB = 1e6


def uplink_bytes(lab):
    """By the kernel's counters, so with all headers."""
    counters = Path("/sys/class/net", labs.Lab(lab.name).switch.uplink, "statistics")
    return [int((counters / name).read_text()) for name in ("tx_bytes", "rx_bytes")]


async def archive_sizes(subjects):
    cache = ArtifactCache(default_cache_folder())
    return {each: (await cache.get(Artifact(*each.split()), "amd64")).size for each in set(subjects)}


def row(title, tallies, summary):
    return f"  {title:16}" + "".join(f"{summary([each.get(name, 0) for each in tallies]):12,.0f}" for name in COLUMNS)


def measured_apply(lab, title, *, is_witnessed=False):
    result, outcome = lab.folder / "tally.json", lab.folder / "outcome.json"
    counted = (sys.executable, "-P", Path(__file__).with_name("ssh_tally.py"), result, "apply", "--yes", "-o", "json")
    command = ("sh", "-c", f'"$@" >{outcome.name}', "sh", *counted)
    witness = (*lab.binary, "witness", "-o", "json", "--") if is_witnessed else ()
    before, began = uplink_bytes(lab), time.monotonic()
    with Lab(lab.name, lab.folder, (*witness, *command)).start(stderr=None) as process:
        seen = process.stdout.read()
    if is_witnessed:
        sys.stderr.write(seen)
        print(f"{title}, as the witness saw it:", {key: json.loads(seen).get(key) for key in SEEN}, flush=True)
    if "steps" not in (output := outcome.read_text() if outcome.exists() else "") or "error" in json.loads(output):
        raise SystemExit(f"{title} failed: {output}")
    outcome.unlink()
    seconds = time.monotonic() - began
    up, down = (now - then for then, now in zip(before, uplink_bytes(lab), strict=True))
    tally = json.loads(result.read_text())
    delivered = [step["subject"] for step in json.loads(output)["steps"] if step["action"] == "upload"]
    sizes = asyncio.run(archive_sizes(delivered))
    hosts = {name: tally["hosts"][lab.address(name)] for name in lab.hosts()}
    workers = [hosts[name] for name in lab.hosts("worker")]
    lines = [
        f"{title}: {seconds:.0f} s, Keelwright's peak memory {tally['peak'] / MB:.0f} MB",
        f"  uplink: {up / MB:.1f} MB sent and {down / MB:.1f} MB received. The archives are "
        f"{sum(sizes.values()) / MB:.1f} MB, and {sum(map(sizes.get, delivered)) / MB:.1f} MB if each host got a copy",
        f"  {'':16}" + "".join(f"{name:>12}" for name in COLUMNS),
        *(row(name, [each], sum) for name, each in hosts.items()),
        row("median worker", workers, statistics.median),
        row("mean host", hosts.values(), statistics.mean),
    ]
    print("\n".join(lines), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[3, 30], help="beside three control-plane nodes")
    parser.add_argument("--kubernetes", default="1.33.4")
    parser.add_argument("--upgrade-to", default="1.34.3", metavar="VERSION", help="empty for no upgrade")
    parser.add_argument("--batch-size", type=int, default=1, help="how many workers are upgraded at once")
    parser.add_argument("--witness", action="store_true", help="for the upgrade; its traffic counts in the uplink's")
    options = parser.parse_args()
    for workers in options.workers:
        with running_lab("scale", "--hosts-only", "--workers", str(workers), "--kubernetes", options.kubernetes) as lab:
            measured_apply(lab, f"create 3+{workers}")
            if options.upgrade_to:
                with lab.editing() as spec:
                    spec["kubernetes"]["version"] = options.upgrade_to
                    spec["upgrade"] = {"batchSize": options.batch_size}
                measured_apply(lab, f"upgrade 3+{workers}", is_witnessed=options.witness)


if __name__ == "__main__":
    main()
