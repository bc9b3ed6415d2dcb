## Runs a readiness probe until it passes or WITHIN seconds are over.
## A probe that `timeout` (124) or curl (28) gave up on may only have been starved, so it gets a second try.
is_ready() { sh "$PROBE" ready || case $? in 124 | 28) sh "$PROBE" ready ;; *) false ;; esac; }
end=$(($(date +%s) + WITHIN))
until is_ready; do
  [ "$(date +%s)" -lt $end ] || exit 1
  sleep 1
done
