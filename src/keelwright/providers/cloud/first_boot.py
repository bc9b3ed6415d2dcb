"""The script that a new machine runs, and what it reports on the console. Anyone on the machine can read it."""

import base64
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from keelwright.model import paths
from keelwright.model.machines import AUTHORIZED_KEYS, CLOUD_USER

_MARK = "keelwright-boot:"
_FILE_SYSTEM_LABEL = "keelwright-state"
_KEY_TYPE = "ssh-ed25519"
# How every such key begins, on the wire.
_KEY_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"
# A machine whose disk is missing still boots, and one whose disk is slow takes no login before it is mounted.
_MOUNT_OPTIONS = "nofail,x-systemd.before=ssh.service,x-systemd.before=sshd.service,x-systemd.device-timeout=60s"

# It is given `device`, `state`, `cluster`, `host` and `may_format`.
MOUNT_FUNCTION = f"""\
mount_state_disk() {{
  doing="read $device"
  dd if="$device" of=/dev/null bs=1M count=1 2>/dev/null
  found=0
  about=$(blkid -p -o export "$device") || found=$?
  # blkid also says 2 of a disk that it cannot read. That is why it was read above.
  if [ $found = 2 ]; then
    [ "$may_format" = yes ] || refuse "it has been used, and no file system is found on it"
    doing="format $device"
    mkfs.ext4 -q -m 0 -L {_FILE_SYSTEM_LABEL} "$device" </dev/null
  elif [ $found != 0 ]; then
    refuse "blkid cannot tell what is on it"
  elif ! echo "$about" | grep -qx LABEL={_FILE_SYSTEM_LABEL}; then
    refuse "it holds something other than a state disk's file system"
  fi
  doing="mount $device"
  mkdir -p "$state"
  mountpoint -q "$state" || mount -t ext4 "$device" "$state"
  identity=$state/{paths.IDENTITY.rpartition("/")[2]}
  if [ -e "$identity" ]; then
    field() {{ sed -n "s/.*\\"$1\\": *\\"\\([-a-z0-9.]*\\)\\".*/\\1/p" "$identity"; }}
    owner="$(field hostName) of $(field clusterName)"
    if [ "$owner" != "$host of $cluster" ]; then
      umount "$state"
      refuse "it belongs to $owner"
    fi
  fi
  chmod 700 "$state"
}}
"""


def script(cluster: str, host: str, device: str, keys: Sequence[str], *, may_format: bool) -> str:
    given = {"cluster": cluster, "host": host, "device": device, "may_format": "yes" if may_format else "no"}
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in given.items())
    return f"""\
#!/bin/sh
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
{assignments} state={paths.STATE} doing=begin
say() {{ echo "{_MARK} $1."; {{ echo "{_MARK} $1." >/dev/console; }} 2>/dev/null || true; }}
refuse() {{ trap - EXIT; say "refused: $1"; exit 1; }}
trap '[ $? = 0 ] || say "failed: could not $doing"' EXIT
{MOUNT_FUNCTION}
# GCE runs this at every boot. By then the keys may have been changed, and the disk is mounted by fstab.
if ! grep -qs " $state " /etc/fstab; then
  doing="add the user {CLOUD_USER}"
  id {CLOUD_USER} >/dev/null 2>&1 || useradd -m -U -d /home/{CLOUD_USER} -s /bin/sh -p '*' {CLOUD_USER}
  install -d -m 700 -o {CLOUD_USER} {AUTHORIZED_KEYS.rpartition("/")[0]}
  printf '%s\\n' {shlex.join(keys)} >{AUTHORIZED_KEYS}
  chmod 600 {AUTHORIZED_KEYS}
  chown {CLOUD_USER} {AUTHORIZED_KEYS}
  echo '{CLOUD_USER} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/{CLOUD_USER}
  chmod 440 /etc/sudoers.d/{CLOUD_USER}
  restorecon -R /home/{CLOUD_USER} 2>/dev/null || true
  # A run that was killed before it attached the disk may be resumed much later.
  [ -b "$device" ] || say "waiting for $device"
  until [ -b "$device" ]; do sleep 0.5; done
  mount_state_disk
  doing="write /etc/fstab"
  echo "$device $state ext4 {_MOUNT_OPTIONS} 0 2" >>/etc/fstab
  sync /etc/fstab {AUTHORIZED_KEYS} /etc/sudoers.d/{CLOUD_USER}
  systemctl daemon-reload
fi
doing="find the state disk mounted"
mountpoint -q $state
doing="read its Ed25519 host key"
key=$(ssh-keygen -y -f /etc/ssh/ssh_host_ed25519_key)
say "ready: $(echo "$key" | cut -d ' ' -f 1,2)"
"""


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
    if output := re.search(rf"{_MARK} (refused|failed): ([ -~]{{1,200}})\.\s*$", console, re.MULTILINE):
        return Report(refusal=output[2]) if output[1] == "refused" else Report(failure=output[2])
    return None


def host_key_in(label: str | None) -> str | None:
    if label is None or not re.fullmatch("[a-z2-7]{52}", label):
        return None
    return f"{_KEY_TYPE} {base64.b64encode(_KEY_PREFIX + base64.b32decode(label.upper() + '====')).decode()}"
