"""The scripts with which a host gets members of a bundle, and the workstation's side of their dialogue."""

import base64
import shlex
from collections.abc import Mapping, Sequence

from keelwright import hostscripts
from keelwright.bundle.checking import Scan
from keelwright.bundle.index import Member
from keelwright.bundle.layout import LARGEST_INDEX
from keelwright.bundle.transfer import CONNECT_TIMEOUT, READ_TIMEOUT, Outcome, Piece, Route
from keelwright.model.shell import Dialogue, Shell


async def has_curl(shell: Shell) -> bool:
    return bool((await shell.run("command -v curl || true", "look for curl")).strip())


def receiving_script(files: Mapping[str, Member], route: Route | None) -> str:
    """Writes and verifies these files in the current folder. Without a route, it reads them from its input."""
    named = {shlex.quote(name): member for name, member in files.items()}
    splitting = "; ".join(f"copy {member.size} >{name}" for name, member in named.items())
    checks = "".join(f"check {name} {member.sha256}\n" for name, member in named.items())
    return f"{_functions(route)}{'feed | ' if route else ''}{{ {splitting}; }}\n{checks}"


def scan_script(route: Route) -> str:
    return _functions(route) + hostscripts.call("provision/bundle-digests.sh", LARGEST_INDEX=LARGEST_INDEX)


def parse_scan(output: str, size: int) -> Scan:
    whole, body, *head = output.split()
    return Scan(size, whole, base64.b64decode("".join(head)), body)


async def request(host: Dialogue, pieces: Sequence[Piece]) -> Outcome:
    """A host's `Attempt`."""
    wanted = " ".join(f"{offset} {size or 'rest'}" for offset, size in pieces)
    await host.send(f"{pieces[0].range or 'all'} {wanted}\n".encode())
    got, status, failure = (await host.read_line()).split(" ", 2)
    return Outcome(int(got), int(status) if status.isdecimal() else None, "".join(filter(str.isprintable, failure)))


def _functions(route: Route | None) -> str:
    config, cas = (_curl_config(route), route.cas) if route else ("", "")
    return hostscripts.call("provision/bundle.sh", CURL_CONFIG=config, EXTRA_CAS=cas)


def _curl_config(route: Route) -> str:
    settings = {
        "url": route.url,
        "dump-header": "-",
        "proto": "=http,https",
        "proto-redir": "=http,https",
        "max-redirs": "20",
        "connect-timeout": str(CONNECT_TIMEOUT),
        "speed-limit": "1",
        "speed-time": str(READ_TIMEOUT),
    }
    if route.proxy:
        settings |= {"proxy": route.proxy, "noproxy": ",".join(route.no_proxy)}
    if route.cas:
        settings |= dict.fromkeys(("cacert", "proxy-cacert"), ".cas")
    lines = ["silent", "show-error", "location", "globoff", "suppress-connect-headers"]
    lines += (f'{name} = "{_escaped(value)}"' for name, value in settings.items())
    return "\n".join(lines)


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
