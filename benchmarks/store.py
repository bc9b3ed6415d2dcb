"""Time a backup, a restore and a migration at several sizes: `python -m benchmarks.store --help`. Needs root.

The data is ConfigMaps of 500 kB of random bytes, written through the API, so that every API server caches it.
With --pause the migration runs under the witness, whose longest gap is how long writes were paused.
"""

import argparse
import asyncio
import base64
import json
import os
import random
import ssl
import sys
import time
from pathlib import Path

import httpx2

from keelwright.clients.tls import tls_context
from tests.lab.harness import running_lab

OBJECT_BYTES = 500_000


def client_of(lab) -> tuple[str, ssl.SSLContext]:
    config = lab.json("kubeconfig")
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    texts = cluster["certificate-authority-data"], user["client-certificate-data"], user["client-key-data"]
    return cluster["server"], tls_context(*(base64.b64decode(text).decode() for text in texts))


async def load(server, tls, numbers):
    async with httpx2.AsyncClient(base_url=server, verify=tls, trust_env=False, timeout=60) as client:

        async def write():
            for number in numbers:
                data = base64.b64encode(random.Random(number).randbytes(OBJECT_BYTES)).decode()
                body = {"metadata": {"name": f"load-{number}"}, "binaryData": {"data": data}}
                (await client.post("/api/v1/namespaces/default/configmaps", json=body)).raise_for_status()

        await asyncio.gather(write(), write())


def measured(lab, title, *words):
    """Prints the time and the peak memory of Keelwright's own process. Returns the command's JSON."""
    began, peak = time.monotonic(), 0
    with (lab.folder / "said").open("w+") as output, lab.start(*words, "-o", "json", stderr=output) as process:
        os.set_blocking(process.stdout.fileno(), False)
        printed = b""
        while process.poll() is None:
            peak = max(peak, peak_kib(process.pid))
            printed += process.stdout.buffer.read() or b""
            time.sleep(0.05)
        printed += process.stdout.buffer.read() or b""
    if process.returncode:
        sys.exit(f"{title} failed, so no figure counts.\n{(lab.folder / 'said').read_text()[-3000:]}")
    print(f"{title}: {time.monotonic() - began:.1f} s, peak {peak / 1024:.0f} MiB", flush=True)
    return json.loads(printed)


def peak_kib(pid):
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in status if line.startswith("VmHWM")), 0)


def other_hosts(lab):
    control_planes = lab.hosts("control-plane")
    return (
        control_planes
        if lab.hosts("etcd") != control_planes
        else [f"etcd{number + 1}" for number in range(len(control_planes))]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--control-planes", default="1")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--pause", action="store_true", help="only migrate, and do that under the witness")
    options = parser.parse_args()
    with running_lab("bench", "--control-planes", options.control_planes) as lab:
        loaded = 0
        for size in sorted(options.megabytes):
            count = size * 1_000_000 // OBJECT_BYTES
            asyncio.run(load(*client_of(lab), iter(range(loaded, count))))
            loaded = count
            print(f"{size} MB: etcd's file has {lab.status()['etcd']['members'][0]['databaseBytes'] / 1e6:.0f} MB")
            if not options.pause:
                backup = measured(lab, f"{size} MB: backup", "backup", "create", "--unencrypted", "--to", "backups")[
                    "location"
                ]
                measured(lab, f"{size} MB: restore", "backup", "restore", backup, "--yes")
            migrate = ("etcd", "migrate", "--yes", *lab.move_etcd_to(*other_hosts(lab)))
            if not options.pause:
                measured(lab, f"{size} MB: migrate", *migrate)
                continue
            seen = json.loads(lab.run("witness", "-o", "json", "--", *lab.binary, *migrate, code=None).stdout)
            figures = {key: seen[key] for key in ("command", "acknowledged", "lost", "staleReads", "longestGapSeconds")}
            print(f"{size} MB: migrate under the witness: {figures}", flush=True)


if __name__ == "__main__":
    main()
