"""A root shell on a host, as the layers that do not know about SSH see it."""

import shlex
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from keelwright.model import paths


class Dialogue(Protocol):
    """A script that is running."""

    async def send(self, data: bytes) -> None: ...

    async def read_line(self) -> str:
        """The script's next line of output. Raises the script's error if it ends first."""

    async def read_bytes(self) -> bytes:
        """The next part of its output, or nothing once it has ended well. Raises the script's error."""

    async def finish(self) -> str:
        """End its input, and return the rest of its output."""


class Shell(Protocol):
    @property
    def name(self) -> str: ...

    async def run(self, script: str, activity: str, *, timeout: float = ...) -> str:
        """Run POSIX sh with `set -eu` as root. `activity` completes "could not ..." in an error."""

    def converse(self, script: str, activity: str) -> AbstractAsyncContextManager[Dialogue]: ...


# A file is whole or absent after a power cut. `printf` is built in, so content never shows in argv.
# A draft is hidden, or the kubelet would take that of a static pod for another pod.
# Components share files, and their steps run side by side. So a script has its turn from its first draft to `publish`.
PUT_FUNCTIONS = (
    f"""
take_turn() {{ [ -d {paths.RUN} ] || mkdir -p {paths.RUN}; exec 6>>{paths.RUN}/drafts; flock 6; has_turn=yes; }}
"""
    + """\
beside() { new=${1%/*}/.${1##*/}.new~; }
prepare() {
  [ "${has_turn:-}" ] || take_turn
  [ -d "${1%/*}/" ] || (umask 022; mkdir -p "${1%/*}")
  beside "$1"
  if [ -e "$new" ] || [ -L "$new" ]; then rm "$new"; fi
}
draft() { prepare "$1"; printf %s "$3" >"$new"; [ "$2" = 600 ] || chmod "$2" "$new"; }
draft_link() { prepare "$1"; [ -L "$1" ] || [ ! -d "$1" ] || rmdir "$1"; ln -s "$2" "$new"; }
replace() {
  # The mv of uutils may take a link to a folder for the folder.
  if [ -L "$2" ] && [ -d "$2" ]; then mv -T "$1" "$2" 2>/dev/null && return; rm "$2"; fi
  mv -T "$1" "$2"
}
publish() {
  drafts= folders=
  for path; do
    beside "$path"
    [ -L "$new" ] || drafts="$drafts $new"
    folders="$folders ${path%/*}/"
  done
  [ -z "$drafts" ] || sync $drafts
  for path; do beside "$path"; replace "$new" "$path"; done
  sync $(printf '%s\\n' $folders | sort -u)
  exec 6>&-; has_turn=
}
"""
)


def put_script(path: str, content: str, mode: int = 0o600) -> str:
    return f"{PUT_FUNCTIONS}draft {path} {mode:o} {shlex.quote(content)}\npublish {path}\n"
