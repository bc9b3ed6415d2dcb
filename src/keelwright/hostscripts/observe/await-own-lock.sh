## If the host has not noticed that this run's earlier connection is gone, that one has the lock until it expires.
if [ "$(cat "$RUN/holder" 2>/dev/null)" = "$HOLDER" ]; then flock -w "$WAIT" "$RUN/lock" true || true; fi
