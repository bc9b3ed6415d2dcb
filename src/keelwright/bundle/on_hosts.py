"""What a host runs to take members of a bundle. It makes one request for each line that the workstation sends."""

import base64
import shlex
from collections.abc import Mapping, Sequence

from keelwright.bundle.checking import Reading
from keelwright.bundle.index import Member
from keelwright.bundle.layout import BLOCK, LARGEST_INDEX, SIZE_AT, SIZE_DIGITS
from keelwright.bundle.transfer import (
    A_RANGE,
    SECONDS_OF_SILENCE,
    SECONDS_TO_CONNECT,
    WHOLE_FILE,
    Outcome,
    Piece,
    Route,
)
from keelwright.model.shell import Dialogue, Shell

_SYSTEM_CAS = "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt"

# dd reads no byte more than it is asked for, which head does not promise.
_COPY = """\
copy() { if [ $1 = rest ]; then cat; else dd bs=64k iflag=fullblock,count_bytes count=$1 status=none; fi; }
"""

# The headers come through the same pipe as the body, so the status is known before a byte is passed on.
_FEED = f"""\
skip_headers() {{
  while read -r _ status _; do
    status=${{status%%[!0-9]*}}
    while read -r line && [ ${{#line}} -gt 1 ]; do :; done
    case $status in 1?? | 3?? | 407) ;; *) return ;; esac
  done
}}
pieces() {{
  skip_headers
  echo "${{status:--}}" >.status
  case $status in
  {A_RANGE}) copy $2; cat >/dev/null ;;
  {WHOLE_FILE})
    at=0
    while [ $# -gt 0 ]; do
      copy $(($1 - at)) >/dev/null
      copy $2
      [ $2 = rest ] || at=$(($1 + $2))
      shift 2
    done ;;
  esac
}}
fetch() {{
  {{ printf '%s\\n' "$settings"; [ $1 = all ] || echo "range = $1"; }} |
    curl -q -K - 2>.said || echo "curl failed" >>.said
}}
feed() {{
  while read -r range wanted; do
    got=$(fetch $range | pieces $wanted | {{ tee -a /dev/fd/3 || : >.broken; }} | wc -c)
    [ ! -e .broken ] || exit 1
    echo "$got $(cat .status) $(head -n 1 .said)" >&5
  done 3>&1
}}
exec 5>&1
"""


async def has_curl(shell: Shell) -> bool:
    return bool((await shell.run("command -v curl || true", "look for curl")).strip())


def receiving_script(files: Mapping[str, Member], route: Route | None) -> str:
    """Leaves these files, checked, in the current folder. Without a route they come on its input, end to end."""
    named = {shlex.quote(name): member for name, member in files.items()}
    splitting = "; ".join(f"copy {member.size} >{name}" for name, member in named.items())
    checks = "".join(f"check {name} {member.sha256}\n" for name, member in named.items())
    return f"""\
{_COPY}{f"{_fetching(route)}feed | " if route else ""}{{ {splitting}; }}
check() {{ [ "$(sha256sum <"$1")" = "$2  -" ] || {{ echo "$1 arrived with the wrong digest" >&2; exit 1; }}; }}
{checks}"""


def reading_script(route: Route) -> str:
    """Passes the whole file through sha256sum, and keeps only the index."""
    return f"""\
renice -n 15 -p $$ >/dev/null 2>&1 || true
work=$(mktemp -d /run/keelwright-bundle.XXXXXX)
trap 'rm -rf $work' EXIT
cd $work
{_COPY}{_fetching(route)}
mkfifo whole
sha256sum <whole >whole.sum &
feed | tee whole | {{
  copy {BLOCK} >head
  size=$((0$(dd if=head bs=1 skip={SIZE_AT} count={SIZE_DIGITS} status=none | tr -cd 0-7)))
  [ $size -gt {LARGEST_INDEX} ] || copy $(((size + {BLOCK - 1}) / {BLOCK} * {BLOCK})) | cat >>head
  sha256sum >body.sum
}}
wait
cut -c -64 whole.sum body.sum
base64 head
"""


def reading_in(output: str, size: int) -> Reading:
    whole, body, *head = output.split()
    return Reading(size, whole, base64.b64decode("".join(head)), body)


async def request(host: Dialogue, pieces: Sequence[Piece]) -> Outcome:
    """A host's `Attempt`."""
    wanted = " ".join(f"{offset} {size or 'rest'}" for offset, size in pieces)
    await host.send(f"{pieces[0].range or 'all'} {wanted}\n".encode())
    got, status, failure = (await host.read_line()).split(" ", 2)
    return Outcome(int(got), int(status) if status.isdecimal() else None, "".join(filter(str.isprintable, failure)))


def _fetching(route: Route) -> str:
    """The URL and the proxy may hold a password, so they reach curl on its input."""
    settings = {
        "url": route.url,
        "dump-header": "-",
        "proto": "=http,https",
        "proto-redir": "=http,https",
        "max-redirs": "20",
        "connect-timeout": str(SECONDS_TO_CONNECT),
        "speed-limit": "1",
        "speed-time": str(SECONDS_OF_SILENCE),
    }
    script = ""
    if route.proxy:
        settings |= {"proxy": route.proxy, "noproxy": ",".join(route.no_proxy)}
    if route.authorities:
        settings |= dict.fromkeys(("cacert", "proxy-cacert"), ".authorities")
        script = f"cat {_SYSTEM_CAS} >.authorities 2>/dev/null || true\n"
        script += f"printf '\\n%s\\n' {shlex.quote(route.authorities)} >>.authorities\n"
    lines = ["silent", "show-error", "location", "globoff", "suppress-connect-headers"]
    lines += (f'{name} = "{_escaped(value)}"' for name, value in settings.items())
    text = "\n".join(lines)
    return f"{script}settings={shlex.quote(text)}\n{_FEED}"


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
