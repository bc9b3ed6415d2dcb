## Prints the uptime, the bytes of the busiest link and each CPU's idle ticks, until nobody reads them.
## Only `sleep` is a program, so that this adds next to nothing to the load that it measures.
set -f
while :; do
  read -r uptime _ </proc/uptime
  most=0 idle=
  while IFS=: read -r link counts; do
    # shellcheck disable=SC2086 # They are numbers.
    set -- $counts
    if [ $# = 16 ] && [ "${link##* }" != lo ] && [ $(($1 + $9)) -gt $most ]; then most=$(($1 + $9)); fi
  done </proc/net/dev
  while read -r name _ _ _ ticks waiting _; do
    case $name in cpu) ;; cpu*) idle="$idle $((ticks + waiting))" ;; *) break ;; esac
  done </proc/stat
  echo "$uptime $most$idle"
  sleep "$INTERVAL"
done
