## Goes in front of every changing script. The next holder of the lock waits at the gate for that script to end.
exec 9>>"$LOCK_FOLDER/gate"
flock -s 9
[ "$(cat "$LOCK_FOLDER/token")" = "$LOCK_TOKEN" ] || { echo "this run has lost the lock" >&2; exit 1; }
