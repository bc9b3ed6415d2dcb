#!/bin/sh
# What keepalived runs, and the probe that judges it by what that leaves in $RUN.
#   check  every second: succeeds while this host can serve the VIP
#   note   at each change of the VRRP state
#   probe  says why keepalived could not hold the VIP, and fails
folder=${0%/*}
# shellcheck source=/dev/null
. "$folder/settings"
: "$RUN" "$MARKER" "$VIPS" "$LINK" "$VRRP_LINK" "$HAS_A_SERVER"
IFS=. read -r now _ </proc/uptime

# keepalived adds this address before the VIPs, and deletes it before them.
is_holder() { [ -n "$(ip -o -4 address show dev lo to "$MARKER")" ]; }

read_links() {
  { read -r one <"/sys/class/net/$VRRP_LINK/ifindex" && read -r other <"/sys/class/net/$LINK/ifindex"; } 2>/dev/null
}

is_still_wanted() {
  # shellcheck source=/dev/null
  (. "$folder/settings"; case " $VIPS " in *" $1 "*) is_holder ;; *) false ;; esac)
}

# A network manager deletes addresses that are not its own. Connections outlast a short gap, and not a failover.
restore_vips() {
  present=$(ip -o address show dev "$LINK")
  for vip in $VIPS; do
    case $present in *" $vip "*) continue ;; esac
    case $vip in
      *:*) ip address replace "$vip" dev "$LINK" nodad preferred_lft 0 ;;
      *) ip address replace "$vip" dev "$LINK" ;;
    esac || return
    # keepalived may have given it up meanwhile.
    is_still_wanted "$vip" || ip address delete "$vip" dev "$LINK"
  done
  return 0
}

can_serve() {
  echo "$now" >"$RUN/last-check"
  if is_holder; then
    read_links && echo "$one $other" >"$RUN/links"
    restore_vips || return
  elif [ ! -s "$RUN/links" ]; then
    read_links && echo "$one $other" >"$RUN/links"
  fi
  eval "$HAS_A_SERVER"
}

# A file that is being written reads as empty, which counts as young.
is_older() { { read -r time <"$RUN/$1"; } 2>/dev/null && [ $((now - time)) -gt "$2" ]; }

fail() { echo "$1"; exit 1; }

probe() {
  for name in main vrrp; do
    { read -r pid <"$RUN/$name.pid" && grep -q '^State:.[RS]' "/proc/$pid/status"; } 2>/dev/null ||
      fail "its $name process does not run"
  done
  ! is_older last-check 30 || fail "it has stopped checking whether the host can serve"
  # keepalived 2.2.7 waits as a standby for ever on a link that was made again.
  if { read -r known <"$RUN/links"; } 2>/dev/null; then
    read_links && [ "$known" = "$one $other" ] || is_holder ||
      fail "its link was deleted since it started, so it might not take the VIP over"
  fi
  if is_older fault 10 && { [ ! -e "$RUN/unable" ] || is_older unable 10; }; then
    fail "it is in the FAULT state although the host can serve, so it would not take the VIP over"
  fi
}

case $1 in
  # An earlier configuration, until it is reloaded, passes no word.
  check | "") can_serve || { echo "$now" >"$RUN/unable"; exit 1; } ;;
  # keepalived appends the kind and the name of the instance, and then its state.
  note) if [ "$4" = FAULT ]; then echo "$now" >"$RUN/fault"; else : >"$RUN/fault"; fi ;;
  probe) probe ;;
  *) exit 2 ;;
esac
