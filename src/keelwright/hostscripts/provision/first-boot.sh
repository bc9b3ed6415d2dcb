#!/bin/sh
## A cloud machine's first boot: the login user, the state disk, and a report on the console for first_boot.py.
## Anyone on the machine can read it.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
cluster=@CLUSTER@ host=@HOST@ device=@DEVICE@ may_format=@MAY_FORMAT@
state=@STATE@ identity=@IDENTITY@ user=@USER@ keys=@AUTHORIZED_KEYS@ doing=begin
say() { echo "keelwright-boot: $1."; { echo "keelwright-boot: $1." >/dev/console; } 2>/dev/null || true; }
refuse() { trap - EXIT; say "refused: $1"; exit 1; }
field() { sed -n "s/.*\"$1\": *\"\([-a-z0-9.]*\)\".*/\1/p" "$identity"; }
trap '[ $? = 0 ] || say "failed: could not $doing"' EXIT

mount_state_disk() {
  doing="read $device"
  dd if="$device" of=/dev/null bs=1M count=1 2>/dev/null
  found=0
  about=$(blkid -p -o export "$device") || found=$?
  # blkid also exits with 2 for a disk that it cannot read. That is why it was read above.
  if [ $found = 2 ]; then
    [ "$may_format" = yes ] || refuse "it has been used, and no file system is found on it"
    doing="format $device"
    mkfs.ext4 -q -m 0 -L keelwright-state "$device" </dev/null
  elif [ $found != 0 ]; then
    refuse "blkid cannot tell what is on it"
  elif ! echo "$about" | grep -qx LABEL=keelwright-state; then
    refuse "it holds something other than a state disk's file system"
  fi
  doing="mount $device"
  mkdir -p "$state"
  mountpoint -q "$state" || mount -t ext4 "$device" "$state"
  if [ -e "$identity" ]; then
    owner="$(field hostName) of $(field clusterName)"
    if [ "$owner" != "$host of $cluster" ]; then
      umount "$state"
      refuse "it belongs to $owner"
    fi
  fi
  chmod 700 "$state"
}

# GCE runs this at every boot. By then the keys may have been changed, and the disk is mounted by fstab.
if ! grep -qs " $state " /etc/fstab; then
  doing="add the user $user"
  id "$user" >/dev/null 2>&1 || useradd -m -U -d "/home/$user" -s /bin/sh -p '*' "$user"
  install -d -m 700 -o "$user" "${keys%/*}"
  printf '%s\n' @KEYS@ >"$keys"
  chmod 600 "$keys"
  chown "$user" "$keys"
  echo "$user ALL=(ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$user"
  chmod 440 "/etc/sudoers.d/$user"
  restorecon -R "/home/$user" 2>/dev/null || true
  # A run that was killed before it attached the disk may be resumed much later.
  [ -b "$device" ] || say "waiting for $device"
  until [ -b "$device" ]; do sleep 0.5; done
  mount_state_disk
  doing="write /etc/fstab"
  # A machine whose disk is missing still boots, and one whose disk is slow takes no login before it is mounted.
  options=nofail,x-systemd.before=ssh.service,x-systemd.before=sshd.service,x-systemd.device-timeout=60s
  echo "$device $state ext4 $options 0 2" >>/etc/fstab
  sync /etc/fstab "$keys" "/etc/sudoers.d/$user"
  systemctl daemon-reload
fi
doing="find the state disk mounted"
mountpoint -q "$state"
doing="read its Ed25519 host key"
key=$(ssh-keygen -y -f /etc/ssh/ssh_host_ed25519_key)
say "ready: $(echo "$key" | cut -d ' ' -f 1,2)"
