## Stops COMPONENTS and keepalived, also for the next boot, and sets the members' data aside.
require_identity "$HOST_UID"
for name in keepalived $COMPONENTS; do rm -f "$BOOT_LINKS/$name.service"; done
for path in $FIRST_STARTS; do rm -f "$path"; done
sync -f "$UNITS"
eval "$END_HANDOVER"
for name in keepalived "$BACKUP_UNIT"; do systemctl stop "$name" 2>/dev/null || true; done
for name in $COMPONENTS; do kill_component "$name"; done
for data in $DATA_FOLDERS; do
  if [ -e "$data/member" ]; then move_away "$data" "$(new_place_aside)"; fi
done
[ ! -d "$STATE" ] || sync "$STATE"
