## Removes the cluster from a host. The arguments are all components, in the order in which to stop them.
require_identity "$HOST_UID"
end_pods
eval "$END_HANDOVER"
for name; do
  if is_ours "$name"; then rm -f "$BOOT_LINKS/$name.service"; end_unit "$name"; fi
done
end_pod_network
if [ -e "$UNITS/$KERNEL_UNIT.service" ]; then systemctl stop "$KERNEL_UNIT" || true; fi
undo_all_sysctls >/dev/null

[ ! -e "$INSTALL_PLUGINS" ] || sh "$INSTALL_PLUGINS" remove
[ ! -e "$TOOLS_ON_PATH" ] || sh "$TOOLS_ON_PATH" remove || true
undo_unlisted
listed=$(cat "$CONFIG"/*/manifest 2>/dev/null | grep -v "^$STATE/" || true)
for path in $listed; do remove_file "$path"; done
delete_trees "$BINARIES" "$PODS" "$FINGERPRINTS" "$SYSTEM_NOTES" "$RESULTS" "$CONFIG"
for path in $listed; do forget_original "$path"; done
systemctl daemon-reload
systemctl reset-failed "$@" "$KERNEL_UNIT" 2>/dev/null || true

aside=$SET_ASIDE/$(date -u +%Y%m%dT%H%M%SZ)
if [ -d "$PARKED" ]; then
  for path in /etc/kubernetes/*.conf; do [ ! -e "$path" ] || move_away "$path" "$aside"; done
  cat "$LEFT_KEYS" 2>/dev/null | while read -r path; do
    [ ! -d "$path" ] || move_away "$path" "$aside${path%/*}"
  done
fi
## The certificates are derived from the record, so nothing is lost with them.
delete_trees "$PKI"
rm -f "$RESERVE"
for path in "$STATE"/*; do
  case $path in "$IDENTITY" | "$SET_ASIDE" | */lost+found) continue ;; esac
  [ -e "$path" ] || continue
  ## It may be storage that other control-plane nodes share.
  if [ "$path" = "$BACKUPS" ] && mountpoint -q "$path"; then continue; fi
  ## A move to another disk is a copy and a deletion.
  [ -L "$path" ] || require_no_mount_below "$path"
  move_away "$path" "$aside"
done
## The identity goes last: while it is there, a rerun knows that the reset is unfinished.
[ ! -e "$IDENTITY" ] || move_away "$IDENTITY" "$aside"
if [ "$DISCARD" = True ]; then empty_folder "$SET_ASIDE"; rmdir "$SET_ASIDE" 2>/dev/null || true; fi
[ ! -d "$STATE" ] || sync "$STATE"
