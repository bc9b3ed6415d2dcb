"""Time the planner on simulated hosts: `python -m benchmarks.scale_plan --help`. It touches no host."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from keelwright import config, pki
from tests.simulation import large_clusters

OLD, NEW = "1.33.4", "1.34.3"


def timed(title, hosts, work):
    """In processor time, and like a new process without the certificates of the plan before."""
    pki._issue.cache_clear()
    began = time.process_time()
    result = work()
    seconds = time.process_time() - began
    steps = f"{len(result.steps):7} steps" if hasattr(result, "steps") else ""
    print(f"{hosts:5} hosts  {title:14} {seconds:7.2f} s {1000 * seconds / hosts:6.2f} ms a host {steps}", flush=True)
    return result


def measure(hosts, file):
    file.write_text(large_clusters.cluster_file(hosts, NEW))
    newer = config.load(file)
    file.write_text(large_clusters.cluster_file(hosts, OLD))
    spec = timed("load the file", hosts, lambda: config.load(file))
    blank = large_clusters.blank(spec)
    running = large_clusters.founded(
        blank, timed("creation", hosts, lambda: large_clusters.planned(spec, blank, "first"))
    )
    if timed("nothing to do", hosts, lambda: large_clusters.planned(spec, running, "second")).steps:
        raise SystemExit("The simulated cluster is not as its file says, so these figures do not count.")
    timed("upgrade", hosts, lambda: large_clusters.planned(newer, running, "third"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{hosts:5} hosts  peak memory so far, with the simulated hosts: {peak} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=int, nargs="*", default=[500, 5000], help="the sizes of the clusters")
    with tempfile.TemporaryDirectory() as folder:
        for hosts in parser.parse_args().hosts:
            measure(hosts, Path(folder, "cluster.yaml"))


if __name__ == "__main__":
    main()
