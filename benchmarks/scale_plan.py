"""Time the planner on simulated hosts: `python -m benchmarks.scale_plan --help`. It touches no host."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from keelwright import cli, config, pki
from keelwright.plan import worker_files
from keelwright.render import credentials
from tests.simulation import large_clusters

OLD, NEW = "1.33.4", "1.34.3"


def timed(title, hosts, work, *, is_first=True):
    """In processor time. The first plan of a process has none of the certificates and files of the plan before."""
    if is_first:
        pki._issue.cache_clear()
        credentials.local_kubeconfig.cache_clear()
        worker_files._RECENT.clear()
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
    upgrade = timed("upgrade", hosts, lambda: large_clusters.planned(newer, running, "third"))
    staged = large_clusters.staged(running, upgrade)
    timed("and once more", hosts, lambda: large_clusters.planned(newer, staged, "third"), is_first=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{hosts:5} hosts  peak memory so far, with the simulated hosts: {peak} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=int, nargs="*", default=[500, 5000], help="the sizes of the clusters")
    cli.collect_garbage_rarely()
    with tempfile.TemporaryDirectory() as folder:
        for hosts in parser.parse_args().hosts:
            measure(hosts, Path(folder, "cluster.yaml"))


if __name__ == "__main__":
    main()
