# Restarts the component $1 when it stops answering its liveness probe.
@PID_FUNCTIONS@
# shellcheck disable=SC2086 # A component's name is one word.
is_live() { sh @CONFIG@/$1/probe live >/dev/null 2>&1; }
now() { cut -d . -f 1 /proc/uptime; }
is_suspended() { grep -qs '^State:.[Tt]' "/proc/$(pid_of "$1")/status"; }
## A process that is not suspended may only be starved, and a restart would add to the host's load.
has_hung() {
  [ $failures -ge 12 ] || { [ $failures -ge 3 ] && is_suspended "$1"; }
}
## A probe starts programs, and there may be thousands of nodes. So what every node runs is probed only every third
## time, unless its process is suspended. That check needs no program.
pause() {
  for _ in 1 2 3; do
    sleep 10
    case $1 in etcd* | keepalived | kube-apiserver | kube-controller-manager | kube-scheduler) return ;; esac
    [ "${pid:-}" = 0 ] || [ -e "/proc/${pid:-0}" ] || pid=$(pid_of "$1")
    if { read -r _ _ state _ <"/proc/$pid/stat"; } 2>/dev/null; then case $state in [Tt]) return ;; esac; fi
  done
}

[ ! -e "@CONFIG@/$1/hooks" ] || sh "@CONFIG@/$1/hooks" watch &

# Until its first answer it may be starting, and is given time.
starting_until=$(($(now) + 300))
failures=0
until has_hung "$1"; do
  if [ $failures = 0 ]; then pause "$1"; else sleep 2; fi
  if is_live "$1"; then
    failures=0 starting_until=0
  elif [ "$(now)" -gt $starting_until ] || is_suspended "$1"; then
    failures=$((failures + 1))
  fi
done
echo "$1 failed its liveness probe $failures times in a row: restarting it"
systemctl kill --kill-who=main --signal=KILL "$1" 2>/dev/null
systemctl --no-block restart "$1"
