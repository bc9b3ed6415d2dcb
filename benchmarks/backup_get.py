"""The peak memory of Keelwright's own process as it reads objects from a large backup. It needs root, and no lab."""

import argparse
import base64
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.contract.backed_up_api import backed_up_api

# The kernel's own mark leaves out etcd and the API server, which `getrusage` of a parent would count.
_WITH_ITS_PEAK = """
import atexit, runpy, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
runpy.run_module("keelwright", run_name="__main__")
"""


def measure(title: str, *words: str) -> None:
    start = time.monotonic()
    with tempfile.TemporaryFile() as printed:
        command = [sys.executable, "-c", _WITH_ITS_PEAK, "backup", *words]
        done = subprocess.run(command, stdout=printed, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 0, done.stderr
        size = os.fstat(printed.fileno()).st_size
    peak = int(re.findall(r"VmHWM:\s+(\d+)", done.stderr)[-1]) * 1024
    sys.stdout.write(f"{title}: {time.monotonic() - start:.0f} s, {peak / 1e6:.0f} MB of memory, {size:,} bytes out\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--secrets", type=int, default=1050, help="how many Secrets of 1 MB the cluster has")
    dice = random.Random(1)
    with tempfile.TemporaryDirectory() as folder, backed_up_api(Path(folder), "--watch-cache=false") as cluster:
        cluster.kubectl("create", "namespace", "bulk")
        for index in range(parser.parse_args().secrets):
            body = {"metadata": {"name": f"s{index}"}, "data": {"a": base64.b64encode(dice.randbytes(10**6)).decode()}}
            cluster.http.post("/api/v1/namespaces/bulk/secrets", json=body).raise_for_status()
        backup = cluster.back_up()
        sys.stdout.write(f"The backup has {Path(backup).stat().st_size / 1e6:.0f} MB.\n")
        measure("backup get, one Secret", "get", backup, "secret", "s0", "-n", "bulk")
        measure("backup get --all --output json", "get", backup, "--all", "-n", "bulk", "--output", "json")
        measure("backup verify", "verify", backup)


if __name__ == "__main__":
    main()
