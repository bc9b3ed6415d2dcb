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
tries=0 crashes=
until sh "$PROBE" ready >/dev/null 2>&1; do
  tries=$((tries + 1))
  ## A probe takes processor time from the starting component, so a slow one is probed less often.
  if [ $tries -le 3 ]; then sleep 0.25; else sleep 0.75; fi
  if [ $((tries % 4)) = 0 ]; then
    [ "$(restarts)" -lt $((${crashes:=$(restarts)} + 3)) ] || give_up "keeps exiting"
    [ $(($(date +%s) - since)) -lt "$TIMEOUT" ] || give_up "is not ready after $TIMEOUT s"
  fi
done
echo ready
