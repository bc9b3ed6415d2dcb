## A host may not have noticed that this run's earlier connection is gone. Its shell then holds the lock until it expires.
if [ "$(cat "$RUN/holder" 2>/dev/null)" = "$HOLDER" ]; then flock -w "$SECONDS_TO_WAIT" "$RUN/lock" true || true; fi
