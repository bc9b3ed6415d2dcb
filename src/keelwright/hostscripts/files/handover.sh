## The two halves of a VIP handover. A TCP connection ends on the host that accepted it. So the old holder keeps the
## address on loopback, where ARP does not find it, and its successor forwards the packets of every connection whose
## SYN it did not see. Each half is a transient unit that undoes itself soon after its run has gone.

find_link() {
  link=$(sed -n "s|^ *$1/32 dev \([^ ]*\).*|\1|p" "$KEEPALIVED_CONF")
  [ -n "$link" ] || { echo "its keepalived does not know $1" >&2; exit 1; }
  mac=$(cat "/sys/class/net/$link/address")
}
print_mac() { find_link "$1"; echo "$mac"; }

## The undo script is in place before there is anything to undo.
start_unit() {
  systemctl stop "$UNIT" 2>/dev/null || true
  mkdir -p "$HANDOVER"
  : >"$HANDOVER/undo"
  printf %s "$WAIT_SCRIPT" >"$HANDOVER/wait"
  systemd-run --quiet --collect --unit "$UNIT" -p "ExecStopPost=-/bin/sh $HANDOVER/undo" \
    -p "ExecStopPost=/bin/rm -rf $HANDOVER" /bin/sh "$HANDOVER/wait"
}
on_undo() { echo "$1" >>"$HANDOVER/undo"; }

## keep ADDRESS/PREFIX...
keep() {
  start_unit
  for vip; do on_undo "ip address delete $vip dev lo"; done
  conf=/proc/sys/net/ipv4/conf/all
  for setting in $conf/arp_ignore $conf/arp_announce; do on_undo "echo $(cat "$setting") >$setting"; done
  mkdir "$RECYCLED"
  echo 1 >$conf/arp_ignore
  echo 2 >$conf/arp_announce
  for vip; do ip address replace "$vip" dev lo; done
}

## forward OLD_HOLDERS_MAC ADDRESS,PORT...
forward() {
  old_holder=$1; shift
  start_unit
  on_undo "nft delete table netdev keelwright_handover"
  find_link "${1%,*}"
  nft -f - <<RULES
table netdev keelwright_handover {
  set ip_opened { type ipv4_addr . inet_service; flags dynamic; size 1048576; }
  set ip6_opened { type ipv6_addr . inet_service; flags dynamic; size 1048576; }
  chain ingress {
    type filter hook ingress device "$link" priority -500;
$(for endpoint; do rules_for "${endpoint%,*}" "${endpoint#*,}"; done)
  }
}
RULES
}
rules_for() {
  case $1 in *:*) family=ip6 ;; *) family=ip ;; esac
  match="meta pkttype host $family daddr $1 tcp dport $2"
  echo "$match tcp flags & (syn | ack) == syn add @${family}_opened { $family saddr . tcp sport } accept"
  echo "$match $family saddr . tcp sport @${family}_opened accept"
  echo "$match ether saddr set $mac ether daddr set $old_holder fwd to \"$link\""
}
