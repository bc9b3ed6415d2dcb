"""Collects each host's part of a support archive."""

import asyncio
import base64
import re

from keelwright import hostscripts
from keelwright.cluster.diagnosis.archive import Findings
from keelwright.model import paths, services
from keelwright.model.shell import Shell

LARGEST_ENTRY = 256 * 1024
ALL_HOSTS_BYTES = 100_000_000
JOURNAL_LINES = 2000
TIMEOUT = 90
_ENTRY_NAME = re.compile(r"[a-z][-a-z0-9./]*")
_CONFIGS = (
    (services.ETCD_BALANCER, "haproxy.cfg"),
    (services.API_BALANCER, "haproxy.cfg"),
    (services.API_SERVER, "audit-policy.json"),
    (services.API_SERVER, "authentication.json"),
    (services.KEEPALIVED, "keepalived.conf"),
    (services.POD_NETWORK, "routes"),
    (services.CONTAINERD, "config.toml"),
    (services.KUBELET, "config.json"),
)
_FILES = (
    *(f"{paths.UNITS}/{name}.service" for name in services.COMPONENTS),
    *(paths.config(*place) for place in _CONFIGS),
    paths.CNI_CONFIG,
    paths.IDENTITY,
)
# A journal for each component, two more journals, and nine listings of facts.
_MOST_ENTRIES = len(_FILES) + len(services.COMPONENTS) + 11


async def collect(shell: Shell, host_count: int, found: Findings) -> None:
    """The entries that have arrived are kept if the host hangs or dies."""
    most = min(LARGEST_ENTRY, ALL_HOSTS_BYTES // (host_count * _MOST_ENTRIES))
    script = hostscripts.call(
        "observe/diagnose.sh",
        BINARIES=paths.BINARIES,
        COMPONENTS=" ".join(services.COMPONENTS),
        FILES=" ".join(_FILES),
        HOST=shell.name,
        JOURNAL_LINES=JOURNAL_LINES,
        MOST_BYTES=most + 1,
        STATE=paths.STATE,
    )
    with found.attempting(f"hosts/{shell.name}"):
        async with asyncio.timeout(TIMEOUT), shell.converse(script, "collect diagnostics") as dialogue:
            while (line := await dialogue.read_line()) != "end":
                name, _, encoded = line.partition(" ")
                output = base64.b64decode(encoded)
                is_shortened = len(output) > most
                # Half a line may hold half a secret, which nothing would recognise.
                text = (output.partition(b"\n")[2] if is_shortened else output).decode(errors="replace")
                # The name becomes a path in the archive, so a host must not be free to choose it.
                if output and _ENTRY_NAME.fullmatch(name) and ".." not in name:
                    found.add(f"hosts/{shell.name}/{name}", text, is_shortened=is_shortened)
