"""The script that a new machine runs, and the report that it prints on the console."""

import base64
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.model.machines import AUTHORIZED_KEYS, CLOUD_USER

_MARK = "keelwright-boot:"
_KEY_TYPE = "ssh-ed25519"
# How every such key begins, on the wire.
_KEY_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"


def script(cluster: str, host: str, device: str, keys: Sequence[str], *, may_format: bool) -> str:
    given = {"CLUSTER": cluster, "HOST": host, "DEVICE": device, "MAY_FORMAT": "yes" if may_format else "no"}
    given |= {"STATE": paths.STATE, "IDENTITY": paths.IDENTITY, "USER": CLOUD_USER, "AUTHORIZED_KEYS": AUTHORIZED_KEYS}
    quoted = {name: shlex.quote(value) for name, value in given.items()}
    return hostscripts.template("provision/first-boot.sh", KEYS=shlex.join(keys), **quoted)


@dataclass(frozen=True)
class Report:
    """Exactly one of the three is set."""

    key_label: str | None = None
    refusal: str | None = None
    failure: str | None = None


def report_in(console: str) -> Report | None:
    """A line ends in a full stop, so one that the kernel's messages cut in two is passed over."""
    key_lines = re.findall(rf"{_MARK} ready: {_KEY_TYPE} ([A-Za-z0-9+/]{{68}})\.", console)
    for blob in map(base64.b64decode, reversed(key_lines)):
        if blob.startswith(_KEY_PREFIX):
            # A label of GCE's holds 63 lower-case letters and digits.
            return Report(key_label=base64.b32encode(blob.removeprefix(_KEY_PREFIX)).decode().lower().rstrip("="))
    if found := re.search(rf"{_MARK} (refused|failed): ([ -~]{{1,200}})\.\s*$", console, re.MULTILINE):
        return Report(refusal=found[2]) if found[1] == "refused" else Report(failure=found[2])
    return None


def host_key_in(label: str | None) -> str | None:
    if label is None or not re.fullmatch("[a-z2-7]{52}", label):
        return None
    return f"{_KEY_TYPE} {base64.b64encode(_KEY_PREFIX + base64.b32decode(label.upper() + '====')).decode()}"
