## On the old holder of a VIP in a handover, prints the connections that haproxy still has open to SERVER.
[ -d "$DRAINED" ] && [ -n "$(ss -Htn state established "( $TO_THE_VIP )")" ] || exit 0
to_server() { ss -Htn state established dst "$SERVER" | awk '{print $3}'; }
## It lists them twice, so as not to take one of haproxy's health checks for a client.
{ to_server; sleep 0.2; to_server; } | sort | uniq -d
