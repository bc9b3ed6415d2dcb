## Enables COMPONENT, runs `systemctl VERB` on it and waits. Prints "ready", or else the reason and the unit's log.
give_up() {
  echo "$1"
  journalctl -q -o cat -n 2000 --since "@$((since - 30))" "_SYSTEMD_UNIT=$COMPONENT.service"
  exit 0
}
restarts() { systemctl show --value -p NRestarts "$COMPONENT"; }

# shellcheck disable=SC2174 # Only the last folder can be missing.
mkdir -p -m 755 "$BOOT_LINKS"
link=$BOOT_LINKS/$COMPONENT.service
if [ ! -L "$link" ]; then ln -s "$UNITS/$COMPONENT.service" "$link"; sync "$BOOT_LINKS"; fi
since=$(date +%s)
## systemd retries a unit that fails to start, and the wait below reports why.
if [ "$VERB" = reload ]; then systemctl reload "$COMPONENT"; else systemctl "$VERB" "$COMPONENT" 2>/dev/null || true; fi
## The lock check holds this descriptor. Waiting changes nothing, so it must not keep the next run out.
exec 9>&-
## A probe takes processor time, which the starting component may need.
has_idle_processor() { read -r _ _ _ tasks _ </proc/loadavg && [ "${tasks%/*}" -le $((${processors:=$(nproc)} + 1)) ]; }
waited=0 checked=0 crashes=
until sh "$PROBE" ready >/dev/null 2>&1; do
  if [ $waited -lt 100 ] && has_idle_processor; then tenths=1; elif [ $waited -lt 9 ]; then tenths=3; else tenths=6; fi
  sleep "0.$tenths"
  waited=$((waited + tenths))
  if [ $waited -ge $((checked + 20)) ]; then
    checked=$waited
    [ "$(restarts)" -lt $((${crashes:=$(restarts)} + 3)) ] || give_up "keeps exiting"
    [ $(($(date +%s) - since)) -lt "$TIMEOUT" ] || give_up "is not ready after $TIMEOUT s"
  fi
done
echo ready
