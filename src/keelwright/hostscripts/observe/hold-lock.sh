## Holds the lock while heartbeats arrive on standard input. See hoststate/lock.py.
## Descriptor 8 is the lock. Descriptor 9 is the gate, which every changing script holds shared while it runs.
next_line() { timeout "$EXPIRY" head -n 1 8>&- 9>&-; }
## Changing scripts and their children have the gate open. Only a holder or its rival has the lock open too.
leftovers() {
  for process in /proc/[0-9]*; do
    if [ "$process/fd/9" -ef "$RUN/gate" ] && ! [ "$process/fd/8" -ef "$RUN/lock" ]; then
      printf '%s (%s) ' "${process#/proc/}" "$(tr -cd '[:alnum:]._-' 2>/dev/null <"$process/comm")"
    fi
  done
}
kill_leftovers() {
  for _ in $(seq "$SECONDS_TO_DIE"); do
    found=$(leftovers)
    ## A killed package manager would leave the host in need of a repair by hand.
    case $found in *'(apt'* | *'(dpkg'* | *'(dnf'* | *'(rpm'*) break ;; esac
    for word in $found; do case $word in [0-9]*) kill -KILL "$word" 2>/dev/null || true ;; esac; done
    killed=$killed$found
    if flock -w 1 9; then return; fi
  done
  echo "stuck ${found% }"
  exit
}

mkdir -p "$RUN"
exec 8>>"$RUN/lock" 9>>"$RUN/gate"
## `reconcile` looks for this file, and makes way.
[ -n "$MAKES_WAY" ] || touch "$RUN/wanted"
if ! flock -w "$RIVAL_SECONDS" 8; then printf 'held %s\n' "$(cat "$RUN/holder")"; exit; fi
[ -n "$MAKES_WAY" ] || rm -f "$RUN/wanted"
earlier=$(head -n 1 "$RUN/holder" 2>/dev/null || true)
printf %s "$HOLDER" >"$RUN/holder"
printf 'free %s after %s\n' "$(cat "$RUN/token" 2>/dev/null || echo 0)" "$earlier"
token=$(next_line)
[ -n "$token" ]
killed=
flock -w "$EXPIRY" 9 || kill_leftovers
echo "$token" >"$RUN/token"
flock -u 9
echo "locked ${killed% }"
while [ -n "$(next_line)" ]; do :; done
echo "$token ended" >"$RUN/token"
